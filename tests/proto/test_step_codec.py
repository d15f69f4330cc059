"""Every step survives a round trip through its protobuf message."""

from dataclasses import fields, make_dataclass
from typing import Literal, get_args, get_origin

import pytest
from google.protobuf import descriptor_pb2, message_factory

from pointmix_proto.steps import LaserMix, MixSwap, OneOf, PatchMix
from pointmix_proto.v1 import pointmix_pb2 as pb
from pointmix_proto.wire.step_codec import (
    STEP_CLASSES,
    decode_fields,
    decode_steps,
    encode_fields,
    encode_step,
)

# `OneOf` has a required argument, so it is tested separately.
SIMPLE_STEP_CLASSES = {name: cls for name, cls in STEP_CLASSES.items() if cls is not OneOf}


def generate_variants(step_class):
    """Yield the default step, then one step for each option and each range bound of each field."""
    yield step_class()
    for field in fields(step_class):
        if get_origin(field.type) is Literal:
            values = get_args(field.type)
        elif field.type is bool:
            values = True, False
        else:
            values = field.metadata.get("range", ())
        for value in values:
            if step_class is LaserMix and field.name in ("low", "high"):
                yield LaserMix(low=-90, high=90, bands=(2, 64))
            elif field.name in ("low", "high"):  # low must not exceed high
                yield step_class(low=value, high=value)
            else:
                yield step_class(**{field.name: value})


def assert_round_trip(step):
    message = pb.Step.FromString(encode_step(step).SerializeToString())
    assert decode_steps([message]) == [step]


@pytest.mark.parametrize("step_class", SIMPLE_STEP_CLASSES.values())
def test_step_survives_round_trip(step_class):
    for step in generate_variants(step_class):
        assert_round_trip(step)


def test_one_of_survives_round_trip():
    steps = [PatchMix(prob=0, level="patch"), MixSwap(until=0.5)]
    assert_round_trip(OneOf(steps))
    assert_round_trip(OneOf(steps, weights=[0, 3], prob=0.5, until=0.9))


@pytest.mark.parametrize("field_name", SIMPLE_STEP_CLASSES)
def test_empty_message_decodes_to_default_step(field_name):
    assert decode_steps([pb.Step(**{field_name: {}})]) == [STEP_CLASSES[field_name]()]


@pytest.mark.parametrize("step_class", STEP_CLASSES.values())
def test_dataclass_and_message_have_same_fields(step_class):
    descriptor = pb.DESCRIPTOR.message_types_by_name[step_class.__name__]
    assert {field.name for field in fields(step_class)} == set(descriptor.fields_by_name)


def test_enum_with_several_words_round_trips():
    file = descriptor_pb2.FileDescriptorProto(name="mirror.proto", syntax="proto3")
    enum = file.enum_type.add(name="MirrorPlane")
    enum.value.add(name="MIRROR_PLANE_UNSPECIFIED", number=0)
    enum.value.add(name="MIRROR_PLANE_UP_AXIS", number=1)
    file.message_type.add(name="Mirror").field.add(
        name="plane", number=1, type="TYPE_ENUM", type_name=".MirrorPlane"
    )
    message_class = message_factory.GetMessages([file])["Mirror"]
    settings = make_dataclass("Mirror", ["plane"])("up_axis")
    message = message_class(**encode_fields(settings, message_class.DESCRIPTOR))
    assert decode_fields(message) == {"plane": "up_axis"}
