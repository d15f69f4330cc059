"""The classifiers that `pointmix evaluate` trains."""

import numpy as np
import pytest
import torch

from pointmix import InvalidInput, Mixer
from pointmix_cli.evaluation.objective import ClassifierWithMixCount, MixedInputs, MixedObjective
from pointmix_export.classifiers import CLASSIFIERS, PointNet, split_classifier
from pointmix_export.networks.backbones import EdgeConv
from pointmix_export.training.data import LabeledClouds
from pointmix_export.training.loop import GPU_PACING, train_epoch
from pointmix_export.training.schedule import Schedule
from pointmix_runtime.shapes import generate_shapes


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_has_gradients_and_is_permutation_invariant(name):
    torch.manual_seed(0)
    network = CLASSIFIERS[name].factory(5)
    points = torch.randn(3, 64, 3)
    network(points).square().sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())
    network.eval()
    torch.testing.assert_close(network(points), network(points.flip(1)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_training_step_reads_nothing_back_from_the_device(name, monkeypatch):
    """The meta device has no values, so any read of one raises."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)  # it rejects "meta"
    with torch.device("meta"):
        network = ClassifierWithMixCount(CLASSIFIERS[name].factory(4))
    data = LabeledClouds(*generate_shapes(4, 64))
    mixer = Mixer([], num_classes=4)
    schedule = Schedule(1, 0.1, optimizer="sgd")
    optimizer = schedule.build_optimizer(network.parameters())
    with MixedObjective(network, mixer, mixer, data, 0, 0.1, use_bfloat16=False) as objective:
        loss = train_epoch(objective, optimizer, data, schedule, 0, GPU_PACING)
    assert loss.is_meta
    assert len(optimizer.state) == len([*network.parameters()])


@pytest.mark.parametrize("point_count", [20, 300])
def test_transformer_extracts_the_same_patches_on_host_and_device(point_count):
    network = CLASSIFIERS["transformer"].factory(4).eval()
    points, _ = generate_shapes(3, point_count)
    expected = map(torch.from_numpy, network.extract_host_inputs(points))
    with torch.autocast("cpu", torch.bfloat16):
        actual = network.extract_device_inputs(torch.from_numpy(points))
    torch.testing.assert_close(actual, tuple(expected), atol=0, rtol=0)


def test_transformer_leaves_patches_to_the_host_only_on_the_cpu():
    network = CLASSIFIERS["transformer"].factory(4)
    assert split_classifier(network)[1] is network.network
    assert split_classifier(network.to("meta"))[1] is network


@pytest.mark.parametrize(
    ("name", "parameter_count"),
    [("published-transformer", 22_099_752), ("published-pointnet", pytest.approx(3.5e6, rel=0.01))],
)
def test_published_models_have_the_published_size(name, parameter_count):
    with torch.device("meta"):
        network = CLASSIFIERS[name].factory(40)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count


def test_pointnet_penalizes_a_feature_alignment_that_is_not_orthogonal():
    network = CLASSIFIERS["published-pointnet"].factory(4)
    network(torch.randn(2, 16, 3))
    assert network.auxiliary_loss == 0
    network.feature_alignment.head[-1].bias.data = torch.eye(64).flatten()  # doubles the matrix
    network(torch.randn(2, 16, 3))
    assert network.auxiliary_loss.item() == pytest.approx(0.001 * 64 * 3**2)


def test_auxiliary_loss_is_added_if_scalar_and_rejected_otherwise():
    classifier = torch.nn.Linear(3, 2)
    objective = MixedObjective(ClassifierWithMixCount(classifier), None, None, None, 0, 0, False)
    inputs = MixedInputs((np.ones((2, 3), np.float32),), (np.eye(2, dtype=np.float32),), 0)
    cross_entropy = objective.compute_loss(inputs).item()
    for auxiliary_loss, expected_increase in ((None, 0), (torch.tensor(2.0), 2)):
        classifier.auxiliary_loss = auxiliary_loss
        loss = objective.compute_loss(inputs).item()
        assert loss == pytest.approx(cross_entropy + expected_increase)
    classifier.auxiliary_loss = torch.ones(2)
    with pytest.raises(InvalidInput, match=r"auxiliary_loss must be a scalar .* shape \(2,\)"):
        objective.compute_loss(inputs)


def test_dgcnn_accepts_fewer_points_than_neighbors():
    assert CLASSIFIERS["dgcnn"].factory(5)(torch.randn(2, 16, 3)).shape == (2, 5)


def test_dgcnn_finds_the_same_neighbors_under_autocast():
    torch.manual_seed(0)
    layer, points = EdgeConv(3, 8, neighbor_count=4), torch.rand(2, 128, 3)
    with torch.autocast("cpu", torch.bfloat16):
        neighbors = layer._find_neighbors(points)
    assert torch.equal(neighbors, layer._find_neighbors(points))


def test_small_dataset_gets_more_epochs():
    model = CLASSIFIERS["transformer"]
    assert [model.get_epoch_count(cloud_count, 32) for cloud_count in (1970, 50)] == [100, 150]


def test_pointnet_pooling_matches_amax_in_outputs_and_gradients():
    torch.manual_seed(0)
    network = PointNet(5).double().eval()
    points = torch.randn(3, 64, 3).double()
    pooled = network.widen(network.backbone(points)).amax(1)
    actual = network(points)
    expected = network.head(network.norm(pooled).relu())
    torch.testing.assert_close(actual, expected)
    actual_gradients, expected_gradients = (
        torch.autograd.grad(logits.square().sum(), [*network.parameters()])
        for logits in (actual, expected)
    )
    torch.testing.assert_close(actual_gradients, expected_gradients)
