"""PointCutMix (Zhang et al., Neurocomputing 2022)."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.steps import PointCutMix

from ...kernels.neighbors import find_neighborhood
from ..context import MixContext
from ..plan import MixPlan
from ..registry import register_method
from .pairs import BASE_SLOT, PARTNER_SLOT, RowPlan, SampledPair, estimate_matching_cost, plan_pairs


@register_method(PointCutMix, estimate_cost=estimate_matching_cost)
def plan_point_cut_mix(
    step: PointCutMix, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Replace ⌊λN⌋ points with their matches. At least one is replaced, and at least one kept."""

    def plan_row(pair: SampledPair) -> RowPlan:
        base_xyz = pair.xyz[BASE_SLOT]
        point_count = len(base_xyz)
        replaced_fraction = rng.beta(step.beta, step.beta)
        replaced_count = min(max(int(replaced_fraction * point_count), 1), point_count - 1)
        if step.mode == "k":
            center_index = np.uint64(rng.integers(point_count))
            replaced_indices = find_neighborhood(
                base_xyz, center_index, pair.base_radius, np.inf, replaced_count
            )
        else:
            replaced_indices = rng.choice(point_count, replaced_count, replace=False)
        partner_indices = pair.matching[replaced_indices]
        packed_source_indices = pair.pack_samples(BASE_SLOT)
        packed_source_indices[replaced_indices] = pair.pack_samples(PARTNER_SLOT, partner_indices)
        return RowPlan(packed_source_indices, replaced_count / point_count)

    return plan_pairs(step, context, row_indices, rng, plan_row)
