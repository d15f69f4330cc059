"""The reader of the Point Cloud Library's PCD files, of any version.

pypcd4 rejects headers before version 0.7, and misreads compressed fields with a COUNT above 1.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..contents import FileContents, check_declared_count
from ..point_fields import (
    PACKED_COLOR_FIELDS,
    PADDING_FIELD,
    Field,
    build_cloud,
    get_color_bits,
    unpack_colors,
)
from ..records import (
    check_available_bytes,
    check_lines,
    check_trailing_bytes,
    parse_table,
    read_binary_body,
)
from ..text_lines import read_header_lines, read_normalized_lines

_HEADER_LINE_PATTERN = re.compile(
    r"(VERSION|FIELDS|COLUMNS|VIEWPOINT) .+|TYPE( [FUI])+|SIZE( [1248])+|COUNT( \d{1,9})+"
    r"|(WIDTH|HEIGHT|POINTS) \d{1,20}|DATA (ascii|binary|binary_compressed)"
)
_PAGE_BYTES = 4096
_MAX_LZF_RATIO = 88  # a 3-byte reference expands to at most 264 bytes
_MIN_OPAQUE_COLOR = 0xFF000000


@dataclass(frozen=True)
class _FieldLayout:
    name: str
    dtype: np.dtype[Any]
    count: int

    @property
    def size_bytes(self) -> int:
        return self.dtype.itemsize * self.count


def read_pcd(path: Path) -> FileContents:
    """Read all fields, with a packed color split into red, green and blue."""
    header = _parse_header(read_header_lines(path, "DATA"))
    layouts = _parse_layouts(header)
    if "POINTS" not in header and "WIDTH" not in header:
        raise ValueError("the header has no POINTS or WIDTH line")
    dimensions = header.get("POINTS") or header["WIDTH"] + header.get("HEIGHT", [])
    point_count = math.prod(map(int, dimensions))
    if not point_count:
        raise ValueError("the header declares no points")
    read_fields = {
        "ascii": _read_text_fields,
        "binary": _read_binary_fields,
        "binary_compressed": _read_compressed_fields,
    }[header["DATA"][0]]
    fields = read_fields(path, layouts, point_count)
    fields = [(name, values[:, 0] if values.shape[1] == 1 else values) for name, values in fields]
    return build_cloud(unpack_colors(fields))


def _parse_header(lines: list[str]) -> dict[str, list[str]]:
    """Return the values of each header line, by keyword."""
    header = {}
    for line in lines:
        if line and not line.startswith("#"):
            if not _HEADER_LINE_PATTERN.fullmatch(line):
                raise ValueError(f"the header line {format_value(line)} is not valid PCD")
            keyword, *values = line.split()
            header["FIELDS" if keyword == "COLUMNS" else keyword] = values
    return header


def _parse_layouts(header: dict[str, list[str]]) -> list[_FieldLayout]:
    """Return the fields that have values. As in PCL, the default is one float32 per field."""
    names = header.get("FIELDS", [])
    columns = []
    for keyword, default in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1")):
        columns.append(header.get(keyword, [default] * len(names)))
        if len(columns[-1]) != len(names):
            raise ValueError(
                f"the header has {len(names)} FIELDS but {len(columns[-1])} {keyword} values"
            )
    layouts = []
    for name, kind, size, count in zip(names, *columns, strict=True):
        if (kind, size) == ("F", "1"):
            raise ValueError(f"the field {format_value(name)} has TYPE F and the invalid SIZE 1")
        if int(count):
            layouts.append(_FieldLayout(name, np.dtype(f"<{kind.lower()}{size}"), int(count)))
    if not layouts:
        raise ValueError("the header declares no FIELDS with a COUNT above 0")
    return layouts


def _read_text_fields(path: Path, layouts: list[_FieldLayout], point_count: int) -> list[Field]:
    """Return (N, COUNT) fields as float64: text often has more digits than a float32 holds."""
    lines = read_normalized_lines(path)
    lines = lines[lines.index("DATA ascii") + 1 :]
    check_declared_count("points", point_count, len(lines))
    table = parse_table(lines, sum(layout.count for layout in layouts))
    fields = []
    column_index = 0
    for layout in layouts:
        values = table[:, column_index : column_index + layout.count]
        if layout.name.lower() in PACKED_COLOR_FIELDS and layout.count == 1:
            colors = values[:, 0]
            if layout.dtype.kind != "f" or _are_integer_colors(colors, lines, column_index):
                check_lines(lines, np.abs(colors) < 1 << 32, "has an invalid packed color")
                values = values.astype(np.int64)
        fields.append((layout.name, values))
        column_index += layout.count
    return fields


def _are_integer_colors(colors: Array, lines: list[str], column_index: int) -> bool:
    """Return whether text colors of TYPE F are really 0xAARRGGBB integers, as some writers emit.

    They must be plain digits, and either be opaque as integers or have varying alpha as floats.
    """
    if not ((colors >= 0) & (colors < 1 << 32) & (colors == np.floor(colors))).all():
        return False
    if not np.strings.isdigit(np.loadtxt(lines, str, usecols=column_index, ndmin=1)).all():
        return False
    return bool(colors.max() >= _MIN_OPAQUE_COLOR or np.ptp(get_color_bits(colors) >> 24))


def _read_binary_fields(path: Path, layouts: list[_FieldLayout], point_count: int) -> list[Field]:
    """Return (N, COUNT) fields from one record per point."""
    body, header_bytes = read_binary_body(path, "DATA")
    data_bytes = point_count * sum(layout.size_bytes for layout in layouts)
    check_available_bytes(f"{point_count:,} points", data_bytes, len(body))
    # PCL adds zeros for one page in all: early versions before the data, later ones after it.
    padding_bytes = len(body) - data_bytes
    if header_bytes + padding_bytes == _PAGE_BYTES and not body[:padding_bytes].any():
        body = body[padding_bytes:] if body[data_bytes:].any() else body
    check_trailing_bytes(body[data_bytes:])
    records = body[:data_bytes].reshape(point_count, -1)
    blocks = np.split(records, np.cumsum([layout.size_bytes for layout in layouts[:-1]]), 1)
    return _view_blocks(blocks, layouts, point_count)


def _read_compressed_fields(
    path: Path, layouts: list[_FieldLayout], point_count: int
) -> list[Field]:
    """Return (N, COUNT) fields from LZF data that has one block per field."""
    import lzf  # type: ignore[import-not-found]

    body, _ = read_binary_body(path, "DATA")
    description = f"{point_count:,} compressed points"
    check_available_bytes(description, 8, len(body))
    compressed_bytes, data_bytes = np.frombuffer(body, "<u4", 2).tolist()
    check_available_bytes(description, 8 + compressed_bytes, len(body))
    if data_bytes != point_count * sum(layout.size_bytes for layout in layouts):
        layouts = [layout for layout in layouts if layout.name != PADDING_FIELD]  # PCL omits them
    block_sizes = [point_count * layout.size_bytes for layout in layouts]
    error = ValueError(f"the data does not decompress to {point_count:,} points: it is corrupt")
    if not 0 < data_bytes == sum(block_sizes) <= _MAX_LZF_RATIO * compressed_bytes:
        raise error
    try:
        data = lzf.decompress(body[8 : 8 + compressed_bytes].tobytes(), data_bytes)
    except ValueError:
        raise error from None
    if data is None or len(data) != data_bytes:
        raise error
    blocks = np.split(np.frombuffer(data, np.uint8), np.cumsum(block_sizes[:-1]))
    return _view_blocks(blocks, layouts, point_count)


def _view_blocks(blocks: list[Array], layouts: list[_FieldLayout], point_count: int) -> list[Field]:
    """View the uint8 block of each field as (N, COUNT) values."""
    return [
        (layout.name, block.reshape(point_count, -1).view(layout.dtype))
        for layout, block in zip(layouts, blocks, strict=True)
    ]
