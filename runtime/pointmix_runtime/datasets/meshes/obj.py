"""The reader of Wavefront OBJ files."""

import re
from pathlib import Path

import numpy as np

from pointmix_proto.validation import format_value

from ..contents import COLOR_CHANNELS, NORMAL_CHANNELS, XYZ_CHANNELS, FileContents
from ..point_fields import Field, build_cloud, log_skipped_data
from ..records import RaggedArray, check_lines, parse_rows, parse_table
from ..text_lines import read_normalized_lines
from .surfaces import build_mesh

# Other statements are skipped, but this is a vertex or face with a malformed keyword.
_MALFORMED_KEYWORD_PATTERN = re.compile(r"\W*[vf]([^a-z_].*)?|[-+.\d]+", re.I)
_ATTRIBUTE_CHANNELS = {"vn": NORMAL_CHANNELS, "vt": ("s", "t", "texture_depth")}


def read_obj(path: Path) -> FileContents:
    """Read all objects as one mesh or cloud. Materials are ignored, and may be missing."""
    lines: dict[str, list[str]] = {"v": [], "f": [], "vn": [], "vt": []}
    preceding_vertex_counts = []  # one per face
    text = "\n".join(read_normalized_lines(path)).replace(" \\\n", " ").replace("\\\n", " ")
    for line in text.split("\n"):
        keyword, _, arguments = line.partition(" ")
        if keyword in lines and arguments:
            lines[keyword].append(arguments)
            if keyword == "f":
                preceding_vertex_counts.append(len(lines["v"]))
        elif _MALFORMED_KEYWORD_PATTERN.fullmatch(keyword):
            raise ValueError(
                f"the line {format_value(line)} is not valid OBJ, such as `v 1 2 3` or `f 1 2 3`"
            )
    if not lines["v"]:
        raise ValueError("the file has no vertex lines, such as `v 1 2 3`")
    if not lines["f"]:
        return _parse_cloud(path, lines)
    rows = parse_rows(lines["v"])
    check_lines(lines["v"], rows.lengths >= 3, "needs at least three values after `v`")
    vertices = rows.values[rows.starts[:, None] + np.arange(3)]
    return build_mesh(vertices, _parse_faces(lines["f"], preceding_vertex_counts))


def _parse_faces(lines: list[str], preceding_vertex_counts: list[int]) -> RaggedArray:
    """Parse the vertex indices of `vertex/texture/normal` triples, and make them zero-based."""
    rows = parse_rows(re.sub(r"(?<=\d)/[-/\d]*", "", "\n".join(lines)).split("\n"))
    check_lines(lines, rows.lengths >= 3, "needs at least three values after `f`")
    # Negative indices are relative to the vertices that precede the face.
    offsets = np.where(rows.values < 0, np.repeat(preceding_vertex_counts, rows.lengths), -1)
    return RaggedArray(rows.values + offsets, rows.lengths)


def _parse_cloud(path: Path, lines: dict[str, list[str]]) -> FileContents:
    """Return all vertex values, and the `vn` and `vt` values if there is one per vertex."""
    vertices = parse_table(lines["v"])
    attributes: list[Field] = []
    for keyword, channel_names in _ATTRIBUTE_CHANNELS.items():
        if len(lines[keyword]) == len(vertices):
            column_count = 3 if keyword == "vn" else min(3, lines[keyword][0].count(" ") + 1)
            table = parse_table(lines[keyword], column_count)
            attributes += zip(channel_names, table.T, strict=False)
        elif lines[keyword]:
            counts = f"{len(lines[keyword]):,} `{keyword}` lines for {len(vertices):,} vertices"
            log_skipped_data(path, f"{counts}, since no face assigns them")
    column_count = vertices.shape[1]
    if column_count in (6, 7) and not (vertices[:, 3:] < 0).any():
        names = [*XYZ_CHANNELS, *COLOR_CHANNELS]
    elif column_count == 3 or attributes:
        names = [*XYZ_CHANNELS, *(f"column_{index}" for index in range(3, column_count))]
    else:
        return FileContents([vertices])
    return build_cloud([*zip(names, vertices.T, strict=False), *attributes])
