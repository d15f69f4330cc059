"""Tests of `pointmix mix` on data with point labels and no classes."""

import json
import tracemalloc

import laspy
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from pointmix_cli.commands.inspect import inspect
from pointmix_cli.commands.preview import preview
from pointmix_proto import limits
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import dataset as dataset_module
from pointmix_runtime.datasets import read_dataset
from tests.cli.scene_files import write_semantic_kitti
from tests.cli.test_mix import load_arrays, run_mix

CLASS_ARRAYS = {"labels", "label_a", "label_b", "weight", "valid", "class_names", "input_labels"}
POINTS = np.random.default_rng(0).normal(size=(3, 50, 3))
LABELS = np.random.default_rng(0).integers(0, 4, (3, 50))


def mix_to_arrays(data_path, recipe, *options):
    output_path = data_path.with_name("out.npz")
    run_mix(data_path, "--out", output_path, "--overwrite", "--recipe", recipe, *options)
    return load_arrays(output_path)


@pytest.mark.parametrize(
    ("recipe", "output_name"),
    [
        ("LaserMix(low=-20)", "out.npz"),
        ("PolarMix(instance_classes=(10, 30))", "out.h5"),
        ("Flip(), OneOf([Mix3D(prob=1), LaserMix()]), Scale()", "out.npz"),
    ],
)
def test_semantic_kitti_is_mixed_and_read_back(tmp_path, recipe, output_name):
    scans, labels, instances = write_semantic_kitti(tmp_path / "data")
    run_mix(tmp_path / "data", "--out", tmp_path / output_name, "--recipe", recipe, "--copies", 2)
    outputs = load_arrays(tmp_path / output_name)
    assert not CLASS_ARRAYS & outputs.keys()
    assert outputs["mixed"].all()
    indices = np.cumsum([0, *map(len, scans)])[outputs["source_cloud"]] + outputs["source_point"]
    assert_array_equal(outputs["points"][:, 3], np.concatenate(scans)[indices, 3])
    assert_array_equal(outputs["label"], np.concatenate(labels)[indices])
    input_ids = np.concatenate(instances)[indices]
    assert_array_equal(outputs["instance"] == -1, input_ids == 0)
    boundaries = outputs["offsets"][1:-1]
    records = np.column_stack([outputs["instance"], outputs["source_cloud"], input_ids])
    for row in np.split(records, boundaries):
        instance_records = np.unique(row[row[:, 0] >= 0], axis=0)
        assert len(instance_records) == len(set(instance_records[:, 0])) > 3

    dataset = read_dataset(tmp_path / output_name)
    assert dataset.has_only_point_labels
    assert not dataset.statistics.ignored_arrays
    assert_array_equal(np.cumsum([*map(len, dataset.clouds)])[:-1], boundaries)
    assert_array_equal(np.concatenate(dataset.clouds), outputs["points"])
    for name in ("label", "instance"):
        assert_array_equal(np.concatenate(dataset.point_labels[name]), outputs[name])
    run_mix(tmp_path / output_name, "--out", tmp_path / "again.npz", "--recipe", recipe)


@pytest.mark.parametrize("name", ["labels", "point_labels", "segment", "seg"])
def test_archive_without_classes_keeps_its_point_labels(tmp_path, name):
    np.savez(tmp_path / "a.npz", points=POINTS, instance_ids=LABELS * 0, **{name: LABELS})
    outputs = mix_to_arrays(tmp_path / "a.npz", "Mix3D(prob=1)", "--num-points", 70)
    assert not CLASS_ARRAYS & outputs.keys()
    expected = LABELS[outputs["source_cloud"], outputs["source_point"]]
    assert_array_equal(outputs["point_labels" if name == "labels" else name], expected)
    assert_array_equal(outputs["instance_ids"], outputs["source_cloud"] != np.c_[:3])


def test_scenes_with_classes_keep_soft_labels(tmp_path):
    np.savez(tmp_path / "a.npz", points=POINTS, labels=[0, 1, 2], seg=LABELS)
    assert_array_equal(mix_to_arrays(tmp_path / "a.npz", "Mix3D(prob=1)")["labels"].max(1), 0.5)


@pytest.mark.parametrize(
    ("directories", "has_classes"), [("aaa", False), ("abc", False), ("aab", True)]
)
def test_directories_of_scenes_are_not_classes(tmp_path, directories, has_classes):
    for index, name in enumerate(directories):
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / f"data/{name}/{index}.npz", points=POINTS[index], seg=LABELS[index])
    assert ("labels" in mix_to_arrays(tmp_path / "data", "Mix3D()")) == has_classes


def test_object_method_without_classes_names_scene_methods(tmp_path):
    write_semantic_kitti(tmp_path / "data")
    with pytest.raises(InvalidInput, match=r"PatchMix.*Mix3D.*PolarMix.*LaserMix"):
        run_mix(tmp_path / "data", "--out", tmp_path / "out.npz")
    arguments = [str(tmp_path / "data"), f"--out={tmp_path}/a.png", "--recipe=MixSwap()"]
    result = CliRunner().invoke(preview, arguments)
    assert "LaserMix" in str(result.exception)
    summary = json.loads(CliRunner().invoke(inspect, [str(tmp_path / "data"), "--json"]).stdout)
    assert (summary["classes"], summary["class_names"], summary["class_counts"]) == (0, [], [])


def test_preview_of_scenes_defaults_to_scene_methods(tmp_path):
    write_semantic_kitti(tmp_path / "data")
    arguments = [str(tmp_path / "data"), f"--out={tmp_path}/a.html"]
    CliRunner().invoke(preview, arguments, catch_exceptions=False)
    page = (tmp_path / "a.html").read_text()
    assert all(f"{name}(" in page for name in ("Mix3D", "PolarMix", "LaserMix"))


def test_semantic_kitti_test_sequence_needs_no_columns(tmp_path):
    scans, _, _ = write_semantic_kitti(tmp_path)
    (tmp_path / "sequences/11/velodyne").mkdir(parents=True)
    scans[2].tofile(tmp_path / "sequences/11/velodyne/000000.bin")
    dataset = read_dataset(tmp_path)
    assert_array_equal(dataset.clouds[3], scans[2])
    assert (dataset.point_labels["label"][3] == -1).all()


def test_shapenet_part_category_is_mixed_as_objects(tmp_path):
    for directory, suffix, arrays in (("points", "pts", POINTS), ("points_label", "seg", LABELS)):
        (tmp_path / "chair" / directory).mkdir(parents=True)
        for index, array in enumerate(arrays):
            np.savetxt(tmp_path / f"chair/{directory}/{index}.{suffix}", array, "%g")
    outputs = mix_to_arrays(tmp_path / "chair", "RSMix(prob=1)")
    assert outputs["labels"].shape == (3, 1)
    assert_array_equal(outputs["seg"], LABELS[outputs["source_cloud"], outputs["source_point"]])


def test_objects_with_other_integer_arrays_are_not_scenes(tmp_path):
    np.savez(tmp_path / "a.npz", points=POINTS, triangle_index=LABELS)
    outputs = mix_to_arrays(tmp_path / "a.npz", "RSMix(prob=1)")
    expected = LABELS[outputs["source_cloud"], outputs["source_point"]]
    assert_array_equal(outputs["triangle_index"], expected)


def test_single_unlabeled_scan_is_rotated_about_its_sensor(tmp_path):
    scan = POINTS[0] + (10, 0, -2)
    np.save(tmp_path / "a.npy", scan)
    outputs = mix_to_arrays(tmp_path / "a.npy", "LaserMix()", "--copies", 2)
    assert not CLASS_ARRAYS & outputs.keys()
    assert outputs["mixed"].all()
    ranges = np.linalg.norm(scan[outputs["source_point"]], axis=-1)
    assert np.allclose(np.linalg.norm(outputs["points"], axis=-1), ranges)
    assert len(read_dataset(tmp_path / "out.npz").clouds) == 2


def test_las_classification_selects_instances_and_allows_object_methods(tmp_path):
    las = laspy.create(point_format=0)
    las.xyz, las.classification = POINTS[0], LABELS[0]
    las.write(tmp_path / "a.las")
    outputs = mix_to_arrays(tmp_path / "a.las", "PolarMix(instance_classes=(2,), swap_prob=0)")
    assert not CLASS_ARRAYS & outputs.keys()
    assert outputs["classification"][0, 50:].tolist() == [2] * 3 * (LABELS[0] == 2).sum()
    assert mix_to_arrays(tmp_path / "a.las", "PointCutMix(prob=1)")["labels"].shape == (1, 1)


def test_instance_channel_of_ply_file_is_shifted(tmp_path):
    properties = [f"property float {name}" for name in ("x", "y", "z", "instance")]
    header = "\n".join(["ply", "format ascii 1.0", "element vertex 50", *properties, "end_header"])
    np.savetxt(tmp_path / "a.ply", np.c_[POINTS[0], LABELS[0]], header=header, comments="")
    outputs = mix_to_arrays(tmp_path / "a.ply", "Mix3D(prob=1)", "--ignore-instance", 0)
    expected = np.where(np.tile(LABELS[0], 2), np.r_[LABELS[0], LABELS[0] + 4], -1)
    assert_array_equal(outputs["instance"][0], expected)
    assert_array_equal(outputs["points"][0, :, 3], expected)


def test_options_select_among_several_fields(tmp_path):
    for index in range(3):
        directory = tmp_path / f"data/train/scene{index}"
        directory.mkdir(parents=True)
        arrays = {"coord": POINTS, "segment20": LABELS, "segment200": LABELS + 10}
        for name, values in (arrays | {"instance": LABELS - 1, "inst_id": LABELS}).items():
            np.save(directory / f"{name}.npy", values[index])
    data_path, recipe = tmp_path / "data", "PolarMix(instance_classes=(12,), swap_prob=0)"
    with pytest.raises(InvalidInput, match=r"'inst_id', 'instance'.*--instance-ids"):
        mix_to_arrays(data_path, recipe)
    options = "--instance-ids", "instance"
    with pytest.raises(InvalidInput, match=r"'segment20', 'segment200'.*--point-labels"):
        mix_to_arrays(data_path, recipe, *options)
    with pytest.raises(InvalidInput, match=r"--point-labels is 'seg'.*segment20"):
        mix_to_arrays(data_path, recipe, *options, "--point-labels", "seg")
    outputs = mix_to_arrays(data_path, recipe, *options, "--point-labels", "segment200")
    assert outputs["mixed"].all()
    assert_array_equal(outputs["segment20"] + 10, outputs["segment200"])
    assert outputs["instance"].max() > outputs["inst_id"].max() == 3


@pytest.mark.slow
def test_peak_memory_is_a_fraction_of_many_scans(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(limits, "MAX_POINT_BYTES", 4 << 20)  # bounds the size of a batch
    write_semantic_kitti(tmp_path / "data", [4000] * 200)
    (tmp_path / "data/sequences/00/labels/000000.label").unlink()
    arguments = [tmp_path / "data", "--columns", 4, "--out", tmp_path / "out.h5"]
    run_mix(*arguments, "--recipe", "Mix3D()")
    tracemalloc.start()
    try:
        run_mix(*arguments, "--recipe", "Mix3D()", "--overwrite")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < (tmp_path / "out.h5").stat().st_size / 5
