"""The registry that maps each step class to the function that implements it.

A step has three parts: its message in `pointmix.proto`, its dataclass in `pointmix_proto.steps`,
and one registered function. A mixing method is a module in `methods/` that uses `register_method`.
A transform is a function in `transforms.py` that uses `register_transform`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import MixRequest
from pointmix_proto.steps import MixingStep, Step

from ..cost import Cost, Workload
from .context import MixContext, TransformContext
from .plan import MixPlan

# Both take the step, a context, the (M,) indices of the rows that drew the step, and a generator.
type PlanFunction = Callable[[Any, MixContext, Array, np.random.Generator], MixPlan | None]
type TransformFunction = Callable[[Any, TransformContext, Array, np.random.Generator], None]
# Takes the step, the request's sizes, and the number of points that the step reads.
type CostFunction = Callable[[Any, Workload, int], Cost]
type CountFunction = Callable[[Any, MixRequest], Array]
type WarmUpOptions = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class MethodRegistration:
    """A mixing method's planning function, and the arguments of its `register_method`."""

    plan: PlanFunction
    estimate_cost: CostFunction
    warm_up_options: WarmUpOptions
    blends_points: bool
    count_added_points: CountFunction | None


@dataclass(frozen=True)
class TransformRegistration:
    """A transform's function, and the arguments of its `register_transform`."""

    apply: TransformFunction
    estimate_cost: CostFunction
    warm_up_options: WarmUpOptions


METHODS: dict[type[Step], MethodRegistration] = {}
TRANSFORMS: dict[type[Step], TransformRegistration] = {}


def register_method[Function: PlanFunction](
    step_class: type[MixingStep],
    *,
    estimate_cost: CostFunction,
    warm_up_options: WarmUpOptions = (),
    blends_points: bool = False,
    count_added_points: CountFunction | None = None,
) -> Callable[[Function], Function]:
    """Return a decorator that registers the planning function of a mixing step.

    The function returns a `MixPlan` for the rows that it can mix, or None if it can mix none.

    Args:
        step_class: The step's dataclass.
        estimate_cost: Returns the step's cost if every cloud draws it; see `cost`.
        warm_up_options: Keyword arguments of `step_class`, one mapping for each variant that calls
            kernels which the default options do not. `warm_up` runs the defaults and each variant.
        blends_points: Whether the plans set `MixPlan.packed_blend_indices`. A response has the
            `blend` fields whenever its recipe contains such a step, even if no row drew the step.
        count_added_points: For a method that changes a row's size, returns the most points that
            each cloud and donor of a request can add to a row whose partner it is.
    """

    def register(function: Function) -> Function:
        METHODS[step_class] = MethodRegistration(
            function, estimate_cost, warm_up_options, blends_points, count_added_points
        )
        return function

    return register


def register_transform[Function: TransformFunction](
    step_class: type[Step], *, estimate_cost: CostFunction, warm_up_options: WarmUpOptions = ()
) -> Callable[[Function], Function]:
    """Return a decorator that registers the function that applies a transform in place.

    The arguments are those of `register_method`.
    """

    def register(function: Function) -> Function:
        TRANSFORMS[step_class] = TransformRegistration(function, estimate_cost, warm_up_options)
        return function

    return register
