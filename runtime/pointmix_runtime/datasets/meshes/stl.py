"""The reader of binary and text STL files."""

from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array

from ..contents import XYZ_CHANNELS, FileContents, check_declared_count
from ..records import parse_table
from ..text_lines import read_normalized_lines

_HEADER_BYTES = 84  # 80 arbitrary bytes, then the uint32 triangle count
_TRIANGLE_DTYPE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("flags", "<u2")])


def read_stl(path: Path) -> FileContents:
    """Read all solids as one mesh, with three vertices for each triangle."""
    data = path.read_bytes()
    count_bytes = data[_HEADER_BYTES - 4 : _HEADER_BYTES]
    triangle_count = int.from_bytes(count_bytes, "little")
    if len(data) == _HEADER_BYTES + _TRIANGLE_DTYPE.itemsize * triangle_count:
        triangles = np.frombuffer(data, _TRIANGLE_DTYPE, offset=_HEADER_BYTES)
        vertices = triangles["vertices"].reshape(-1, 3).astype(np.float64)
    elif b"\0" in data:
        raise ValueError(
            f"as binary STL, the file declares {triangle_count:,} triangles but has "
            f"{len(data):,} bytes: it is truncated, or is text that is not UTF-8"
        )
    else:
        vertices = _read_text_vertices(path)
    return FileContents([vertices], XYZ_CHANNELS, np.arange(len(vertices)).reshape(-1, 3))


def _read_text_vertices(path: Path) -> Array:
    lines = [line.lower() for line in read_normalized_lines(path)]
    if not any(line.startswith("endsolid") for line in lines[-2:]):
        raise ValueError("the file does not end with `endsolid`: it is truncated or is not STL")
    vertex_lines = [line.removeprefix("vertex ") for line in lines if line.startswith("vertex ")]
    facet_count = sum(line.startswith("facet") for line in lines)
    check_declared_count("vertices", 3 * facet_count, len(vertex_lines))
    return parse_table(vertex_lines, 3)
