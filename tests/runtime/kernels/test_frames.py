"""Centroids and radii against NumPy and SciPy."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from pointmix_runtime.kernels.frames import measure_frame
from tests.runtime.kernels.helpers import CLOUDS


@given(CLOUDS)
def test_frame_is_centroid_and_radius(points):
    centroid = points.mean(0, dtype=np.float64)
    radius = cdist(points, [centroid]).max()
    assert_allclose(measure_frame(points), [*centroid, radius], atol=1e-9)
