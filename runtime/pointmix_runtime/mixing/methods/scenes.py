"""Pairing and planning for the methods that mix scenes, whose rows have no fixed size."""

from collections.abc import Callable, Sequence

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.steps import SceneStep

from ...cost import Cost, Workload
from ...kernels.random import draw_seeds, sample_indices
from ...kernels.source_indices import pack_slots, unpack_source_indices
from ..context import MixContext, Scene
from ..plan import IDENTITY_TRANSFORM, MixPlan
from .pairs import draw_pairs

# Takes a row's base scene and its partner. Returns the indices of the selected points: first
# those of the base scene, then those of each copy of the partner.
type SelectFunction = Callable[[Scene, Scene], Sequence[Array]]


def plan_scenes(
    context: MixContext,
    row_indices: Array,
    rng: np.random.Generator,
    select_points: SelectFunction,
    get_anchors: Callable[[Array], Array] | None,
) -> MixPlan | None:
    """Draw a partner for each row, and plan the points that `select_points` returns.

    A row stays unmixed unless it has points of both scenes. `get_anchors` maps (M,) cloud indices
    to (M, 3) positions, and a partner is translated so that its anchor is on the base scene's.
    """
    cloud_indices, pair_indices = draw_pairs(context, row_indices, rng)
    mixed_pairs, rows, point_counts = [], [], []
    for pair in pair_indices:
        context.check_cancelled()
        base_index, partner_index = cloud_indices[pair]
        base, partner = context.get_scene(base_index), context.get_scene(partner_index)
        base_selection, *partner_selections = select_points(base, partner)
        selections = [base.get_source_indices(base_selection)]
        selections += map(partner.get_source_indices, partner_selections)
        row = pack_slots(selections)
        counts = np.array([len(selection) for selection in selections])
        if context.has_fixed_row_size and len(row):
            row = row[sample_indices(len(row), context.row_sizes[base_index], *draw_seeds(rng, 1))]
            counts = np.bincount(unpack_source_indices(row)[0], minlength=len(counts))
        if 0 < counts[0] < len(row):
            mixed_pairs.append(pair)
            rows.append(row)
            point_counts.append(counts)
    if not rows:
        return None

    slot_counts = np.array(point_counts)
    sizes = slot_counts.sum(1)
    sources = np.repeat(mixed_pairs, [1, slot_counts.shape[1] - 1], 1)
    transforms = np.full((*sources.shape, 4), IDENTITY_TRANSFORM)
    if get_anchors:
        anchors = get_anchors(cloud_indices)[sources]
        transforms[..., :3] = -(anchors - anchors[:, :1])  # equal anchors give -0.0, the identity
    return MixPlan(
        sources=cloud_indices[sources],
        label_weights=slot_counts / sizes[:, None],
        affine_transforms=transforms,
        packed_source_indices=np.concatenate(rows),
        packed_starts=compute_offsets(sizes)[:-1],
        packed_sizes=sizes,
        sets_row_sizes=True,
    )


def estimate_scene_cost(step: SceneStep, workload: Workload, point_count: int) -> Cost:
    """Estimate the cost of `plan_scenes`. With `num_points`, a row is still selected in full."""
    selected_count = point_count + workload.cloud_count * workload.max_added_point_count
    max_row_size = point_count + workload.max_added_point_count
    return Cost(selected_count * 15e-9, workload.output_point_count * 8 + max_row_size * 16)
