"""The core points of a cloud: its distinct points, without outliers.

They alone determine a cloud's frame, analysis and label weight, and they alone are mixed.
"""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds

from ..kernels.canonical import sort_distinct_points
from ..kernels.frames import measure_frame
from ..kernels.outliers import is_inside_frame, measure_inlier_frames
from ..padding import remove_padding
from .types import CanonicalClouds

# A point that makes up a fraction f of a shuffled cloud ties with itself at f² of the indices.
# Below this value, f is small enough for the copies to count as outliers or to be negligible.
_MAX_TIE_FRACTION = 1 / 256
_MAX_ENCLOSING_RADIUS = 2  # in radii of the core points
_MAX_ENCLOSING_SHIFT = 0.05  # of the centroid, likewise
_MIN_SAMPLE_SIZE = 4096


def find_core_points(clouds: Clouds, cloud_indices: Array) -> CanonicalClouds:
    """Return the core points of the (M,) `cloud_indices` of a batch, in canonical order."""
    offsets, point_indices, xyz = sort_distinct_points(
        clouds.points, clouds.offsets[cloud_indices], clouds.sizes[cloud_indices]
    )
    frames, outlier_counts, _ = measure_inlier_frames(xyz, offsets)
    distinct_clouds = CanonicalClouds(cloud_indices, offsets, point_indices, xyz, frames)
    if not outlier_counts.any():
        return distinct_clouds
    is_inlier = np.ones(len(xyz), bool)
    for m in np.flatnonzero(outlier_counts):
        start, end = offsets[m], offsets[m + 1]
        is_inlier[start:end] = is_inside_frame(xyz[start:end], frames[m])
    return distinct_clouds.select_points(is_inlier)


def find_core_indices(cloud: Array) -> Array:
    """Return the indices of the core points of one finite (N, D) cloud, in canonical order."""
    cloud = np.ascontiguousarray(cloud, np.result_type(cloud, np.float32))
    clouds = Clouds(cloud, np.array([len(cloud)]), np.array([0, len(cloud)]))
    unpadded = remove_padding(clouds)
    core_clouds = find_core_points(unpadded.clouds if unpadded else clouds, np.zeros(1, np.int64))
    indices = core_clouds.point_indices
    return unpadded.flat_indices[indices] if unpadded else indices


def measure_core_frames(points: Array, offsets: Array) -> tuple[Array, Array]:
    """Measure the M clouds points[offsets[m]:offsets[m + 1]].

    This is faster than `find_core_points`, because it sorts only the clouds in which one point is
    repeated often. Evenly repeated points do not displace a centroid.

    Returns:
        The (M, 4) frames, and the (M,) mask of the clouds whose frames exclude some points.
    """
    frames, excluded_counts, tie_counts = measure_inlier_frames(points, offsets)
    if tie_counts.any():
        sizes = np.diff(offsets)
        cloud_indices = np.flatnonzero(tie_counts > _MAX_TIE_FRACTION * sizes)
        if len(cloud_indices):
            core_clouds = find_core_points(Clouds(points, sizes, offsets), cloud_indices)
            frames[cloud_indices] = core_clouds.frames
            excluded_counts[cloud_indices] = sizes[cloud_indices] - core_clouds.sizes
    return frames, excluded_counts > 0


def measure_enclosing_frames(points: Array, offsets: Array, cloud_indices: Array) -> Array:
    """Return the (M, 4) frames of all points of the clouds at the (M,) `cloud_indices`.

    The sparse edge of a cloud then lies within its frame. If distant outliers or repeated points
    would distort that frame, it is the frame of the core points instead.
    """
    frames = np.empty((len(cloud_indices), 4))
    for m, cloud_index in enumerate(cloud_indices.tolist()):
        cloud = points[offsets[cloud_index] : offsets[cloud_index + 1]]
        frames[m] = measure_frame(cloud)
        # For most large clouds, a sample shows that the search for outliers is not needed.
        sample = cloud[:: max(len(cloud) // _MIN_SAMPLE_SIZE, 1)].copy()
        if _is_distorted(frames[m], measure_core_frame(sample)):
            core_frame = measure_core_frame(cloud)
            if _is_distorted(frames[m], core_frame):
                frames[m] = core_frame
    return frames


def measure_core_frame(cloud: Array) -> Array:
    """Return the (4,) frame that `measure_core_frames` gives one (N, D) cloud."""
    frame: Array = measure_core_frames(cloud, np.array([0, len(cloud)]))[0][0]
    return frame


def _is_distorted(frame: Array, core_frame: Array) -> bool:
    shift, core_radius = np.linalg.norm(frame[:3] - core_frame[:3]), core_frame[3]
    is_too_large = frame[3] > _MAX_ENCLOSING_RADIUS * core_radius
    return bool(is_too_large or shift > _MAX_ENCLOSING_SHIFT * core_radius)
