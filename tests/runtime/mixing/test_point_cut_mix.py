"""PointCutMix against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from pointmix import PointCutMix
from tests.runtime.kernels.helpers import compute_optimal_cost
from tests.runtime.mixing.helpers import POINTS, find_ball_centers, iterate_replacements, mix_batch
from tests.support import get_source_points


@pytest.mark.parametrize("mode", ["k", "r"])
def test_points_are_replaced_with_their_matches(mode):
    result = mix_batch(PointCutMix(prob=1, mode=mode, beta=5))
    assert_allclose(result.points, get_source_points(POINTS, result), atol=1e-6)
    for row, partner, removed, inserted in iterate_replacements(result):
        assert len(removed) == len(set(inserted)) == round(200 * result.labels[row, partner])
        assert bool(len(find_ball_centers(POINTS[row], removed))) == (mode == "k")
        # A near-optimal matching exists that maps the removed points to the inserted ones.
        costs = cdist(POINTS[row], POINTS[partner])
        is_forbidden = np.isin(range(200), removed)[:, None] != np.isin(range(200), inserted)
        constrained_cost = compute_optimal_cost(costs + 100 * is_forbidden)
        assert constrained_cost <= 1.005 * compute_optimal_cost(costs)
