"""Tests of `pointmix mix` and the mixed files that it writes."""

import json
import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from pointmix_cli import mixed_file, partners, reader_options
from pointmix_cli.commands.mix import mix as mix_command
from pointmix_cli.training_data import read_training_data
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.datasets.archives import open_archive
from pointmix_runtime.shapes import generate_shapes
from tests.support import CLI_COMMAND, run_cli


def run_mix(*arguments):
    result = CliRunner().invoke(mix_command, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def load_arrays(path):
    with open_archive(path) as archive:
        return {name: archive[name][()] for name in archive}


@pytest.fixture
def input_path(tmp_path):
    """An npz file with three classes of eleven clouds each, sorted by class."""
    points, labels = generate_shapes(24 * 11, 128)
    indices = labels.argsort(kind="stable")[:33]
    class_names = ["<b>bed</b>", "café", "椅子"]
    np.savez(
        tmp_path / "data.npz",
        points=points[indices],
        labels=labels[indices],
        class_names=class_names,
    )
    return tmp_path / "data.npz"


@pytest.mark.parametrize("output_name", ["out.npz", "out.H5"])
def test_rows_keep_input_order_and_points_match_sources(input_path, output_name):
    output_path = input_path.with_name(output_name)
    inputs = load_arrays(input_path)
    recipe = 'PatchMix(prob=1, frame="keep")'
    result = run_mix(
        input_path, "--out", output_path, "--recipe", recipe, "--copies", 2, "--batch-size", 4
    )
    assert "66/66" in result.output
    outputs = load_arrays(output_path)
    assert outputs["pointmix_format"] == 1
    assert "frame='keep'" in json.loads(outputs["about"])["recipe"]
    assert_array_equal(outputs["base_cloud"], np.tile(np.arange(33), 2))
    assert_array_equal(
        outputs["points"], inputs["points"][outputs["source_cloud"], outputs["source_point"]]
    )
    for base_cloud, source_clouds, weights in zip(
        outputs["base_cloud"], outputs["source_cloud"], outputs["labels"], strict=True
    ):
        assert base_cloud in source_clouds
        assert_array_equal(np.flatnonzero(weights), np.unique(inputs["labels"][source_clouds]))
    assert outputs["mixed"].all()
    # Most partners are of another class, although the input is sorted by class.
    assert (outputs["labels"].max(1) < 1).mean() > 0.5
    assert not np.array_equal(outputs["points"][:33], outputs["points"][33:])

    dataset = read_dataset(output_path)
    assert_array_equal(dataset.clouds, outputs["points"])
    assert_array_equal(dataset.weights, outputs["labels"])
    assert dataset.class_names == tuple(inputs["class_names"])


def test_mix_swap_has_same_class_partners_at_minimum_batch_size(input_path):
    output_path = input_path.with_name("out.npz")
    run_mix(input_path, "--out", output_path, "--recipe", "MixSwap(prob=1)", "--batch-size", 2)
    outputs = load_arrays(output_path)
    labels = load_arrays(input_path)["labels"]
    assert outputs["mixed"].all()
    assert (labels[outputs["source_cloud"]] == labels[:, None]).all()


def test_blend_arrays_reproduce_points_and_soft_labels(input_path):
    first_path, second_path = input_path.with_name("first.h5"), input_path.with_name("second.npz")
    run_mix(input_path, "--out", first_path)
    run_mix(first_path, "--out", second_path, "--recipe", 'PointMixup(prob=1, frame="keep")')
    inputs = load_arrays(first_path)
    outputs = load_arrays(second_path)
    blend = outputs["blend"][:, None]
    source_points = inputs["points"][outputs["source_cloud"], outputs["source_point"]]
    blend_points = inputs["points"][outputs["blend_cloud"], outputs["blend_point"]]
    assert_allclose(
        outputs["points"],
        source_points + blend[..., None] * (blend_points - source_points),
        atol=1e-5,
    )
    partner_labels = inputs["labels"][outputs["blend_cloud"][:, 0]]
    assert_allclose(
        outputs["labels"], (1 - blend) * inputs["labels"] + blend * partner_labels, atol=1e-5
    )


@pytest.mark.parametrize("output_name", ["out.npz", "out.h5"])
def test_unequal_clouds_at_map_coordinates_are_mixed(tmp_path, output_name):
    shapes = generate_shapes(3, 300)[0].astype(np.float64)
    clouds = [shapes[i, : 100 * (i + 1)] + (665_000 + 1000 * i, 5_648_000, 200) for i in range(3)]
    for index, cloud in enumerate(clouds):
        (tmp_path / f"data/class {index}").mkdir(parents=True)
        np.savetxt(tmp_path / f"data/class {index}/scan.xyz", cloud)
    run_mix(tmp_path / "data", "--out", tmp_path / output_name)
    outputs = load_arrays(tmp_path / output_name)
    assert outputs["offsets"].tolist() == [0, 100, 300, 600]
    for row, result in enumerate(read_dataset(tmp_path / output_name).clouds):
        point_range = slice(*outputs["offsets"][row : row + 2])
        is_from_base = outputs["source_cloud"][point_range] == row
        assert 0 < is_from_base.mean() < 1
        assert_array_equal(
            result[is_from_base], clouds[row][outputs["source_point"][point_range][is_from_base]]
        )
        assert np.abs(result - clouds[row].mean(0)).max() < 2
    run_mix(tmp_path / "data", "--out", tmp_path / output_name, "--overwrite", "--num-points", 64)
    assert load_arrays(tmp_path / output_name)["points"].shape == (3, 64, 3)


def test_single_cloud_is_mixed_with_rotated_copy_including_normals(tmp_path):
    normals = np.random.default_rng(0).normal(size=(500, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    np.save(tmp_path / "ball.npy", np.hstack([normals, normals]))
    recipe = "PatchMix(prob=1), Rotate()"
    run_mix(tmp_path / "ball.npy", "--out", tmp_path / "out.npz", "--copies", 3, "--recipe", recipe)
    outputs = load_arrays(tmp_path / "out.npz")
    assert outputs["mixed"].tolist() == [True] * 3
    assert not outputs["source_cloud"].any()
    assert_allclose(outputs["points"][..., :3], outputs["points"][..., 3:], atol=0.3)
    assert "3 clouds" in run_mix(tmp_path / "out.npz", "--out", tmp_path / "again.npz").output


@pytest.mark.parametrize(
    ("output_name", "cloud_sizes", "options"),
    [
        ("out.npz", [64] * 4, ["--recipe", "PointCutMix(prob=1)", "--copies", 2]),
        ("out.h5", [64, 40, 90], ["--recipe", "RSMix(prob=1)"]),
        ("out.npz", [64, 40, 90], ["--recipe", "PointMixup(prob=1)", "--num-points", 50]),
        ("out.h5", [64], ["--recipe", "PointCutMix(prob=1)"]),
    ],
)
def test_point_labels_follow_points(tmp_path, monkeypatch, output_name, cloud_sizes, options):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *cloud_sizes])
    points = rng.normal(size=(offsets[-1], 3))
    np.savez(tmp_path / "data.npz", points=points, offsets=offsets, labels=range(len(cloud_sizes)))
    parts = rng.integers(-1, 100, offsets[-1], np.int8)
    point_labels = dict.fromkeys(["parts", "labels", "a/b"], np.split(parts, offsets[1:-1]))
    dataset = replace(read_dataset(tmp_path / "data.npz"), point_labels=point_labels)
    monkeypatch.setattr(reader_options, "read_dataset", lambda *_, **__: dataset)
    run_mix(tmp_path / "data.npz", "--out", tmp_path / output_name, *options)
    outputs = load_arrays(tmp_path / output_name)
    expected_parts = parts[offsets[outputs["source_cloud"]] + outputs["source_point"]]
    names = outputs["point_label_names"].astype(str).tolist()
    assert names == ["parts", "point_labels", "a_b"]
    for name in names:
        assert_array_equal(outputs[name], expected_parts, strict=True)
    assert_allclose(outputs["labels"].sum(1), 1, atol=1e-6)


def test_num_points_is_bounded_and_limits_batch_size(input_path):
    arguments = [str(input_path), "--out", "out.npz", "--num-points", "4194305"]
    assert "1<=x<=4194304" in CliRunner().invoke(mix_command, arguments).stderr
    rng = np.random.default_rng(0)
    batches = partners.generate_batches(read_dataset(input_path), (), 32, 4_194_304, rng)
    assert {len(batch) for batch in batches} == {2, 3}


def test_output_is_identical_on_server_and_depends_on_seed(input_path, server_address):
    local_path, remote_path, other_seed_path = (
        input_path.with_name(f"{name}.npz") for name in "abc"
    )
    run_mix(input_path, "--out", local_path)
    run_cli("mix", input_path, "--out", remote_path, "--address", server_address)
    run_mix(input_path, "--out", other_seed_path, "--seed", 1)
    assert local_path.read_bytes() == remote_path.read_bytes()
    assert not np.array_equal(
        load_arrays(local_path)["points"], load_arrays(other_seed_path)["points"]
    )


def test_input_and_unrelated_files_are_not_overwritten(input_path):
    directory = input_path.parent
    original_bytes = input_path.read_bytes()
    (directory / "soft.npz").symlink_to(input_path)
    (directory / "hard.npz").hardlink_to(input_path)
    (directory / "other.npz").write_bytes(original_bytes)
    for data_path, output_path, cause in [
        (input_path, input_path, "is the input"),
        (input_path, directory / "soft.npz", "is the input"),
        (input_path, directory / "hard.npz", "is the input"),
        (directory, directory / "new.npz", "is inside it"),
        (input_path, directory / "other.npz", "did not write it"),
        (input_path, directory / "out.ply", "must end in"),
        (input_path, directory / "gone/out.npz", "not a directory"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            run_mix(data_path, "--out", output_path, "--overwrite")
    assert input_path.read_bytes() == (directory / "other.npz").read_bytes() == original_bytes


def test_failure_or_kill_preserves_existing_output(input_path, monkeypatch):
    output_path = input_path.with_name("out.npz")
    run_mix(input_path, "--out", output_path)
    original_bytes = output_path.read_bytes()
    with pytest.raises(InvalidInput, match="--overwrite"):
        run_mix(input_path, "--out", output_path)

    def write_until_disk_full(path, arrays):
        path.write_text("half")
        raise OSError("no space")

    monkeypatch.setattr(mixed_file, "_write_npz", write_until_disk_full)
    with pytest.raises(OSError, match="no space"):
        run_mix(input_path, "--out", output_path, "--overwrite")
    arguments = ["mix", input_path, "--out", output_path, "--overwrite", "--copies", "100000"]
    with subprocess.Popen([*CLI_COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any("cloud/s" in line and " 0/" not in line for line in process.stderr)
        process.kill()
    assert output_path.read_bytes() == original_bytes
    assert sorted(path.name for path in output_path.parent.iterdir()) == ["data.npz", "out.npz"]


@pytest.mark.parametrize("output_name", ["out.npz", "out.h5"])
def test_peak_memory_is_a_fraction_of_output_size(tmp_path, output_name):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).random((4, 8192, 3), np.float32))
    arguments = [tmp_path / "data.npy", "--out", tmp_path / output_name, "--recipe", "Jitter()"]
    run_mix(*arguments)
    tracemalloc.start()
    try:
        run_mix(*arguments, "--overwrite", "--copies", 50)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < (tmp_path / output_name).stat().st_size / 4


def test_mixed_file_requires_separate_validation_data(input_path):
    output_path = input_path.with_name("out.npz")
    run_mix(input_path, "--out", output_path, "--recipe", "MixSwap(prob=1)")
    with pytest.raises(InvalidInput, match=r"mixed from one another.*--validation"):
        read_training_data(read_dataset, output_path, None, "val", 64)
    assert len(read_training_data(read_dataset, input_path, None, "val", 64)[0]) == 33


def test_small_channels_first_cloud_is_rejected(tmp_path):
    np.save(tmp_path / "cloud.npy", np.ones((3, 20)))
    with pytest.raises(InvalidInput, match="Put channels last"):
        read_dataset(tmp_path / "cloud.npy")
