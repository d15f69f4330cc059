"""RSMix (Lee et al., CVPR 2021)."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.steps import RSMix

from ...kernels.jit import kernel
from ...kernels.neighbors import find_neighborhood
from ...kernels.random import draw_bounded_int, draw_seeds, sample_indices
from ...kernels.source_indices import pack_source_index
from ..context import MixContext
from ..plan import MixPlan
from ..registry import register_method
from .pairs import BASE_SLOT, PARTNER_SLOT, RowPlan, SampledPair, estimate_pair_cost, plan_pairs


@register_method(RSMix, estimate_cost=estimate_pair_cost)
def plan_rs_mix(
    step: RSMix, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Replace one neighborhood with a rigid one of the partner, resampled to the same point count.

    Departure from the published code: a ball with more than half the points is cut to the nearest
    ones. That code keeps the first by index, which scatters the region.
    """

    def plan_row(pair: SampledPair) -> RowPlan:
        point_count = pair.xyz.shape[1]
        fraction = rng.beta(step.beta, step.beta)
        if step.region == "nearest":
            relative_radius = np.inf
            max_count = min(int(fraction * point_count / 2) + 1, point_count // 2)
        else:
            relative_radius = fraction
            max_count = point_count // 2
        seed = draw_seeds(rng, 1)[0]
        packed_source_indices, replaced_count, partner_shift = _replace_neighborhood(
            pair.xyz, pair.point_indices, pair.base_radius, relative_radius, max_count, seed
        )
        return RowPlan(packed_source_indices, replaced_count / point_count, partner_shift)

    return plan_pairs(step, context, row_indices, rng, plan_row)


@kernel
def _replace_neighborhood(
    xyz: Array,
    point_indices: Array,
    base_radius: float,
    relative_radius: float,
    max_count: int,
    seed: np.uint64,
) -> tuple[Array, int, Array]:
    """Return a row's (N,) packed source indices, its partner point count, and their (3,) shift."""
    state, base_center = draw_bounded_int(seed, xyz.shape[1])
    state, partner_center = draw_bounded_int(state, xyz.shape[1])
    base_region = find_neighborhood(
        xyz[BASE_SLOT], base_center, base_radius, relative_radius, max_count
    )
    partner_region = find_neighborhood(
        xyz[PARTNER_SLOT], partner_center, base_radius, relative_radius, max_count
    )
    region_indices = sample_indices(len(partner_region), len(base_region), state)
    packed_source_indices = point_indices[BASE_SLOT].copy()  # slot 0 needs no packing
    for i in range(len(base_region)):
        partner_point = point_indices[PARTNER_SLOT, partner_region[region_indices[i]]]
        packed_source_indices[base_region[i]] = pack_source_index(PARTNER_SLOT, partner_point)
    partner_shift = xyz[BASE_SLOT, base_center] - xyz[PARTNER_SLOT, partner_center]
    return packed_source_indices, len(base_region), partner_shift
