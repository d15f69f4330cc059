"""Decoding of the vertex and face elements of text and binary PLY files.

trimesh and meshio cannot read lists of varying length, or elements without properties.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..contents import check_declared_count
from ..point_fields import PACKED_COLOR_FIELDS, PADDING_FIELD
from ..records import (
    RaggedArray,
    check_available_bytes,
    check_lines,
    check_trailing_bytes,
    expand_ranges,
    parse_rows,
    read_binary_body,
)
from ..text_lines import read_header_lines, read_normalized_lines

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_INTEGER_TYPES = {"char": "i1", "short": "i2", "int": "i4", "uchar": "u1", "ushort": "u2"}
_INTEGER_TYPES |= {"uint": "u4"} | {
    f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)
}
_TYPES = _INTEGER_TYPES | {"float": "f4", "double": "f8"}
_TYPES |= {"float16": "f2", "float32": "f4", "float64": "f8"}
_FORMAT_PATTERN = re.compile(rf"format ({'|'.join(_BYTE_ORDERS)}) [\d.]+", re.I)
_ELEMENT_PATTERN = re.compile(r"element (\S+) (\d{1,20})")
_PROPERTY_PATTERN = re.compile(
    rf"property (?:list ({'|'.join(_INTEGER_TYPES)}) )?({'|'.join(_TYPES)}) (\S+)"
)

ElementValues = list[tuple[str, Array | RaggedArray]]  # one entry per property, in file order


@dataclass(frozen=True)
class _Property:
    name: str
    dtype: np.dtype[Any]
    length_dtype: np.dtype[Any] | None  # None unless the property is a list


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read_elements(path: Path) -> dict[str, ElementValues]:
    """Return the properties of `vertex`, and those of `face` up to its list of vertex indices.

    `face` is absent if the file has no faces. Other elements are only checked for their size.
    """
    is_text, elements = _parse_header(read_header_lines(path, "end_header"))
    if is_text:
        return _read_text_elements(path, elements)
    body, _ = read_binary_body(path, "end_header")
    try:
        return _read_binary_elements(body, elements)
    except ValueError:
        # For a padding field, some PCL versions write the length of a list but not its values.
        properties = next(element for element in elements if element.name == "vertex").properties
        padding = properties[-1]
        if padding.name != PADDING_FIELD or padding.length_dtype is None:
            raise
        properties[-1] = replace(padding, dtype=padding.length_dtype, length_dtype=None)
        return _read_binary_elements(body, elements)


def _parse_header(lines: list[str]) -> tuple[bool, list[_Element]]:
    """Return whether the format is `ascii`, and the elements that occupy space in the file."""
    encoding = None
    elements: list[_Element] = []
    for line in lines:
        if match := _FORMAT_PATTERN.fullmatch(line):
            encoding = match[1].lower()
        elif match := _ELEMENT_PATTERN.fullmatch(line):
            elements.append(_Element(match[1].lower(), int(match[2])))
        elif (match := _PROPERTY_PATTERN.fullmatch(line)) and encoding and elements:
            byte_order = _BYTE_ORDERS[encoding]
            length_dtype = np.dtype(byte_order + _TYPES[match[1]]) if match[1] else None
            dtype = np.dtype(byte_order + _TYPES[match[2]])
            elements[-1].properties.append(_Property(match[3], dtype, length_dtype))
        elif not re.fullmatch(r"|ply|end_header|(comment|obj_info).*", line, re.I):
            raise ValueError(f"the header line {format_value(line)} is not valid PLY")
    elements = [element for element in elements if element.count and element.properties]
    names = [element.name for element in elements]
    if "vertex" not in names:
        raise ValueError("the header declares no vertices")
    if names.count("vertex") > 1 or names.count("face") > 1:
        raise ValueError("the header declares more than one `vertex` or `face` element")
    return encoding == "ascii", elements


def _select_properties(element: _Element) -> list[_Property]:
    """Return the leading properties of `element` that `read_elements` decodes."""
    if element.name != "face":
        return element.properties if element.name == "vertex" else []
    for index, prop in enumerate(element.properties):
        if prop.length_dtype is not None and prop.name.lower().startswith("vertex_ind"):
            return element.properties[: index + 1]
    if len(element.properties) == 1 and element.properties[0].length_dtype is not None:
        return element.properties
    raise ValueError("the `face` element has no list property named `vertex_indices`")


def _read_text_elements(path: Path, elements: list[_Element]) -> dict[str, ElementValues]:
    lines = read_normalized_lines(path)
    start = lines.index("end_header") + 1
    record_count = sum(element.count for element in elements)
    check_declared_count("vertices and faces", record_count, len(lines) - start)
    values_by_element = {}
    for element in elements:
        if _select_properties(element):
            element_lines = lines[start : start + element.count]
            values_by_element[element.name] = _parse_lines(element_lines, element)
        start += element.count
    return values_by_element


def _parse_lines(lines: list[str], element: _Element) -> ElementValues:
    """Parse one record per line, as float64: text often has more digits than a `float` holds."""
    rows = parse_rows(lines)
    positions = rows.starts
    ends = positions + rows.lengths
    problem = f"does not have the values that the header declares for a {element.name}"
    if all(prop.length_dtype is None for prop in element.properties):
        problem = f"does not have {len(element.properties)} values"
    element_values: ElementValues = []
    for prop in _select_properties(element):
        check_lines(lines, positions < ends, problem)
        values = rows.values[positions]
        positions = positions + 1
        if prop.length_dtype is not None:
            is_valid = (values >= 0) & (positions + values <= ends) & (values == np.floor(values))
            check_lines(lines, is_valid, problem)
            lengths = values.astype(np.int64)
            lists = RaggedArray(rows.values[expand_ranges(positions, lengths)], lengths)
            element_values.append((prop.name, lists))
            positions = positions + lengths
        elif prop.name.lower() in PACKED_COLOR_FIELDS and prop.dtype.kind != "f":
            check_lines(lines, np.abs(values) < 1 << 32, "has an invalid packed color")
            element_values.append((prop.name, values.astype(np.int64).astype(prop.dtype)))
        else:
            element_values.append((prop.name, values))
    if element.name == "vertex":
        check_lines(lines, positions == ends, problem)
    return element_values


def _read_binary_elements(body: Array, elements: list[_Element]) -> dict[str, ElementValues]:
    values_by_element = {}
    for element in elements:
        offsets = _find_record_offsets(body, element)
        if properties := _select_properties(element):
            values_by_element[element.name] = _decode_records(body, offsets[:-1], properties)
        body = body[offsets[-1] :]
    check_trailing_bytes(body)
    return values_by_element


def _find_record_offsets(body: Array, element: _Element) -> Array:
    """Return the offset of each record of `element` in `body`, and then the offset of their end."""
    description = f"{element.count:,} {format_value(element.name)} records"
    minimum_size = sum((prop.length_dtype or prop.dtype).itemsize for prop in element.properties)
    check_available_bytes(description, element.count * minimum_size, len(body))
    offsets = _find_uniform_offsets(body, element)
    if offsets is None:
        from .ply_scan import scan_record_offsets  # imports Numba

        dtypes = [(prop.length_dtype, prop.dtype) for prop in element.properties]
        offsets = scan_record_offsets(body, element.count, dtypes)
    if len(offsets) <= element.count:
        raise ValueError(
            f"the file declares {description} but ends after {len(offsets) - 1:,}: it is "
            "truncated or corrupt"
        )
    return offsets


def _find_uniform_offsets(body: Array, element: _Element) -> Array | None:
    """Like `_find_record_offsets`, but return None unless all records have equal list lengths."""
    record_size = 0
    length_fields = []
    for prop in element.properties:
        length = 1
        if prop.length_dtype is not None:
            lengths = _view_at_each_offset(body[record_size:], prop.length_dtype)
            if not len(lengths) or lengths[0] < 0:
                return None
            length_fields.append(lengths)
            length = int(lengths[0])
            record_size += prop.length_dtype.itemsize
        record_size += length * prop.dtype.itemsize
    end = element.count * record_size
    if end > len(body) or any((row[:end:record_size] != row[0]).any() for row in length_fields):
        return None
    return np.arange(element.count + 1) * record_size


def _decode_records(body: Array, offsets: Array, properties: list[_Property]) -> ElementValues:
    """Decode `properties` from the records that start at `offsets` in `body`."""
    if all(prop.length_dtype is None for prop in properties):
        dtype = np.dtype([(f"f{index}", prop.dtype) for index, prop in enumerate(properties)])
        records = np.frombuffer(body, dtype, len(offsets))
        return [(prop.name, records[f"f{index}"]) for index, prop in enumerate(properties)]
    element_values: ElementValues = []
    for prop in properties:
        values = _view_at_each_offset(body, prop.dtype)
        if prop.length_dtype is None:
            element_values.append((prop.name, values[offsets]))
            offsets = offsets + prop.dtype.itemsize
        else:
            lengths = _view_at_each_offset(body, prop.length_dtype)[offsets].astype(np.int64)
            offsets = offsets + prop.length_dtype.itemsize
            lists = values[expand_ranges(offsets, lengths, prop.dtype.itemsize)]
            element_values.append((prop.name, RaggedArray(lists, lengths)))
            offsets = offsets + lengths * prop.dtype.itemsize
    return element_values


def _view_at_each_offset(body: Array, dtype: np.dtype[Any]) -> Array:
    """Return a view whose item i is the `dtype` value that starts at byte i of `body`."""
    return np.ndarray(max(0, len(body) - dtype.itemsize + 1), dtype, body.data, strides=(1,))
