"""The single-cloud steps. They change clouds in place, in the frame of each base cloud."""

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.steps import (
    Dropout,
    Flip,
    Jitter,
    Normalize,
    PointWOLF,
    Rotate,
    Scale,
    Step,
    Translate,
)

from ..analysis.core_points import measure_core_frame, measure_enclosing_frames
from ..cost import Cost, Workload, estimate_core_cost
from ..kernels.affine import (
    create_axis_angle_matrices,
    create_rotation_matrices,
    transform_normals,
    transform_points,
)
from ..kernels.deformation import deform_cloud
from ..kernels.frames import measure_frame, measure_frames
from ..kernels.noise import add_noise, draw_dropped_points, get_normal_quantiles, replace_points
from ..kernels.random import draw_seeds
from .context import TransformContext
from .registry import register_transform

# The seven nonempty subsets of the axes x, y and z.
_AXIS_MASKS = np.array(
    [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]
)


def _estimate_affine_cost(step: Step, workload: Workload, point_count: int) -> Cost:
    return Cost(point_count * (15e-9 if workload.has_normals else 3e-9))


def _estimate_noise_cost(step: Step, workload: Workload, point_count: int) -> Cost:
    return Cost(point_count * (10e-9 + workload.point_bytes * 1e-9), point_count * 12)


def _estimate_point_wolf_cost(step: PointWOLF, workload: Workload, point_count: int) -> Cost:
    seconds_per_point = 40e-9 + step.anchors * (70e-9 if workload.has_normals else 12e-9)
    seconds = workload.cloud_count * 50e-6 + point_count * seconds_per_point
    max_cloud_size = min(point_count, limits.MAX_POINTS_PER_CLOUD)
    return Cost(seconds, workload.cloud_count * step.anchors * 600 + max_cloud_size * 100)


def _estimate_normalize_cost(step: Step, workload: Workload, point_count: int) -> Cost:
    return estimate_core_cost(point_count)


@register_transform(Normalize, estimate_cost=_estimate_normalize_cost)
def apply_normalize(
    step: Normalize, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    points, offsets = context.points, context.row_offsets
    # The frames of the rows as they are now. No part that a step added or moved is an outlier.
    frames = measure_frames(points, offsets)[row_indices]
    min_radii = frames[:, 3:] / limits.MAX_MAGNITUDE  # so that no outlier overflows
    has_excluded = context.has_excluded_points[row_indices]
    frames[has_excluded] = measure_enclosing_frames(points, offsets, row_indices[has_excluded])
    centroids, radii = frames[:, :3], frames[:, 3:]
    factors = 1 / np.where(step.scale & (radii > 0), np.maximum(radii, min_radii), 1)
    matrices = factors[..., None] * np.eye(3)
    transform_points(points, offsets, row_indices, matrices, -centroids * factors)
    centers = context.frames[row_indices, :3] if context.is_centered_on_sensor else centroids
    context.frames[row_indices] = np.hstack([centers - centroids, radii]) * factors


@register_transform(Flip, estimate_cost=_estimate_affine_cost)
def apply_flip(
    step: Flip, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    signs = np.where(rng.random((len(row_indices), 3, 1)) < 0.5, -1.0, 1.0)
    signs[:, context.layout.up_axis] = 1
    _transform_about_centers(context, row_indices, signs * np.eye(3))


@register_transform(Scale, estimate_cost=_estimate_affine_cost)
def apply_scale(
    step: Scale, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    factor_count = 3 if step.per_axis else 1
    factors = rng.uniform(step.low, step.high, (len(row_indices), factor_count, 1))
    _transform_about_centers(context, row_indices, factors * np.eye(3))


@register_transform(Translate, estimate_cost=_estimate_affine_cost)
def apply_translate(
    step: Translate, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    radii = context.frames[row_indices, 3:]
    shifts = rng.uniform(-step.limit, step.limit, (len(row_indices), 3)) * radii
    identities = np.tile(np.eye(3), (len(row_indices), 1, 1))
    transform_points(context.points, context.row_offsets, row_indices, identities, shifts)
    context.frames[row_indices, :3] += shifts


@register_transform(Rotate, estimate_cost=_estimate_affine_cost)
def apply_rotate(
    step: Rotate, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    if step.axis == "any":
        rotations = _draw_rotations(len(row_indices), step.degrees, rng)
    else:
        axis = context.layout.up_axis if step.axis == "up" else "xyz".index(step.axis)
        angles_radians = np.radians(rng.uniform(-step.degrees, step.degrees, len(row_indices)))
        rotations = create_rotation_matrices(axis, angles_radians)
    _transform_about_centers(context, row_indices, rotations)


@register_transform(Jitter, estimate_cost=_estimate_noise_cost)
def apply_jitter(
    step: Jitter, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    radii = context.frames[row_indices, 3]
    add_noise(
        context.points,
        context.row_offsets,
        row_indices,
        get_normal_quantiles(),
        step.sigma * radii,
        step.clip * radii,
        draw_seeds(rng, len(row_indices)),
    )


@register_transform(Dropout, estimate_cost=_estimate_noise_cost)
def apply_dropout(
    step: Dropout, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    probabilities = rng.uniform(0, step.limit, len(row_indices))
    seeds = draw_seeds(rng, len(row_indices))
    index_pairs = draw_dropped_points(
        context.source_cloud, context.row_offsets, row_indices, probabilities, seeds
    )
    for values in context.point_fields:
        replace_points(values.reshape(len(values), -1), index_pairs)


@register_transform(PointWOLF, estimate_cost=_estimate_point_wolf_cost)
def apply_point_wolf(
    step: PointWOLF, context: TransformContext, row_indices: Array, rng: np.random.Generator
) -> None:
    """Apply PointWOLF (Kim et al., ICCV 2021).

    Each anchor rotates, scales and shifts, each independently with probability 1/2.
    """
    row_count = len(row_indices)
    shape = (row_count, step.anchors)
    is_rotated, is_scaled, is_shifted = rng.random((3, *shape, 1)) < 0.5
    angles_radians = np.radians(rng.uniform(-step.degrees, step.degrees, (*shape, 3))) * is_rotated
    rotation_x, rotation_y, rotation_z = (
        create_rotation_matrices(axis, angles_radians[..., axis]) for axis in range(3)
    )
    scale_increments = rng.uniform(0, step.scale - 1, (*shape, 3))
    factors = 1 + scale_increments * _draw_axis_masks(rng, shape) * is_scaled
    matrices = factors[..., None] * (rotation_z @ rotation_y @ rotation_x)
    shifts = rng.uniform(-step.shift, step.shift, (*shape, 3))
    shifts = shifts * _draw_axis_masks(rng, shape) * is_shifted
    inverse_variances = _draw_axis_masks(rng, (row_count,)) / step.sigma**2
    seeds = draw_seeds(rng, row_count)

    points, offsets = context.points, context.row_offsets
    normal_channels = context.normal_channels
    for m, (row_index, seed) in enumerate(zip(row_indices.tolist(), seeds, strict=True)):
        context.check_cancelled()
        cloud = points[offsets[row_index] : offsets[row_index + 1]]
        # The frame of the row as it is now. No part that a step added or moved is an outlier.
        if context.has_excluded_points[row_index]:
            frame = measure_core_frame(cloud)
        else:
            frame = measure_frame(cloud)
        deform_cloud(
            cloud, frame, matrices[m], shifts[m], inverse_variances[m], normal_channels, seed
        )


def _draw_rotations(count: int, max_degrees: float, rng: np.random.Generator) -> Array:
    """Return (count, 3, 3) rotations that are uniform among those of up to `max_degrees`."""
    # The angle of a uniform rotation has a distribution function proportional to θ − sin θ.
    angles = np.linspace(0, np.radians(max_degrees), 1024)
    cumulative_weights = angles - np.sin(angles)
    drawn_angles = np.interp(rng.random(count) * cumulative_weights[-1], cumulative_weights, angles)
    axes = rng.normal(size=(count, 3))
    return create_axis_angle_matrices(axes / np.linalg.norm(axes, axis=1)[:, None], drawn_angles)


def _draw_axis_masks(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return (*shape, 3) masks of 0 and 1, each a uniformly drawn nonempty subset of the axes."""
    return _AXIS_MASKS[rng.integers(len(_AXIS_MASKS), size=shape)]


def _transform_about_centers(
    context: TransformContext, row_indices: Array, matrices: Array
) -> None:
    """Apply (M, 3, 3) `matrices` to the rows and their normals, keeping each center fixed."""
    points, offsets = context.points, context.row_offsets
    centers = context.frames[row_indices, :3]
    shifts = centers - (matrices * centers[:, None]).sum(2)
    transform_points(points, offsets, row_indices, matrices, shifts)
    if context.layout.normals:
        transform_normals(points, offsets, row_indices, matrices, context.normal_channels)
