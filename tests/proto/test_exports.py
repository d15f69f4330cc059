"""`pointmix` exports every step of the protocol."""

import pytest

import pointmix
from pointmix_proto import steps
from pointmix_proto.wire.step_codec import STEP_CLASSES


@pytest.mark.parametrize("step_class", STEP_CLASSES.values())
def test_step_is_exported(step_class):
    assert step_class.__name__ in pointmix.__all__, "add the name to `__all__` in steps.py"
    assert getattr(pointmix, step_class.__name__) is step_class


def test_steps_module_exports_only_steps():
    step_names = [step_class.__name__ for step_class in STEP_CLASSES.values()]
    assert sorted(steps.__all__) == sorted(["Step", *step_names])
