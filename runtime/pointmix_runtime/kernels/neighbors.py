"""Exact nearest neighbors by brute force, which is faster than a tree at a network's input size.

Names that end in `bits` hold the int32 bit patterns of float32 squared distances.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pointmix_proto.arrays import Array

from .jit import inlined, kernel

INFINITY_BITS = 0x7F800000
EXPONENT_UNIT_BITS = 1 << 23  # adding this to the bit pattern doubles a float32
_SQUARED_DIAMETER_BITS = 0x40800000  # 4.0, the largest squared distance in the unit sphere
_MAX_INTERPOLATION_STEPS = 8  # after these, the threshold search uses bisection


@inlined
def compute_squared_distances(
    planar_points: Array, x: float, y: float, z: float, out: Array
) -> None:
    """Write to (N,) `out` the squared distance from each of the (3, N) points to (x, y, z)."""
    for j in range(planar_points.shape[1]):
        dx, dy, dz = planar_points[0, j] - x, planar_points[1, j] - y, planar_points[2, j] - z
        out[j] = dx * dx + dy * dy + dz * dz


@inlined
def find_first_index(values: Array, target: int) -> int:
    """Return the first index of `target` in int32 `values`. An early exit would not vectorize."""
    index = np.int32(len(values))
    for j in range(len(values)):
        index = min(index, np.int32(j) if values[j] == target else np.int32(len(values)))
    return np.int64(index)  # type: ignore[return-value]


@inlined
def find_min_bits(distance_bits: Array) -> np.int32:
    min_bits = np.int32(INFINITY_BITS)
    for j in range(len(distance_bits)):
        min_bits = min(min_bits, distance_bits[j])
    return min_bits


@inlined
def _count_at_most(distance_bits: Array, threshold: np.int32) -> np.int32:
    count = np.int32(0)
    for j in range(len(distance_bits)):
        count = np.int32(count + np.int32(distance_bits[j] <= threshold))
    return count


@inlined
def list_at_most(distance_bits: Array, threshold: np.int32, out: Array) -> int:
    """Write to `out` the ascending indices of the values <= `threshold`, and return their count."""
    count = 0
    blocks_end = len(distance_bits) // 64 * 64
    for start in range(0, blocks_end, 64):
        mask = np.uint64(0)
        for j in range(64):
            mask |= np.uint64(distance_bits[np.uint64(start + j)] <= threshold) << np.uint64(j)
        while mask:
            out[np.uint64(count)] = start + np.int64(trailing_zeros(mask))
            count += 1
            mask &= mask - np.uint64(1)  # clears the lowest set bit
    for j in range(blocks_end, len(distance_bits)):
        if distance_bits[j] <= threshold:
            out[count] = j
            count += 1
    return count


@kernel
def select_smallest(distance_bits: Array, initial_threshold: int, out: Array) -> int:
    """Fill (K,) `out` with the indices of the K smallest values. Ties go to the lowest index.

    Searches for a threshold that exactly K values do not exceed. Returns that threshold, which is a
    good `initial_threshold` for the next query in the same cloud.
    """
    k = len(out)
    low, high = -1, INFINITY_BITS  # fewer than K values are <= low; more than K are <= high
    threshold = initial_threshold
    step_count = 0
    while high - low > 1:
        count = _count_at_most(distance_bits, np.int32(threshold))
        if count == k:
            list_at_most(distance_bits, np.int32(threshold), out)
            return threshold
        if count < k:
            low = threshold
        else:
            high = threshold
        # On a surface, the count is proportional to the squared distance, and the bit pattern is
        # about linear in its logarithm. The step approximates log2(k / count).
        threshold += int(2.9 * EXPONENT_UNIT_BITS * (k - count) / (k + count))
        step_count += 1
        if step_count > _MAX_INTERPOLATION_STEPS or not low < threshold < high:
            threshold = (low + high) // 2
    filled_count = list_at_most(distance_bits, np.int32(low), out)
    for j in range(len(distance_bits)):
        if distance_bits[j] == high:
            out[filled_count] = j
            filled_count += 1
            if filled_count == k:
                break
    return high


@kernel
def compute_chamfer_distance(planar_points: Array, candidates: Array) -> Array:
    """Return the (T,) Chamfer distances between (3, N) points and T (M, 3) `candidates`.

    Each is the sum, over both directions, of the distances from a point to the other set.
    """
    point_count = planar_points.shape[1]
    squared_distances = np.empty(point_count, np.float32)
    distance_bits = squared_distances.view(np.int32)
    nearest_bits = np.empty(point_count + candidates.shape[1], np.int32)  # for N, then M points
    chamfer_distances = np.empty(len(candidates))
    for t in range(len(candidates)):
        nearest_bits[:] = INFINITY_BITS
        for i in range(candidates.shape[1]):
            x, y, z = candidates[t, i, 0], candidates[t, i, 1], candidates[t, i, 2]
            compute_squared_distances(planar_points, x, y, z, squared_distances)
            min_bits = np.int32(INFINITY_BITS)
            for j in range(len(distance_bits)):
                min_bits = min(min_bits, distance_bits[j])
                nearest_bits[j] = min(nearest_bits[j], distance_bits[j])
            nearest_bits[point_count + i] = min_bits
        chamfer_distances[t] = np.sqrt(nearest_bits.view(np.float32)).sum()
    return chamfer_distances


@kernel
def find_neighborhood(
    xyz: Array, center_index: np.uint64, cloud_radius: float, relative_radius: float, max_count: int
) -> Array:
    """Return the uint32 indices of the (N, 3) points in a ball around xyz[center_index].

    The ball's radius is `relative_radius` × `cloud_radius`. If it contains more than `max_count`
    points, only the nearest `max_count` are returned.
    """
    squared_distances = np.empty(len(xyz), np.float32)
    x, y, z = xyz[center_index, 0], xyz[center_index, 1], xyz[center_index, 2]
    scale = 1 / cloud_radius
    for i in range(len(xyz)):
        dx, dy, dz = (xyz[i, 0] - x) * scale, (xyz[i, 1] - y) * scale, (xyz[i, 2] - z) * scale
        squared_distances[i] = dx * dx + dy * dy + dz * dz
    squared_radius = np.full(1, relative_radius * relative_radius, np.float32)
    inside_count = 0
    for i in range(len(xyz)):
        inside_count += squared_distances[i] <= squared_radius[0]
    neighbor_indices = np.empty(min(inside_count, max_count), np.uint32)
    initial_threshold = min(int(squared_radius.view(np.int32)[0]), _SQUARED_DIAMETER_BITS)
    select_smallest(squared_distances.view(np.int32), initial_threshold, neighbor_indices)
    return neighbor_indices
