"""A cloud's frame (x, y, z, radius): its centroid, and the distance to its farthest point."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined, kernel
from .strided import get_xyz, set_xyz

_BLOCK_SIZE = 16  # points


@inlined
def _compute_centroid(flat_points: Array, stride: int, frame: Array) -> None:
    # Summing differences from the first point keeps the precision of large map coordinates.
    x, y, z = np.float64(flat_points[0]), np.float64(flat_points[1]), np.float64(flat_points[2])
    point_count = len(flat_points) // stride
    dx, dy, dz = 0.0, 0.0, 0.0
    block_count = point_count // _BLOCK_SIZE if stride == 3 else 0
    if block_count:
        # One sum for each value of a block: unlike three serial sums, these are vectorized.
        sums = np.zeros(3 * _BLOCK_SIZE)
        origins = np.empty(3 * _BLOCK_SIZE)
        for j in range(3 * _BLOCK_SIZE):
            origins[j] = flat_points[j % 3]
        for block in range(block_count):
            for j in range(3 * _BLOCK_SIZE):
                sums[j] += flat_points[np.uint64(3 * _BLOCK_SIZE * block + j)] - origins[j]
        for j in range(_BLOCK_SIZE):
            dx, dy, dz = dx + sums[3 * j], dy + sums[3 * j + 1], dz + sums[3 * j + 2]
    for i in range(block_count * _BLOCK_SIZE, point_count):
        u, v, w = get_xyz(flat_points, stride, i)
        dx, dy, dz = dx + (u - x), dy + (v - y), dz + (w - z)
    frame[0], frame[1], frame[2] = x + dx / point_count, y + dy / point_count, z + dz / point_count


@inlined
def _compute_distances(flat_points: Array, stride: int, frame: Array, out: Array) -> float:
    x, y, z = frame[0], frame[1], frame[2]
    max_distance_bits = np.int64(0)
    for i in range(len(flat_points) // stride):
        u, v, w = get_xyz(flat_points, stride, i)
        squared_distance = np.float64((u - x) ** 2 + (v - y) ** 2 + (w - z) ** 2)
        out[i] = squared_distance
        max_distance_bits = max(max_distance_bits, squared_distance.view(np.int64))
    return np.int64(max_distance_bits).view(np.float64)


@kernel
def compute_centroid_distances(cloud: Array, frame: Array, out: Array) -> float:
    """Write to (N,) `out` each point's squared distance from frame[:3], and return the largest."""
    if cloud.shape[1] == 3:
        return _compute_distances(cloud.ravel(), 3, frame, out)
    return _compute_distances(cloud.ravel(), cloud.shape[1], frame, out)


@kernel
def fill_frame(cloud: Array, frame: Array, squared_distances: Array) -> float:
    """Fill the (4,) `frame` of all points of an (N, D) cloud, and their `squared_distances`.

    Returns the largest of those. A cloud of one repeated point has a radius of exactly 0.
    """
    _compute_centroid(cloud.ravel(), cloud.shape[1], frame)
    max_squared_distance = compute_centroid_distances(cloud, frame, squared_distances)
    frame[3] = np.sqrt(max_squared_distance)
    return max_squared_distance


@kernel
def measure_frame(cloud: Array) -> Array:
    """Return the (4,) float64 frame of all points of one contiguous (N, D) cloud."""
    frame = np.empty(4)
    fill_frame(cloud, frame, np.empty(len(cloud)))
    return frame


@kernel
def measure_frames(points: Array, offsets: Array) -> Array:
    """Return the (M, 4) `measure_frame` of the clouds points[offsets[m]:offsets[m + 1]]."""
    frames = np.empty((len(offsets) - 1, 4))
    for m in range(len(frames)):
        cloud = points[offsets[m] : offsets[m + 1]]
        fill_frame(cloud, frames[m], np.empty(len(cloud)))
    return frames


@inlined
def _normalize_points(flat_points: Array, stride: int, frame: Array, out: Array) -> None:
    x, y, z = frame[0], frame[1], frame[2]
    scale = 1 / frame[3] if frame[3] > 0 else 1.0
    for i in range(len(flat_points) // stride):
        u, v, w = get_xyz(flat_points, stride, i)
        set_xyz(out, 3, i, (u - x) * scale, (v - y) * scale, (w - z) * scale)


@kernel
def write_unit_points(cloud: Array, frame: Array, out: Array) -> None:
    """Write to (N, 3) `out` the coordinates, centered on `frame` and divided by its radius."""
    if cloud.shape[1] == 3:
        _normalize_points(cloud.ravel(), 3, frame, out.reshape(-1))
    else:
        _normalize_points(cloud.ravel(), cloud.shape[1], frame, out.reshape(-1))


@kernel
def normalize_to_unit_sphere(cloud: Array, frame: Array) -> Array:
    """Return the new (N, 3) float32 result of `write_unit_points`."""
    unit_points = np.empty((len(cloud), 3), np.float32)
    write_unit_points(cloud, frame, unit_points)
    return unit_points
