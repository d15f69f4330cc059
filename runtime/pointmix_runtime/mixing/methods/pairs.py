"""Pairing, sampling and planning for the methods that mix a base cloud with one partner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.batch import MixRequest
from pointmix_proto.labels import IGNORED_CLASS
from pointmix_proto.steps import ObjectStep, SceneStep

from ...cost import Cost, Workload, estimate_core_cost
from ...kernels.assignment import MAX_AUCTION_POINTS, match_points
from ...kernels.jit import kernel
from ...kernels.random import draw_seeds
from ...kernels.source_indices import pack_source_indices, unpack_source_indices
from ..context import MixContext
from ..plan import MixPlan, compute_densities, compute_frame_transforms, get_mixed_sizes
from .sampling import sample_core_points

BASE_SLOT = 0
PARTNER_SLOT = 1


def draw_pairs(
    context: MixContext, row_indices: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw a partner for each row, uniformly from all other labeled clouds and donors.

    Rows are paired with each other where possible, so that one matching serves two rows.

    Returns:
        `cloud_indices`, the indices of clouds in the batch, in which entries 2p and 2p + 1 form
        pair p; and the (M, 2) indices into it of each row's base cloud and partner. The rows are in
        random order. Both arrays are empty if fewer than two clouds are labeled.
    """
    labeled_clouds = np.flatnonzero(context.classes != IGNORED_CLASS)
    if len(labeled_clouds) < 2:
        return row_indices[:0], np.empty((0, 2), np.int64)
    row_count = len(context.row_sizes)
    donors = labeled_clouds[labeled_clouds >= row_count]
    shuffled_rows = rng.permutation(row_indices)
    donor_pair_count = rng.binomial(len(shuffled_rows), len(donors) / (len(labeled_clouds) - 1))

    cloud_indices = shuffled_rows[donor_pair_count:]
    base_indices = np.arange(len(cloud_indices))
    if len(cloud_indices) % 2:
        is_candidate = (labeled_clouds != cloud_indices[-1]) & (labeled_clouds < row_count)
        candidates = labeled_clouds[is_candidate]
        cloud_indices = np.append(cloud_indices, candidates[rng.integers(len(candidates))])
    if donor_pair_count:
        base_indices = np.append(base_indices, len(cloud_indices) + 2 * np.arange(donor_pair_count))
        donor_pairs = [shuffled_rows[:donor_pair_count], rng.choice(donors, donor_pair_count)]
        cloud_indices = np.append(cloud_indices, np.stack(donor_pairs, 1))
    # XOR with 0 keeps an index, and XOR with 1 gives the other index of its pair (2p, 2p + 1).
    return cloud_indices, base_indices[:, None] ^ np.arange(2)


def count_scene_points(step: SceneStep, request: MixRequest) -> Array:
    """Return the most points that one copy of each cloud and donor can add to a row."""
    return request.clouds.sizes


def bound_partner_total(counts: Array, row_count: int, draw_count: int) -> int:
    """Return an upper bound on the sum, over the rows, of the partner's entry in `counts`.

    In `draw_count` calls of `draw_pairs` on disjoint rows, each row is a partner at most once, and
    each call adds at most one other partner from the rows. Any row may draw any donor.
    """
    row_counts, donor_counts = counts[:row_count], counts[row_count:]
    total = row_counts.sum() + draw_count * row_counts.max()
    return int(min(total + row_count * donor_counts.max(initial=0), row_count * counts.max()))


@dataclass
class SampledPair:
    """A row's base cloud and its partner, each sampled to the row's mixed size N."""

    point_indices: Array  # (2, N) uint32 indices into the input clouds
    xyz: Array  # (2, N, 3) float64 coordinates in the row's frame
    base_radius: float
    reversed_pair: "SampledPair | None" = None  # the same samples with the slots exchanged

    @cached_property
    def matching(self) -> Array:
        """The (N,) partner sample for each base sample, with nearly minimal total distance."""
        if self.reversed_pair is not None:
            inverse_matching: Array = self.reversed_pair.matching.argsort()
            return inverse_matching
        matching: Array = match_points(self.xyz[:1], self.xyz[1:])[0]
        return matching

    def pack_samples(self, slot: int, selection: Array | slice = slice(None)) -> Array:
        """Return new packed source indices for a `selection` of the N samples in `slot`."""
        return pack_source_indices(slot, self.point_indices[slot, selection])


@dataclass(frozen=True)
class RowPlan:
    """One row of a `MixPlan` with two sources."""

    packed_source_indices: Array  # (N,)
    partner_weight: float  # the weight of the partner's label
    partner_shift: Array | None = None  # (3,) added to the partner's points
    packed_blend_indices: Array | None = None  # (N,)


def plan_pairs(
    step: ObjectStep,
    context: MixContext,
    row_indices: Array,
    rng: np.random.Generator,
    plan_row: Callable[[SampledPair], RowPlan],
) -> MixPlan | None:
    """Draw a partner for each row, and combine the results of `plan_row` into one plan.

    A row stays unmixed if it has only one point, or if either of its clouds has radius 0.
    """
    cloud_indices, pair_indices = draw_pairs(context, row_indices, rng)
    if not len(pair_indices):
        return None
    clouds = context.get_clouds(cloud_indices)
    source_sizes = clouds.sizes[pair_indices]
    row_sizes = context.row_sizes[cloud_indices[pair_indices[:, BASE_SLOT]]]
    mixed_sizes = get_mixed_sizes(row_sizes, source_sizes)
    has_sparse_partner = compute_densities(source_sizes, mixed_sizes)[:, PARTNER_SLOT] < 1
    # Clouds of nearly equal size are mixed at the smaller one, so their rows share a matching.
    common_sizes = np.minimum(mixed_sizes, source_sizes[:, PARTNER_SLOT])
    mixed_sizes = np.where(has_sparse_partner, mixed_sizes, common_sizes)
    is_mixable = clouds.frames[pair_indices, 3].all(1) & (mixed_sizes > 1)
    if not is_mixable.any():
        return None
    has_sparse_partner = has_sparse_partner[is_mixable]
    pair_indices, mixed_sizes = pair_indices[is_mixable], mixed_sizes[is_mixable]
    frames = clouds.frames[pair_indices]
    transforms = compute_frame_transforms(step, frames)
    seeds = draw_seeds(rng, 2 * len(pair_indices)).reshape(-1, 2)

    row_plans = []
    # Two rows that are paired with each other are consecutive. If their sizes are equal, the second
    # reuses the first one's samples and matching.
    pair: SampledPair | None = None
    pair_numbers = (pair_indices[:, 0] // 2).tolist()
    for m, mixed_size in enumerate(mixed_sizes.tolist()):
        context.check_cancelled()
        if m and pair_numbers[m] == pair_numbers[m - 1] and mixed_size == mixed_sizes[m - 1]:
            reversed_pair = pair
            seeds[m] = seeds[m - 1, ::-1]
        else:
            reversed_pair = None
        point_indices, xyz = _sample_pair(
            clouds.point_indices,
            clouds.xyz,
            clouds.offsets,
            pair_indices[m],
            transforms[m],
            mixed_size,
            seeds[m],
        )
        pair = SampledPair(point_indices, xyz, frames[m, BASE_SLOT, 3], reversed_pair)
        row_plan = plan_row(pair)
        if has_sparse_partner[m] and row_plan.packed_blend_indices is None:
            row_plan = _revert_repeated_points(row_plan, pair)
        if row_plan.partner_shift is not None:
            transforms[m, PARTNER_SLOT, :3] += row_plan.partner_shift
        row_plans.append(row_plan)

    packed_blend_indices = None
    if row_plans[0].packed_blend_indices is not None:
        packed_blend_indices = np.concatenate([row.packed_blend_indices for row in row_plans])
    return MixPlan(
        sources=cloud_indices[pair_indices],
        label_weights=np.array([(1 - row.partner_weight, row.partner_weight) for row in row_plans]),
        affine_transforms=transforms,
        packed_source_indices=np.concatenate([row.packed_source_indices for row in row_plans]),
        packed_starts=compute_offsets(mixed_sizes)[:-1],
        packed_sizes=mixed_sizes,
        packed_blend_indices=packed_blend_indices,
    )


def _revert_repeated_points(row_plan: RowPlan, pair: SampledPair) -> RowPlan:
    """Put base points back where a sparse partner would only repeat a point."""
    packed_indices, positions = np.unique(row_plan.packed_source_indices, return_index=True)
    is_partner = unpack_source_indices(packed_indices)[0] == PARTNER_SLOT
    row = pair.pack_samples(BASE_SLOT)
    row[positions[is_partner]] = packed_indices[is_partner]
    return replace(row_plan, packed_source_indices=row, partner_weight=is_partner.sum() / len(row))


def estimate_pair_cost(step: ObjectStep, workload: Workload, point_count: int) -> Cost:
    """Estimate the cost of `plan_pairs` for a method that does not read `SampledPair.matching`."""
    core_cost = estimate_core_cost(point_count)
    return Cost(2 * core_cost.seconds + workload.cloud_count * 50e-6, 2 * core_cost.size_bytes)


def estimate_matching_cost(step: ObjectStep, workload: Workload, point_count: int) -> Cost:
    """Estimate the cost of `plan_pairs` with one matching for each row."""
    cost = estimate_pair_cost(step, workload, point_count)
    matched_count = min(point_count, workload.output_point_count)
    return Cost(cost.seconds + matched_count * 20e-6, cost.size_bytes + 4 * MAX_AUCTION_POINTS**2)


@kernel
def _sample_pair(
    point_indices: Array,
    xyz: Array,
    offsets: Array,
    pair_indices: Array,
    transforms: Array,
    sample_size: int,
    seeds: Array,
) -> tuple[Array, Array]:
    """Sample two `CanonicalClouds`, and return the first two fields of their `SampledPair`."""
    sampled_indices = np.empty((2, sample_size), np.uint32)
    sampled_xyz = np.empty((2, sample_size, 3))
    for s in range(2):
        scale = transforms[s, 3]
        sample = sample_core_points(point_indices, offsets, pair_indices[s], sample_size, seeds[s])
        for i, flat_index in enumerate(sample):
            sampled_indices[s, i] = point_indices[flat_index]
            for axis in range(3):
                sampled_xyz[s, i, axis] = xyz[flat_index, axis] * scale + transforms[s, axis]
    return sampled_indices, sampled_xyz
