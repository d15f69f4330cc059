"""The reader of Leica PTX files: one or more scans, each with a grid size, a pose and points."""

import math
import re
from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..contents import NORMAL_CHANNELS, XYZ_CHANNELS, FileContents, check_declared_count
from ..text_lines import read_lines
from .cells import parse_columns, split_cells

_HEADER_LINE_COUNT = 10  # the grid size (2), the scanner's position and axes (4), the pose (4)
_CHANNELS = (*XYZ_CHANNELS, "intensity", "red", "green", "blue", *NORMAL_CHANNELS)
_CHANNEL_COUNTS = (3, 4, 7, 10)
# A grid cell without a return. Some scanners omit its color.
_MISSING_RETURN_PATTERN = re.compile(r"\n[ \t]*(?:-?0(?:[.,]0*)?(?:[ \t]+|(?=\n))){3}.*")


def read_ptx(path: Path) -> FileContents:
    """Read all scans as one float64 cloud in their registered frame, without missing returns."""
    lines = [*map(str.strip, read_lines(path))]
    indices = np.flatnonzero(np.array(lines, object))  # of the lines that are not blank
    scans = []
    while len(indices):
        header_indices = indices[:_HEADER_LINE_COUNT]
        point_count = math.prod(_parse_grid_size(lines, index) for index in header_indices[:2])
        check_declared_count("header lines", _HEADER_LINE_COUNT, len(header_indices))
        pose = _parse_pose(lines, header_indices[-4:])
        point_indices, indices = np.split(indices[_HEADER_LINE_COUNT:], [point_count])
        check_declared_count("points in a scan", point_count, len(point_indices))
        if point_count and (scan := _parse_scan(lines, point_indices, pose)) is not None:
            scans.append(scan)
    if not scans:
        raise ValueError("no scan has a point other than `0 0 0`, which marks a missing return")
    channel_count = max(scan.shape[1] for scan in scans)
    # NaN marks the channels that only other scans have as missing values.
    padded_scans = [
        np.pad(scan, [(0, 0), (0, channel_count - scan.shape[1])], constant_values=np.nan)
        for scan in scans
    ]
    return FileContents([np.concatenate(padded_scans)], _CHANNELS[:channel_count])


def _parse_grid_size(lines: list[str], index: int) -> int:
    if not lines[index].isdecimal():
        raise ValueError(
            f"line {index + 1}: expected a scan's column or row count, got "
            f"{format_value(lines[index])}"
        )
    return int(lines[index])


def _parse_matrix(lines: list[str], first_index: int, column_count: int) -> Array:
    columns = parse_columns(lines, first_index + 1, None, column_count, range(column_count))
    return np.stack([*columns.values()], 1)


def _parse_pose(lines: list[str], indices: Array) -> Array:
    """Return the (4, 4) matrix that multiplies row vectors, with the translation in row 3."""
    pose = _parse_matrix(lines[indices[0] : indices[-1] + 1], indices[0], 4)
    if not np.allclose(pose[:, 3], [0, 0, 0, 1]):
        raise ValueError(
            f"line {indices[0] + 1}: the last column of a scan's pose must be 0 0 0 1, got "
            f"{pose[:, 3].tolist()}"
        )
    return pose


def _parse_scan(lines: list[str], indices: Array, pose: Array) -> Array | None:
    """Return a scan's (N, D) points, transformed by `pose`, or None if it has no returns."""
    text = "\n".join(["", *lines[indices[0] : indices[-1] + 1], ""])
    point_lines = _MISSING_RETURN_PATTERN.sub("\n", text).split("\n")[1:]
    first_line = next(filter(None, point_lines), None)
    if first_line is None:
        return None
    channel_count = len(split_cells(first_line, None))
    if channel_count not in _CHANNEL_COUNTS:
        raise ValueError(
            f"line {indices[0] + point_lines.index(first_line) + 1} has {channel_count} values, "
            f"but a PTX point has one of {_CHANNEL_COUNTS}"
        )
    scan = _parse_matrix(point_lines, indices[0], channel_count)
    scan[:, :3] = scan[:, :3] @ pose[:3, :3] + pose[3, :3]
    if channel_count == len(_CHANNELS):
        scan[:, -3:] = scan[:, -3:] @ pose[:3, :3]
    return scan
