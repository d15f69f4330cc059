"""Farthest-point sampling and patch membership against a naive implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pointmix_runtime.kernels.sampling import sample_patches
from tests.runtime.kernels.helpers import CLOUDS, DEGENERATE_CLOUD_NAMES, compute_squared_distances
from tests.support import make_degenerate_clouds


def sample_centers_naively(points, patch_count):
    centers = [compute_squared_distances(points, np.float32(0)).argmax()]
    while len(centers) < patch_count:
        distances = np.min([compute_squared_distances(points, points[i]) for i in centers], 0)
        if distances.max() == 0:
            return np.resize(centers, patch_count)
        centers.append(distances.argmax())
    return centers


def assert_patches_match_naive(points, patch_count, patch_size):
    [centers], [patches], [owners] = sample_patches(points[None], patch_count, patch_size)
    assert_array_equal(centers, sample_centers_naively(points, patch_count))
    center_distances = [compute_squared_distances(points, points[center]) for center in centers]
    assert_array_equal(owners, np.argmin(center_distances, 0))
    for center, patch in zip(centers, patches, strict=True):
        distances = compute_squared_distances(points, points[center])
        assert sorted(patch) == sorted(distances.argsort(kind="stable")[:patch_size])


@given(CLOUDS, st.integers(1, 20), st.integers(1, 40))
def test_patches_of_random_clouds_match_naive(points, patch_count, patch_size):
    assert_patches_match_naive(points, patch_count, min(patch_size, len(points)))


@pytest.mark.parametrize("name", DEGENERATE_CLOUD_NAMES)
def test_patches_of_degenerate_clouds_match_naive(name):
    assert_patches_match_naive(make_degenerate_clouds(1000)[name], 64, 32)


def test_patches_of_modelnet_clouds_match_naive(modelnet):
    for cloud in modelnet[0][::40]:
        assert_patches_match_naive(cloud, 64, 32)
