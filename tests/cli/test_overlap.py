"""`fit` and `evaluate` never score on clouds that they train on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import InvalidInput
from pointmix_cli.commands.group import pointmix
from pointmix_cli.fingerprints import compute_fingerprint
from pointmix_cli.origins import FINGERPRINTS_KEY, INPUT_ORIGINS_KEY, assign_origin_ids
from pointmix_cli.training_data import read_training_data
from pointmix_export.training.data import prepare_splits
from pointmix_runtime.datasets import read_dataset

RNG = np.random.default_rng(0)
POINTS, OTHER_POINTS = RNG.normal(size=(2, 16, 128, 3)).astype(np.float32)
LABELS = np.arange(16) % 2
CLOUD_INDEX_NAMES = ("source_cloud", "blend_cloud")
OVERLAP_MESSAGE = "training clouds overlap the held-out data"


def save_clouds(path, points, labels=None):
    np.savez(path, points=points, labels=np.arange(len(points)) % 2 if labels is None else labels)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The current directory, with unrelated clouds in source.npz and other.npz."""
    monkeypatch.chdir(tmp_path)
    save_clouds("source.npz", POINTS)
    save_clouds("other.npz", OTHER_POINTS)


def run_pointmix(*arguments):
    result = CliRunner().invoke(pointmix, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def mix_file(input_name, output_name, *options, has_fingerprints=True):
    recipe = "PointCutMix(prob=1), Rotate(), Scale(), Jitter()"
    run_pointmix("mix", input_name, "--out", output_name, "--recipe", recipe, *options)
    if not has_fingerprints:
        arrays = dict(np.load(output_name))
        del arrays[FINGERPRINTS_KEY], arrays[INPUT_ORIGINS_KEY]
        np.savez(output_name, **arrays)


def read_splits(training_name, held_out_name=None, seed=0):
    held_out_path = held_out_name and Path(held_out_name)
    data = read_training_data(read_dataset, Path(training_name), held_out_path, "val", 128)
    return prepare_splits(*data, seed)[:2]


def count_clouds(training_name, held_out_name):
    return tuple(map(len, read_splits(training_name, held_out_name)))


def assert_rejected_in_both_roles(first_name, second_name):
    for names in ((first_name, second_name), (second_name, first_name)):
        with pytest.raises(InvalidInput, match=OVERLAP_MESSAGE):
            read_splits(*names)


@pytest.mark.parametrize(
    "arguments", ["fit --validation", "evaluate --validation", "evaluate --test"]
)
def test_commands_reject_scoring_on_training_data(arguments):
    with pytest.raises(InvalidInput, match=f"16 of the 16 {OVERLAP_MESSAGE}.*--validation"):
        run_pointmix(*arguments.split(), "source.npz", "source.npz", "--out", "out", "--points", 64)
    assert sorted(path.name for path in Path().iterdir()) == ["other.npz", "source.npz"]


COPIES = {
    "reordered": POINTS[::-1, RNG.permutation(128)],
    "float16": POINTS.astype(np.float16),
    "rounded": POINTS.round(3),
    "map coordinates": POINTS.astype(np.float64) * 20 + (665_000, 5_648_000, 200),
    "more channels": np.concatenate([POINTS, OTHER_POINTS], 2),
    "zero padding": np.pad(POINTS, [(0, 0), (0, 50), (0, 0)]),
    "sentinel padding": np.pad(POINTS * 2, [(0, 0), (0, 50), (0, 0)], constant_values=-999),
    "repeated points": POINTS[:, np.arange(200) % 128],
    "subsample": POINTS[:, ::3].astype(np.float64),
}


@pytest.mark.parametrize("name", COPIES)
def test_copy_is_rejected(name):
    save_clouds("copy.npz", COPIES[name])
    assert_rejected_in_both_roles("source.npz", "copy.npz")


def test_copy_as_text_files_is_rejected():
    for index, (cloud, label) in enumerate(zip(POINTS, LABELS, strict=True)):
        Path(f"text/{label}").mkdir(parents=True, exist_ok=True)
        np.savetxt(f"text/{label}/{index}.xyz", cloud, "%.4f")
    assert_rejected_in_both_roles("source.npz", "text")


def test_partial_overlap_is_left_out_of_training(caplog):
    save_clouds("validation.npz", np.concatenate([OTHER_POINTS, POINTS[-3:]]))
    save_clouds("expected.npz", POINTS[:-3])
    training, validation = read_splits("source.npz", "validation.npz")
    assert_array_equal(training.points, read_splits("expected.npz", "validation.npz")[0].points)
    assert len(validation) == 19
    assert len(caplog.messages) == 1
    assert f"3 of the 16 {OVERLAP_MESSAGE}" in caplog.text


def test_overlap_that_empties_one_class_is_rejected():
    labels = np.arange(16) % 3
    save_clouds("training.npz", POINTS, labels)
    save_clouds("validation.npz", POINTS[labels == 2], labels[labels == 2])
    with pytest.raises(InvalidInput, match="1 of the classes have no other"):
        read_splits("training.npz", "validation.npz")


def make_distinct_clouds(name):
    clouds = np.concatenate([POINTS, OTHER_POINTS]).astype(np.float64)
    if name == "spheres":
        return clouds / np.linalg.norm(clouds, axis=2, keepdims=True)
    if name == "same outlier":
        clouds[:, 0] = 1e6
    elif name == "padded map coordinates":
        clouds += (665_000, 5_648_000, 200)
        clouds[:, 100:] = 0
    elif name == "sentinel padding":
        clouds[:, 80:] = -999
    elif name == "same floor":
        clouds[:, :64] = clouds[0, :64]
    elif name == "voxels":
        grid = np.indices((5, 5, 5)).reshape(3, -1).T
        clouds = np.array([grid[np.arange(128) % size] for size in range(63, 127, 2)])
    return clouds


@pytest.mark.parametrize(
    "name",
    [
        "spheres",
        "same outlier",
        "sentinel padding",
        "padded map coordinates",
        "same floor",
        "voxels",
    ],
)
def test_similar_clouds_are_not_duplicates(name):
    clouds = make_distinct_clouds(name)
    save_clouds("training.npz", clouds[::2])
    save_clouds("validation.npz", clouds[1::2])
    assert count_clouds("training.npz", "validation.npz") == (16, 16)


@pytest.mark.parametrize("seed", range(3))
def test_automatic_hold_out_keeps_equal_clouds_on_one_side(seed):
    copy_labels = np.where(np.arange(16) < 8, 1 - LABELS, LABELS)
    save_clouds("data.npz", np.concatenate([POINTS, COPIES["float16"]]), [*LABELS, *copy_labels])
    training, validation = read_splits("data.npz", seed=seed)
    assert (len(training), validation.labels.tolist().count(0), len(validation)) == (28, 2, 4)
    differences = np.sort(training.points, 1)[:, None] - np.sort(validation.points, 1)
    assert np.abs(differences).max((2, 3)).min() > 0.01


@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_mixed_file_overlaps_its_sources_and_their_other_mixes(has_fingerprints):
    mix_file("source.npz", "first.npz", has_fingerprints=has_fingerprints)
    mix_file("source.npz", "second.npz", "--seed", 1, has_fingerprints=has_fingerprints)
    mix_file("source.npz", "third.h5", "--seed", 2, "--copies", 2)
    shutil.move("source.npz", "renamed.npz")
    for name in ("renamed.npz", "second.npz", "third.h5"):
        assert_rejected_in_both_roles("first.npz", name)
    shutil.move("other.npz", "source.npz")  # the same ids and labels as the sources
    assert count_clouds("first.npz", "source.npz") == (16, 16)


def test_mixed_file_without_fingerprints_overlaps_reordered_sources():
    mix_file("source.npz", "mixed.npz", "--recipe", "RSMix(prob=1)", has_fingerprints=False)
    save_clouds("copy.npz", COPIES["reordered"])
    assert_rejected_in_both_roles("mixed.npz", "copy.npz")


def test_mixed_file_of_mixed_file_overlaps_converted_sources():
    mix_file("source.npz", "first.h5", "--num-points", 100)
    mix_file("first.h5", "second.npz")
    assert_rejected_in_both_roles("second.npz", "first.h5")
    Path("first.h5").unlink()
    save_clouds("converted.npz", COPIES["reordered"].astype(np.float16))
    assert_rejected_in_both_roles("second.npz", "converted.npz")
    assert count_clouds("second.npz", "other.npz") == (16, 16)


@pytest.mark.parametrize("recipe", ["PointCutMix(prob=1)", "PointMixup(prob=1)"])
def test_only_rows_with_held_out_source_are_left_out(recipe):
    Path("mixed").mkdir()
    mix_file("other.npz", "mixed/part_0.npz")
    mix_file("source.npz", "mixed/part_1.npz", "--recipe", recipe)
    save_clouds("validation.npz", POINTS[:2])
    with np.load("mixed/part_1.npz") as arrays:
        sources = np.hstack([arrays[name] for name in arrays if name in CLOUD_INDEX_NAMES])
    expected_count = 32 - (sources < 2).any(1).sum()
    assert 16 < expected_count < 30
    assert count_clouds("mixed", "validation.npz") == (expected_count, 2)


def test_mixed_file_with_mismatched_arrays_is_rejected():
    mix_file("source.npz", "mixed.npz")
    arrays = dict(np.load("mixed.npz"))
    np.savez("cut.npz", **arrays | {name: arrays[name][:8] for name in ("points", "labels")})
    with pytest.raises(InvalidInput, match="do not match its rows"):
        read_splits("cut.npz", "other.npz")


def test_files_of_release_0_1_0_overlap_themselves_but_not_other_data():
    directory = Path(__file__).parents[1] / "compatibility/release_0_1_0"
    for name in ("mixed_equal_sizes.npz", "mixed_unequal_sizes.h5"):
        dataset = read_dataset(directory / name)
        first_ids, second_ids = assign_origin_ids([dataset, dataset])
        assert_array_equal(first_ids, second_ids)
        first_ids, other_ids = assign_origin_ids([dataset, read_dataset("other.npz")])
        assert not np.isin(first_ids, other_ids).any()


def test_stored_fingerprint_does_not_change():
    cloud = np.arange(30).reshape(10, 3) ** 2 % 17
    assert_allclose(compute_fingerprint(cloud)[::8], [-0.049, -0.473, -1.5, 1.696], atol=1e-3)


@pytest.mark.slow
def test_official_modelnet_splits_do_not_overlap(real_data_directory):
    paths = (real_data_directory / f"modelnet40_{name}.npz" for name in ("train_20", "test"))
    assert count_clouds(*paths) == (1970, 2468)
