"""Jitter and dropout, applied in place to the clouds at `row_indices` of a flat batch."""

from functools import cache
from statistics import NormalDist

import numpy as np

from pointmix_proto.arrays import Array

from .jit import kernel
from .random import draw_bounded_int

_QUANTILE_COUNT = 1 << 16


@cache
def get_normal_quantiles() -> Array:
    """Return a float32 table of equally likely values of a standard normal, from −4.3 to 4.3.

    A lookup at a random index is several times as fast as a draw from the distribution.
    """
    probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    return np.fromiter(map(NormalDist().inv_cdf, probabilities.tolist()), np.float32)


@kernel
def add_noise(
    points: Array,
    offsets: Array,
    row_indices: Array,
    quantiles: Array,
    sigmas: Array,
    clips: Array,
    seeds: Array,
) -> None:
    """Add to each coordinate a random entry of `quantiles` × sigmas[m], clipped at ±clips[m]."""
    for m in range(len(row_indices)):
        cloud = points[offsets[row_indices[m]] : offsets[row_indices[m] + 1]]
        state = seeds[m]
        sigma, clip = sigmas[m], clips[m]
        for i in range(len(cloud)):
            for axis in range(3):
                state, quantile_index = draw_bounded_int(state, _QUANTILE_COUNT)
                cloud[i, axis] += min(max(quantiles[quantile_index] * sigma, -clip), clip)


@kernel
def _draw_dropped_indices(
    source_cloud: Array, probability: float, seed: np.uint64
) -> tuple[Array, Array]:
    """Return the indices of one row's dropped points, and of a kept point to replace each.

    The first point from each cloud in the (N,) `source_cloud` is never dropped, so that every class
    in the row's label still has a point.
    """
    dropped_indices = np.empty(len(source_cloud) + 1, np.uint32)
    kept_indices = np.empty(len(source_cloud) + 1, np.uint32)
    is_cloud_seen = np.zeros(source_cloud.max() + 1, np.bool_)
    state = seed
    threshold = np.uint64(probability * 2.0**32)
    dropped_count, kept_count = np.uint64(0), np.uint64(0)
    for i in range(len(source_cloud)):
        state, random_value = draw_bounded_int(state, 1 << 32)
        cloud_index = np.uint32(source_cloud[i])
        is_dropped = np.uint64((random_value < threshold) & is_cloud_seen[cloud_index])
        is_cloud_seen[cloud_index] = True
        # Branchless append: write to both lists, and advance only one of them.
        dropped_indices[dropped_count] = i
        kept_indices[kept_count] = i
        dropped_count = dropped_count + is_dropped
        kept_count = kept_count + np.uint64(1) - is_dropped
    replacement_indices = np.empty(dropped_count, np.uint32)
    for i in range(len(replacement_indices)):
        state, random_value = draw_bounded_int(state, kept_count)
        replacement_indices[i] = kept_indices[random_value]
    return dropped_indices[:dropped_count], replacement_indices


@kernel
def draw_dropped_points(
    source_cloud: Array, offsets: Array, row_indices: Array, probabilities: Array, seeds: Array
) -> Array:
    """Drop each point of row_indices[m] with probabilities[m].

    Returns the (K, 2) uint32 indices in the batch of each dropped point and of its replacement.
    """
    index_pairs = np.empty((len(source_cloud), 2), np.uint32)
    count = 0
    for m in range(len(row_indices)):
        start, end = offsets[row_indices[m]], offsets[row_indices[m] + 1]
        dropped_indices, replacement_indices = _draw_dropped_indices(
            source_cloud[start:end], probabilities[m], seeds[m]
        )
        row_pairs = index_pairs[count:]
        for i in range(len(dropped_indices)):
            row_pairs[i, 0] = start + dropped_indices[i]
            row_pairs[i, 1] = start + replacement_indices[i]
        count += len(dropped_indices)
    return index_pairs[:count]


@kernel
def replace_points(values: Array, index_pairs: Array) -> None:
    """Overwrite the dropped rows of (P, F) `values`, given a result of `draw_dropped_points`."""
    for channel in range(values.shape[1]):
        for i in range(len(index_pairs)):
            values[index_pairs[i, 0], channel] = values[index_pairs[i, 1], channel]
