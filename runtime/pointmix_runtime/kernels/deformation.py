"""PointWOLF's smooth deformation: a blend of A affine transforms, each strongest at its anchor."""

import numpy as np

from pointmix_proto.arrays import Array

from .affine import compute_cofactors, multiply_normal
from .frames import measure_frame
from .jit import kernel
from .outliers import is_inside_frame
from .random import sample_indices
from .sampling import sample_patches

_ANCHOR_CANDIDATE_COUNT = 256  # random points from which farthest-point sampling selects anchors
_CHUNK_SIZE = 4096  # points per pass, which bounds the temporary arrays of A × N values


def deform_cloud(
    cloud: Array,
    frame: Array,
    matrices: Array,
    shifts: Array,
    inverse_variances: Array,
    normal_channels: Array,
    seed: np.uint64,
) -> None:
    """Deform one (N, D) cloud in place. The points inside `frame` keep their centroid and radius.

    The A anchors are points inside `frame` and far from each other. See `blend_transforms` for the
    other arguments.
    """
    if frame[3] == 0:
        return
    unit_points, inlier_indices, anchors = _normalize_and_sample_anchors(
        cloud, frame, len(matrices), seed
    )
    deformed_points = np.empty((len(cloud), 3))
    for start in range(0, len(cloud), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        chunk_points = np.ascontiguousarray(unit_points[:, chunk])
        deformed_points[chunk] = blend_transforms(
            chunk_points,
            anchors,
            matrices,
            shifts,
            inverse_variances,
            cloud[chunk],
            normal_channels,
        ).T
    _restore_frame(deformed_points, inlier_indices, cloud)


def blend_transforms(
    unit_points: Array,
    anchors: Array,
    matrices: Array,
    shifts: Array,
    inverse_variances: Array,
    cloud: Array,
    normal_channels: Array,
) -> Array:
    """Return (3, N) points: the weighted mean of A affine transforms of the (3, N) `unit_points`.

    With d = x − anchors[a], transform a is anchors[a] + matrices[a] @ d + shifts[a]. Its weight is
    exp(−Σ inverse_variances · d² / 2), summed over the three axes. The `normal_channels` of `cloud`
    are transformed in place to follow the Jacobian.
    """
    weights = _compute_log_weights(unit_points, anchors, inverse_variances)
    # NumPy's exp is vectorized, unlike Numba's, and is several times as fast for a float32 cloud.
    np.exp(weights, out=weights, dtype=cloud.dtype)
    return _blend_with_weights(
        unit_points, weights, anchors, matrices, shifts, inverse_variances, cloud, normal_channels
    )


@kernel
def _normalize_and_sample_anchors(
    cloud: Array, frame: Array, anchor_count: int, seed: np.uint64
) -> tuple[Array, Array, Array]:
    """Return the (3, N) points in units of `frame`, the indices of those inside, and anchors."""
    unit_points = np.empty((3, len(cloud)))
    scale = 1 / frame[3]
    for i in range(len(cloud)):
        for k in range(3):
            unit_points[k, i] = (cloud[i, k] - frame[k]) * scale
    inlier_indices = np.flatnonzero(is_inside_frame(cloud, frame))
    candidate_count = min(len(inlier_indices), _ANCHOR_CANDIDATE_COUNT)
    candidate_indices = sample_indices(len(inlier_indices), candidate_count, seed)
    for i in range(candidate_count):
        candidate_indices[i] = inlier_indices[candidate_indices[i]]
    candidates = np.empty((1, len(candidate_indices), 3), np.float32)
    anchors = np.empty((anchor_count, 3))
    for i in range(len(candidate_indices)):
        for k in range(3):
            candidates[0, i, k] = unit_points[k, candidate_indices[i]]
    center_indices = sample_patches(candidates, anchor_count, 1, 0)[0]
    for a in range(anchor_count):
        for k in range(3):
            anchors[a, k] = unit_points[k, candidate_indices[center_indices[0, a]]]
    return unit_points, inlier_indices, anchors


@kernel
def _compute_log_weights(unit_points: Array, anchors: Array, inverse_variances: Array) -> Array:
    """Return (A, N) log weights. Each point's largest is 0, so that weight cannot underflow."""
    point_count = unit_points.shape[1]
    log_weights = np.zeros((len(anchors), point_count))
    maxima = np.full(point_count, -np.inf)
    for a in range(len(anchors)):
        for k in range(3):
            factor = 0.5 * inverse_variances[k]
            anchor_coordinate = anchors[a, k]
            for i in range(point_count):
                log_weights[a, i] -= factor * (unit_points[k, i] - anchor_coordinate) ** 2
        for i in range(point_count):
            maxima[i] = log_weights[a, i] if log_weights[a, i] > maxima[i] else maxima[i]
    for a in range(len(anchors)):
        for i in range(point_count):
            log_weights[a, i] -= maxima[i]
    return log_weights


@kernel
def _blend_with_weights(
    unit_points: Array,
    weights: Array,
    anchors: Array,
    matrices: Array,
    shifts: Array,
    inverse_variances: Array,
    cloud: Array,
    normal_channels: Array,
) -> Array:
    """Compute `blend_transforms` from its (A, N) `weights`, which are normalized in place."""
    anchor_count, point_count = weights.shape
    weight_sums = np.zeros(point_count)
    blended = np.zeros((3, point_count))
    transformed = np.empty((anchor_count, 3, point_count))
    for a in range(anchor_count):
        for i in range(point_count):
            weight_sums[i] += weights[a, i]
    for a in range(anchor_count):
        for i in range(point_count):
            weights[a, i] /= weight_sums[i]
        x, y, z = anchors[a, 0], anchors[a, 1], anchors[a, 2]
        for k in range(3):
            u, v, w = matrices[a, k, 0], matrices[a, k, 1], matrices[a, k, 2]
            shifted_anchor = anchors[a, k] + shifts[a, k]
            for i in range(point_count):
                dx, dy, dz = unit_points[0, i] - x, unit_points[1, i] - y, unit_points[2, i] - z
                transformed[a, k, i] = shifted_anchor + u * dx + v * dy + w * dz
            for i in range(point_count):
                blended[k, i] += weights[a, i] * transformed[a, k, i]
    jacobian = np.empty((3, 3))
    cofactors = np.empty((3, 3))
    for i in range(point_count if len(normal_channels) else 0):
        for j in range(3):
            for k in range(3):
                jacobian[j, k] = 0.0
                for a in range(anchor_count):
                    log_weight_slope = inverse_variances[k] * (anchors[a, k] - unit_points[k, i])
                    deviation = transformed[a, j, i] - blended[j, i]
                    jacobian[j, k] += weights[a, i] * (
                        matrices[a, j, k] + deviation * log_weight_slope
                    )
        compute_cofactors(jacobian, cofactors)
        multiply_normal(cloud, i, normal_channels, cofactors)
    return blended


@kernel
def _restore_frame(deformed_points: Array, inlier_indices: Array, cloud: Array) -> None:
    """Write the (N, 3) `deformed_points` to `cloud`, so that the inliers keep their frame."""
    if len(inlier_indices) == len(cloud):
        frame, deformed_frame = measure_frame(cloud), measure_frame(deformed_points)
    else:
        frame = measure_frame(cloud[inlier_indices])
        deformed_frame = measure_frame(deformed_points[inlier_indices])
    scale = frame[3] / deformed_frame[3]
    for i in range(len(cloud)):
        for k in range(3):
            cloud[i, k] = (deformed_points[i, k] - deformed_frame[k]) * scale + frame[k]
