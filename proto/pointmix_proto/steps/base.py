"""The base classes of steps, and `OneOf`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

from ..errors import InvalidInput
from ..limits import MAX_STEPS
from ..validation import validate_choice, validate_float, validate_int, validate_list

_MAX_WEIGHT = 1e9


def bounded_field(low: float, high: float, *, default: float) -> Any:
    """Return a numeric field whose inclusive range `Step.__post_init__` enforces."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Step:
    """Base class of all recipe steps. It cannot be instantiated, or subclassed by users.

    Steps are immutable and hashable, and validate their arguments on construction. All ranges are
    inclusive. Lengths are in radii, so a recipe has the same effect in any unit: a cloud's radius
    is the distance from its centroid to its farthest point, without outliers and padding. The steps
    of a recipe run in the order listed.

    Args:
        prob: Probability of applying the step, drawn independently for each cloud, from 0 to 1.
            Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. With a value
            below 1, every call must pass `progress`. Default: 1.

    Raises:
        InvalidInput: If the class is not one of pointmix's steps, or an argument has the wrong
            type or is out of range.
    """

    prob: float = bounded_field(0, 1, default=1.0)
    until: float = bounded_field(0, 1, default=1.0)

    def __post_init__(self) -> None:
        step_name = type(self).__name__
        from . import __all__ as step_names

        is_built_in = type(self).__module__.startswith(f"{__package__}.")
        if not is_built_in or step_name not in step_names or type(self) is Step:
            raise InvalidInput(
                f"{step_name} is not a step that pointmix can run; "
                "use a built-in step, such as PatchMix()"
            )
        for step_field in fields(self):
            qualified_name = f"{step_name}.{step_field.name}"
            value = getattr(self, step_field.name)
            if "range" in step_field.metadata:
                validate = validate_int if step_field.type is int else validate_float
                low, high = step_field.metadata["range"]
                self._set_field(step_field.name, validate(qualified_name, value, low, high))
            elif step_field.type is bool:
                validate_choice(qualified_name, value, (True, False))
            elif get_origin(step_field.type) is Literal:
                validate_choice(qualified_name, value, get_args(step_field.type))

    @property
    def changes_directions(self) -> bool:
        """Whether the step itself can rotate or deform a surface, and so change its normals."""
        return False

    def is_over(self, progress: float | None) -> bool:
        """Return whether `until` disables the step at this point of the training.

        Args:
            progress: Fraction of the training that is complete, from 0 to 1, or None if unknown.

        Returns:
            True if `until` is below 1 and `progress` has reached it.
        """
        return progress is not None and self.until < 1 and progress >= self.until

    def _check_factor_order(self, low: float, high: float) -> None:
        if low > high:
            name = type(self).__name__
            raise InvalidInput(f"{name}.low ({low}) must not exceed {name}.high ({high})")

    def _set_field(self, name: str, value: object) -> None:
        """Assign a field of the frozen instance."""
        object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class MixingStep(Step):
    """Base class of the steps that combine a base cloud with one or more partner clouds.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
    """


@dataclass(frozen=True)
class OneOf(Step):
    """Choose one of several mixing steps at random for each cloud.

    The chosen step's `prob` and `until` then apply as well.

    Args:
        steps: List or tuple of 1 to 16 mixing steps, other than `OneOf`. Required; it is the only
            argument that may be positional.
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        weights: Relative probability of each step, from 0 to 1e9. They need not sum to 1, but at
            least one must be positive. Default: equal weights.

    Raises:
        InvalidInput: If `steps` is empty, too long or contains anything but mixing steps, if
            `weights` does not have one number for each step, or if an argument is out of range.
    """

    steps: Sequence[MixingStep] = ()
    _: KW_ONLY
    weights: Sequence[float] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        steps = validate_list(
            "OneOf.steps", self.steps, MixingStep, MAX_STEPS, example="[PatchMix(), MixSwap()]"
        )
        if not steps:
            raise InvalidInput("OneOf.steps is empty; write OneOf([PatchMix(), MixSwap()])")
        weights = validate_list("OneOf.weights", self.weights, object, MAX_STEPS, example="[3, 1]")
        if not weights:
            weights = (1.0,) * len(steps)
        weights = tuple(
            validate_float("OneOf.weights", weight, 0, _MAX_WEIGHT) for weight in weights
        )
        if len(weights) != len(steps) or not any(weights):
            raise InvalidInput(
                f"OneOf.weights must be {len(steps)} numbers, one for each step and not all 0; "
                f"got {weights}"
            )
        self._set_field("steps", steps)
        self._set_field("weights", weights)
