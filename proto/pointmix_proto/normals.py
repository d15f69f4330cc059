"""Detection of undeclared normals among the channels after x, y and z, from a sample of points.

Unit length alone does not identify normals: primary colors and one-hot features have it too, and
so do about 3% of all other colors. Three consecutive channels, a *window*, are normals if they
have unit length and either point in many directions or are perpendicular to the surface. Any
three channels with both signs are normals if they have one length and point in many directions.
"""

import math
from itertools import combinations

import numpy as np

from .arrays import Array

_SAMPLE_SIZE = 48  # points in each cloud
_MAX_SAMPLE_VALUES = 1 << 22  # a batch that would exceed it is sampled at every k-th cloud
# Relative positions in a cloud. Multiples of the golden ratio do not alias with periodic padding.
_SAMPLE_POSITIONS = np.arange(_SAMPLE_SIZE) * (math.sqrt(5) - 1) / 2 % 1
_SQUARED_LENGTH_TOLERANCE = 0.02  # covers bfloat16, int8 and text with two decimals
_MIN_FRACTION = 0.75  # of the points or clouds that must satisfy a condition
_MIN_DIRECTION_COUNT = 6  # a box has 6, and one-hot features have at most 3
_DIRECTION_RESOLUTION = 4  # directions are equal if they round to the same multiples of 1 / 4
_DIRECTION_COUNT = (2 * _DIRECTION_RESOLUTION + 1) ** 3
_SURFACE_CLOUD_COUNT = 3  # clouds whose surface is compared with the vectors
_MIN_SURFACE_POINTS = 8
_MAX_TANGENT_COSINE = 0.15
_MAX_SIGNED_CHANNELS = 8  # which form 56 triples
_MIN_SIGNED_DIRECTION_COUNT = 9  # features of ±1 have 8


def find_normal_channels(points: Array, offsets: Array) -> tuple[int, int, int] | None:
    """Return three channels of (P, D) `points` that hold normals, or None.

    `offsets` is (B + 1,), as in `Clouds`. The cost does not depend on the sizes of the clouds.
    """
    if points.shape[1] < 6:
        return None
    sample = _sample_points(points, offsets)
    return _find_unit_window(sample) or _find_signed_triple(sample[3:, :_SURFACE_CLOUD_COUNT])


def _find_unit_window(sample: Array) -> tuple[int, int, int] | None:
    """Return three consecutive channels of the (D, B, S) `sample` that hold unit normals."""
    values = sample[3:]
    squares = np.square(values.clip(-2, 2))  # larger values could overflow
    # The masks are (W, B, S), for W windows.
    is_unit = np.abs(squares[:-2] + squares[1:-1] + squares[2:] - 1) < _SQUARED_LENGTH_TOLERANCE
    # Three equal values are padding, a missing normal or gray.
    differs_from_next = values[:-1] != values[1:]
    is_present = differs_from_next[:-1] | differs_from_next[1:]
    is_unit &= is_present
    present_counts = is_present.sum(2)
    is_unit_cloud = is_unit.sum(2) > _MIN_FRACTION * present_counts
    if not is_unit_cloud.any():
        return None
    is_unit &= is_unit_cloud[..., None]
    is_unit_batch = is_unit_cloud.sum(1) > _MIN_FRACTION * (present_counts > 0).sum(1)

    direction_counts = _count_directions(values, is_unit, is_unit_batch)
    if direction_counts.max() >= _MIN_DIRECTION_COUNT:
        channel = 3 + int(direction_counts.argmax())
        return channel, channel + 1, channel + 2

    # In a wide one-hot feature, a window is zero for the points of all other classes.
    covers_batch = is_unit.sum((1, 2)) > _MIN_FRACTION * differs_from_next.any(0).sum()
    for window in np.flatnonzero(covers_batch).tolist():
        channel = 3 + window
        cloud_indices = np.flatnonzero(is_unit_cloud[window])[:_SURFACE_CLOUD_COUNT]
        clouds = (sample[:, index, is_unit[window, index]].T for index in cloud_indices)
        if all(_are_perpendicular(cloud[:, :3], cloud[:, channel:][:, :3]) for cloud in clouds):
            return channel, channel + 1, channel + 2
    return None


def _find_signed_triple(values: Array) -> tuple[int, int, int] | None:
    """Return any three channels that hold normals of one length. `values` is (D - 3, B, S)."""
    is_signed = (values.min((1, 2)) < 0) & (values.max((1, 2)) > 0)
    signed_indices = np.flatnonzero(is_signed)[:_MAX_SIGNED_CHANNELS].tolist()
    if len(signed_indices) < 3:
        return None
    triples = np.array(list(combinations(signed_indices, 3)))
    squared_lengths = np.square(values[triples], dtype=np.float64).sum(1)  # (T, B, S)
    min_squared_lengths = (1 - 2 * _SQUARED_LENGTH_TOLERANCE) * squared_lengths.max(2)
    has_max_length = squared_lengths > min_squared_lengths[..., None]
    is_constant = has_max_length.sum(2) > _MIN_FRACTION * np.count_nonzero(squared_lengths, 2)
    for index, cloud in np.argwhere(is_constant):
        vectors = values[triples[index], cloud].T[has_max_length[index, cloud]].astype(np.float64)
        directions = _quantize_directions(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
        if len(np.unique(directions)) >= _MIN_SIGNED_DIRECTION_COUNT:
            first, second, third = (3 + triples[index]).tolist()
            return first, second, third
    return None


def _sample_points(points: Array, offsets: Array) -> Array:
    """Return a (D, B, S) array with S points of each cloud. Small clouds repeat their points."""
    starts, ends = offsets[:-1, None], offsets[1:, None]
    stride = math.ceil(len(starts) * _SAMPLE_SIZE * points.shape[1] / _MAX_SAMPLE_VALUES)
    indices = starts[::stride] + ((ends - starts)[::stride] * _SAMPLE_POSITIONS).astype(np.int64)
    return np.ascontiguousarray(points.take(indices, 0).transpose(2, 0, 1))


def _quantize_directions(vectors: Array) -> Array:
    """Return an integer below `_DIRECTION_COUNT` for each of the (M, 3) unit `vectors`."""
    digits = np.rint((vectors + 1) * _DIRECTION_RESOLUTION).astype(np.int64)
    directions: Array = digits @ (2 * _DIRECTION_RESOLUTION + 1) ** np.arange(3)
    return directions


def _count_directions(values: Array, is_unit: Array, is_unit_batch: Array) -> Array:
    """Return (W,): for each window, the largest number of unit directions in one cloud.

    Where `is_unit_batch`, all clouds count as one, so that small or padded clouds add up.
    """
    window_count, cloud_count, _ = is_unit.shape
    windows, clouds, indices = is_unit.nonzero()
    vectors = values[windows + np.arange(3)[:, None], clouds, indices].T
    groups = windows * cloud_count + np.where(is_unit_batch[windows], 0, clouds)
    distinct_keys = np.unique(groups * _DIRECTION_COUNT + _quantize_directions(vectors))
    counts = np.bincount(distinct_keys // _DIRECTION_COUNT, minlength=window_count * cloud_count)
    max_counts: Array = counts.reshape(window_count, cloud_count).max(1)
    return max_counts


def _are_perpendicular(positions: Array, vectors: Array) -> bool:
    """Return whether most of the (M, 3) unit `vectors` are perpendicular to the surface.

    The tangent at a point is the offset to the nearest other point with the same direction.
    """
    offsets = positions[:, None].astype(np.float64) - positions
    squared_distances = np.einsum("ijk,ijk->ij", offsets, offsets)
    is_duplicate = squared_distances == 0
    distinct_count = np.count_nonzero(is_duplicate.argmax(1) == np.arange(len(positions)))
    directions = _quantize_directions(vectors)
    squared_distances[is_duplicate | (directions[:, None] != directions)] = np.inf
    tangents = offsets[np.arange(len(positions)), squared_distances.argmin(1)]
    lengths = np.sqrt(squared_distances.min(1))
    cosines = (np.abs((tangents * vectors).sum(1)) / lengths)[np.isfinite(lengths)]
    perpendicular_count = np.count_nonzero(cosines < _MAX_TANGENT_COSINE)
    return bool(
        distinct_count >= _MIN_SURFACE_POINTS and perpendicular_count > _MIN_FRACTION * len(vectors)
    )
