"""The container of a GLB file: its JSON document, and the arrays in its buffers.

trimesh ignores sparse accessors, GPU instances and most attributes of points, and reads
compressed geometry as zeros.
"""

import base64
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..records import check_available_bytes

_HEADER = struct.Struct("<4sIII4s")  # magic, version, file size, JSON size, chunk type
_CHUNK_HEADER_BYTES = 8
_COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}

JsonObject = dict[str, Any]


class GlbError(Exception):
    """A problem whose message is meant for the user, unlike errors from a malformed document."""


class GlbFile:
    """A GLB file in memory. No other file or URI is ever opened."""

    def __init__(self, path: Path) -> None:
        data = memoryview(path.read_bytes())
        self.size_bytes = len(data)
        magic, version, size_bytes, json_bytes, _ = _HEADER.unpack(
            bytes(data[: _HEADER.size]).ljust(_HEADER.size, b"\0")
        )
        if (magic, version) != (b"glTF", 2):
            raise ValueError("the file has no glTF 2 header: it is truncated or is not GLB 2.0")
        json_end = _HEADER.size + json_bytes
        check_available_bytes("its chunks", max(size_bytes, json_end), len(data))
        try:
            self.document: JsonObject = json.loads(bytes(data[_HEADER.size : json_end]))
        except (ValueError, RecursionError):
            raise ValueError("the JSON chunk is not valid JSON: the file is corrupt") from None
        self._binary_chunk = data[json_end + _CHUNK_HEADER_BYTES : size_bytes]
        self._decoded_buffers: dict[str, memoryview] = {}

    def get_item(self, collection: str, index: int) -> JsonObject:
        """Return an item of a top-level array of the document, such as `nodes`."""
        items: list[JsonObject] = self.document.get(collection, [])
        if not 0 <= index < len(items):
            raise GlbError(f"{collection}[{index}] does not exist: the file is corrupt")
        return items[index]

    def read_accessor(self, index: int) -> Array:
        """Return the (N, K) values of an accessor. Normalized integers become fractions."""
        accessor = self.get_item("accessors", index)
        dtype = np.dtype(_COMPONENT_DTYPES[accessor["componentType"]])
        shape = (accessor["count"], _COMPONENT_COUNTS[accessor["type"]])
        if not 0 <= shape[0] <= self.size_bytes:
            raise GlbError(
                f"accessors[{index}] declares {shape[0]:,} items, but the file has only "
                f"{self.size_bytes:,} bytes: it is corrupt"
            )
        if "bufferView" in accessor:
            values = self._read_view(accessor, dtype, shape)
        elif "sparse" in accessor:
            values = np.zeros(shape, dtype)
        else:
            raise GlbError(
                "the geometry is compressed, as with Draco; export the file without compression"
            )
        if sparse := accessor.get("sparse"):
            index_dtype = np.dtype(_COMPONENT_DTYPES[sparse["indices"]["componentType"]])
            rows = self._read_view(sparse["indices"], index_dtype, (sparse["count"], 1))
            values = values.copy()
            values[rows[:, 0]] = self._read_view(sparse["values"], dtype, (len(rows), shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            return np.asarray(np.maximum(values / np.iinfo(dtype).max, -1))
        return values

    def _read_view(self, source: JsonObject, dtype: np.dtype[Any], shape: tuple[int, int]) -> Array:
        """Return the array at the `bufferView` and `byteOffset` of `source`."""
        view = self.get_item("bufferViews", source["bufferView"])
        if any(name.endswith("_meshopt_compression") for name in view.get("extensions", {})):
            raise GlbError(
                "the geometry is compressed with meshopt; export the file without compression"
            )
        data = self._get_buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        strides = (view.get("byteStride") or shape[1] * dtype.itemsize, dtype.itemsize)
        offset = source.get("byteOffset", 0)
        if shape[0] and offset + (shape[0] - 1) * strides[0] + shape[1] * strides[1] > len(data):
            raise GlbError(
                f"{shape[0]:,} items do not fit in bufferViews[{source['bufferView']}]: the file "
                "is truncated or corrupt"
            )
        return np.ndarray(shape, dtype, data, offset, strides)

    def _get_buffer(self, index: int) -> memoryview:
        uri = self.get_item("buffers", index).get("uri")
        if uri is None:
            return self._binary_chunk
        if not uri.startswith("data:"):
            raise GlbError(
                f"the geometry is in the external buffer {format_value(uri)}, which is never "
                "opened; export a self-contained GLB file"
            )
        if uri not in self._decoded_buffers:
            self._decoded_buffers[uri] = memoryview(base64.b64decode(uri.partition(",")[2]))
        return self._decoded_buffers[uri]
