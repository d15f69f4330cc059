"""PointMixup at input level (Chen et al., ECCV 2020)."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.steps import PointMixup

from ..context import MixContext
from ..plan import MixPlan
from ..registry import register_method
from .pairs import BASE_SLOT, PARTNER_SLOT, RowPlan, SampledPair, estimate_matching_cost, plan_pairs

_MIN_PARTNER_WEIGHT = 1e-6  # so that a row that is marked as mixed has both labels


@register_method(PointMixup, estimate_cost=estimate_matching_cost, blends_points=True)
def plan_point_mixup(
    step: PointMixup, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Interpolate each point toward its match by min(λ, 1 − λ), so the base cloud dominates."""

    def plan_row(pair: SampledPair) -> RowPlan:
        fraction = rng.beta(step.beta, step.beta)
        return RowPlan(
            pair.pack_samples(BASE_SLOT),
            partner_weight=max(min(fraction, 1 - fraction), _MIN_PARTNER_WEIGHT),
            packed_blend_indices=pair.pack_samples(PARTNER_SLOT, pair.matching),
        )

    return plan_pairs(step, context, row_indices, rng, plan_row)
