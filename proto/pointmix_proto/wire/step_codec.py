"""Conversion of steps and `Layout` to and from the messages with the same field names."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from .. import __version__, steps
from ..batch import Layout
from ..errors import InvalidInput
from ..limits import MAX_STEPS
from ..steps.scenes import MAX_LIST_LENGTH
from ..v1 import pointmix_pb2 as pb
from ..validation import check_limit, validate_choice

# Step classes by field name in the `Step` message, such as "patch_mix".
STEP_CLASSES: dict[str, type[steps.Step]] = {
    proto_field.name: getattr(steps, proto_field.message_type.name)
    for proto_field in pb.Step.DESCRIPTOR.fields
    if proto_field.message_type
}
_FIELD_NAME_BY_STEP_CLASS = {step_class: name for name, step_class in STEP_CLASSES.items()}


def reject_unknown_fields(message: Message) -> None:
    """Raise `InvalidInput` if `message` has a field that this version would silently ignore.

    Nested messages are not checked.
    """
    for unknown_field in UnknownFieldSet(message):  # type: ignore[attr-defined]
        raise InvalidInput(
            f"{message.DESCRIPTOR.name} has field {unknown_field.field_number}, which is unknown "
            f"to pointmix {__version__}; upgrade the server"
        )


def encode_fields(settings: Any, descriptor: Any) -> dict[str, Any]:
    """Convert the dataclass `settings` to keyword arguments of the message `descriptor`."""
    arguments = {}
    for dataclass_field in fields(settings):
        value = getattr(settings, dataclass_field.name)
        proto_field = descriptor.fields_by_name[dataclass_field.name]
        if proto_field.enum_type:
            value = _get_enum_prefix(proto_field.enum_type) + value.upper()
        elif proto_field.message_type:
            value = [encode_step(step) for step in value]
        arguments[dataclass_field.name] = value
    return arguments


def decode_fields(message: Message) -> dict[str, Any]:
    """Convert the fields that are set in `message` to keyword arguments of its dataclass."""
    reject_unknown_fields(message)
    arguments = {}
    for proto_field, value in message.ListFields():
        qualified_name = f"{message.DESCRIPTOR.name}.{proto_field.name}"
        if proto_field.enum_type:
            enum_values = proto_field.enum_type.values_by_number
            validate_choice(qualified_name, value, list(enum_values))
            prefix = _get_enum_prefix(proto_field.enum_type)
            value = enum_values[value].name.removeprefix(prefix).lower()
        elif proto_field.message_type:
            value = decode_steps(value)
        elif not isinstance(value, int | float):  # a repeated scalar field
            check_limit(
                f"the length of {qualified_name}", len(value), MAX_LIST_LENGTH, "use fewer items"
            )
            value = tuple(value)
        arguments[proto_field.name] = value
    return arguments


def encode_layout(layout: Layout) -> pb.Layout:
    """Return the message. An empty repeated field is not sent, so `()` needs `no_normals`."""
    return pb.Layout(**encode_fields(layout, pb.Layout.DESCRIPTOR), no_normals=layout.normals == ())


def decode_layout(message: pb.Layout) -> Layout:
    arguments = decode_fields(message)
    if arguments.pop("no_normals", False) and arguments.setdefault("normals", ()):
        raise InvalidInput(
            f"Layout has both no_normals and normals={arguments['normals']}; set only one of them"
        )
    return Layout(**arguments)


def encode_step(step: steps.Step) -> pb.Step:
    field_name = _FIELD_NAME_BY_STEP_CLASS[type(step)]
    descriptor = pb.Step.DESCRIPTOR.fields_by_name[field_name].message_type
    arguments: dict[str, Any] = {field_name: encode_fields(step, descriptor)}
    return pb.Step(**arguments)


def decode_steps(messages: Sequence[pb.Step]) -> list[steps.Step]:
    """Return validated steps. Fields that a message does not set get the dataclass's defaults."""
    check_limit("the number of steps", len(messages), MAX_STEPS, "use fewer steps")
    decoded_steps = []
    for message in messages:
        reject_unknown_fields(message)
        field_name = message.WhichOneof("kind")
        if field_name is None:
            raise InvalidInput(f"a step has no kind; set one of {', '.join(STEP_CLASSES)}")
        arguments = decode_fields(getattr(message, field_name))
        decoded_steps.append(STEP_CLASSES[field_name](**arguments))
    return decoded_steps


def _get_enum_prefix(enum_descriptor: Any) -> str:
    """Return what an enum's names add to the options: "LEVEL_" makes "block" LEVEL_BLOCK."""
    zero_name: str = enum_descriptor.values_by_number[0].name
    return zero_name.removesuffix("UNSPECIFIED")
