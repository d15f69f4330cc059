"""The sequential scan of binary PLY records whose lists differ in length."""

from typing import Any

import numpy as np

from pointmix_proto.arrays import Array

from ...kernels.jit import kernel


def scan_record_offsets(
    body: Array, record_count: int, dtypes: list[tuple[np.dtype[Any] | None, np.dtype[Any]]]
) -> Array:
    """Return 0 and the end offset of each of the first `record_count` records that fit in `body`.

    `dtypes` has, for each property, the dtype of its list length (None for a scalar) and the dtype
    of its values.
    """
    layout = [
        (0, 0, 0, dtype.itemsize)
        if length_dtype is None
        else (
            length_dtype.itemsize,
            length_dtype.str[0] == ">",
            length_dtype.kind == "i",
            dtype.itemsize,
        )
        for length_dtype, dtype in dtypes
    ]
    return _scan_records(body, record_count, np.array(layout, np.int64))


@kernel
def _scan_records(body: Array, record_count: int, layout: Array) -> Array:
    offsets = np.zeros(record_count + 1, np.int64)
    offset = 0
    for record_index in range(record_count):
        for length_size, is_big_endian, is_signed, value_size in layout:
            length = 0 if length_size else 1
            if offset + length_size > len(body):
                return offsets[: record_index + 1]
            for index in range(length_size):  # from the most significant byte
                byte = body[offset + (index if is_big_endian else length_size - 1 - index)]
                length = 256 * length + byte
                if length > len(body) or (is_signed and index == 0 and byte > 127):
                    return offsets[: record_index + 1]
            offset += length_size + length * value_size
        if offset > len(body):
            return offsets[: record_index + 1]
        offsets[record_index + 1] = offset
    return offsets
