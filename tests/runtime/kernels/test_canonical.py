"""The canonical order of a cloud's points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pointmix_runtime.kernels.canonical import sort_distinct_points, sort_keys
from tests.runtime.kernels.helpers import CLOUDS, SEEDS


@given(CLOUDS, SEEDS, st.sampled_from([np.float32, np.float64]))
def test_canonical_order_is_independent_of_input_order(points, seed, dtype):
    points = points + 0.0  # -0.0 and 0.0 have different hashes
    point_count = len(points)
    shuffled_points = np.random.default_rng(seed).permutation(points)
    flat_points = np.concatenate([points, shuffled_points], dtype=dtype)
    starts, sizes = np.array([0, point_count]), np.full(2, point_count)
    distinct_offsets, point_indices, xyz = sort_distinct_points(flat_points, starts, sizes)
    _, first_indices = np.unique(points, axis=0, return_index=True)
    distinct_count = len(first_indices)
    assert distinct_offsets.tolist() == [0, distinct_count, 2 * distinct_count]
    assert xyz[:distinct_count].tobytes() == xyz[distinct_count:].tobytes()
    assert sorted(point_indices[:distinct_count]) == sorted(first_indices)
    assert_array_equal(xyz[:distinct_count], points[point_indices[:distinct_count]])


@pytest.mark.parametrize("key_count", [1, 2, 1000, 300_000])
@pytest.mark.parametrize("random_bit_count", [64, 44, 30])  # with fewer, the high digits collide
def test_keys_are_sorted_whatever_their_distribution(key_count, random_bit_count):
    keys = np.random.default_rng(0).integers(2**random_bit_count, size=key_count, dtype=np.uint64)
    expected = np.sort(keys)
    sort_keys(keys, np.empty_like(keys))
    assert_array_equal(keys, expected)
