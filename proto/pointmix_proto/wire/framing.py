"""Message serialization that copies each array once; the protobuf library copies it four times.

Protobuf parsers merge concatenated encodings of a message. So each tensor is appended as a separate
fragment: a short header, followed by the array's buffer.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import Message

from ..arrays import Array
from ..v1 import pointmix_pb2 as pb

DTYPE_BY_TENSOR_TYPE: dict[Any, np.dtype[Any]] = {
    tensor_type: np.dtype(name.removeprefix("TYPE_").lower())
    for name, tensor_type in pb.Tensor.Type.items()
    if tensor_type != pb.Tensor.TYPE_UNSPECIFIED
}
_TENSOR_TYPE_BY_DTYPE = {dtype: tensor_type for tensor_type, dtype in DTYPE_BY_TENSOR_TYPE.items()}
_WIRE_TYPE_LENGTH_DELIMITED = 2


def serialize_with_tensors(message: Message, tensors: dict[str, Array | None]) -> bytes:
    """Return the bytes of `message` with the arrays in `tensors` appended as `Tensor` fields.

    Each key of `tensors` is a dotted field path, such as "clouds.points". None values are skipped.
    """
    fragments: list[Any] = [message.SerializeToString()]
    for field_path, array in tensors.items():
        if array is not None:
            header = _encode_tensor_header(message.DESCRIPTOR, field_path, array.dtype, array.shape)
            fragments += header, np.ascontiguousarray(array)
    return b"".join(fragments)


@lru_cache(maxsize=256)
def _encode_tensor_header(
    descriptor: Any, field_path: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> bytes:
    """Return the bytes that precede the array's buffer in the fragment for `field_path`."""
    size_bytes = math.prod(shape) * dtype.itemsize
    field_numbers = []
    for name in field_path.split("."):
        field_numbers.append(descriptor.fields_by_name[name].number)
        descriptor = descriptor.fields_by_name[name].message_type
    header = pb.Tensor(type=_TENSOR_TYPE_BY_DTYPE[dtype], shape=shape).SerializeToString()
    header += _encode_field_prefix(pb.Tensor.DATA_FIELD_NUMBER, size_bytes)
    for field_number in reversed(field_numbers):
        header = _encode_field_prefix(field_number, len(header) + size_bytes) + header
    return header


def _encode_field_prefix(field_number: int, size_bytes: int) -> bytes:
    """Return the tag and length of a length-delimited field, as two varints."""
    tag = field_number << 3 | _WIRE_TYPE_LENGTH_DELIMITED
    # The packed field `shape` serves as a varint encoder. Its first two bytes are its own prefix.
    return pb.Tensor(shape=[tag, size_bytes]).SerializeToString()[2:]
