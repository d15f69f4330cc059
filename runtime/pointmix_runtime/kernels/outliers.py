"""Frames that a few stray points do not change.

The space around a cloud's centroid is divided into spherical shells, from the farthest point
inward, each 1.25 times the size of the next. The points in and beyond a nearly empty shell are
outliers, if they are at most a tenth of the cloud. A surface has points in every shell that it
crosses, so a cloud without stray points keeps the frame of all its points.
"""

import numpy as np

from pointmix_proto.arrays import Array

from .frames import compute_centroid_distances, fill_frame
from .jit import inlined, kernel

SQUARED_SHELL_RATIO = 1.25**2
MAX_OUTLIER_FRACTION = 0.1
MAX_EMPTY_SHELL_FRACTION = 0.002  # of the points: 2 of 1,024, and none of fewer than 250
# Far outliers displace the centroid and hide nearer ones, so the search repeats.
MAX_OUTLIER_ITERATIONS = 8


@inlined
def _count_above(values: Array, threshold: float) -> int:
    count = 0
    for i in range(len(values)):
        count += values[i] > threshold
    return count


@inlined
def _count_ties(values: Array, max_value: float) -> int:
    """Count the values that equal the second next one, or repeat the maximum.

    The count is high if one value is frequent: in a block, at random indices or alternating with
    others. A frequent distant point at any other period repeats the maximum distance.
    """
    count = 0
    for i in range(len(values) - 2):
        count += (values[i] == values[i + 2]) | (values[i] == max_value)
    return max(count - 1, 0)


@kernel
def _find_inlier_limit(squared_distances: Array, max_squared_distance: float) -> float:
    """Return the largest of the (N,) `squared_distances` that is not an outlier's."""
    max_outlier_count = int(MAX_OUTLIER_FRACTION * len(squared_distances))
    max_shell_count = int(MAX_EMPTY_SHELL_FRACTION * len(squared_distances) + 0.5)
    limit = boundary = max_squared_distance
    previous_count = 0
    while boundary > 0:
        boundary = boundary / SQUARED_SHELL_RATIO if boundary > 1e-300 else 0.0
        outside_count = _count_above(squared_distances, boundary)
        if outside_count > max_outlier_count:
            break
        if outside_count - previous_count <= max_shell_count:
            limit = 0.0
            for squared_distance in squared_distances:
                if limit < squared_distance <= boundary:
                    limit = squared_distance
            boundary = limit
        previous_count = outside_count
    return limit


@kernel
def _copy_inliers(cloud: Array, squared_distances: Array, limit: float) -> Array:
    """Return the (n, 3) float64 points of an (N, D) cloud whose distance is at most `limit`."""
    inliers = np.empty((len(cloud), 3))
    inlier_count = 0
    for i in range(len(cloud)):
        for axis in range(3):
            inliers[inlier_count, axis] = cloud[i, axis]
        inlier_count += squared_distances[i] <= limit
    return inliers[:inlier_count]


@kernel
def measure_inlier_frames(points: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """Measure the M clouds points[offsets[m]:offsets[m + 1]] without their outliers.

    Returns:
        The (M, 4) float64 frames, the (M,) numbers of outliers, and the (M,) `_count_ties`.
    """
    cloud_count = len(offsets) - 1
    frames = np.empty((cloud_count, 4))
    outlier_counts = np.zeros(cloud_count, np.int64)
    tie_counts = np.empty(cloud_count, np.int64)
    for m in range(cloud_count):
        cloud = points[offsets[m] : offsets[m + 1]]
        squared_distances = np.empty(len(cloud))
        max_squared_distance = fill_frame(cloud, frames[m], squared_distances)
        tie_counts[m] = _count_ties(squared_distances, max_squared_distance)
        for _ in range(MAX_OUTLIER_ITERATIONS):
            limit = _find_inlier_limit(squared_distances, max_squared_distance)
            outlier_count = _count_above(squared_distances, limit)
            if outlier_count <= outlier_counts[m]:
                break
            outlier_counts[m] = outlier_count
            fill_frame(_copy_inliers(cloud, squared_distances, limit), frames[m], squared_distances)
            max_squared_distance = compute_centroid_distances(cloud, frames[m], squared_distances)
    return frames, outlier_counts, tie_counts


@kernel
def is_inside_frame(cloud: Array, frame: Array) -> Array:
    """Return the (N,) mask of the points of an (N, D) cloud that are within the frame's radius."""
    squared_distances = np.empty(len(cloud))
    compute_centroid_distances(cloud, frame, squared_distances)
    is_inside = np.empty(len(cloud), np.bool_)
    for i in range(len(cloud)):
        is_inside[i] = np.sqrt(squared_distances[i]) <= frame[3]
    return is_inside
