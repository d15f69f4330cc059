"""Statistical tests of whether per-point values are computed from the coordinates.

Each looks for an exact relation, not a correlation, so that its result is the same for every batch
of a dataset. Their inputs are small float64 samples: (n, 3) `xyz` and (n, F) `values`.
"""

import numpy as np

from pointmix_proto.arrays import Array

# A column with fewer distinct values may be a label, or match by chance.
_MIN_FLOAT_LEVELS = 12
_MIN_INTEGER_LEVELS = 32
_MIN_GRID_LEVELS = 3
_MIN_GRID_POINT_COUNT = 32
_AFFINE_TOLERANCE = 3e-3  # relative to the column's spread; covers rounding to bfloat16
_MONOTONIC_TOLERANCE = 0.1  # covers ranks that rounding has swapped
_MIN_PAIR_COUNT = 64
_MIN_CLOSER_FRACTION = 0.8  # it is 0.5 for unrelated pairs


def find_position_columns(xyz: Array, values: Array, *, is_strict: bool = False) -> Array:
    """Return an (F,) mask of the columns that are a function of position.

    Those are affine functions, monotonic functions of one coordinate or of a radius, and voxel
    indices. `is_strict` allows no more than the rounding error of float32.
    """
    ranks = _compute_dense_ranks(values)
    level_counts = ranks.max(0) + 1
    is_integer = (values == np.rint(values)).all(0)
    has_many_levels = level_counts >= np.where(is_integer, _MIN_INTEGER_LEVELS, _MIN_FLOAT_LEVELS)

    centered = xyz - xyz.mean(0)
    radii = [np.linalg.norm(vectors, axis=1) for vectors in (xyz, centered, xyz[:, :2])]
    tolerance = 0 if is_strict else _MONOTONIC_TOLERANCE
    is_monotonic = np.array([_is_monotonic(key, ranks, tolerance) for key in (*xyz.T, *radii)])
    # In a sorted cloud, an index or a timestamp is monotonic in a coordinate too.
    is_sorted = _is_monotonic(np.arange(len(xyz)), ranks, 0)
    is_monotonic &= ~is_sorted

    # One coarse step function may be part labels, but those of several axes are a voxel grid.
    is_quantized_axis = is_monotonic[:3] & (level_counts >= _MIN_GRID_LEVELS)
    is_quantized = is_quantized_axis.any(0)
    is_grid = is_quantized_axis.any(1).sum() >= 2 and is_quantized.sum() >= 2
    is_grid &= len(xyz) >= _MIN_GRID_POINT_COUNT

    is_affine = _is_affine(centered, values, 1e-5 if is_strict else _AFFINE_TOLERANCE)
    # On a regular lattice, the point index is affine in the coordinates.
    is_affine &= ~(is_integer & is_sorted)
    mask: Array = has_many_levels & (is_affine | is_monotonic.any(0)) | is_grid & is_quantized
    return mask


def are_neighbor_pairs(xyz: Array, sources: Array, targets: Array) -> bool:
    """Return whether the (E,) integer arrays index pairs of nearby rows of `xyz`."""
    if min(sources.min(), targets.min()) < 0 or max(sources.max(), targets.max()) >= len(xyz):
        return False
    is_pair = sources != targets
    sources, targets = sources[is_pair], targets[is_pair]
    # Labels are valid indices too, but have few distinct values.
    if len(sources) < _MIN_PAIR_COUNT or len(np.unique(targets)) < _MIN_PAIR_COUNT / 4:
        return False
    shuffled_targets = np.random.default_rng(0).permutation(targets)
    distances, baseline_distances = (
        np.linalg.norm(xyz[sources] - xyz[indices], axis=1)
        for indices in (targets, shuffled_targets)
    )
    return bool(np.mean(distances < baseline_distances) > _MIN_CLOSER_FRACTION)


def _compute_dense_ranks(values: Array) -> Array:
    """Return (n, F) ranks within each column, where equal values have the same rank."""
    order = values.argsort(0)
    sorted_values = np.take_along_axis(values, order, 0)
    ranks = np.empty(values.shape, np.int64)
    is_new_level = np.diff(sorted_values, axis=0, prepend=sorted_values[:1]) > 0
    np.put_along_axis(ranks, order, is_new_level.cumsum(0), 0)
    return ranks


def _is_monotonic(key: Array, ranks: Array, tolerance: float) -> Array:
    """Return an (F,) mask of the columns of `ranks` that only rise or only fall with `key`."""
    total_variation = np.abs(np.diff(ranks[key.argsort()], axis=0)).sum(0)
    mask: Array = total_variation <= (1 + tolerance) * ranks.max(0)
    return mask


def _is_affine(centered_xyz: Array, values: Array, tolerance: float) -> Array:
    """Return an (F,) mask of the columns that a least-squares fit to the coordinates reproduces."""
    centered_values = values - values.mean(0)
    coefficients = np.linalg.lstsq(centered_xyz, centered_values)[0]
    residuals = np.abs(centered_xyz @ coefficients - centered_values)
    spreads = np.median(np.abs(values - np.median(values, 0)), 0)
    mask: Array = np.median(residuals, 0) < tolerance * spreads
    return mask
