"""PointPatchMix (Wang et al., AAAI 2024)."""

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.steps import PatchMix
from pointmix_proto.validation import check_limit

from ...analysis.types import ScoredPatches
from ...cost import Cost, Workload, estimate_analysis_cost
from ...kernels.assignment import match_patches, match_points
from ...kernels.compose import select_member_cells, select_owned_cells
from ...kernels.jit import kernel
from ...kernels.network_input import sample_point_indices
from ...kernels.patches import sort_patches_by_distance
from ...kernels.source_indices import pack_source_index
from ..context import MixContext
from ..plan import MixPlan, compute_frame_transforms, plan_from_cells
from ..registry import register_method
from .pairs import BASE_SLOT, PARTNER_SLOT, draw_pairs

_SCORE_EPSILON = 1e-12  # keeps the label weights defined where a teacher's scores underflow


def _estimate_cost(step: PatchMix, workload: Workload, point_count: int) -> Cost:
    config = workload.manifest.teacher.view
    cost = estimate_analysis_cost(workload.manifest, "teacher", workload.cloud_count, point_count)
    member_count = config.groups * config.group_size
    matched_count = member_count if step.matching == "points" else config.groups
    matching_seconds = workload.cloud_count / 2 * matched_count**2 * 10e-9
    has_member_arrays = step.matching == "points" or step.output == "patches"
    member_bytes = workload.cloud_count * member_count * 64 if has_member_arrays else 0
    return Cost(cost.seconds + matching_seconds, cost.size_bytes + member_bytes)


@register_method(
    PatchMix,
    estimate_cost=_estimate_cost,
    warm_up_options=[{"overlap": "union"}, {"matching": "points"}, {"output": "patches"}],
)
def plan_patch_mix(
    step: PatchMix, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Replace some patches of each row with the matching patches of a random other cloud.

    Departures from the paper: rows are paired, so that one matching serves two of them; λ is drawn
    for each row, not each batch; both clouds supply at least one patch; label weights sum to 1.
    """
    cloud_indices, sources = draw_pairs(context, row_indices, rng)
    row_count = len(sources)
    if not row_count:
        return None
    patches = context.analyze_patches(cloud_indices)
    partition = patches.partition
    base_indices = sources[:, BASE_SLOT].copy()  # contiguous, so kernels have one specialization
    patch_count = patches.scores.shape[1]

    # Eq. 7: match the centers of each pair, at the positions that they will have in the result.
    centers = patches.center_positions.astype(np.float64)
    if step.frame != "match":
        frames = patches.clouds.frames[:, None]
        centers = centers * frames[..., 3:] + (frames[..., :3] if step.frame == "keep" else 0)
    if step.matching == "centers":
        pair_matchings = match_points(centers[::2].copy(), centers[1::2].copy())
    else:
        pair_matchings = _match_by_points(step, patches)

    # Eq. 9: keep the first ⌊λG⌋ base patches of an order.
    kept_fractions = rng.beta(step.beta, step.beta, row_count)
    if step.level == "patch":
        patch_orders = rng.random((row_count, patch_count)).argsort(1)
    elif step.level == "top":
        patch_orders = patches.scores[base_indices].argsort(1, kind="stable")
    else:
        anchor_indices = rng.integers(patch_count, size=row_count)
        patch_orders = sort_patches_by_distance(centers, base_indices, anchor_indices)
    patch_mask, row_matchings = _select_patches(
        pair_matchings, base_indices, patch_orders, kept_fractions
    )

    # Eq. 10: weight each label by the scores of its patches.
    exponent = 1 / step.temperature if step.labels == "score" else 0
    patch_weights = (patches.scores.astype(np.float64) + _SCORE_EPSILON) ** exponent
    if step.overlap == "split" and step.output == "points":
        # Farthest-point sampling puts centers on outliers, and those patches own few points.
        patch_weights *= patches.occupancy
    label_weights = _compute_selected_fractions(patch_weights, sources, patch_mask)

    if step.output == "patches":
        is_kept = patch_mask[:, BASE_SLOT].copy()  # contiguous, for one specialization
        return _plan_whole_patches(step, patches, sources, is_kept, row_matchings, label_weights)
    if step.overlap == "split":
        cell_mask = select_owned_cells(patches.owners, patches.centers, sources, patch_mask)
    else:
        cell_mask = select_member_cells(patches.members, sources, patch_mask, partition.cell_count)
    return plan_from_cells(
        step, context.row_sizes, partition, sources, cell_mask, rng, label_weights=label_weights
    )


@kernel
def _select_patches(
    pair_matchings: Array, base_indices: Array, patch_orders: Array, kept_fractions: Array
) -> tuple[Array, Array]:
    """Return the (M, 2, G) mask of each row's patches, and the (M, G) match of each base patch.

    pair_matchings[p] maps the patches of cloud 2p to those of cloud 2p + 1. A row whose base cloud
    is the second of its pair uses the inverse.
    """
    row_count, patch_count = patch_orders.shape
    patch_mask = np.zeros((row_count, 2, patch_count), np.bool_)
    row_matchings = np.empty((row_count, patch_count), np.int32)
    for m in range(row_count):
        for g in range(patch_count):
            if base_indices[m] % 2:
                row_matchings[m, pair_matchings[base_indices[m] // 2, g]] = g
            else:
                row_matchings[m, g] = pair_matchings[base_indices[m] // 2, g]
        kept_count = min(max(int(kept_fractions[m] * patch_count), 1), patch_count - 1)
        for g in patch_orders[m, :kept_count]:
            patch_mask[m, BASE_SLOT, g] = True
        for g in patch_orders[m, kept_count:]:
            patch_mask[m, PARTNER_SLOT, row_matchings[m, g]] = True
    return patch_mask, row_matchings


@kernel
def _compute_selected_fractions(patch_weights: Array, sources: Array, patch_mask: Array) -> Array:
    """Return the (M, 2) fraction of each source's (G,) `patch_weights` that is in `patch_mask`."""
    fractions = np.empty(sources.shape)
    for m in range(len(sources)):
        for s in range(2):
            selected_weight = total_weight = 0.0
            for g, weight in enumerate(patch_weights[sources[m, s]]):
                selected_weight += weight * patch_mask[m, s, g]
                total_weight += weight
            fractions[m, s] = selected_weight / total_weight
    return fractions


def _match_by_points(step: PatchMix, patches: ScoredPatches) -> Array:
    """Return the (pair_count, G) matchings of Eq. 8, whose costs compare all points of a patch."""
    cloud_count, patch_count, patch_size = patches.members.shape
    check_limit(
        "pairs × (G × K)²",
        cloud_count // 2 * (patch_count * patch_size) ** 2,
        limits.MAX_MATCHING_CELLS,
        'send fewer clouds, or use matching="centers"',
    )
    member_indices = patches.get_sampled_indices(patches.members)
    points = patches.clouds.xyz[member_indices].astype(np.float64)
    frames = patches.clouds.frames[:, None, None]
    if step.frame != "keep":
        points -= frames[..., :3]
    if step.frame == "match":
        points /= np.where(frames[..., 3:] > 0, frames[..., 3:], 1)
    return np.array([match_patches(a, b) for a, b in zip(points[::2], points[1::2], strict=True)])


@kernel
def _pack_patches(
    sampled_indices: Array, members: Array, sources: Array, is_kept: Array, row_matchings: Array
) -> Array:
    """Return the (M, G, K) packed source indices of each kept base patch, or else of its match."""
    packed_indices = np.empty((len(sources), *members.shape[1:]), np.uint32)
    for m in range(len(sources)):
        for g in range(members.shape[1]):
            slot = BASE_SLOT if is_kept[m, g] else PARTNER_SLOT
            patch = np.uint64(g if is_kept[m, g] else row_matchings[m, g])
            source = np.uint64(sources[m, slot])
            for k in range(members.shape[2]):
                point_index = sampled_indices[source, members[source, patch, k]]
                packed_indices[m, g, k] = pack_source_index(slot, point_index)
    return packed_indices


def _plan_whole_patches(
    step: PatchMix,
    patches: ScoredPatches,
    sources: Array,
    is_kept: Array,
    row_matchings: Array,
    label_weights: Array,
) -> MixPlan:
    """Plan the published output: G × K points, from each base patch or its match, with overlaps."""
    clouds = patches.clouds
    sampled_indices = sample_point_indices(
        clouds.point_indices, clouds.offsets, patches.partition.cell_count
    )
    packed_source_indices = _pack_patches(
        sampled_indices, patches.members, sources, is_kept, row_matchings
    )
    row_size = packed_source_indices[0].size
    mixed_rows = np.flatnonzero(clouds.frames[sources, 3].all(1))  # both radii are nonzero
    # A cloud that is smaller than the teacher's sample has fewer distinct points in each patch.
    sample_sizes = np.minimum(patches.partition.clouds.sizes, patches.partition.cell_count)[sources]
    label_weights = label_weights * (sample_sizes / sample_sizes.max(1, keepdims=True))
    sources, label_weights = sources[mixed_rows], label_weights[mixed_rows]
    return MixPlan(
        sources=clouds.cloud_indices[sources],
        label_weights=label_weights / label_weights.sum(1, keepdims=True),
        affine_transforms=compute_frame_transforms(step, clouds.frames[sources]),
        packed_source_indices=packed_source_indices.ravel(),
        packed_starts=mixed_rows * row_size,
        packed_sizes=np.full(len(mixed_rows), row_size),
    )
