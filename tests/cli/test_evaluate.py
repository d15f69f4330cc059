"""Tests of `pointmix evaluate`: reports, reuse of runs, protocols, metrics and data splits."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from matplotlib.image import imread

from pointmix import MixError, PatchMix, Scale, Translate
from pointmix_cli.commands.evaluate import evaluate
from pointmix_cli.evaluation import modelnet_c
from pointmix_cli.evaluation.metrics import compute_mean_average_precision
from pointmix_cli.evaluation.objective import MixedObjective
from pointmix_cli.evaluation.protocol import EvaluationProtocol
from pointmix_cli.evaluation.robustness import CORRUPTIONS
from pointmix_cli.evaluation.runner import add_baseline
from pointmix_cli.evaluation.summary import summarize_scores
from pointmix_cli.training_data import read_training_data
from pointmix_export.training import loop
from pointmix_export.training.data import LabeledClouds
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.shapes import generate_shapes
from tests.support import CLI_COMMAND, run_cli, run_command

POINTS, LABELS = generate_shapes(24 * 30, 64)
SHAPES = LabeledClouds(POINTS[LABELS < 4], LABELS[LABELS < 4])
TRAINING_DATA = SHAPES[:80]
TEST_DATA = SHAPES[80:]
BASE_ARGUMENTS = ["train.npz", "--test", "test.npz", "--points", "64", "--learning-rate", "0.02"]
BASE_ARGUMENTS += ["--model", "user_models:TinyClassifier"]
BASE_ARGUMENTS += ["--recipe", "PointCutMix()", "--epochs", "4"]
MODELS_SOURCE = """
from torch import nn

class TinyClassifier(nn.Module):
    def __init__(self, class_count):
        super().__init__()
        print("this must not reach the JSON on stdout")
        self.embed = self.embed_alias = nn.Linear(3, 32)  # one layer under two names
        self.head = nn.Sequential(nn.BatchNorm1d(32), nn.Dropout(0.1), nn.Linear(32, class_count))

    def forward(self, points):
        return self.head(self.embed(points).relu().amax(1))

class HeadlessClassifier(TinyClassifier):
    def forward(self, points):
        return self.embed.weight[:4, 0] * points[:, :4, 0]

def build_fixed_size(class_count):
    return nn.Sequential(nn.Flatten(), nn.Linear(64 * 3, class_count))

def build_with_extra_class(class_count):
    return TinyClassifier(class_count + 1)

def build_channels_first(class_count):
    return nn.Conv1d(3, class_count, 1)

def build_none(class_count):
    return None
"""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """The current directory, with train.npz, test.npz and user_models.py."""
    for name, data in {"train": TRAINING_DATA, "test": TEST_DATA}.items():
        np.savez(tmp_path / name, points=data.points * 500 + 9000, labels=data.labels * 10 + 1)
    (tmp_path / "user_models.py").write_text(MODELS_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("user_models", None)


def run_evaluate(*arguments):
    result = CliRunner().invoke(
        evaluate, [*BASE_ARGUMENTS, *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def run_evaluate_json(*arguments):
    return json.loads(run_evaluate("--json", *arguments))


@pytest.fixture
def trained_batches(monkeypatch):
    """A list that records every training batch."""
    batches = []
    prepare_inputs = MixedObjective.prepare_inputs

    def record_batch(objective, batch, rng):
        batches.append(batch)
        return prepare_inputs(objective, batch, rng)

    monkeypatch.setattr(MixedObjective, "prepare_inputs", record_batch)
    return batches


def test_report_has_table_json_and_plot_of_paired_runs(working_directory, trained_batches):
    table = run_evaluate("--epochs", 10, "--seeds", 2, "--robustness", "--retrieval")
    assert [batch.step for batch in trained_batches] == [*range(30)] * 4
    batch_pairs = zip(trained_batches[:30], trained_batches[30:60], strict=True)
    for baseline_batch, mixed_batch in batch_pairs:
        assert (baseline_batch.indices == mixed_batch.indices).all()
    (path,) = working_directory.glob("pointmix-evaluation/*.json")
    baseline, mixed = (result["scores"] for result in json.loads(path.read_text())["results"])
    assert baseline["accuracy"]["mean"] > 80
    assert baseline["retrieval mAP"]["mean"] > 60
    assert baseline["scale 2.0"]["mean"] < baseline["accuracy"]["mean"]
    assert baseline["clouds mixed"]["mean"] == 0
    assert 40 < mixed["clouds mixed"]["mean"] < 60
    assert "{mean:.1f} ± {std:.1f}".format(**mixed["accuracy"]) in table
    assert all(name in table for name in CORRUPTIONS)
    assert imread(path.with_suffix(".png")).std() > 0.05


def test_corruption_errors_are_in_table_json_and_plot(working_directory):
    table = run_evaluate("--seeds", 2, "--corruptions", "--recipe", "WOLFMIX", "--test-subset", 0.3)
    (path,) = working_directory.glob("pointmix-evaluation/*.json")
    baseline, _, mixed = (result["scores"] for result in json.loads(path.read_text())["results"])
    assert baseline["mCE"]["mean"] == pytest.approx(1)
    assert baseline["accuracy add_global"]["mean"] < baseline["accuracy"]["mean"]
    errors = []
    for name in modelnet_c.CORRUPTIONS:
        level_accuracies = [mixed[f"accuracy {name} {level}"]["mean"] for level in range(1, 6)]
        baseline_error_rate = 100 - baseline[f"accuracy {name}"]["mean"]
        errors.append((100 - np.mean(level_accuracies)) / baseline_error_rate)
        assert mixed[f"CE {name}"]["mean"] == pytest.approx(errors[-1])
        assert re.search(rf"{name} .* {errors[-1]:.3f} ±", table)
    assert re.search(rf"WOLFMIX +\| {np.mean(errors):.3f} ±", table)
    assert imread(path.with_suffix(".png"))[-300:].std() > 0.05


def test_clean_steps_are_not_mixed_and_baseline_gets_the_same_steps(
    working_directory, trained_batches
):
    options = ["--schedule", "mixswap", "--epochs", 1, "--seeds", 1, "--donors", 1]
    report = run_evaluate_json(*options, "--batch-size", 30, "--recipe", "PAPER_MIX_SWAP")
    assert report["steps"] == 16
    assert report["results"][-1]["scores"]["clouds mixed"]["mean"] == 50
    rows = [batch.indices.tolist() for batch in trained_batches]
    assert rows == rows[:16] * 3


def test_prefetching_and_sparse_saves_give_identical_weights(working_directory, monkeypatch):
    arguments = ["--seeds", 1, "--donors", 2, "--out"]
    run_name = run_evaluate_json(*arguments, "sequential")["results"][1]["runs"][0]
    monkeypatch.setattr(loop, "CPU_PACING", loop.GPU_PACING)
    run_evaluate(*arguments, "prefetched")
    expected_state, actual_state = (
        Path(name, "runs", run_name, "state.safetensors").read_bytes()
        for name in ("sequential", "prefetched")
    )
    assert actual_state == expected_state


def test_only_changed_runs_are_retrained(working_directory, trained_batches):
    def count_trained_runs(*arguments):
        trained_batches.clear()
        run_evaluate("--seeds", 1, "--epochs", 1, *arguments)
        return sum(batch.step == 0 for batch in trained_batches)

    assert count_trained_runs() == 2
    assert count_trained_runs("--recipe", "PointCutMix(prob=0.5), Scale()") == 0
    assert count_trained_runs("--robustness", "--test-subset", 0.5) == 0
    assert count_trained_runs("--recipe", "RSMix") == 1
    assert count_trained_runs("--donors", 1) == 1
    assert count_trained_runs("--seeds", 2) == 2
    assert count_trained_runs("--learning-rate", 0.01) == 2
    assert count_trained_runs("--subset", 0.5) == 2
    (working_directory / "user_models.py").write_text(MODELS_SOURCE.replace("relu", "tanh"))
    assert count_trained_runs() == 2


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--schedule", "mixswap", "--epochs", 2], marks=pytest.mark.slow)]
)
def test_interrupted_run_resumes_to_identical_weights(working_directory, monkeypatch, options):
    arguments = ["--seeds", 1, "--donors", 2, *options]
    expected_report = run_evaluate_json(*arguments, "--out", "uninterrupted")
    remaining_steps = iter(range(19))
    compute_loss = MixedObjective.compute_loss

    def compute_loss_until_interrupted(*loss_arguments):
        next(remaining_steps)  # raises StopIteration at the 20th step
        return compute_loss(*loss_arguments)

    with monkeypatch.context() as patch:
        patch.setattr(MixedObjective, "compute_loss", compute_loss_until_interrupted)
        with pytest.raises(StopIteration):
            run_evaluate(*arguments, "--out", "interrupted")
    assert run_evaluate_json(*arguments, "--out", "interrupted") == expected_report
    state_path = f"runs/{expected_report['results'][1]['runs'][0]}/state.safetensors"
    expected_state = (working_directory / "uninterrupted" / state_path).read_bytes()
    assert (working_directory / "interrupted" / state_path).read_bytes() == expected_state


def test_resumed_run_removes_directory_of_killed_write(working_directory):
    arguments = ["--seeds", 1, "--epochs", 1]
    run_evaluate(*arguments)
    run_directory = min(working_directory.glob("pointmix-evaluation/runs/*"))
    expected_paths = set(run_directory.iterdir())
    (score_path,) = run_directory.glob("accuracy-*.json")
    script = (
        "import os, pathlib, sys\n"
        "from pointmix_runtime.system.atomic_write import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])) as path:\n"
        "    path.write_text('{')\n"
        "    os._exit(0)"
    )
    score_path.unlink()
    run_command(sys.executable, "-c", script, score_path)
    assert set(run_directory.iterdir()) - expected_paths
    run_evaluate(*arguments)
    assert set(run_directory.iterdir()) == expected_paths


@pytest.mark.parametrize("name_pattern", ["settings.json", "report-*.json", "report-*.png"])
def test_failed_write_leaves_no_partial_file(working_directory, monkeypatch, name_pattern):
    def make_failing_writer(write_file, path_index):
        def write_then_fail(*arguments, **options):
            write_file(*arguments, **options)
            if arguments[path_index].match(name_pattern):
                raise OSError("disk full")

        return write_then_fail

    monkeypatch.setattr(Path, "write_text", make_failing_writer(Path.write_text, 0))
    monkeypatch.setattr(Figure, "savefig", make_failing_writer(Figure.savefig, 1))
    with pytest.raises(OSError, match="disk full"):
        run_evaluate("--seeds", 1, "--epochs", 1)
    assert not list(working_directory.rglob(name_pattern))
    assert not list(working_directory.rglob("report-*"))


@pytest.mark.slow
def test_workers_exit_with_killed_command_and_runs_resume(working_directory):
    command = ["evaluate", *BASE_ARGUMENTS, "--json"]
    command += ["--epochs", "200", "--seeds", "1", "--jobs", "2"]
    with subprocess.Popen([*CLI_COMMAND, *command]) as process:
        state_pattern = "*/runs/*/state.safetensors"
        while process.poll() is None and not list(working_directory.glob(state_pattern)):
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert len(workers) >= 2
    _, remaining_workers = psutil.wait_procs(workers, 60)
    for worker in remaining_workers:
        with suppress(psutil.NoSuchProcess):
            assert worker.status() == psutil.STATUS_ZOMBIE
    resumed = run_cli(*command)
    assert "resuming after epoch" in resumed.stderr
    assert resumed.stdout == run_cli(*command, "--jobs", 1, "--out", "uninterrupted").stdout


@pytest.mark.slow
def test_short_run_learns_modelnet(real_data_directory, tmp_path):
    data_path = real_data_directory / "modelnet40_train_20.npz"
    options = ["--model", "pointnet", "--epochs", 3, "--seeds", 1, "--recipe", "PatchMix", "--json"]
    report = json.loads(run_cli("evaluate", data_path, *options, cwd=tmp_path).stdout)
    accuracies = [result["scores"]["accuracy"]["mean"] for result in report["results"]]
    assert [accuracy > 40 for accuracy in accuracies] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "resnet"], "module:factory"),
        (["--model", "user_models:missing"], "cannot import"),
        (["--model", "user_models:build_none"], "must return a torch.nn.Module"),
        (["--model", "user_models:build_with_extra_class"], r"\(2, 4\), got \(2, 5\)"),
        (["--model", "user_models:build_channels_first"], "transpose"),
        (["--model", "user_models:HeadlessClassifier", "--retrieval"], "nn.Linear"),
        (["--model", "user_models:build_fixed_size", "--corruptions"], "any point count"),
        (["--test-subset", "0.01", "--retrieval"], "two test clouds"),
        (["--test", "train.npz"], "also training clouds"),
        (["--few-shot", "3", "21"], "only 0 have"),
        (["--base", "PatchMix()"], "must not mix"),
        (["--subset", "nan"], "subset"),
        (["--device", "cuda:99"], "cuda:99"),
    ],
)
def test_invalid_options_are_rejected_before_training(working_directory, arguments, message):
    with pytest.raises(MixError, match=message):
        run_evaluate(*arguments)
    assert not (working_directory / "pointmix-evaluation").exists()


def test_device_is_checked_before_data_is_read(working_directory):
    (working_directory / "train.npz").write_text("corrupt")
    with pytest.raises(MixError, match="cuda:99"):
        run_evaluate("--device", "cuda:99")


def test_recipes_get_base_steps_once():
    base = (Scale(), Translate())
    recipe_with_scale = (PatchMix(), Scale(high=2))
    assert add_baseline({"none": (), "a": (PatchMix(),), "b": recipe_with_scale}, base) == {
        "baseline": base,
        "a": (PatchMix(), *base),
        "b": (*recipe_with_scale, Translate()),
    }


def to_cloud_set(data):
    return {cloud.tobytes() for cloud in data.points}


def test_subsets_are_stratified_nested_and_share_test_data():
    fifth = EvaluationProtocol(subset=0.2).build_tasks(SHAPES, None, range(1))[0]
    half = EvaluationProtocol(subset=0.5).build_tasks(SHAPES, None, range(1))[0]
    assert np.bincount(fifth.training_data.labels).tolist() == [5] * 4
    assert to_cloud_set(fifth.training_data) < to_cloud_set(half.training_data)
    assert to_cloud_set(fifth.test_data) == to_cloud_set(half.test_data)
    assert not to_cloud_set(half.test_data) & to_cloud_set(half.training_data)


def test_few_shot_samples_one_episode_per_seed():
    protocol = EvaluationProtocol(few_shot=(3, 5))
    first, second = protocol.build_tasks(TRAINING_DATA, TEST_DATA, range(2)).values()
    assert np.bincount(first.training_data.labels).tolist() == [5] * 3
    assert to_cloud_set(first.training_data) != to_cloud_set(second.training_data)
    original_labels = dict(zip(map(np.ndarray.tobytes, SHAPES.points), SHAPES.labels, strict=True))
    training_label_pairs, test_label_pairs = (
        {
            (original_labels[cloud.tobytes()], label)
            for cloud, label in zip(split.points, split.labels, strict=True)
        }
        for split in (first.training_data, first.test_data)
    )
    assert training_label_pairs == test_label_pairs
    assert len(training_label_pairs) == first.class_count == 3


@pytest.mark.parametrize("rotated", ["up", "any"])
def test_rotated_data_uses_proper_rotations(rotated):
    protocol = EvaluationProtocol(rotated=rotated, up="y")
    task = protocol.build_tasks(TRAINING_DATA, TEST_DATA, range(1))[0]
    for before, after in ((TRAINING_DATA, task.training_data), (TEST_DATA, task.test_data)):
        rotations = np.linalg.pinv(before.points.astype(float)) @ after.points
        np.testing.assert_allclose(
            rotations @ rotations.transpose(0, 2, 1) - np.eye(3), 0, atol=1e-3
        )
        np.testing.assert_allclose(np.linalg.det(rotations), 1, atol=1e-3)
        assert rotations[:, 0, 0].std() > 0.4
        assert np.allclose(rotations[:, 1, 1], 1, atol=1e-3) == (rotated == "up")


def test_corruptions_match_their_names():
    clouds = generate_shapes(8, 1000)[0]
    corrupted = {name: corrupt(clouds) for name, corrupt in CORRUPTIONS.items()}
    assert (corrupted["noise 0.03"] - clouds).std() == pytest.approx(0.03, rel=0.05)
    np.testing.assert_allclose(corrupted["scale 0.6"], 0.6 * clouds, atol=1e-5)
    np.testing.assert_allclose(corrupted["x-rotation 30"][..., 0], clouds[..., 0], atol=1e-5)
    assert {len(np.unique(cloud, axis=0)) for cloud in corrupted["drop 20%"]} == {800}
    assert set((corrupted["outliers 2%"] != clouds).any(2).sum(1)) == {20}
    np.testing.assert_array_equal(corrupted["noise 0.01"], CORRUPTIONS["noise 0.01"](clouds))


def test_mean_average_precision_of_known_ranking():
    angles = np.radians([0, 10, 30, 70, 180])
    features = np.stack([np.cos(angles), np.sin(angles)], 1) * [[1], [9], [2], [5], [1]]
    labels = np.array([0, 1, 0, 1, 2])  # each query's same-class cloud ranks 2nd, 3rd, 2nd and 2nd
    assert compute_mean_average_precision(features, labels) == pytest.approx((3 / 2 + 1 / 3) / 4)
    tied_precision = compute_mean_average_precision(np.ones((4, 2)), np.array([0, 0, 1, 1]))
    assert tied_precision == pytest.approx(1 / 3)


def test_gains_are_paired_by_seed():
    runs = [[{"a": value} for value in values] for values in ([0.5, 0.7], [0.52, 0.74])]
    score = summarize_scores(runs)[1]["a"]
    assert score.pop("by_seed") == pytest.approx([52, 74])
    assert score == pytest.approx({"mean": 63, "std": 11 * 2**0.5, "gain": 3, "gain_error": 1})


def write_class_directories(root, *class_directories):
    for directory in class_directories:
        (root / directory).mkdir(parents=True)
        np.savetxt(root / directory / "one.xyz", POINTS[0])


def test_held_out_classes_are_matched_by_name(tmp_path):
    write_class_directories(tmp_path, "a/bed", "a/cup", "a/mug", "b/mug", "b/cup", "c/cup", "c/pot")
    _, test_data = read_training_data(read_dataset, tmp_path / "a", tmp_path / "b", "test", 64)
    assert test_data.labels.tolist() == [1, 2]
    with pytest.raises(MixError, match="pot"):
        read_training_data(read_dataset, tmp_path / "a", tmp_path / "c", "test", 64)


def test_directory_with_splits_is_never_scored_on_training_split(tmp_path):
    write_class_directories(tmp_path, "train/bed", "train/cup", "test/cup")
    training_data, test_data = read_training_data(read_dataset, tmp_path, tmp_path, "test", 64)
    assert (training_data.labels.tolist(), test_data.labels.tolist()) == ([0, 1], [1])
    with pytest.raises(MixError, match="no val split"):
        read_training_data(read_dataset, tmp_path, tmp_path, "val", 64)


def test_numeric_class_names_are_matched_by_name(tmp_path, caplog):
    def read_test_labels(training_labels, test_labels):
        for name, labels in (("a.npz", training_labels), ("b.npz", test_labels)):
            points = np.random.default_rng(0).normal(size=(len(labels), 64, 3))
            np.savez(tmp_path / name, points=points, labels=labels)
        _, test_data = read_training_data(
            read_dataset, tmp_path / "a.npz", tmp_path / "b.npz", "test", 64
        )
        return test_data.labels.tolist()

    assert read_test_labels(["0", "1", "2"], ["1", "2"]) == [1, 2]
    assert read_test_labels(["0", "1", "10", "2"], [2, 10]) == [2, 10]
    assert not caplog.text
    assert read_test_labels([0, 1], ["chair", "bed"]) == [1, 0]
    assert "matched by their order" in caplog.text
    with pytest.raises(ValueError, match="names 2 classes"):
        read_test_labels([0, 1, 2], ["chair", "table"])


def test_until_stops_mixing_and_amp_gets_separate_run(working_directory):
    arguments = "--seeds", 1, "--recipe", "RSMix(prob=1, until=0.5)"
    float32_result = run_evaluate_json(*arguments)["results"][-1]
    bfloat16_result = run_evaluate_json(*arguments, "--amp")["results"][-1]
    assert float32_result["scores"]["clouds mixed"]["mean"] == 50
    assert float32_result["runs"] != bfloat16_result["runs"]
    assert bfloat16_result["scores"]["accuracy"]["mean"] > 40  # chance is 25%
