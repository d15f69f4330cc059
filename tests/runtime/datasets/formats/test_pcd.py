"""Tests of the PCD reader."""

import struct

import lzf
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime.datasets.formats.helpers import (
    COLORS,
    NORMAL,
    POINTS,
    RGB,
    XYZ,
    assert_rejected,
    assert_truncations_rejected,
    format_rows,
    read_file,
    write_file,
)

ENCODINGS = ["ascii", "binary", "binary_compressed"]
PACKED_COLORS = (COLORS @ [1 << 16, 1 << 8, 1]).astype("<u4")
OPAQUE_COLORS = PACKED_COLORS | 0xFF000000


def encode_pcd(encoding, *extra_fields):
    """Encode POINTS and `extra_fields`, each a name and (4,) or (4, COUNT) values."""
    names, arrays = zip(*zip(XYZ, POINTS.T.astype("<f4"), strict=True), *extra_fields, strict=True)
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    header = (
        f"VERSION 0.7\nFIELDS {' '.join(names)}\n"
        f"SIZE {' '.join(str(array.itemsize) for array in arrays)}\n"
        f"TYPE {' '.join(array.dtype.kind.upper() for array in arrays)}\n"
        f"COUNT {' '.join(str(array.shape[1]) for array in arrays)}\n"
        f"WIDTH 2\nHEIGHT 2\nPOINTS 4\nDATA {encoding}\n"
    )
    if encoding == "ascii":
        body = format_rows(np.hstack(arrays, dtype=float)).encode()
    elif encoding == "binary":
        body = b"".join(array[index].tobytes() for index in range(4) for array in arrays)
    else:
        fields = zip(names, arrays, strict=True)
        data = b"".join(array.tobytes() for name, array in fields if name != "_")
        compressed = lzf.compress(data, 2 * len(data))
        body = struct.pack("<II", len(compressed), len(data)) + compressed
    return header.encode() + body


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.pcd"


@pytest.mark.parametrize(
    "header",
    [
        "VERSION .5\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 4\nHEIGHT 1\nPOINTS 4",
        "# .PCD v.6\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 2",
        "COLUMNS x y z\nPOINTS 4",
    ],
)
def test_headers_before_version_0_7_are_read(path, header):
    text = f"{header}\nDATA ascii\n{format_rows(POINTS)}"
    assert_array_equal(read_file(write_file(path, text))[0], POINTS)


@pytest.mark.parametrize("is_padded_before_data", [True, False])
def test_page_padding_is_skipped(path, is_padded_before_data):
    content = encode_pcd("binary")
    header, body = content[:-48], content[-48:]
    padding = bytes(4096 - len(header))
    content = header + (padding + body if is_padded_before_data else body + padding)
    assert_array_equal(read_file(write_file(path, content))[0], POINTS)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_counts_and_padding_fields(path, encoding):
    bins = np.arange(8, dtype="<i2").reshape(4, 2)
    fields = [
        ("_", np.full((4, 3), 9, "u1")),
        ("unused", np.empty((4, 0), "<f4")),
        ("bins", bins),
        ("_", np.full(4, 9, "u1")),
        ("normal", -POINTS),
    ]
    cloud, names, _ = read_file(write_file(path, encode_pcd(encoding, *fields)))
    assert names == (*XYZ, "bins__0000", "bins__0001", *NORMAL)
    assert_array_equal(cloud, np.hstack([POINTS, bins, -POINTS]))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["rgb", "rgba"])
@pytest.mark.parametrize(
    "colors", [PACKED_COLORS.view("<f4"), PACKED_COLORS, OPAQUE_COLORS, OPAQUE_COLORS.view("<i4")]
)
def test_packed_color_is_equal_in_all_encodings(path, encoding, name, colors):
    cloud, names, _ = read_file(write_file(path, encode_pcd(encoding, (name, colors))))
    assert names == XYZ + RGB
    assert_array_equal(cloud, np.hstack([POINTS, COLORS]))


def test_nan_bit_patterns_keep_their_color(path):
    content = encode_pcd("binary", ("rgb", OPAQUE_COLORS.view("<f4")))
    assert_array_equal(read_file(write_file(path, content))[0][:, 3:], COLORS)


@pytest.mark.parametrize(
    ("tokens", "expected_colors"),
    [
        (["4.2108e+06"] * 4, [[128, 128, 224]] * 4),
        (["4210800"] * 4, [[128, 128, 224]] * 4),
        (PACKED_COLORS, COLORS),
        (OPAQUE_COLORS, COLORS),
        (["nan", "0", "0", "-inf"], [[np.nan] * 3, [0, 0, 0], [0, 0, 0], [128, 0, 0]]),
    ],
)
def test_text_color_of_float_type(path, tokens, expected_colors):
    rows = "".join(f"1 2 3 {token}\n" for token in tokens)
    text = f"FIELDS x y z rgb\nTYPE F F F F\nPOINTS 4\nDATA ascii\n{rows}"
    assert_array_equal(read_file(write_file(path, text))[0][:, 3:], expected_colors)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_varying_alpha_is_last_channel(path, encoding):
    alpha = np.array([0, 7, 128, 255], "<u4")
    fields = [("rgba", PACKED_COLORS | alpha << 24), ("label", alpha + 1)]
    cloud, names, _ = read_file(write_file(path, encode_pcd(encoding, *fields)))
    assert names == (*XYZ, *RGB, "label", "alpha")
    assert_array_equal(cloud, np.column_stack([POINTS, COLORS, alpha + 1, alpha]))


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_each_truncation_is_rejected(path, encoding):
    content = encode_pcd(encoding)
    data_offset = content.index(encoding.encode()) + len(encoding)
    assert_truncations_rejected(write_file(path, content), range(data_offset, len(content)))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"POINTS 4", b"POINTS 99999999999999", "99,999,999,999,999 points"),
        (b"POINTS 4", b"POINTS 3", "3 points|12 bytes follow"),
        (b"COUNT 1 1 1", b"COUNT 1 1 999999999", "1000000001 values|corrupt"),
        (b"SIZE 4 4 4", b"SIZE 4 4", "3 FIELDS but 2 SIZE values"),
        (b"TYPE F F F", b"TYPE F F D", "'TYPE F F D' is not valid PCD"),
    ],
)
def test_invalid_header_is_rejected(path, encoding, old, new, cause):
    assert_rejected(write_file(path, encode_pcd(encoding).replace(old, new)), cause)
