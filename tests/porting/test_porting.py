"""Tests that apply the diffs of docs/porting.md to re-created trainers, and train with them."""

import importlib
import os
import re
import shutil
import sys
import tempfile
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pointmix.mixer
from pointmix import MixWarning
from pointmix.arguments import create_backend
from pointmix_runtime.shapes import generate_shapes
from tests.porting.components import TrainingLog
from tests.porting.recording import RecordingBackend, read_counters
from tests.support import ROOT, run_command

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::pointmix.MixWarning")]

RECREATIONS_DIRECTORY = Path(__file__).parent / "recreations"
CLASS_COUNT = 4
BATCH_SIZE = 8
EPOCH_COUNT = 5


@cache
def generate_objects(seed):
    """Return (96, 256, 6) clouds with unit normals and y as the up axis, and their classes."""
    points, labels = generate_shapes(24 * 24, 256, seed=seed)
    points, labels = points[labels < CLASS_COUNT][..., [1, 2, 0]], labels[labels < CLASS_COUNT]
    normals = np.random.default_rng(seed).standard_normal(points.shape, np.float32)
    return np.dstack([points, normals / np.linalg.norm(normals, axis=2, keepdims=True)]), labels


def generate_object_samples(seed):
    return [
        {"coord": cloud[:, :3], "normal": cloud[:, 3:], "category": label[None]}
        for cloud, label in zip(*generate_objects(seed), strict=True)
    ]


def generate_scans(seed):
    """Return 48 scans. A point's strength is its label plus 0.01 times the index of its scan."""
    rng = np.random.default_rng(seed)
    scans = []
    for index, size in enumerate(rng.integers(500, 700, 48)):
        coord = rng.normal([0, 0, -1.5], [8, 8, 1], (size, 3)).astype(np.float32)
        segment = rng.choice([-1, 0, 5, 10, 15], size)
        strength = (segment + 0.01 * index).astype(np.float32)[:, None]
        scans.append({"coord": coord, "strength": strength, "segment": segment})
    return scans


@dataclass(frozen=True)
class Port:
    """A section of the page, and the re-creation that its diff applies to."""

    heading: str
    directory_name: str
    entry_module: str
    generate_split: object = generate_objects
    arguments: dict = field(default_factory=dict, compare=False)


POINT_MAE = Port("Point-MAE", "point_mae", "tools.runner_finetune")
DGCNN = Port("dgcnn.pytorch", "dgcnn", "main_cls", arguments={"seed": 1})
POINTNET2 = Port(
    "Pointnet_Pointnet2_pytorch",
    "pointnet2",
    "train_classification",
    arguments={"num_category": 40, "use_normals": False, "model": "pointnet_cls"},
)
POINTCEPT_OBJECTS = Port(
    "Pointcept classification",
    "pointcept",
    "tools.train",
    generate_object_samples,
    {"config_path": "configs/modelnet40/cls-ptv3-v1m1-0-base.py"},
)
POINTCEPT_SCENES = Port(
    "Pointcept segmentation",
    "pointcept",
    "tools.train",
    generate_scans,
    {"config_path": "configs/semantic_kitti/semseg-spunet-v1m1-0-base.py"},
)
CLASSIFICATION_PORTS = [POINT_MAE, DGCNN, POINTNET2, POINTCEPT_OBJECTS]
PORTS = [*CLASSIFICATION_PORTS, POINTCEPT_SCENES]


def parametrize_ports(ports):
    return pytest.mark.parametrize("port", ports, ids=lambda port: port.heading)


def read_diffs():
    """Return the heading of the section, and the text, of each diff on the page."""
    sections = (ROOT / "docs/porting.md").read_text().split("\n## ")
    return [
        (section.partition("\n")[0], diff)
        for section in sections
        for diff in re.findall(r"^```diff\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    ]


def apply_diff(port, directory):
    # Inside another repository, git would silently skip the paths of the diff.
    environment = os.environ | {"GIT_CEILING_DIRECTORIES": str(directory.parent)}
    diff = dict(read_diffs())[port.heading]
    run_command("git", "apply", "--unidiff-zero", input=diff, cwd=directory, env=environment)


def unload_modules(names):
    """Remove the packages in `names` from `sys.modules`, and return their modules."""
    module_names = [name for name in sys.modules if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in module_names}


@cache
def run_trainer(port, *, is_ported, worker_count=0, **arguments):
    """Train in a temporary copy of the re-creation. Return its log and the mixer's counters."""
    args = SimpleNamespace(
        splits={"train": port.generate_split(0), "test": port.generate_split(1)},
        batch_size=BATCH_SIZE,
        epoch_count=EPOCH_COUNT,
        worker_count=worker_count,
        **port.arguments | arguments,
    )
    with tempfile.TemporaryDirectory() as temporary_path, warnings.catch_warnings():
        directory, log_path = Path(temporary_path, "trainer"), Path(temporary_path, "calls.jsonl")
        source_directory = RECREATIONS_DIRECTORY / port.directory_name
        shutil.copytree(source_directory, directory, ignore=shutil.ignore_patterns("__pycache__"))
        log_path.touch()
        if is_ported:
            apply_diff(port, directory)

        def create_recording_backend(**options):
            return RecordingBackend(create_backend(**options), log_path)

        package_names = {path.stem for path in directory.iterdir()}
        shadowed_modules = unload_modules(package_names)
        log = TrainingLog()
        try:
            with pytest.MonkeyPatch.context() as monkeypatch, torch.random.fork_rng([]):
                monkeypatch.syspath_prepend(directory)
                monkeypatch.setattr(pointmix.mixer, "create_backend", create_recording_backend)
                torch.manual_seed(0)
                importlib.import_module(port.entry_module).train(args, log)
        finally:
            unload_modules(package_names)
            sys.modules.update(shadowed_modules)
        if is_ported:
            with pytest.raises(MixWarning):  # the trainer's modules must not hide warnings
                warnings.warn("probe", MixWarning, stacklevel=1)
        return log, read_counters(log_path)


def split_rows(batch, key):
    return batch[key].tensor_split(batch["offset"][:-1])


def measure_augmentation(log):
    """Return the standard deviations of the training clouds' centroids and radii."""
    clouds = [
        cloud[:, :3]
        for inputs in log.training_inputs
        for cloud in (split_rows(inputs, "coord") if isinstance(inputs, dict) else inputs)
    ]
    centroids = torch.stack([cloud.mean(0) for cloud in clouds])
    radii = torch.stack([(cloud - cloud.mean(0)).norm(dim=1).max() for cloud in clouds])
    return [centroids.std().item(), radii.std().item()]


def assert_loss_falls(log):
    first_loss, *_, last_loss = map(np.mean, log.losses_by_epoch.values())
    assert 0 < last_loss < 0.75 * first_loss


def test_every_diff_has_a_recreation():
    assert [heading for heading, _ in read_diffs()] == [port.heading for port in PORTS]


@parametrize_ports(PORTS)
def test_unported_trainer_runs(port):
    log, counters = run_trainer(port, is_ported=False)
    assert_loss_falls(log)
    assert not counters


@pytest.mark.parametrize("worker_count", [0, 2])
@parametrize_ports(CLASSIFICATION_PORTS)
def test_classifier_trains_on_mixed_rows_from_cache(port, worker_count):
    log, counters = run_trainer(port, is_ported=True, worker_count=worker_count)
    assert_loss_falls(log)
    assert counters["rows"] == len(log.training_inputs) * BATCH_SIZE
    assert counters["mixed_rows"] > 0.15 * counters["rows"]
    assert counters["cache_hits"] >= counters["mixed_rows"]
    assert counters["cache_misses"] == 0


@parametrize_ports(PORTS)
def test_validation_is_unchanged(port):
    expected_log, _ = run_trainer(port, is_ported=False)
    actual_log, _ = run_trainer(port, is_ported=True, worker_count=0)
    assert expected_log.validation_batches
    assert_close(actual_log.validation_batches, expected_log.validation_batches)


@parametrize_ports(CLASSIFICATION_PORTS)
def test_augmentation_is_kept(port):
    expected_log, _ = run_trainer(port, is_ported=False)
    actual_log, _ = run_trainer(port, is_ported=True, worker_count=0)
    expected = measure_augmentation(expected_log)
    assert measure_augmentation(actual_log) == pytest.approx(expected, rel=0.25)


@parametrize_ports([POINT_MAE, DGCNN, POINTNET2])
def test_training_accuracy_exceeds_chance(port):
    log, _ = run_trainer(port, is_ported=True, worker_count=0)
    assert 2 / CLASS_COUNT < np.mean(log.training_accuracies[-12:]) <= 1


@pytest.mark.parametrize("model", ["pointnet2_cls_msg", "pointnet2_cls_ssg"])
def test_pointnet2_trains_with_normals(model):
    log, counters = run_trainer(POINTNET2, is_ported=True, model=model, use_normals=True)
    assert_loss_falls(log)
    assert counters["cache_hits"] > counters["cache_misses"] == 0
    lengths = torch.cat(log.training_inputs)[..., 3:].norm(dim=2)
    assert_close(lengths, torch.ones_like(lengths))


def test_pointcept_objects_have_one_point_per_voxel():
    log, _ = run_trainer(POINTCEPT_OBJECTS, is_ported=True, worker_count=0)
    assert any((batch["category"].amax(1) < 1).any() for batch in log.training_inputs)
    for batch in log.training_inputs:
        assert_close(batch["category"].sum(1), torch.ones(BATCH_SIZE))
        assert torch.equal(batch["feat"][:, :3], batch["coord"])
        for voxels in split_rows(batch, "grid_coord"):
            assert len(voxels.unique(dim=0)) == len(voxels)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_pointcept_scenes_keep_labels_and_derived_fields(worker_count):
    log, counters = run_trainer(POINTCEPT_SCENES, is_ported=True, worker_count=worker_count)
    assert_loss_falls(log)
    source_counts = []
    for batch in log.training_inputs:
        assert len(batch["offset"]) == BATCH_SIZE
        assert torch.equal(batch["feat"][:, :3], batch["coord"])
        assert torch.equal(batch["feat"][:, 3].floor().long(), batch["segment"])
        assert -1 in batch["segment"]
        rows = zip(split_rows(batch, "feat"), split_rows(batch, "grid_coord"), strict=True)
        for features, grid_coord in rows:
            voxels = (features[:, :3].double() / 0.05).floor().long()
            assert torch.equal(grid_coord, voxels - voxels.amin(0))
            source_counts.append(len((features[:, 3] % 1 * 100).round().unique()))
    assert source_counts.count(2) == counters["mixed_rows"] > 0.6 * len(source_counts)


def test_pointcept_diffs_apply_together(tmp_path):
    directory = shutil.copytree(RECREATIONS_DIRECTORY / "pointcept", tmp_path / "pointcept")
    apply_diff(POINTCEPT_OBJECTS, directory)
    apply_diff(POINTCEPT_SCENES, directory)
    source = (directory / "pointcept/engines/train.py").read_text()
    assert "class PatchMixTrainer" in source
    assert "class ScanMixTrainer" in source
