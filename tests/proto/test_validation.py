"""Any argument of a step, a layout or the settings is either valid or raises `InvalidInput`."""

from collections.abc import Sequence
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointmix.backends.connection import Connection, Tls
from pointmix_proto.batch import Layout, MixSettings
from pointmix_proto.errors import InvalidInput
from pointmix_proto.steps import OneOf, PatchMix
from pointmix_proto.wire.step_codec import STEP_CLASSES, decode_steps, encode_step

# No field accepts any of these.
INVALID_VALUES = [
    *(10**400, -(10**5000), Fraction(10**400), Decimal(1), 1j),
    *(float("nan"), float("inf"), np.float16("-inf"), np.timedelta64(1, "s")),
    *("x y", b"x", {}, {3, 4, 5}, object(), PatchMix),
    *(np.array([1, 1]), np.array(["x", "y"]), np.array(0.5), np.empty(0)),
    *([None], [10**400], [True], ([3], 4, 5), (3.0, 4, 5), (3, 4, 5, 5), (3, 3, 4), (3, 4, 256)),
]
CONSTRUCTORS = {cls: cls for cls in (*STEP_CLASSES.values(), Layout)}
CONSTRUCTORS[OneOf] = partial(OneOf, steps=[PatchMix()])
FIELDS = [(cls, field) for cls in CONSTRUCTORS for field in fields(cls)]
STEP_FIELDS = [(cls, field) for cls, field in FIELDS if cls is not Layout]


def assert_rejected(constructor, name, values):
    for value in values:
        with pytest.raises(InvalidInput, match=name):
            constructor(**{name: value})


@pytest.mark.parametrize("cls", CONSTRUCTORS)
def test_every_field_rejects_invalid_values(cls):
    for field in fields(cls):
        values = [*INVALID_VALUES, "", "xy", "1", -1, 0 if field.type is bool else True]
        if field.type == Sequence[int]:
            values = [None, "1", 3, [-1], [True], [3.0], [10**400], [[3]], np.ones(2), range(200)]
        elif field.metadata.get("range", (0,))[0] < 0:
            values = [*INVALID_VALUES, "1", -91, True]
        assert_rejected(CONSTRUCTORS[cls], field.name, values)


@pytest.mark.parametrize("name", ["num_classes", "seed", "num_points", "ignore_label"])
def test_settings_reject_invalid_values(name):
    constructor = partial(MixSettings, recipe=(), num_classes=2)
    assert_rejected(constructor, name, [*INVALID_VALUES, True, 2.0, "2"])


@pytest.mark.parametrize("name", ["timeout", "token", "tls"])
def test_connection_rejects_invalid_values(name):
    assert_rejected(partial(Connection, "127.0.0.1:1"), name, [*INVALID_VALUES, True, -5])


def test_tls_rejects_invalid_paths():
    assert_rejected(Tls, "ca", [*INVALID_VALUES, "a\0b"])


SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.floats(0, 2))


@given(st.one_of(SCALARS, st.fractions(), st.text("xyz", max_size=2), st.lists(SCALARS)))
def test_accepted_step_is_hashable_and_survives_round_trip(value):
    for cls, field in STEP_FIELDS:
        try:
            step = CONSTRUCTORS[cls](**{field.name: value})
        except InvalidInput:
            continue
        assert set(decode_steps([encode_step(step)])) == {step}


def test_normal_channels_become_tuple_of_ints():
    normals = Layout(normals=[np.uint8(255), np.int64(4), 3]).normals
    assert normals == (255, 4, 3)
    assert set(map(type, normals)) == {int}
