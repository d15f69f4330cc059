"""Nearest neighbors and Chamfer distances against naive implementations."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pointmix_runtime.kernels.nearest import fill_nearest_neighbors
from pointmix_runtime.kernels.neighbors import compute_chamfer_distance
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.kernels.helpers import CLOUDS, DEGENERATE_CLOUD_NAMES, compute_squared_distances
from tests.support import make_degenerate_clouds


def assert_nearest_neighbors_match_naive(points, queries):
    expected = [compute_squared_distances(points, query).argmin() for query in queries]
    actual = np.empty(len(queries), np.uint16)
    fill_nearest_neighbors(points, queries, actual)
    assert_array_equal(actual, expected)


@given(CLOUDS, CLOUDS)
def test_nearest_neighbors_match_naive(points, queries):
    assert_nearest_neighbors_match_naive(points, queries)


@pytest.mark.parametrize("name", DEGENERATE_CLOUD_NAMES)
def test_nearest_neighbors_in_degenerate_clouds_match_naive(name):
    queries = make_degenerate_clouds(1000)[name]
    assert_nearest_neighbors_match_naive(queries[::3].copy(), queries)


@pytest.mark.parametrize("far_coordinate", [1, 1e3, 1e25, np.inf])
def test_nearest_neighbors_in_dense_cloud_with_far_query_match_naive(far_coordinate):
    queries = generate_shapes(1, 3000)[0][0]
    points = queries[:300].copy()
    queries[-1] = far_coordinate
    with np.errstate(over="ignore"):
        assert_nearest_neighbors_match_naive(points, queries)


def test_chamfer_distance_matches_scipy():
    clouds = generate_shapes(7, 200)[0].astype(np.float32)
    points, candidates = clouds[0, :90], clouds[1:]
    distance_matrices = [cdist(points, candidate) for candidate in candidates]
    expected = [matrix.min(0).sum() + matrix.min(1).sum() for matrix in distance_matrices]
    actual = compute_chamfer_distance(np.ascontiguousarray(points.T), candidates)
    assert_allclose(actual, expected, rtol=1e-5)
