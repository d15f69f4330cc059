"""The torch geometry on a GPU, against the Numba kernels."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pointmix_export.classifiers import CLASSIFIERS
from pointmix_export.geometry.network_sample import sample_network_input
from pointmix_runtime.analysis import inference
from pointmix_runtime.network_spec import InputConfig
from pointmix_runtime.shapes import generate_shapes

pytestmark = pytest.mark.gpu


def test_transformer_extracts_the_kernels_patches_without_synchronizing():
    network = CLASSIFIERS["transformer"].factory(4).eval()
    points = torch.from_numpy(generate_shapes(32)[0])
    with torch.no_grad():
        expected = network(points)
        network, points = network.cuda(), points.cuda()
        torch.cuda.set_sync_debug_mode("error")
        try:
            actual = network(points)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    is_close = torch.isclose(actual.cpu(), expected, atol=1e-4).all(1)
    assert is_close.sum() >= 31  # rounding may decide a near tie


@pytest.mark.parametrize("point_count", [500, 1024, 10_000])
def test_network_sample_matches_the_kernels(point_count):
    points = generate_shapes(8, point_count)[0] * 1000 + 250
    points[0, :3] *= 100
    points[1, -50:] = 0
    points[2, :50] = points[2, -50:]
    sample = sample_network_input(torch.from_numpy(points).cuda().transpose(1, 2), InputConfig())
    expected = np.stack([inference.sample_network_input(cloud, InputConfig()) for cloud in points])
    assert_allclose(sample.points.transpose(1, 2).cpu(), expected, atol=1e-6)
