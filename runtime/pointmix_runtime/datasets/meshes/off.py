"""The reader of text OFF files."""

import re
from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..contents import (
    COLOR_CHANNELS,
    NORMAL_CHANNELS,
    XYZ_CHANNELS,
    FileContents,
    check_declared_count,
)
from ..point_fields import build_cloud
from ..records import RaggedArray, check_lines, expand_ranges, parse_rows, parse_table
from ..text_lines import read_normalized_lines
from .surfaces import build_mesh, has_surface

# The counts may be on the keyword's line, in ModelNet even without a space: `OFF700 664 0`.
_HEADER_PATTERN = re.compile(r"((?:ST)?C?N?)OFF\s*(\d{1,20}) (\d{1,20})\b.*\n")


def read_off(path: Path) -> FileContents:
    """Read a mesh or, if there are no faces, a cloud with all vertex values."""
    text = "\n".join(read_normalized_lines(path))
    header = _HEADER_PATTERN.match(text)
    if not header:
        raise ValueError(
            f"expected OFF and the vertex and face counts first, got {format_value(text[:30])}"
        )
    vertex_count, face_count = int(header[2]), int(header[3])
    lines = text[header.end() :].split("\n")
    check_declared_count("vertices and faces", vertex_count + face_count, len(lines))
    vertices = parse_table(lines[:vertex_count])
    faces = _parse_faces(lines[vertex_count:])
    if has_surface(faces):
        return build_mesh(vertices[:, :3], faces)
    return _name_columns(vertices, header[1])


def _parse_faces(lines: list[str]) -> RaggedArray:
    """Parse lines with a vertex count, that many indices, and an optional color."""
    rows = parse_rows(lines)
    lengths = rows.values[rows.starts]
    is_valid = (lengths >= 0) & (lengths < rows.lengths) & (lengths == np.floor(lengths))
    check_lines(lines, is_valid, "is not a face: a vertex count and that many indices")
    lengths = lengths.astype(np.int64)
    return RaggedArray(rows.values[expand_ranges(rows.starts + 1, lengths)], lengths)


def _name_columns(vertices: Array, prefix: str) -> FileContents:
    """Name the columns that the `prefix` of `OFF` declares, if they match `vertices`."""
    normal_names = NORMAL_CHANNELS if "N" in prefix else ()
    texture_names = ("s", "t") if "ST" in prefix else ()
    color_count = vertices.shape[1] - 3 - len(normal_names) - len(texture_names)
    if color_count not in ((0, 3, 4) if "C" in prefix else (0,)):
        return FileContents([vertices])
    names = (*XYZ_CHANNELS, *normal_names, *COLOR_CHANNELS[:color_count], *texture_names)
    return build_cloud(zip(names, vertices.T, strict=True))
