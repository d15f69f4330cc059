"""InsetMix: shrunken copies of several partners, at another density than the base cloud's."""

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.labels import IGNORED_CLASS
from pointmix_proto.steps import InsetMix

from ...cost import Cost, Workload
from ...kernels.jit import kernel
from ...kernels.neighbors import find_neighborhood
from ...kernels.random import draw_bounded_int, draw_seeds, sample_indices
from ...kernels.source_indices import pack_source_index
from ..context import MixContext
from ..plan import MixPlan, compute_frame_transforms, find_distinct_sources, get_mixed_sizes
from ..registry import register_method
from .pairs import estimate_pair_cost
from .sampling import sample_core_points


def _estimate_cost(step: InsetMix, workload: Workload, point_count: int) -> Cost:
    cost = estimate_pair_cost(step, workload, point_count)
    return Cost(cost.seconds * (1 + step.partners / 2), cost.size_bytes)


@register_method(InsetMix, estimate_cost=_estimate_cost)
def plan_inset_mix(
    step: InsetMix, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Replace points of each row with those of partners that are scaled about its random points.

    A row stays unmixed if it has only one point or radius 0, or if all its partners have radius 0.
    """
    labeled_clouds = np.flatnonzero(context.classes != IGNORED_CLASS)
    if len(labeled_clouds) < 2:
        return None
    shape = len(row_indices), step.partners
    steps_ahead = rng.integers(1, len(labeled_clouds), shape)  # never 0, the base cloud itself
    positions = labeled_clouds.searchsorted(row_indices)[:, None] + steps_ahead
    sources = np.column_stack([row_indices, labeled_clouds.take(positions, mode="wrap")])
    cloud_indices, source_indices = find_distinct_sources(sources)
    clouds = context.get_clouds(cloud_indices)

    source_sizes = np.where(clouds.frames[:, 3] > 0, clouds.sizes, 0)[source_indices]
    mixed_sizes = get_mixed_sizes(context.row_sizes[row_indices], source_sizes)
    point_counts = _draw_point_counts(step, mixed_sizes, source_sizes[:, 1:], rng)
    is_mixed = point_counts.any(1)
    if not is_mixed.any():
        return None
    point_counts, mixed_sizes = point_counts[is_mixed], mixed_sizes[is_mixed]
    source_indices = source_indices[is_mixed]
    # A slot without points gets the base cloud, whose radius is not 0.
    source_indices[:, 1:] = np.where(point_counts, source_indices[:, 1:], source_indices[:, :1])

    frames = clouds.frames[source_indices]
    row_offsets = compute_offsets(mixed_sizes)
    packed_source_indices = np.empty(row_offsets[-1], np.uint32)
    anchors = np.zeros((*point_counts.shape, 3))
    seeds = draw_seeds(rng, 2 * source_indices.size).reshape(*source_indices.shape, 2)
    for m in range(len(frames)):
        context.check_cancelled()
        _insert_partners(
            clouds.point_indices,
            clouds.xyz,
            clouds.offsets,
            source_indices[m],
            point_counts[m],
            frames[m, 0, 3],
            step.region == "nearest",
            seeds[m],
            packed_source_indices[row_offsets[m] : row_offsets[m + 1]],
            anchors[m],
        )

    factors = np.exp(rng.uniform(np.log(step.low), np.log(step.high), point_counts.shape))
    transforms = compute_frame_transforms(step, frames)
    transforms[:, 1:] *= factors[..., None]
    transforms[:, 1:, :3] += (1 - factors[..., None]) * anchors
    relative_radii = transforms[:, 1:, 3] * frames[:, 1:, 3] / frames[:, :1, 3]
    return MixPlan(
        sources=cloud_indices[source_indices],
        label_weights=_weigh_by_area(step, point_counts / mixed_sizes[:, None], relative_radii),
        affine_transforms=transforms,
        packed_source_indices=packed_source_indices,
        packed_starts=row_offsets[:-1],
        packed_sizes=mixed_sizes,
    )


def _draw_point_counts(
    step: InsetMix, mixed_sizes: Array, partner_sizes: Array, rng: np.random.Generator
) -> Array:
    """Return how many points each of the (M, `step.partners`) partners supplies, without repeats.

    A row's first k partners share a random total equally. At least one base point remains.
    """
    row_count = len(mixed_sizes)
    partner_counts = rng.integers(1, step.partners, (row_count, 1), endpoint=True)
    totals = np.ceil(rng.uniform(0, step.limit, row_count) * mixed_sizes).astype(np.int64)
    totals = np.maximum(np.minimum(totals, mixed_sizes - 1), 0)[:, None]
    slots = np.arange(step.partners)
    shares = (totals + partner_counts - 1 - slots) // partner_counts
    point_counts: Array = np.minimum(shares, partner_sizes) * (slots < partner_counts)
    return point_counts


def _weigh_by_area(step: InsetMix, point_fractions: Array, relative_radii: Array) -> Array:
    """Return (M, S) label weights, from each partner's fraction of the points and relative radius.

    A source counts by the surface that it covers. A partner's is its squared radius, unless it has
    too few points for that. A thinned base cloud still covers all of its surface.
    """
    removed_areas = point_fractions.sum(1) * (step.region == "nearest")
    areas = np.column_stack([1 - removed_areas, np.minimum(relative_radii**2, point_fractions)])
    label_weights: Array = areas / areas.sum(1, keepdims=True)
    return label_weights


@kernel
def _insert_partners(
    point_indices: Array,
    xyz: Array,
    offsets: Array,
    source_indices: Array,
    point_counts: Array,
    base_radius: float,
    replaces_nearest: bool,
    seeds: Array,
    row: Array,
    anchors: Array,
) -> None:
    """Fill one `row` of packed source indices, and the (S − 1, 3) `anchors` of its partners."""
    base_points = sample_core_points(
        point_indices, offsets, source_indices[0], len(row), seeds[0, 0]
    )
    # The positions in `row` that still have a base point, and the coordinates of those points.
    remaining = np.arange(len(row))
    remaining_xyz = np.empty((len(row), 3), xyz.dtype)
    for i in range(len(row)):
        row[i] = point_indices[base_points[i]]  # slot 0 needs no packing
        for axis in range(3):
            remaining_xyz[i, axis] = xyz[base_points[i], axis]
    for partner, point_count in enumerate(point_counts):
        if not point_count:
            continue
        slot = partner + 1
        state, anchor_index = draw_bounded_int(seeds[slot, 1], len(remaining))
        anchors[partner] = remaining_xyz[anchor_index]
        if replaces_nearest:
            region = find_neighborhood(
                remaining_xyz, anchor_index, base_radius, np.inf, point_count
            )
        else:
            region = sample_indices(len(remaining), point_count, state)
        partner_points = sample_core_points(
            point_indices, offsets, source_indices[slot], point_count, seeds[slot, 0]
        )
        for i in range(point_count):
            row[remaining[region[i]]] = pack_source_index(slot, point_indices[partner_points[i]])
            remaining[region[i]] = -1
        remaining_count = _remove_negative(remaining, remaining_xyz)
        remaining, remaining_xyz = remaining[:remaining_count], remaining_xyz[:remaining_count]


@kernel
def _remove_negative(positions: Array, xyz: Array) -> int:
    """Move the non-negative `positions` and their rows of `xyz` to the front; return the count."""
    count = np.uint64(0)
    for i in range(len(positions)):
        position, x, y, z = positions[i], xyz[i, 0], xyz[i, 1], xyz[i, 2]
        positions[count], xyz[count, 0], xyz[count, 1], xyz[count, 2] = position, x, y, z
        count += np.uint64(position >= 0)
    return int(np.int64(count))
