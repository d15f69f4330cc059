"""The fixed-size sample of a canonically ordered cloud that a network reads."""

import numpy as np

from pointmix_proto.arrays import Array

from .frames import normalize_to_unit_sphere, write_unit_points
from .jit import inlined, kernel
from .nearest import fill_nearest_neighbors


@inlined
def _get_sampled_index(sample_index: int, point_count: int, sample_size: int) -> np.uint64:
    """Return one entry of `get_evenly_spaced_indices`."""
    if point_count == sample_size:  # the usual case, which needs no division
        return np.uint64(sample_index)
    return np.uint64(sample_index * point_count) // np.uint64(sample_size)


@kernel
def sample_clouds(xyz: Array, offsets: Array, sample_size: int, frames: Array) -> Array:
    """Return (M, `sample_size`, 3) float32 points of M clouds, normalized by (M, 4) `frames`."""
    samples = np.empty((len(frames), sample_size, 3), np.float32)
    for m in range(len(frames)):
        cloud = xyz[offsets[m] : offsets[m + 1]]
        if len(cloud) != sample_size:
            sampled_points = np.empty((sample_size, 3), xyz.dtype)
            for j in range(sample_size):
                index = _get_sampled_index(j, len(cloud), sample_size)
                for axis in range(3):
                    sampled_points[j, axis] = cloud[index, axis]
            cloud = sampled_points
        write_unit_points(cloud, frames[m], samples[m])
    return samples


@kernel
def sample_point_indices(point_indices: Array, offsets: Array, sample_size: int) -> Array:
    """Return the (M, `sample_size`) entries of (P,) `point_indices` at the sampled points."""
    samples = np.empty((len(offsets) - 1, sample_size), point_indices.dtype)
    for m in range(len(samples)):
        cloud = point_indices[offsets[m] : offsets[m + 1]]
        for j in range(sample_size):
            samples[m, j] = cloud[_get_sampled_index(j, len(cloud), sample_size)]
    return samples


@kernel
def find_nearest_samples(xyz: Array, offsets: Array, frames: Array, samples: Array) -> Array:
    """Return (P,) uint16: for each point, the index of the nearest of its cloud's `samples`."""
    sample_size = samples.shape[1]
    nearest_indices = np.empty(len(xyz), np.uint16)
    for m in range(len(frames)):
        start, end = offsets[m], offsets[m + 1]
        indices = nearest_indices[start:end]
        if len(indices) == sample_size:
            for i in range(sample_size):
                indices[i] = i
        elif len(indices) < sample_size:  # the first of the point's own copies
            for i in range(len(indices)):
                indices[i] = (i * sample_size + len(indices) - 1) // len(indices)
        else:
            unit_points = normalize_to_unit_sphere(xyz[start:end], frames[m])
            fill_nearest_neighbors(samples[m], unit_points, indices)
    return nearest_indices


@kernel
def label_points(log_map: Array, nearest_indices: Array, offsets: Array) -> Array:
    """Return (P,) uint16: the argmax over R of (M, R, S) `log_map`, at each point's sample."""
    labels = np.empty(len(nearest_indices), np.uint16)
    sample_labels = np.empty(log_map.shape[2], np.int32)
    maxima = np.empty(log_map.shape[2], np.float32)
    for m in range(len(log_map)):
        sample_labels[:], maxima[:] = 0, -np.inf
        for r in range(log_map.shape[1]):
            for j in range(len(maxima)):
                value, maximum, label = log_map[m, r, j], maxima[j], sample_labels[j]
                sample_labels[j] = np.int32(r) if value > maximum else label
                maxima[j] = value if value > maximum else maximum
        for i in range(np.uint64(offsets[m]), np.uint64(offsets[m + 1])):
            labels[i] = sample_labels[nearest_indices[i]]
    return labels
