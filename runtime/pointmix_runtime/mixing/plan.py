"""`MixPlan`, the result of a mixing method, and the construction of a plan from selected cells."""

from dataclasses import dataclass, replace

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.steps import ObjectStep

from ..analysis.types import Partition
from ..kernels.compose import compose_rows
from ..kernels.jit import kernel
from ..kernels.random import draw_seeds

# The (1, 4) shift and scale of one source. Adding -0.0, unlike 0.0, changes no bit of any value.
IDENTITY_TRANSFORM = np.array([[-0.0, -0.0, -0.0, 1.0]])
# A partner with at least this fraction of a row's point count fills its part by repeating points.
_MIN_FULL_DENSITY = 0.9


@dataclass(frozen=True)
class MixPlan:
    """How to build M rows from S source clouds each. A row's first source is its base cloud.

    Attributes:
        sources: (M, S) indices of clouds in the batch. Column 0 is also the index of the row.
        label_weights: (M, S) the weight of each source's label. Each row sums to 1.
        affine_transforms: (M, S, 4) the xyz shift and the scale that move each source into its row.
        packed_source_indices: The source of each point of the rows; see `kernels.source_indices`.
        packed_starts: (M,) where each row begins in `packed_source_indices`.
        packed_sizes: (M,) how many points each row has there; see `get_mixed_sizes`.
        rotations: Optional (M, S, 3, 3) rotations, applied after `affine_transforms`.
        pivots: (M, S, 3) the centers of `rotations`.
        packed_blend_indices: Optional second source of each point. The point moves toward it by
            the fraction label_weights[:, 1].
        sets_row_sizes: Whether the rows have `packed_sizes`, instead of repeating their points up
            to `MixContext.row_sizes`.
    """

    sources: Array
    label_weights: Array
    affine_transforms: Array
    packed_source_indices: Array
    packed_starts: Array
    packed_sizes: Array
    rotations: Array | None = None
    pivots: Array | None = None
    packed_blend_indices: Array | None = None
    sets_row_sizes: bool = False

    def get_row(self, index: int) -> Array:
        """Return the `packed_source_indices` of the row at `index`, which is below M."""
        return self.packed_source_indices[self.packed_starts[index] :][: self.packed_sizes[index]]


def find_distinct_sources(sources: Array) -> tuple[Array, Array]:
    """Return the distinct values of (M, S) `sources`, and the (M, S) index of each among them."""
    cloud_indices = np.bincount(sources.ravel()).nonzero()[0]
    return cloud_indices, cloud_indices.searchsorted(sources)


def get_mixed_sizes(row_sizes: Array, source_sizes: Array) -> Array:
    """Return how many points to plan for M rows whose sources have (M, S) core point counts.

    A row is mixed at the density of its base cloud. If it must be larger, all its points repeat
    evenly, so that the repeats change no source's fraction.
    """
    mixed_sizes: Array = np.minimum(row_sizes, source_sizes[:, 0])
    return mixed_sizes


@kernel
def compute_densities(source_sizes: Array, mixed_sizes: Array) -> Array:
    """Return the (M, S) fraction of its part of a row that each source fills without repeats.

    A partner below 1 is sparse. It replaces only as many base points as it supplies.
    """
    densities = np.ones(source_sizes.shape)
    for m in range(len(source_sizes)):
        for s in range(source_sizes.shape[1]):
            density = source_sizes[m, s] / mixed_sizes[m]
            if density < _MIN_FULL_DENSITY:
                densities[m, s] = density
    return densities


def compute_frame_transforms(step: ObjectStep, frames: Array) -> Array:
    """Return the (M, S, 4) transforms for `step.frame`. All (M, S, 4) `frames` need radius > 0."""
    if step.frame == "match":
        return _match_base_frames(frames)
    transforms = np.full_like(frames, IDENTITY_TRANSFORM)
    if step.frame == "center":
        transforms[..., :3] = frames[:, :1, :3] - frames[..., :3]
    return transforms


@kernel
def _match_base_frames(frames: Array) -> Array:
    """Return the transforms that give each source the centroid and radius of its base cloud."""
    transforms = np.empty_like(frames)
    for m in range(len(frames)):
        for s in range(frames.shape[1]):
            transforms[m, s, 3] = frames[m, 0, 3] / frames[m, s, 3]
            for axis in range(3):
                scaled_centroid = frames[m, s, axis] * transforms[m, s, 3]
                transforms[m, s, axis] = frames[m, 0, axis] - scaled_centroid
    return transforms


def plan_from_cells(
    step: ObjectStep,
    row_sizes: Array,
    partition: Partition,
    sources: Array,
    selection_mask: Array,
    rng: np.random.Generator,
    *,
    label_weights: Array | None = None,
    rotations: Array | None = None,
) -> MixPlan:
    """Plan M rows whose points are sampled from the selected cells of their sources.

    A row is omitted from the plan, and so stays unmixed, unless it has points from both its base
    cloud and another cloud, and all its sources have a nonzero radius.

    Args:
        step: Supplies the `frame` option.
        row_sizes: (B,) the point count of every row of the result.
        partition: The cells of the source clouds.
        sources: (M, S) indices of clouds in `partition`, not in the batch.
        selection_mask: (M, S, cell_count) bool, the cells that each row takes from each source.
        rng: Seeds the sampling of points.
        label_weights: (M, S) the fraction of each source's significance that is selected. The
            default is each source's point count in the row.
        rotations: (M, S, 3, 3) rotations of the sources about their centroids.
    """
    clouds = partition.clouds
    cloud_indices = clouds.cloud_indices[sources]
    source_sizes = clouds.sizes[sources]
    mixed_sizes = get_mixed_sizes(row_sizes[cloud_indices[:, 0]], source_sizes)
    densities = compute_densities(source_sizes, mixed_sizes)
    if (densities < 1).any():
        # The base cloud is one more source, which fills in from its unselected cells.
        is_base = cloud_indices == cloud_indices[:, :1]
        densities = np.column_stack([densities, 1 - densities.mean(1, where=~is_base)])
        unselected_cells = ~(selection_mask & is_base[..., None]).any(1, keepdims=True)
        selection_mask = np.concatenate([selection_mask, unselected_cells], 1)
        slots = [*range(sources.shape[1]), 0]
        sources, cloud_indices = sources.take(slots, 1), cloud_indices.take(slots, 1)
        if rotations is not None:
            rotations = rotations.take(slots, 1)
        if label_weights is not None:
            label_weights = np.column_stack([label_weights, 1 - label_weights[:, 0]]) * densities
    frames = clouds.frames.take(sources, 0)
    row_offsets = compute_offsets(mixed_sizes)
    packed_source_indices, point_counts = compose_rows(
        clouds.point_indices,
        partition.cells,
        clouds.offsets,
        sources,
        selection_mask,
        densities,
        row_offsets,
        draw_seeds(rng, len(sources)),
    )
    mixed_rows = _find_mixed_rows(cloud_indices, point_counts, frames)
    weights = (point_counts if label_weights is None else label_weights).take(mixed_rows, 0)
    frames = frames.take(mixed_rows, 0)
    transforms = compute_frame_transforms(step, frames)
    plan = MixPlan(
        sources=cloud_indices.take(mixed_rows, 0),
        label_weights=weights / weights.sum(1, keepdims=True),
        affine_transforms=transforms,
        packed_source_indices=packed_source_indices,
        packed_starts=row_offsets[mixed_rows],
        packed_sizes=mixed_sizes[mixed_rows],
    )
    if rotations is None:
        return plan
    transformed_centroids = frames[..., :3] * transforms[..., 3:] + transforms[..., :3]
    return replace(plan, rotations=rotations[mixed_rows], pivots=transformed_centroids)


@kernel
def _find_mixed_rows(cloud_indices: Array, point_counts: Array, frames: Array) -> Array:
    """Return the indices of the rows with base and partner points, and no source of radius 0."""
    mixed_rows = np.empty(len(cloud_indices), np.int64)
    mixed_count = 0
    for m in range(len(cloud_indices)):
        base_count, partner_count = 0, 0
        has_zero_radius = False
        for s in range(cloud_indices.shape[1]):
            base_count += point_counts[m, s] * (cloud_indices[m, s] == cloud_indices[m, 0])
            partner_count += point_counts[m, s] * (cloud_indices[m, s] != cloud_indices[m, 0])
            has_zero_radius |= frames[m, s, 3] == 0
        mixed_rows[mixed_count] = m
        mixed_count += base_count > 0 and partner_count > 0 and not has_zero_radius
    return mixed_rows[:mixed_count]
