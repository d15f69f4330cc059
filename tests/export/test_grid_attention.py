"""The divider's attention to grid cells, against its attention to every point."""

from dataclasses import replace

import pytest
import torch
from numpy.testing import assert_allclose

from pointmix import InvalidInput
from pointmix_export.checkpoints.load import load_network, load_networks
from pointmix_export.networks.divider import Attention, pool_grid_cells
from pointmix_runtime.bundle import STARTER_DIRECTORY
from pointmix_runtime.shapes import generate_shapes
from tests.support import make_degenerate_clouds


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def test_attention_is_exact_if_each_cell_has_one_distinct_point():
    torch.manual_seed(0)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 3.0])] * 3)
    indices = torch.tensor([0, 0, 0, 1, 2, 2, 7, 7, 7, 7])
    points, features = corners[indices][None], torch.randn(8, 6)[indices][None]
    layer = Attention(6, 6, 4, head_count=2)
    actual = layer(features, *pool_grid_cells(points, features, 3))
    assert_allclose(actual, layer(features, features), atol=1e-4)


def test_empty_cells_get_no_attention_if_all_logits_are_negative():
    points = torch.tensor([[[-1.0, -1, -1], [1, 1, 1]]])
    features = torch.tensor([[[10.0], [11.0]]])
    layer = Attention(1, 1, 1)
    for linear, weight in (layer.fc_q, -1), (layer.fc_k, 1), (layer.fc_v, 1), (layer.fc_o, 0):
        linear.weight.fill_(weight)
        linear.bias.zero_()
    actual = layer(features, *pool_grid_cells(points, features, 4))
    assert_allclose(actual, [[[0], [-1]]], atol=1e-3)  # both points read the value 10


def test_degenerate_clouds_count_each_point_once():
    for points in make_degenerate_clouds(200).values():
        points = torch.from_numpy(points)[None]
        means, log_counts = pool_grid_cells(points, torch.ones_like(points), 4)
        assert means.isfinite().all()
        assert log_counts.exp().sum().item() == pytest.approx(200, abs=1e-2)


def test_starter_keeps_most_divisions_and_trains_on_all_points():
    divider = load_network(STARTER_DIRECTORY, "divider").network
    exact_divider = load_network(STARTER_DIRECTORY, "divider").network
    exact_divider.sizes = replace(divider.sizes, attention_grid=0)
    points = torch.from_numpy(generate_shapes(8)[0])
    actual, expected = (
        network.compute_outputs(points)["log_map"].argmax(1) for network in (divider, exact_divider)
    )
    assert 0.97 < (actual == expected).float().mean() < 1
    assert torch.equal(divider.train().encode(points[:2]), exact_divider.train().encode(points[:2]))


def test_grid_size_is_limited():
    with pytest.raises(InvalidInput, match=r"--attention-grid .* 0 to 8, got 9"):
        load_networks({"divider": STARTER_DIRECTORY}, {"attention_grid": 9}, print)
