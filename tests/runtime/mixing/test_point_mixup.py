"""PointMixup against its definition."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pointmix import Dropout, PointMixup
from tests.runtime.kernels.helpers import compute_optimal_cost
from tests.runtime.mixing.helpers import POINTS, mix_batch


def test_points_are_interpolated_along_a_near_optimal_matching():
    colored_points = np.dstack([POINTS, POINTS[::-1]])
    result = mix_batch(PointMixup(prob=1, frame="keep"), colored_points)
    base_points = colored_points[result.source_cloud, result.source_point]
    partner_xyz = POINTS[result.blend_cloud, result.blend_point]
    weights = result.blend[:, None, None]
    expected_xyz = (1 - weights) * base_points[..., :3] + weights * partner_xyz
    assert_allclose(result.points[..., :3], expected_xyz, atol=1e-7)
    assert_array_equal(result.points[..., 3:], base_points[..., 3:])
    all_indices = list(range(200))
    for row, partner in enumerate(result.blend_cloud[:, 0]):
        assert 0 < result.labels[row, partner] == result.blend[row] <= 0.5
        assert sorted(result.blend_point[row]) == sorted(result.source_point[row]) == all_indices
        total_distance = np.linalg.norm(base_points[row, :, :3] - partner_xyz[row], axis=1).sum()
        assert total_distance <= 1.005 * compute_optimal_cost(cdist(POINTS[row], POINTS[partner]))


def test_blend_fields_are_correct_after_dropout_and_for_unmixed_rows():
    result = mix_batch([PointMixup(frame="keep"), Dropout()])
    assert 0 < result.mixed.sum() < 7
    base_xyz = POINTS[result.source_cloud, result.source_point]
    partner_xyz = POINTS[result.blend_cloud, result.blend_point]
    expected_xyz = base_xyz + result.blend[:, None, None] * (partner_xyz - base_xyz)
    assert_allclose(result.points, expected_xyz, atol=1e-7)
