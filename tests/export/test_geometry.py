"""The torch geometry, against the Numba kernels."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pointmix_export.geometry.core_points import find_core_points
from pointmix_export.geometry.network_sample import find_nearest_sampled, sample_network_input
from pointmix_export.geometry.patches import extract_patches
from pointmix_runtime.analysis import inference
from pointmix_runtime.analysis.core_points import find_core_indices
from pointmix_runtime.kernels.sampling import sample_patches
from pointmix_runtime.network_spec import InputConfig
from pointmix_runtime.shapes import generate_shapes
from tests.support import make_degenerate_clouds


def to_planar(points):
    return torch.from_numpy(np.asarray(points, np.float32)).transpose(1, 2)


def assert_core_points_match(points):
    points = np.asarray(points, np.float32)
    orders, masks = find_core_points(to_planar(points))
    for cloud, order, [is_core] in zip(points, orders, masks, strict=True):
        assert_array_equal(order[is_core], find_core_indices(cloud))


def test_canonical_order_matches_for_every_kind_of_float():
    """The clouds have powers of two, their predecessors, subnormal values and both zeros."""
    rng = np.random.default_rng(0)
    powers = np.float32(2) ** np.arange(-149, 3, dtype=np.float32)
    values = np.concatenate([powers, np.nextafter(powers, np.float32(0))])
    points = rng.normal(size=(3, 2 * len(values), 3)).astype(np.float32)
    for axis in range(3):
        points[axis, :, axis] = np.concatenate([values, -values])
    assert_core_points_match(np.concatenate([points, points * 1e18]))


@pytest.mark.parametrize("point_count", [1, 2, 249, 250, 1024, 1025, 3000])
def test_core_points_match_on_degenerate_clouds(point_count):
    assert_core_points_match([*make_degenerate_clouds(point_count).values()])


def test_core_points_match_with_outliers_at_any_distance():
    rng = np.random.default_rng(0)
    points = generate_shapes(48, 600)[0] + 3
    for cloud in points:
        outlier_count, max_exponent = rng.integers(1, 70), rng.choice([0.3, 1, 6])
        cloud[:outlier_count] *= 10 ** rng.uniform(0, max_exponent, (outlier_count, 1))
    assert_core_points_match(points)


def test_core_points_match_with_zeros_that_are_or_are_not_padding():
    points = np.repeat(generate_shapes(1, 120)[0], 8, 0) * (1, 1, 0)
    points[1, -1:] = points[2, -2:] = points[3, :4] = points[4, :5] = points[5] = 0
    points[6:, 60:] = points[6:, :60]  # doubles the mean frequency
    points[6, :6] = points[7, :12] = 0
    assert_core_points_match(points)


@pytest.mark.parametrize("normalization", ["unit_sphere", "none"])
@pytest.mark.parametrize(
    ("point_count", "scale", "offset"), [(100, 1e-30, 0), (256, 1e19, 0), (1500, 50, 4e6)]
)
def test_network_sample_matches_in_any_frame(normalization, point_count, scale, offset):
    config = InputConfig(points=256, normalization=normalization)
    points = generate_shapes(2, point_count)[0] * scale + offset
    sample = sample_network_input(to_planar(points), config)
    expected = [inference.sample_network_input(cloud, config) for cloud in points]
    tolerance = 1e-6 if normalization == "unit_sphere" else 0
    assert_allclose(sample.points.transpose(1, 2), expected, atol=tolerance, rtol=0)


def test_each_point_gets_its_nearest_sampled_point():
    points = generate_shapes(2, 400)[0]
    sample = sample_network_input(to_planar(points), InputConfig(points=64))
    for cloud, indices, actual in zip(
        points, sample.indices, find_nearest_sampled(sample), strict=True
    ):
        distances = np.linalg.norm(cloud[:, None] - cloud[indices], axis=2)
        assert_array_equal(actual, distances.argmin(1))


@pytest.mark.parametrize("name", ["blob", "line", "lattice", "repeats", "one point"])
def test_patches_match_the_kernel(name):
    """Equally distant neighbors are interchangeable, so their distances are compared."""
    points = make_degenerate_clouds(200)[name][None]
    centers, members, _ = sample_patches(points, 24, 9)
    patches = extract_patches(to_planar(points), 24, 9)
    assert_array_equal(patches.center_indices, centers)
    expected = np.linalg.norm(points[0, members] - points[0, centers][:, :, None], axis=3)
    assert_allclose(np.sort(patches.relative_positions.norm(dim=3)), np.sort(expected), rtol=1e-6)
