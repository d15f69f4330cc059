"""CUDA tensors in the client, and the `fit` and `evaluate` commands on a GPU."""

import json

import numpy as np
import pytest
import torch

from pointmix import ROBUST, Mixer, MixSwap, PointMixup
from pointmix.torch import mix_features
from pointmix_cli.evaluation.protocol import Task
from pointmix_cli.evaluation.runs import Run, TrainingConfig
from pointmix_export.classifiers import CLASSIFIERS
from pointmix_export.training.data import LabeledClouds
from pointmix_export.training.loop import GPU_PACING, train_epoch
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.shapes import generate_shapes
from tests.support import run_cli

pytestmark = pytest.mark.gpu


@pytest.fixture
def data_path(tmp_path):
    points, labels = generate_shapes(24 * 40, 128)
    np.savez(tmp_path / "shapes.npz", points=points[labels < 4], labels=labels[labels < 4])
    return tmp_path / "shapes.npz"


@pytest.mark.parametrize("step_class", [MixSwap, PointMixup])
def test_cuda_tensors_and_features_stay_on_device(batch, step_class):
    points, labels = (torch.from_numpy(values).cuda() for values in batch)
    with Mixer(step_class(prob=1, frame="keep"), num_classes=4) as mixer:
        result = mixer(points, labels, key=0)
    assert result.mixed.all()
    assert result.points.is_cuda
    assert result.labels.is_cuda
    features = points.clone().requires_grad_()
    mixed_features = mix_features(features, result)
    torch.testing.assert_close(mixed_features, result.points)
    mixed_features.sum().backward()
    assert features.grad.sum().item() == pytest.approx(points.numel(), rel=1e-4)


def test_fit_reaches_minimum_accuracy(data_path, tmp_path):
    options = ["--device", "cuda", "--points", 128, "--epochs", 12, "--joint"]
    run_cli("fit", data_path, "--out", tmp_path / "bundle", *options)
    manifest = Bundle.open(tmp_path / "bundle").manifest
    assert min(manifest.teacher.accuracy, manifest.divider.accuracy) >= 0.75


@pytest.mark.parametrize("model", ["transformer", "dgcnn"])
def test_evaluate_reaches_minimum_accuracy(data_path, tmp_path, model):
    options = ["--device", "cuda", "--amp", "--points", 128, "--epochs", 12, "--seeds", 1]
    options += ["--model", model, "--recipe", "PatchMix()", "--corruptions", "--retrieval"]
    report = json.loads(
        run_cli("evaluate", data_path, "--out", tmp_path, "--json", *options).stdout
    )
    accuracies = [result["scores"]["accuracy"]["mean"] for result in report["results"]]
    assert len(accuracies) == 2
    assert min(accuracies) >= 60  # chance is 25


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_training_steps_never_synchronize(model):
    data = LabeledClouds(*generate_shapes(64, 256))
    config = TrainingConfig(model, epochs=2, learning_rate=1e-3, device="cuda", amp=True)
    run = Run("ROBUST", ROBUST, (), 0, config, Task(data, data, 24))
    with run.build_objective() as objective:
        optimizer = run.schedule.build_optimizer(objective.network.train().parameters())
        train_epoch(objective, optimizer, data, run.schedule, 0, GPU_PACING)  # creates its state
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = train_epoch(objective, optimizer, data, run.schedule, 1, GPU_PACING)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
