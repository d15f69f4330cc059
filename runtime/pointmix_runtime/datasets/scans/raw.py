"""The reader of little-endian float32 files, as KITTI, nuScenes and ScanObjectNN use."""

from pathlib import Path

import numpy as np

from ..contents import COLOR_CHANNELS, NORMAL_CHANNELS, XYZ_CHANNELS, Columns, FileContents
from ..point_fields import build_cloud

_SCANOBJECTNN_COLUMNS = (
    *XYZ_CHANNELS,
    *NORMAL_CHANNELS,
    *COLOR_CHANNELS[:3],
    "instance_label",
    "semantic_label",
)


def read_raw_floats(path: Path, columns: Columns) -> FileContents:
    """Read rows of `columns`, after an optional float32 row count.

    If `columns` is None, the file must be a ScanObjectNN object: a count, and 11 values per row.
    """
    size_bytes = path.stat().st_size
    values = np.fromfile(path, "<f4")
    first_value = float(values[0]) if len(values) else 0.0
    names = columns if isinstance(columns, tuple) else ()
    column_count = len(columns) if isinstance(columns, tuple) else columns
    row_width = column_count or len(_SCANOBJECTNN_COLUMNS)
    # Without `columns`, a count of 1 is too weak a signature: any 12 values that start with 1.
    may_be_count = first_value.is_integer() and first_value >= (1 if columns else 2)
    if may_be_count and size_bytes == 4 * (1 + first_value * row_width):
        values = values[1:]
        if not names and row_width == len(_SCANOBJECTNN_COLUMNS):
            names = _SCANOBJECTNN_COLUMNS
    elif column_count is None or size_bytes % (4 * column_count):
        message = _describe_size_mismatch(size_bytes, column_count)
        if may_be_count and first_value * row_width >= len(values):
            message += f"; if it starts with a point count, {first_value:,.0f}, it is truncated"
        raise ValueError(message)
    rows = values.reshape(-1, row_width)
    return build_cloud(zip(names, rows.T, strict=True)) if names else FileContents([rows])


def _describe_size_mismatch(size_bytes: int, column_count: int | None) -> str:
    possible_counts = [count for count in range(3, 9) if size_bytes % (4 * count) == 0]
    if column_count:
        cause = f"do not divide into rows of {column_count} values"
    else:
        cause = "do not specify the number of values per point"
    return (
        f"{size_bytes:,} bytes of raw float32 data {cause}; pass --columns (4 for KITTI, "
        f"5 for nuScenes; the file size allows {possible_counts or 'none from 3 to 8'})"
    )
