"""The training loop, its objectives and data, and `fit_bundle`."""

import numpy as np
import pytest
import torch

from pointmix import InvalidInput, MixError
from pointmix_export.networks.divider import Divider
from pointmix_export.networks.teacher import Teacher
from pointmix_export.training import fit
from pointmix_export.training.collapse import CollapsedDivisions, check_divisions
from pointmix_export.training.data import LabeledClouds, TrainingBatch
from pointmix_export.training.loop import compute_accuracy, train_network
from pointmix_export.training.objectives import DividerObjective, TeacherObjective
from pointmix_export.training.presets import PRESETS
from pointmix_export.training.schedule import Schedule
from pointmix_runtime.shapes import generate_shapes

POINTS, LABELS = generate_shapes(24 * 30, 128)
DATASET = LabeledClouds(POINTS[LABELS < 4], LABELS[LABELS < 4])


def create_objective(role):
    torch.manual_seed(0)
    if role == "teacher":
        return TeacherObjective(Teacher(PRESETS["compact"].teacher(4)), 16, 8, 0.5)
    first_swap_epoch = 3 if role == "joint" else None
    return DividerObjective(Divider(PRESETS["compact"].divider(4)), 64, first_swap_epoch)


@pytest.mark.parametrize("role", ["teacher", "divider", "joint"])
def test_training_learns_and_resumes_to_identical_weights(tmp_path, role, monkeypatch):
    schedule = Schedule(12, 3e-3, seed=0)
    uninterrupted = create_objective(role)
    train_network(role, uninterrupted, DATASET[:100], schedule, tmp_path / "uninterrupted")
    assert compute_accuracy(uninterrupted.compute_logits, DATASET[100:]) >= 0.8

    prepare_inputs = type(uninterrupted).prepare_inputs

    def interrupt_at_step_22(objective, batch, rng):
        if batch.step == 22:
            raise KeyboardInterrupt
        return prepare_inputs(objective, batch, rng)

    with monkeypatch.context() as patch:
        patch.setattr(type(uninterrupted), "prepare_inputs", interrupt_at_step_22)
        with pytest.raises(KeyboardInterrupt):
            train_network(
                role, create_objective(role), DATASET[:100], schedule, tmp_path / "interrupted"
            )
    resumed = create_objective(role)
    train_network(role, resumed, DATASET[:100], schedule, tmp_path / "interrupted")
    torch.testing.assert_close(
        resumed.network.state_dict(), uninterrupted.network.state_dict(), rtol=0, atol=0
    )


def test_fit_removes_temporary_files_of_killed_run(tmp_path, monkeypatch):
    temporary_directory = tmp_path / "bundle.partial/.pointmix-0123456789abcdef"
    temporary_directory.mkdir(parents=True)
    temporary_directory.with_suffix(".lock").touch()
    (temporary_directory / "divider-0123456789abcdef.safetensors").write_bytes(b"truncated")
    monkeypatch.setattr(fit, "check_divisions", lambda *_: 1.0)
    monkeypatch.setattr(fit, "write_bundle", lambda *_, **__: None)
    fit.fit_bundle(DATASET[:16], tmp_path / "bundle", fit.FitSettings(epochs=1, groups=8))
    assert not list(tmp_path.iterdir())


def test_joint_loss_differs_only_after_warm_up():
    def compute_loss(role, epoch):
        batch = TrainingBatch(DATASET.points[:16], DATASET.labels[:16], np.arange(16), epoch, 0, 0)
        objective = create_objective(role)
        return objective.compute_loss(
            objective.prepare_inputs(batch, np.random.default_rng(0))
        ).item()

    assert compute_loss("joint", 2) == compute_loss("divider", 2)
    assert compute_loss("joint", 3) != compute_loss("divider", 3)


@pytest.mark.parametrize(
    ("settings", "first_swap_epoch"),
    [
        ({}, None),
        ({"joint": True, "epochs": 10}, 2),
        ({"joint": True, "epochs": 200}, 20),
        ({"joint": True, "warm_up": 0}, 0),
    ],
)
def test_fit_derives_first_swap_epoch_from_settings(
    tmp_path, monkeypatch, settings, first_swap_epoch
):
    def raise_first_swap_epoch(name, objective, *_):
        raise StopIteration(objective.first_swap_epoch)

    monkeypatch.setattr(fit, "train_network", raise_first_swap_epoch)
    with pytest.raises(StopIteration) as raised:
        fit.fit_bundle(DATASET, tmp_path / "bundle", fit.FitSettings(**settings))
    assert raised.value.value == first_swap_epoch


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"warm_up": 3}, "joint"),
        ({"joint": True, "warm_up": 5, "epochs": 5}, "from 0 to 4"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"device": "gpu"}, "gpu"),
    ],
)
def test_invalid_fit_settings_are_rejected(tmp_path, settings, message):
    with pytest.raises(MixError, match=message):
        fit.fit_bundle(DATASET, tmp_path / "bundle", fit.FitSettings(**settings))
    assert not list(tmp_path.iterdir())


def test_published_preset_has_published_parameter_counts():
    with torch.device("meta"):
        networks = (
            Teacher(PRESETS["published"].teacher(40)),
            Divider(PRESETS["published"].divider(40)),
        )
    parameter_counts = [sum(map(torch.numel, network.parameters())) for network in networks]
    assert parameter_counts == [22_099_752, 10_473_640]


def test_check_divisions_applies_point_and_cloud_thresholds():
    well_divided, collapsed = np.repeat([0, 1, 2], [90, 5, 5]), np.repeat([0, 1, 2], [90, 6, 4])
    assert check_divisions(np.stack([well_divided] * 9 + [collapsed]), 3) == 0.9
    with pytest.raises(CollapsedDivisions, match="only 80% of clouds"):
        check_divisions(np.stack([well_divided] * 8 + [collapsed] * 2), 3)


def test_collapsed_divider_writes_no_bundle(tmp_path, monkeypatch):
    def compute_constant_map(self, points):
        return {"log_map": torch.zeros(len(points), 3, points.shape[1])}

    monkeypatch.setattr(Divider, "compute_outputs", compute_constant_map)
    with pytest.raises(CollapsedDivisions):
        fit.fit_bundle(DATASET, tmp_path / "bundle", fit.FitSettings(epochs=1))
    assert not (tmp_path / "bundle").exists()


def test_validation_split_contains_every_class():
    training, validation = DATASET[:43].split_validation(np.random.default_rng(0))
    assert (len(training), sorted(validation.labels)) == (39, [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("training", "validation", "message"),
    [
        (DATASET[::4], None, "at least 2 classes"),
        (DATASET[:4], None, "only one cloud"),
        (DATASET[:2], DATASET, "class 2"),
    ],
)
def test_invalid_training_data_is_rejected(tmp_path, training, validation, message):
    with pytest.raises(InvalidInput, match=message):
        fit.fit_bundle(training, tmp_path / "bundle", fit.FitSettings(), validation)
    assert not list(tmp_path.iterdir())
