"""Tests of the PTX reader."""

import pytest
from numpy.testing import assert_array_equal

from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import read_dataset

IDENTITY_HEADER = "1\n2\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"
# Rotates x onto y, then translates by (10, 20, 30).
POSED_HEADER = "1\n2\n10 20 30\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n"
POINT_LINES = "1 2 3 0.5\n0 0 0.5 0.25\n"


def read_ptx_text(directory, text):
    (directory / "a.ptx").write_text(text)
    return read_dataset(directory / "a.ptx")


def test_scans_are_registered_without_missing_returns(tmp_path):
    text = IDENTITY_HEADER + POINT_LINES
    text += "\n" + POSED_HEADER + "0.000 -0.000 0.000 0.5\n1 2 3 0.75 7 8 9\n"
    text += POSED_HEADER + "0 0 0 0.5\n0 0 0 0.5"
    dataset = read_ptx_text(tmp_path, text.replace("\n", " \r\n"))
    assert dataset.channel_names == ("x", "y", "z", "intensity", "red", "green", "blue")
    expected = [[1, 2, 3, 0.5, 0, 0, 0], [0, 0, 0.5, 0.25, 0, 0, 0], [8, 21, 33, 0.75, 7, 8, 9]]
    assert_array_equal(dataset.clouds, [expected])
    assert dataset.statistics.zeroed_value_count == 6


def test_normals_are_rotated_but_not_translated(tmp_path):
    dataset = read_ptx_text(tmp_path, POSED_HEADER + "1 2 3 0.5 7 8 9 1 0 0\n" * 2)
    assert_array_equal(dataset.clouds[0][0, dataset.normal_channel_indices], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (IDENTITY_HEADER + "1 2 3 0.5\n", "declares 2 points in a scan but contains 1"),
        (IDENTITY_HEADER + POINT_LINES + "1\n2\n", "declares 10 header lines but contains 2"),
        (IDENTITY_HEADER + POINT_LINES * 2, "line 13: expected a scan's column or row count"),
        (IDENTITY_HEADER + "1 2 3 0.5\n1 2\n", "line 12, '1 2', has 2 values, not 4"),
        (IDENTITY_HEADER + "1 2 3 0.5\n1 a 3 4\n", "line 12, column 2"),
        (IDENTITY_HEADER + "1 2 3 4 5\n" * 2, "line 11 has 5 values"),
        (IDENTITY_HEADER.replace("1 0 0 0", "1 0 0 9") + POINT_LINES, "line 7: the last column"),
        (IDENTITY_HEADER + "0 0 0 0.5\n" * 2, "no scan has a point"),
    ],
)
def test_error_names_cause(tmp_path, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_ptx_text(tmp_path, text)
