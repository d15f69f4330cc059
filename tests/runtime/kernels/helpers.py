"""Hypothesis strategies and naive reference code that the kernel tests share."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

from tests.support import make_degenerate_clouds

DEGENERATE_CLOUD_NAMES = list(make_degenerate_clouds(1))
SEEDS = st.integers(0, 2**32)
_COORDINATES = st.floats(-100, 100, width=32) | st.sampled_from([0.0, 1.0, 2.0])


def make_cloud_strategy(point_count):
    return arrays(np.float32, (point_count, 3), elements=_COORDINATES, fill=st.nothing())


CLOUDS = st.integers(1, 150).flatmap(make_cloud_strategy)


def compute_squared_distances(points, center):
    """Sum the axes in the kernels' order, so that float32 rounding is identical."""
    x, y, z = np.square(points - center).T
    return x + y + z


def compute_optimal_cost(costs):
    """Return the total cost of the best one-to-one matching for a square cost matrix."""
    return costs[linear_sum_assignment(costs)].sum()
