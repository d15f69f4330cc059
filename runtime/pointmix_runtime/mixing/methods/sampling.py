"""Random samples of a cloud's core points, for use inside the methods' kernels."""

import numpy as np

from pointmix_proto.arrays import Array

from ...kernels.jit import kernel
from ...kernels.random import sample_indices


@kernel
def sample_core_points(
    point_indices: Array, offsets: Array, cloud_index: int, sample_size: int, seed: np.uint64
) -> Array:
    """Return `sample_size` uint32 indices into the arrays of `CanonicalClouds`, in random order."""
    start, end = offsets[cloud_index], offsets[cloud_index + 1]
    # In input order, unlike in canonical order, a sample is the same in any unit and origin.
    input_order = _argsort_distinct(point_indices[start:end])
    flat_indices = sample_indices(end - start, sample_size, seed)
    for i in range(sample_size):
        flat_indices[i] = start + input_order[flat_indices[i]]
    return flat_indices


@kernel
def _argsort_distinct(values: Array) -> Array:
    """Return the indices that sort distinct, nonnegative `values`, by a counting sort."""
    indices = np.full(values.max() + 1, -1, np.int32)
    for i in range(len(values)):
        indices[np.uint32(values[i])] = i
    count = np.uint64(0)
    for index in indices:
        indices[count] = index
        count += np.uint64(index >= 0)
    return indices[:count]
