"""RSMix against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from pointmix import RSMix
from tests.runtime.mixing.helpers import POINTS, find_ball_centers, iterate_replacements, mix_batch


@pytest.mark.parametrize("region", ["ball", "nearest"])
def test_removed_region_is_replaced_with_a_rigid_neighborhood(region):
    result = mix_batch(RSMix(prob=1, region=region, beta=5, frame="keep"))
    for row, partner, removed, inserted in iterate_replacements(result):
        assert len(removed) == len(inserted) == round(200 * result.labels[row, partner]) <= 100
        is_inserted = result.source_cloud[row] == partner
        kept_indices = result.source_point[row, ~is_inserted]
        assert_array_equal(result.points[row, ~is_inserted], POINTS[row, kept_indices])
        shifts = result.points[row, is_inserted] - POINTS[partner, inserted]
        assert np.ptp(shifts, axis=0).max() < 1e-12
        # The shift moves a point of the partner onto the center of the removed region.
        centers = POINTS[row, find_ball_centers(POINTS[row], removed)]
        assert cdist(centers - shifts[0], POINTS[partner]).min() < 1e-12
