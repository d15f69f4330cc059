"""Farthest-point sampling, fused with the neighbor search that uses the same distances."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import kernel
from .neighbors import (
    EXPONENT_UNIT_BITS,
    INFINITY_BITS,
    compute_squared_distances,
    find_first_index,
    select_smallest,
)


@kernel
def sample_patches(
    points: Array, patch_count: int, patch_size: int, first_center_index: int = -1
) -> tuple[Array, Array, Array]:
    """Split (B, N, 3) float32 clouds into G = `patch_count` patches of K = `patch_size` <= N.

    If `first_center_index` is negative, the first center is the point farthest from the origin, so
    that patches do not depend on the order of the points. Ties go to the lowest index. Once every
    distinct point is a center, the centers repeat in order.

    Returns:
        Three uint16 arrays: the (B, G) point indices of the centers, those of each center's
        (B, G, K) exact nearest neighbors in no particular order, and for each of the (B, N) points
        the index of the patch with the nearest center.
    """
    cloud_count, point_count = points.shape[:2]
    center_indices = np.empty((cloud_count, patch_count), np.uint16)
    member_indices = np.empty((cloud_count, patch_count, patch_size), np.uint16)
    planar_points = np.empty((3, point_count), np.float32)
    squared_distances = np.empty(point_count, np.float32)
    distance_bits = squared_distances.view(np.int32)
    nearest_bits = np.empty(point_count, np.int32)  # from each point to its nearest center
    owners = np.empty((cloud_count, point_count), np.uint16)
    cloud_owners = np.empty(point_count, np.int32)  # as wide as a distance, for one vector loop
    zero = np.float32(0)
    for b in range(cloud_count):
        for j in range(point_count):
            for axis in range(3):
                planar_points[axis, j] = points[b, j, axis]
        compute_squared_distances(planar_points, zero, zero, zero, squared_distances)  # type: ignore[arg-type]
        max_bits = np.int32(0)
        for j in range(point_count):
            max_bits = max(max_bits, distance_bits[j])
            nearest_bits[j], cloud_owners[j] = INFINITY_BITS, 0
        if first_center_index < 0:
            center = find_first_index(distance_bits, max_bits)  # type: ignore[arg-type]
        else:
            center = first_center_index
        threshold = max(int(max_bits) - 5 * EXPONENT_UNIT_BITS, 0)  # 1/32 of the squared radius
        repeat_count = 0
        for g in range(patch_count):
            center_indices[b, g] = center
            x, y, z = planar_points[0, center], planar_points[1, center], planar_points[2, center]
            compute_squared_distances(planar_points, x, y, z, squared_distances)
            threshold = select_smallest(distance_bits, threshold, member_indices[b, g])
            max_bits = np.int32(0)
            for j in range(point_count):
                is_nearest = distance_bits[j] < nearest_bits[j]
                cloud_owners[j] = max(cloud_owners[j], np.int32(g) if is_nearest else np.int32(0))
                min_bits = min(nearest_bits[j], distance_bits[j])
                nearest_bits[j] = min_bits
                max_bits = max(max_bits, min_bits)
            if max_bits > 0:
                center = find_first_index(nearest_bits, max_bits)  # type: ignore[arg-type]
            else:
                center = np.int64(center_indices[b, repeat_count])  # type: ignore[assignment]
                repeat_count += 1
        for j in range(point_count):
            owners[b, j] = cloud_owners[j]
    return center_indices, member_indices, owners
