"""A seed and key give the stored outputs, in process and through the server."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pointmix_proto.presets import PRESETS_BY_NAME
from pointmix_proto.recipe import build_recipe, get_mixing_steps
from pointmix_proto.wire.step_codec import STEP_CLASSES
from tests.compatibility.pinned_cases import CASES, PINNED_PATH, run_case


@pytest.fixture(scope="module")
def pinned_arrays():
    with np.load(PINNED_PATH) as stored:
        return dict(stored)


@pytest.mark.parametrize("name", CASES)
def test_seeded_output_matches_pinned_output(name, pinned_arrays, server_address):
    local = run_case(name, pinned_arrays["input_points"])
    remote = run_case(name, pinned_arrays["input_points"], server_address)
    pinned_keys = {key for key in pinned_arrays if key.startswith(f"{name}.")}
    assert {f"{name}.{field}" for field in local} == pinned_keys
    for field, actual in local.items():
        expected = pinned_arrays[f"{name}.{field}"]
        assert remote[field].tobytes() == actual.tobytes(), field
        if actual.dtype.kind == "f":  # the last bits depend on the processor's SIMD instructions
            assert_allclose(actual, expected, rtol=0, atol=2e-6, err_msg=field, strict=True)
        else:
            assert_array_equal(actual, expected, err_msg=field, strict=True)


def test_every_step_and_preset_is_pinned():
    recipes = [recipe for recipe, _ in CASES.values()]
    assert set(STEP_CLASSES.values()) <= set(map(type, recipes))
    assert [name for name, preset in PRESETS_BY_NAME.items() if preset not in recipes] == []


@pytest.mark.parametrize("name", CASES)
def test_pinned_case_changes_its_input(name, pinned_arrays):
    input_points, output_points = pinned_arrays["input_points"], pinned_arrays[f"{name}.points"]
    assert not np.array_equal(output_points, input_points)
    if get_mixing_steps(build_recipe(CASES[name][0])):
        assert pinned_arrays[f"{name}.mixed"].any()
