"""The exact nearest neighbor of many queries, which share their candidates in cells of a grid."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import kernel
from .neighbors import (
    compute_squared_distances,
    find_first_index,
    find_min_bits,
    list_at_most,
)

_MAX_GRID_SIZE = 24  # cells per axis
_CANDIDATE_BLOCK = 32  # candidates are padded to a multiple of this, so that no loop has a tail
_RADIUS_MARGIN = 1.001  # far above the rounding error of a float32 distance


@kernel
def _group_by_cell(queries: Array) -> tuple[Array, Array]:
    """Return the indices of (M, 3) `queries` by cell of the unit cube, and the cells' offsets."""
    # A surface crosses about 2 × size² cells. This balances the work per cell and per query.
    grid_size = min(int(1.4 * len(queries) ** 0.25), _MAX_GRID_SIZE) + 1
    cells = np.empty(len(queries), np.uint32)
    offsets = np.zeros(grid_size**3 + 1, np.int64)
    for i in range(len(queries)):
        cell = 0
        for axis in range(3):
            position = min(max((queries[i, axis] + 1) * (grid_size / 2), 0), grid_size - 1)
            cell = cell * grid_size + int(position)
        cells[i] = cell
        offsets[cell] += 1
    for cell in range(1, len(offsets)):
        offsets[cell] += offsets[cell - 1]
    order = np.empty(len(queries), np.uint32)
    for i in range(len(queries)):
        offsets[cells[i]] -= 1
        order[offsets[cells[i]]] = i
    return order, offsets


@kernel
def _measure_ball(queries: Array, indices: Array, center: Array) -> float:
    """Fill the (3,) `center` of a ball around queries[indices], and return its radius."""
    squared_radius = 0.0
    for axis in range(3):
        low = high = queries[indices[0], axis]
        for i in indices:
            low, high = min(low, queries[i, axis]), max(high, queries[i, axis])
        center[axis] = low / 2 + high / 2
        squared_radius += np.float64(max(high - center[axis], center[axis] - low)) ** 2
    return float(np.sqrt(squared_radius))


@kernel
def fill_nearest_neighbors(points: Array, queries: Array, nearest_indices: Array) -> None:
    """Write the index of the nearest of the (N, 3) float32 `points` to each (M, 3) query.

    Ties go to the lowest index. It is fastest for queries in the unit sphere.
    """
    point_count = len(points)
    planar_points = np.empty((3, point_count), np.float32)
    for j in range(point_count):
        for axis in range(3):
            planar_points[axis, j] = points[j, axis]
    capacity = point_count + _CANDIDATE_BLOCK
    candidates = np.empty(capacity, np.uint32)
    candidate_values = np.empty(3 * capacity, np.float32)
    squared_distances = np.empty(capacity, np.float32)
    distance_bits = squared_distances.view(np.int32)
    center = np.empty(3, np.float32)
    order, offsets = _group_by_cell(queries)
    for cell in range(len(offsets) - 1):
        if offsets[cell] == offsets[cell + 1]:
            continue
        query_indices = order[offsets[cell] : offsets[cell + 1]]
        radius = _measure_ball(queries, query_indices, center)
        compute_squared_distances(planar_points, center[0], center[1], center[2], squared_distances)
        # By the triangle inequality, no query's nearest point is farther from the center than this.
        min_distance = np.sqrt(
            np.int32(find_min_bits(distance_bits[:point_count])).view(np.float32)
        )
        max_distance = (min_distance + 2 * radius) * _RADIUS_MARGIN + 1e-18
        # An outlier's normalized coordinates can overflow, which makes the radius NaN.
        threshold = np.float32(max_distance**2 if np.isfinite(radius) else np.inf).view(np.int32)
        count = list_at_most(distance_bits[:point_count], threshold, candidates)
        padded_count = -(-count // _CANDIDATE_BLOCK) * _CANDIDATE_BLOCK
        candidates[count:padded_count] = candidates[0]
        planar_candidates = candidate_values[: 3 * padded_count].reshape(3, padded_count)
        for j in range(padded_count):
            for axis in range(3):
                planar_candidates[axis, j] = points[candidates[j], axis]
        candidate_bits = distance_bits[:padded_count]
        for i in query_indices:
            x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
            compute_squared_distances(planar_candidates, x, y, z, squared_distances)
            position = find_first_index(candidate_bits, find_min_bits(candidate_bits))  # type: ignore[arg-type]
            nearest_indices[i] = candidates[position]
