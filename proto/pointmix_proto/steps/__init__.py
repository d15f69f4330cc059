"""Recipe steps: immutable dataclasses that validate their fields on construction.

Each class mirrors the message of the same name in `pointmix.proto`, field by field. To add a step,
define its message and its dataclass, add its name to `__all__`, and implement it in the runtime.
"""

from .base import MixingStep as MixingStep
from .base import OneOf, Step
from .objects import InsetMix, MixSwap, PatchMix, PointCutMix, PointMixup, RSMix
from .objects import ObjectStep as ObjectStep
from .scenes import LaserMix, Mix3D, PolarMix
from .scenes import SceneStep as SceneStep
from .transforms import Dropout, Flip, Jitter, Normalize, PointWOLF, Rotate, Scale, Translate

# `pointmix` re-exports these names.
__all__ = [
    "Dropout",
    "Flip",
    "InsetMix",
    "Jitter",
    "LaserMix",
    "Mix3D",
    "MixSwap",
    "Normalize",
    "OneOf",
    "PatchMix",
    "PointCutMix",
    "PointMixup",
    "PointWOLF",
    "PolarMix",
    "RSMix",
    "Rotate",
    "Scale",
    "Step",
    "Translate",
]
