"""The step registry against the protocol."""

from pointmix_proto.steps import MixingStep, OneOf
from pointmix_proto.wire.step_codec import STEP_CLASSES
from pointmix_runtime.mixing.registry import METHODS, TRANSFORMS


def test_every_step_class_of_the_protocol_is_registered():
    step_classes = set(STEP_CLASSES.values()) - {OneOf}  # OneOf only selects among other steps
    mixing_classes = {cls for cls in step_classes if issubclass(cls, MixingStep)}
    assert set(METHODS) == mixing_classes
    assert set(TRANSFORMS) == step_classes - mixing_classes
