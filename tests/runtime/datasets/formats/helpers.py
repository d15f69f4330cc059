"""Helpers shared by the tests of the mesh and scan readers."""

import re

import numpy as np
import pytest

from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets.formats import open_file

XYZ = ("x", "y", "z")
NORMAL = ("nx", "ny", "nz")
RGB = ("red", "green", "blue")
POINTS = np.array([[1.5, 20, 300], [2.25, 21, 301], [-3, 22.5, 302], [4, 23, 303.75]])
COLORS = np.array([[255, 128, 0], [1, 2, 3], [129, 0, 1], [0, 0, 0]])


def format_rows(rows):
    return "".join(" ".join(f"{value:.10g}" for value in row) + "\n" for row in rows)


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_file(path, columns=None):
    """Return the only cloud of `path` before validation, its channel names and its faces."""
    with open_file(path, columns) as contents:
        (cloud,) = contents.clouds
        return cloud, contents.channel_names, contents.faces


def compute_area(vertices, faces):
    edges = vertices[faces[:, 1:]] - vertices[faces[:, :1]]
    return np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1).sum() / 2


def assert_rejected(path, cause_pattern, columns=None):
    """Assert an error that matches `cause_pattern` and has no text of a Python exception."""
    with pytest.raises(InvalidInput) as error:
        read_file(path, columns)
    cause = str(error.value).removeprefix(f"cannot read {str(path)!r}: ")
    assert re.search(cause_pattern, cause), cause
    assert not re.search(r"Error|Exception", cause), cause


def assert_truncations_rejected(path, lengths):
    content = path.read_bytes()
    for length in lengths:
        assert_rejected(write_file(path, content[:length]), "truncated")
