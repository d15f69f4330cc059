"""Tests of part segmentation: the metric, `pointmix evaluate` and the documented recipe."""

import itertools
import json
import logging
import sys
from dataclasses import replace

import click
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import Mixer, MixError, Normalize, PatchMix
from pointmix_cli.commands.evaluate import evaluate
from pointmix_cli.evaluation.objective import PartObjective
from pointmix_cli.evaluation.parts import PartTable, compute_part_miou, find_default_ignored_labels
from pointmix_cli.evaluation.protocol import EvaluationProtocol
from pointmix_cli.evaluation.runs import Run, TrainingConfig
from pointmix_cli.recipes import parse_recipe
from pointmix_export.segmenters import PartPointNet
from pointmix_export.training.data import LabeledClouds, draw_same_class_rows
from pointmix_runtime.shapes import generate_shapes
from tests.support import ROOT
from tests.test_docs import read_runnable_blocks

POINTS, LABELS = generate_shapes(24 * 12, 64)
POINTS, LABELS = POINTS[LABELS < 3], LABELS[LABELS < 3]
PART_IDS = (POINTS[..., 0] > 0).astype(np.int64)  # they restart in each category
SHAPES = LabeledClouds(POINTS, LABELS, point_labels=PART_IDS)
BASE_ARGUMENTS = ["--points", "64", "--seeds", "1", "--epochs", "1"]
PART_TASK = ["--task", "part-segmentation"]


def make_labeled_points(categories, point_labels):
    point_labels = np.array(point_labels)
    return LabeledClouds(
        np.zeros((*point_labels.shape, 3)), np.array(categories), None, point_labels
    )


@pytest.mark.parametrize(
    ("truth", "prediction", "expected"),
    [
        ([0, 0, 1, 2], [0, 0, 1, 2], 1),
        ([0, 0, 1, 2], [0, 1, 1, 1], (1 / 2 + 1 / 3 + 0) / 3),
        ([0, 0, 1, 1], [0, 0, 0, 1], (2 / 3 + 1 / 2 + 1) / 3),  # part 2 is absent from both
        ([0, 0, 0, 0], [0, 0, 0, 2], (3 / 4 + 1 + 0) / 3),  # part 2 is only predicted
        ([0, 1, -1, -7], [0, 1, 2, 0], 1),  # predictions for ignored points do not count
    ],
)
def test_shape_iou_of_known_predictions(truth, prediction, expected):
    table = PartTable(np.zeros(3, int), np.arange(3))
    scores = compute_part_miou(table, np.array([prediction]), make_labeled_points([0], [truth]))
    assert scores == pytest.approx((expected, expected))


@pytest.mark.parametrize("first_id", [0, 2, 40], ids=["restarting", "global", "sparse"])
def test_miou_is_averaged_by_instance_and_by_category(first_id):
    truth = [[0, 0, 1, 1], [0, 0, 1, 1], [-1] * 4, np.array([0, 1, 2, 2]) + first_id]
    data = make_labeled_points([0, 0, 0, 1], truth)
    table = PartTable.from_splits(data)
    assert table.categories.tolist() == [0, 0, 1, 1, 1]
    predictions = np.array([[0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1], [2, 4, 4, 4]])
    ious = 1, (1 / 2 + 0) / 2, (1 + 0 + 2 / 3) / 3  # the third shape has no labeled point
    expected = sum(ious) / 3, ((ious[0] + ious[1]) / 2 + ious[2]) / 2
    assert compute_part_miou(table, predictions, data) == pytest.approx(expected)


def test_predictions_are_restricted_to_the_category():
    table = PartTable(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]))
    logits = np.array([[[-2.0, -1, 9, 8]], [[9, 8, -1, -2]]])
    assert table.predict_parts(logits, np.array([0, 1])).tolist() == [[1], [2]]


def test_part_of_only_the_held_out_data_is_in_the_table(caplog):
    test_data = replace(SHAPES[:1], point_labels=PART_IDS[:1] * 5)
    task = EvaluationProtocol().build_tasks(SHAPES[3:], test_data, range(1))[0]
    assert task.parts.ids.tolist() == [0, 1, 5, 0, 1, 0, 1]
    assert "1 of the 7 parts occur only in the held-out clouds" in caplog.text


@pytest.mark.parametrize("point_count", [64, 200, 500])
def test_point_labels_follow_sampling_and_normalization(point_count):
    cloud = generate_shapes(1, 200)[0][0].astype(np.float64)
    raw_cloud = cloud * 30 + 5e6
    raw_clouds = [
        raw_cloud,
        np.vstack([raw_cloud, raw_cloud[:50]]),
        np.vstack([raw_cloud, np.zeros((40, 3))]),  # padding
        np.vstack([raw_cloud, raw_cloud[:1] + 1e4]),  # an outlier
    ]
    indices = [np.arange(len(raw_cloud)) for raw_cloud in raw_clouds]
    data = LabeledClouds.from_clouds(raw_clouds, np.zeros(4), point_count, indices)
    assert_allclose(data.points, cloud[data.point_labels], atol=1e-5)


def test_point_labels_follow_splits_subsets_and_rotation():
    point_indices = np.arange(PART_IDS.size).reshape(PART_IDS.shape)
    data = replace(SHAPES, point_labels=point_indices)
    task = EvaluationProtocol(subset=0.5, rotated="any").build_tasks(data, None, range(1))[0]
    for split in (task.training_data, task.test_data):
        source_points = POINTS.reshape(-1, 3)[split.point_labels]
        assert_allclose(*np.linalg.norm([split.points, source_points], axis=3), atol=1e-5)


def test_normalize_before_mixing_gives_the_points_of_evaluate():
    clouds = generate_shapes(2, 256)[0] * 500 + 9000
    data = LabeledClouds.from_clouds(clouds, np.zeros(2), 256, [np.arange(256)] * 2)
    expected = np.take_along_axis(data.points, data.point_labels.argsort()[..., None], 1)
    out = Mixer([Normalize(), PatchMix(prob=0)], num_classes=1, num_points=64)(clouds, [0, 0])
    assert_allclose(out.points, expected[out.source_cloud, out.source_point], atol=1e-5)


@pytest.mark.slow
def test_pointnet_reads_the_category_and_the_other_points():
    torch.manual_seed(0)
    network = PartPointNet(3, 6).eval()
    points, categories = torch.from_numpy(POINTS[:1]), torch.eye(3)
    logits = network(points, categories[:1])
    torch.testing.assert_close(network(points.flip(1), categories[:1]), logits.flip(1))
    assert not torch.allclose(network(points, categories[1:2]), logits)
    assert not torch.allclose(network(points[:, :2], categories[:1]), logits[:, :2], atol=1e-4)


def prepare_step(recipe_text, data=SHAPES):
    """Return an objective, the inputs of its first step, and that step's `mix_batch`."""
    task = EvaluationProtocol().build_tasks(data, data, range(1))[0]
    config = TrainingConfig("pointnet", 1, 0.01, batch_size=8, donors=1)
    run = Run(recipe_text, parse_recipe(recipe_text), (), 0, config, task)
    batch = next(run.schedule.draw_batches(data, 0, np.random.default_rng(0)))
    with run.build_objective() as objective:
        inputs = objective.prepare_inputs(batch, np.random.default_rng(0))
        return objective, inputs, *objective.mix_batch(batch, np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        "PatchMix(prob=1), Dropout()",
        "PatchMix(prob=1, output='patches')",
        "ROBUST",
        "Mix3D()",
        "PolarMix(instance_classes=[1])",
        "LaserMix()",
    ],
)
def test_foreign_points_keep_the_parts_of_their_own_category(recipe):
    objective, inputs, mixed, source_rows = prepare_step(recipe)
    source_categories = LABELS[source_rows][mixed.source_cloud]
    assert (source_categories != mixed.label_a[:, None]).any()
    assert_array_equal(inputs.targets[0][0], 2 * source_categories + mixed.point_labels)
    categories = inputs.arrays[1]
    assert (np.take_along_axis(categories, source_categories, 1) > 0).all()
    assert objective.compute_loss(inputs).isfinite()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["PointMixup(prob=1)", "OneOf([PointMixup(), RSMix()])"])
def test_point_mixup_interpolates_the_targets(recipe):
    objective, inputs, mixed, source_rows = prepare_step(recipe)
    assert mixed.blend.any()
    one_hot_parts = np.eye(6)[(2 * LABELS[:, None] + PART_IDS)[source_rows]]
    blend = mixed.blend[:, None, None]
    soft_parts = (1 - blend) * one_hot_parts[mixed.source_cloud, mixed.source_point]
    soft_parts += blend * one_hot_parts[mixed.blend_cloud, mixed.blend_point]
    logits = torch.randn(soft_parts.shape)
    expected = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), torch.tensor(soft_parts).flatten(0, 1), label_smoothing=0.1
    )
    actual = objective.compute_target_loss(logits, *inputs.targets)
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)


def test_ignored_points_have_no_loss():
    data = replace(SHAPES, point_labels=np.where(POINTS[..., 1] > 0, PART_IDS, -5))
    objective, inputs, mixed, _ = prepare_step("none", data)
    logits = torch.randn(*mixed.point_labels.shape, 6, requires_grad=True)
    objective.compute_target_loss(logits, *inputs.targets).backward()
    assert_array_equal(logits.grad.any(2), mixed.point_labels >= 0)


@pytest.mark.slow
def test_training_step_reads_nothing_back_from_the_device(monkeypatch):
    """The meta device has no values, so any read of one raises."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)  # it rejects "meta"
    objective, inputs, _, _ = prepare_step("PointMixup(prob=1)")
    objective.network.to("meta").train()
    objective.compute_loss(inputs).backward()
    assert all(parameter.grad.is_meta for parameter in objective.network.parameters())


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """The current directory, with shapes.npz and the manual's models in part_models.py."""
    np.savez(tmp_path / "shapes", points=POINTS * 500 + 9000, labels=LABELS * 10, parts=PART_IDS)
    blocks = read_runnable_blocks(ROOT / "docs/evaluate.md", "python")
    (tmp_path / "part_models.py").write_text("\n".join(blocks))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("part_models", None)


def run_evaluate(*arguments, data="shapes.npz"):
    command = [data, *BASE_ARGUMENTS, *map(str, arguments)]
    return (
        CliRunner().invoke(evaluate, command, catch_exceptions=False, standalone_mode=False).stdout
    )


def run_parts_json(*arguments, **options):
    return json.loads(run_evaluate(*PART_TASK, "--json", *arguments, **options))


@pytest.mark.slow
def test_default_recipe_learns_parts_and_runs_are_reused(working_directory, monkeypatch):
    report = run_parts_json("--epochs", 20, "--batch-size", 8)
    assert (report["parts"], report["settings"]["donors"]) == (6, 2)
    baseline, mixed = report["results"]
    assert mixed["recipe"] == "MixSwap()"
    assert 35 < mixed["scores"]["clouds mixed"]["mean"] < 65
    for result in (baseline, mixed):
        assert result["scores"]["instance mIoU"]["mean"] > 70  # chance is 33
    monkeypatch.setattr(PartObjective, "prepare_inputs", None)  # any training step would fail
    table = run_evaluate(*PART_TASK, "--epochs", 20, "--batch-size", 8)
    assert "3 classes with 6 parts" in table
    assert f"{mixed['scores']['category mIoU']['mean']:.1f}" in table


@pytest.mark.slow
def test_global_and_restarting_ids_give_the_same_scores(working_directory):
    global_ids = PART_IDS + 7 * LABELS[:, None]
    np.savez("both", points=POINTS, labels=LABELS, parts=PART_IDS, seg=global_ids)
    options = ["--model", "part_models:SmallSegmenter", "--recipe", "RSMix(prob=1)"]
    first, second = (
        run_parts_json(*options, "--point-labels", name, data="both.npz")["results"][1]
        for name in ("parts", "seg")
    )
    assert first["runs"] != second["runs"]
    assert first["scores"] == second["scores"]


@pytest.mark.slow
def test_files_without_classes_are_one_category(working_directory):
    np.savez("train", points=POINTS[8:], parts=PART_IDS[8:])
    np.savez("test", points=POINTS[:8], parts=PART_IDS[:8])
    report = run_parts_json("--test", "test.npz", "--recipe", "none", data="train.npz")
    assert (report["classes"], report["parts"], report["test_clouds"]) == (1, 2, 8)


@pytest.mark.slow
def test_classification_suggests_parts_and_resamples_scene_methods(working_directory, caplog):
    caplog.set_level(logging.INFO, "pointmix")
    options = ["--model", "part_models:SmallClassifier", "--json"]
    report = json.loads(run_evaluate(*options, "--recipe", "Mix3D(prob=1)"))
    assert "--task part-segmentation" in caplog.text
    assert report["results"][1]["scores"]["clouds mixed"]["mean"] == 100
    assert "task" not in report["settings"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*PART_TASK, "--corruptions"], "--corruptions applies only to classification"),
        ([*PART_TASK, "--robustness"], "--robustness applies only"),
        ([*PART_TASK, "--retrieval"], "--retrieval applies only"),
        ([*PART_TASK, "--few-shot", 2, 1], "--few-shot applies only"),
        (["--point-labels", "parts"], "needs --task part-segmentation"),
        (["--ignore-label", 0], "--ignore-label needs --task part-segmentation"),
        ([*PART_TASK, "--ignore-label", 0, "--ignore-label", 1], "negative or ignored"),
        ([*PART_TASK, "--point-labels", "seg"], r"\['parts'\].*not 'seg'"),
        ([*PART_TASK, "--model", "dgcnn"], "pointnet or module:factory for part segmentation"),
        ([*PART_TASK, "--model", "part_models:SmallClassifier"], "class_count, part_count"),
        ([*PART_TASK, "--model", "torch.nn:Linear"], r"categories \(2, 3\) to logits \(2, 64, 6\)"),
    ],
)
def test_invalid_options_are_rejected_before_training(working_directory, arguments, message):
    with pytest.raises((MixError, click.UsageError), match=message):
        run_evaluate(*arguments)
    assert not (working_directory / "pointmix-evaluation").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "has no point labels.*--columns x,y,z,nx,ny,nz,label"),
        ({"parts": PART_IDS, "seg": PART_IDS}, "as --point-labels"),
        ({"parts": PART_IDS - 2}, "every point label of the 33 training clouds is negative"),
        ({"parts": PART_IDS, "labels": np.full((36, 2), 0.5)}, "weights of several classes"),
    ],
)
def test_unsuitable_data_is_rejected(working_directory, arrays, message):
    np.savez("unsuitable", **{"points": POINTS, "labels": LABELS} | arrays)
    with pytest.raises(MixError, match=message):
        run_evaluate(*PART_TASK, data="unsuitable.npz")


@pytest.mark.parametrize(
    ("arrays", "count"), [({}, "none"), ({"labels": 0 * LABELS}, "only one")], ids=["none", "one"]
)
def test_classification_of_one_class_names_the_part_task(working_directory, arrays, count):
    np.savez("scenes", points=POINTS, segment=PART_IDS, **arrays)
    with pytest.raises(MixError, match=rf"has {count};.*'segment'.*--task part-segmentation"):
        run_evaluate("--test", "shapes.npz", data="scenes.npz")


def test_held_out_data_needs_the_categories(working_directory):
    np.savez("test", points=POINTS[:4], parts=PART_IDS[:4])
    with pytest.raises(MixError, match=r"'test\.npz' has no classes"):
        run_evaluate(*PART_TASK, "--test", "test.npz")


def test_type_error_in_factory_body_is_not_reported_as_wrong_arguments(working_directory):
    (working_directory / "part_models.py").write_text("def build(a, b):\n    return len(a)\n")
    with pytest.raises(TypeError, match=r"^object of type 'int' has no len"):
        run_evaluate(*PART_TASK, "--model", "part_models:build")


@pytest.mark.parametrize(
    ("ids", "expected"), [([0, 255], [255]), ([0, 1], []), ([254, 255], []), ([255, 300], [])]
)
def test_default_ignored_labels_depend_on_both_splits(ids, expected):
    splits = [make_labeled_points([0], [[part_id]]) for part_id in ids]
    assert find_default_ignored_labels(*splits, None) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("label", "options"), [(255, []), (7, ["--ignore-label", 7])])
def test_ignored_label_equals_a_negative_label(working_directory, label, options):
    def evaluate_with_label(label, *options):
        parts = np.where(POINTS[..., 1] > 0, label, PART_IDS)
        np.savez("train", points=POINTS[6:], labels=LABELS[6:], parts=parts[6:])
        np.savez("test", points=POINTS[:6], labels=LABELS[:6], parts=parts[:6])
        return run_parts_json("--test", "test.npz", "--recipe", "none", *options, data="train.npz")

    actual, expected = evaluate_with_label(label, *options), evaluate_with_label(-1)
    assert (actual["parts"], actual["settings"]["ignore_label"]) == (6, [label])
    assert actual["results"] == expected["results"]


@pytest.mark.slow
def test_interrupted_run_resumes_to_identical_scores(working_directory, monkeypatch):
    arguments = ["--epochs", 3, "--batch-size", 16]
    expected_report = run_parts_json(*arguments, "--out", "uninterrupted")
    step_indices = itertools.count()
    compute_loss = PartObjective.compute_loss

    def compute_loss_until_interrupted(*loss_arguments):
        if next(step_indices) == 2 * expected_report["steps"] - 1:
            raise InterruptedError
        return compute_loss(*loss_arguments)

    monkeypatch.setattr(PartObjective, "compute_loss", compute_loss_until_interrupted)
    with pytest.raises(InterruptedError):
        run_parts_json(*arguments)
    assert run_parts_json(*arguments) == expected_report
    assert next(step_indices) < 3 * expected_report["steps"]  # completed epochs were not repeated


@pytest.fixture(params=["generated", "psb_parts.npz"])
def shapes_with_global_ids(request):
    if request.param == "generated":
        points, labels = generate_shapes(19 * 6, 256, random_pose=True)
        labels %= 19
        return LabeledClouds(points, labels, None, 2 * labels[:, None] + (points[..., 2] > 0))
    with np.load(request.getfixturevalue("real_data_directory") / request.param) as data:
        return LabeledClouds(data["points"], data["labels"], None, data["parts"])


@pytest.mark.slow
def test_documented_recipe_never_adds_a_foreign_part(shapes_with_global_ids):
    data = shapes_with_global_ids
    table = PartTable.from_splits(data)
    assert_array_equal(table.ids, np.arange(len(table)))  # so `categories` is indexed by id
    page_globals = {}
    exec(read_runnable_blocks(ROOT / "docs/part-segmentation.md", "python")[0], page_globals)

    def mix_epoch(mixer, seed):
        """Return, for each shape, whether its row was mixed and whether it has a foreign part."""
        rng = np.random.default_rng(seed)
        is_mixed, has_foreign_part = np.zeros((2, len(data)), bool)
        for rows in np.array_split(rng.permutation(len(data)), 12):
            batch, donors = data[rows], data[draw_same_class_rows(data.labels, rows, 2, rng)]
            out = mixer(
                batch.points,
                batch.labels,
                point_labels=batch.point_labels,
                donors=(donors.points, donors.labels, donors.point_labels),
                key=rng.integers(2**63),
            )
            is_foreign = table.categories[out.point_labels] != batch.labels[:, None]
            is_mixed[rows], has_foreign_part[rows] = out.mixed, is_foreign.any(1)
        return is_mixed, has_foreign_part

    epochs = np.array([mix_epoch(page_globals["mixer"], seed) for seed in range(16)])
    assert epochs[:, 0].any(0).all()
    assert not epochs[:, 1].any()
    assert mix_epoch(Mixer(PatchMix(), num_classes=19), 0)[1].any()
