"""Principal axis alignment, for MixSwap on clouds with different orientations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, permutations, product

import numpy as np

from pointmix_proto.arrays import Array

from ...analysis.types import Partition
from ...kernels.affine import create_rotation_matrices, transform_points
from ...kernels.canonical import get_evenly_spaced_indices
from ...kernels.frames import measure_frame
from ...kernels.neighbors import compute_chamfer_distance
from ...kernels.sampling import sample_patches
from ..context import MixContext

_MAX_VARIANCE_RATIO = 0.75  # above this ratio, two variances do not determine a direction
_MAX_MOMENT_POINTS = 4096  # the size of the sample from which moments are computed
_KEYPOINT_COUNT = 128  # the number of points on which two poses are compared


@dataclass(frozen=True)
class _Pose:
    frame: Array  # (4,) centroid and radius
    rotation: Array  # (3, 3) from the input orientation into the principal pose
    keypoints: Array  # (_KEYPOINT_COUNT, 3) evenly spread points in the unit sphere, in that pose


def divide_aligned(
    context: MixContext,
    cloud_indices: Array,
    sources: Array,
    up_axis: int | None,
    divide_clouds: Callable[[MixContext, Array], Partition],
) -> tuple[Partition, Array]:
    """Divide each source in the principal pose of its row's base cloud.

    An aligned copy is one of a few fixed rotations of the principal pose of the cloud as sent,
    whatever the base cloud, so its analysis can be cached.

    Args:
        context: The batch.
        cloud_indices: The indices in the batch of all source clouds.
        sources: (M, S) indices into `cloud_indices`. Column 0 has the base clouds.
        up_axis: The only axis of rotation, or None to allow any rotation.
        divide_clouds: Returns the divisions of the clouds at some indices of a context.

    Returns:
        A partition of M × S clouds, one for each entry of `sources`, and the (M, S, 3, 3) rotations
        from each source's orientation to its base cloud's.
    """
    sent_clouds = context.get_sent_clouds(cloud_indices)
    cloud_ranges = [slice(*bounds) for bounds in pairwise(sent_clouds.offsets.tolist())]
    poses = []
    for cloud_range in cloud_ranges:
        context.check_cancelled()
        poses.append(_estimate_pose(sent_clouds.xyz[cloud_range], up_axis))
    aligned_copies = []
    rotations = np.empty((*sources.shape, 3, 3))
    for (m, s), source in np.ndenumerate(sources):
        context.check_cancelled()
        base_pose, pose = poses[sources[m, 0]], poses[source]
        if pose is base_pose:
            pose_rotation = pose.rotation
            rotations[m, s] = np.eye(3)
        else:
            pose_rotation = _find_best_rotation(base_pose, pose, up_axis) @ pose.rotation
            rotations[m, s] = base_pose.rotation.T @ pose_rotation
        xyz = sent_clouds.xyz[cloud_ranges[source]]
        aligned_copies.append(_normalize_and_rotate(xyz, pose.frame, pose_rotation))
    partition = divide_clouds(context.replace_clouds(aligned_copies), np.arange(sources.size))

    clouds = context.transform_clouds(sent_clouds)
    if clouds is not sent_clouds:
        # Undo each partner's own rotation, align it as sent, and follow the base cloud's rotation.
        applied_rotations = np.array(
            [_fit_rotation(sent_clouds.xyz[r], clouds.xyz[r], up_axis) for r in cloud_ranges]
        )[sources]
        rotations = applied_rotations[:, :1] @ rotations @ applied_rotations.swapaxes(2, 3)

    # The copies are only divided. Points are gathered from the batch, in its frames.
    copies, copy_sources = partition.clouds, sources.ravel()
    flat_indices = copies.point_indices + np.repeat(clouds.offsets[copy_sources], copies.sizes)
    copies = replace(
        copies,
        cloud_indices=cloud_indices[copy_sources],
        point_indices=clouds.point_indices[flat_indices],
        frames=clouds.frames[copy_sources],
    )
    return context.remove_dropped_points(replace(partition, clouds=copies)), rotations


def _fit_rotation(xyz: Array, moved_xyz: Array, up_axis: int | None) -> Array:
    """Return the rotation that best maps (N, 3) points to their moved positions (Kabsch, 1976)."""
    covariance = (moved_xyz - moved_xyz.mean(0, np.float64)).T @ (xyz - xyz.mean(0, np.float64))
    if up_axis is not None:
        u, v = (up_axis + 1) % 3, (up_axis + 2) % 3
        sine, cosine = covariance[v, u] - covariance[u, v], covariance[u, u] + covariance[v, v]
        return create_rotation_matrices(up_axis, np.arctan2(sine, cosine))
    left, _, right = np.linalg.svd(covariance)
    left[:, 2] *= np.sign(np.linalg.det(left @ right))  # a rotation, never a reflection
    rotation: Array = left @ right
    return rotation


def _normalize_and_rotate(cloud: Array, frame: Array, rotation: Array) -> Array:
    """Return the (N, 3) float32 coordinates of `cloud` in the unit sphere, after `rotation`."""
    unit_points = (cloud[:, :3] - frame[:3]) / (frame[3] or 1)
    offsets = np.array([0, len(unit_points)])
    row_indices = np.zeros(1, np.int64)
    transform_points(unit_points, offsets, row_indices, rotation[None].copy(), np.zeros((1, 3)))
    rotated_points: Array = unit_points.astype(np.float32)
    return rotated_points


def _estimate_pose(xyz: Array, up_axis: int | None) -> _Pose:
    """Return the principal pose of a canonically ordered (N, 3) cloud."""
    frame = measure_frame(xyz)
    sample = xyz[get_evenly_spaced_indices(len(xyz), min(len(xyz), _MAX_MOMENT_POINTS))]
    unit_points = (sample - frame[:3]) / (frame[3] or 1)
    if up_axis is None:
        _, eigenvectors = np.linalg.eigh(np.einsum("ni,nj->ij", unit_points, unit_points))
        rotation = eigenvectors.T[::-1].copy()  # rows in order of descending variance
        rotation[2] *= np.sign(np.linalg.det(rotation))  # a rotation, never a reflection
        refinement_axes = [2, 0, 1] * 3
    else:
        rotation = np.eye(3)
        refinement_axes = [up_axis]
    for axis in refinement_axes:
        planar_points = np.einsum("ij,nj->in", rotation, unit_points)
        rotation = _compute_axis_rotation(axis, planar_points) @ rotation
    posed_points = _normalize_and_rotate(sample, frame, rotation)
    center_indices = sample_patches(posed_points[None], _KEYPOINT_COUNT, 1)[0]
    return _Pose(frame, rotation, posed_points[center_indices[0]])


def _compute_axis_rotation(axis: int, planar_points: Array) -> Array:
    """Return the rotation about `axis` that aligns the (3, N) points with the other two axes."""
    z = planar_points[(axis + 1) % 3] + 1j * planar_points[(axis + 2) % 3]
    second_moment = (z * z).sum()
    variance_sum = np.square(np.abs(z)).sum()
    variance_difference = abs(second_moment)
    minor_variance = variance_sum - variance_difference  # both times 2N
    major_variance = variance_sum + variance_difference
    if minor_variance <= _MAX_VARIANCE_RATIO * major_variance:
        return create_rotation_matrices(axis, -np.angle(second_moment) / 2)
    # With nearly equal variances, as in a square, the fourth moment gives the sides' direction.
    fourth_moment = np.square(z * z).sum()
    return create_rotation_matrices(axis, -np.angle(-fourth_moment) / 4)


def _find_best_rotation(base_pose: _Pose, pose: _Pose, up_axis: int | None) -> Array:
    """Return the candidate rotation of `pose` with the least Chamfer distance to `base_pose`.

    This resolves the signs and the order of the axes, which the moments do not determine.
    """
    rotations = _get_candidate_rotations(up_axis)
    candidates = np.ascontiguousarray(pose.keypoints @ rotations.transpose(0, 2, 1), np.float32)
    distances = compute_chamfer_distance(np.ascontiguousarray(base_pose.keypoints.T), candidates)
    best_rotation: Array = rotations[distances.argmin()]
    return best_rotation


@cache
def _get_candidate_rotations(up_axis: int | None) -> Array:
    """Return the (T, 3, 3) rotations of a cube, each also combined with 45° about an axis.

    The 45° variants are needed because a fourth moment may find the corners instead of the sides.
    """
    if up_axis is not None:
        return create_rotation_matrices(up_axis, np.arange(8) * np.pi / 4)
    signed_permutations = [
        np.eye(3)[order,] * signs
        for order in permutations(range(3))
        for signs in product((1, -1), repeat=3)
    ]
    cube_rotations = [matrix for matrix in signed_permutations if np.linalg.det(matrix) > 0]
    rotations_45 = [create_rotation_matrices(axis, np.array(np.pi / 4)) for axis in range(3)]
    return np.array(
        [rotation @ offset for offset in [np.eye(3), *rotations_45] for rotation in cube_rotations]
    )
