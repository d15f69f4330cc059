"""Rejects a message that would take long to parse. The protobuf parser holds the GIL throughout."""

from typing import Any

from pointmix_proto.errors import InvalidInput

# Outside tensor data. The sizes of `MAX_CLOUDS` clouds and the largest recipe need a tenth of it.
_MAX_STRUCTURE_BYTES = 1 << 20
_VARINT, _LENGTH_DELIMITED = 0, 2  # wire types
_FIXED_BYTES_BY_WIRE_TYPE = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10


def check_message_structure(data: bytes, descriptor: Any) -> None:
    """Raise `InvalidInput` if over 1 MiB of the message `data` is outside its `bytes` fields.

    Tensor data is only copied. Millions of tiny fields would block the event loop for seconds, and
    take ten times their size in memory. Malformed messages are left to the parser.
    """
    if len(data) <= _MAX_STRUCTURE_BYTES:
        return
    offset = tensor_bytes = 0
    enclosing_messages = [(descriptor, len(data))]  # with their end offsets
    while offset < len(data):
        while offset >= enclosing_messages[-1][1]:
            enclosing_messages.pop()
        tag, offset = _read_varint(data, offset)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, offset = _read_varint(data, offset)
        elif wire_type == _LENGTH_DELIMITED:
            size_bytes, offset = _read_varint(data, offset)
            field = enclosing_messages[-1][0].fields_by_number.get(field_number)
            if field and field.message_type:
                enclosing_messages.append((field.message_type, offset + size_bytes))
            else:
                offset += size_bytes
                tensor_bytes += size_bytes if field and field.type == field.TYPE_BYTES else 0
        else:
            offset += _FIXED_BYTES_BY_WIRE_TYPE.get(wire_type, 0)
        if offset - tensor_bytes > _MAX_STRUCTURE_BYTES:
            raise InvalidInput(
                f"the payload is not a valid {descriptor.full_name}: more than "
                f"{_MAX_STRUCTURE_BYTES:,} bytes are outside tensor data; "
                "send fewer clouds, steps or fields"
            )


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the low 32 bits of the varint at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        offset += 1
        if byte < 0x80:
            break
    return value & 0xFFFF_FFFF, offset
