"""Point and patch matching against SciPy's exact solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from pointmix_runtime.kernels.assignment import match_patches, match_points
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.kernels.helpers import (
    DEGENERATE_CLOUD_NAMES,
    compute_optimal_cost,
    make_cloud_strategy,
)
from tests.support import make_degenerate_clouds

CLOUD_PAIRS = st.integers(1, 40).flatmap(
    lambda size: st.tuples(make_cloud_strategy(size), make_cloud_strategy(size))
)


def assert_matching_is_near_optimal(points_a, points_b, max_cost_ratio=1.005):
    """Assert that the matching is a permutation, and costs at most that multiple of the optimum."""
    points_a, points_b = points_a.astype(np.float64), points_b.astype(np.float64)
    [matching] = match_points(points_a[None], points_b[None])
    assert sorted(matching) == list(range(len(points_a)))
    costs = cdist(points_a, points_b)
    actual_cost = costs[range(len(points_a)), matching].sum()
    assert actual_cost <= max_cost_ratio * compute_optimal_cost(costs)


@given(CLOUD_PAIRS)
def test_matching_of_random_clouds_is_near_optimal(pair):
    assert_matching_is_near_optimal(*pair)


@pytest.mark.parametrize("name", DEGENERATE_CLOUD_NAMES)
def test_matching_of_degenerate_clouds_is_near_optimal(name):
    for other_cloud in make_degenerate_clouds(300, seed=1).values():
        assert_matching_is_near_optimal(make_degenerate_clouds(300)[name], other_cloud)


@pytest.mark.parametrize("point_count", [64, 1024, 2048])
def test_matching_of_shapes_near_duplicates_and_map_coordinates_is_near_optimal(point_count):
    cloud, other_cloud = generate_shapes(2, point_count)[0].astype(np.float64)
    rng = np.random.default_rng(0)
    near_duplicate = rng.permutation(cloud) + rng.normal(0, 1e-7, cloud.shape)
    assert_matching_is_near_optimal(cloud, other_cloud)
    assert_matching_is_near_optimal(cloud, near_duplicate)
    assert_matching_is_near_optimal(cloud, rng.permutation(cloud))
    assert_matching_is_near_optimal(cloud + 5e6, near_duplicate + 5e6)


@pytest.mark.parametrize("point_count", [1, 2, 64, 200])
def test_matching_is_independent_of_other_pairs_in_the_batch(point_count):
    rng = np.random.default_rng(0)
    points_a, points_b = rng.random((2, 37, point_count, 3))
    # A near-duplicate pair is solved a second time, with finer integer costs.
    points_b[3] = rng.permutation(points_a[3]) + rng.normal(0, 1e-9, (point_count, 3))
    points_a[20] = points_b[20] = 1
    expected = [match_points(a[None], b[None])[0] for a, b in zip(points_a, points_b, strict=True)]
    assert_array_equal(match_points(points_a, points_b), expected)


def test_matching_above_auction_limit_is_within_ten_percent():
    assert_matching_is_near_optimal(*generate_shapes(2, 2100)[0], max_cost_ratio=1.1)


@pytest.mark.parametrize("name", DEGENERATE_CLOUD_NAMES)
def test_matching_above_auction_limit_is_a_permutation_despite_equal_coordinates(name):
    points_a, points_b = (
        make_degenerate_clouds(2500, seed=seed)[name].astype(np.float64) for seed in (0, 1)
    )
    [matching] = match_points(points_a[None], points_b[None])
    assert_array_equal(np.sort(matching), np.arange(len(points_a)))


@given(arrays(np.float64, (2, 9, 3), elements=st.floats()))
def test_matching_terminates_on_nan_and_infinity(pair):
    assert sorted(match_points(pair[:1], pair[1:])[0]) == list(range(9))


def test_patch_matching_follows_equation_8():
    patches_a, patches_b = np.random.default_rng(0).normal(size=(2, 12, 8, 3))
    costs = np.array([[compute_optimal_cost(cdist(a, b)) for b in patches_b] for a in patches_a])
    matching = match_patches(patches_a, patches_b)
    assert sorted(matching) == list(range(12))
    assert costs[range(12), matching].sum() <= 1.01 * compute_optimal_cost(costs)
