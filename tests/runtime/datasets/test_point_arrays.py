"""Tests of per-point labels and channels in archives, scene directories and label files."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from pointmix_cli.commands.inspect import inspect
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import dataset as dataset_module
from pointmix_runtime.datasets import read_dataset
from tests.runtime.datasets.dataset_files import POINTS, write_hdf5

PARTS = np.arange(36, dtype=np.uint8).reshape(4, 9) % 5
NORMALS = POINTS / np.linalg.norm(POINTS, axis=2, keepdims=True)
COLORS = np.arange(108, dtype=np.uint8).reshape(4, 9, 3)
STANDARD_CHANNELS = ("x", "y", "z", "nx", "ny", "nz", "red", "green", "blue")


@pytest.fixture(params=["npz", "h5"])
def read_arrays(request, tmp_path):
    """A function that writes its keyword arguments to an archive, and reads it as a dataset."""
    path = tmp_path / f"a.{request.param}"

    def read(**arrays):
        (np.savez if request.param == "npz" else write_hdf5)(path, **arrays)
        return read_dataset(path)

    return read


def write_scene(directory, index=0, **arrays):
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in {"coord": POINTS, "color": COLORS, "normal": NORMALS, **arrays}.items():
        np.save(directory / name, array[index])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("parts", PARTS),
        ("label", PARTS),
        ("labels", PARTS[..., None]),
        ("label_seg", PARTS.astype(np.int64)),
        ("mask", PARTS.astype(np.float32)),
        ("segment", PARTS.astype("S")),
        ("material", PARTS),
    ],
)
def test_point_labels_keep_their_name(read_arrays, name, values):
    for class_labels in ({}, {"category": [1, 0, 1, 1]}):
        dataset = read_arrays(data=POINTS, **class_labels, **{name: values})
        assert list(dataset.point_labels) == [name]
        assert_array_equal(dataset.point_labels[name], PARTS)
        assert dataset.point_labels[name][0].dtype.kind in "iu"
        assert dataset.labels.tolist() == class_labels.get("category", [0] * 4)
        assert_array_equal(dataset.clouds, POINTS)


@pytest.mark.parametrize("max_bytes", [0, 120, 1 << 20])
def test_point_labels_stay_aligned_when_points_are_dropped(read_arrays, monkeypatch, max_bytes):
    monkeypatch.setattr(dataset_module, "MAX_IN_MEMORY_BYTES", max_bytes)
    points = np.arange(36.0)[:, None].repeat(3, 1)
    points[[0, 20], 1] = np.nan
    dataset = read_arrays(points=points, offsets=[0, 4, 30, 36], labels=[0, 1, 0], pid=range(36))
    assert [len(cloud) for cloud in dataset.clouds] == [3, 25, 6]
    for cloud, labels in zip(dataset.clouds, dataset.point_labels["pid"], strict=True):
        assert_array_equal(labels, cloud[:, 0])


@pytest.mark.parametrize(
    "arrays",
    [
        {"normals": NORMALS, "colors": COLORS},
        {"nor": NORMALS, "rgb": COLORS},
        {"vertex_normals": NORMALS, "Colour": COLORS},
        {"points": np.dstack([POINTS, NORMALS]), "color": COLORS},
    ],
)
def test_normals_and_colors_become_channels(read_arrays, arrays):
    dataset = read_arrays(**{"points": POINTS, "labels": range(4)} | arrays)
    assert (dataset.channel_names, dataset.point_labels) == (STANDARD_CHANNELS, {})
    assert_array_equal(dataset.clouds, np.dstack([POINTS, NORMALS, COLORS]))


def test_other_per_point_arrays_become_channels(read_arrays):
    dataset = read_arrays(
        points=POINTS[0], n=NORMALS[0], intensity=PARTS[0], mask=PARTS[0] / 8, uv=COLORS[0, :, :2]
    )
    assert dataset.channel_names[3:] == ("intensity", "mask", "nx", "ny", "nz", "uv_0", "uv_1")
    expected = np.column_stack([POINTS[0], PARTS[0], PARTS[0] / 8, NORMALS[0], COLORS[0, :, :2]])
    assert_array_equal(dataset.clouds[0], expected)


@pytest.mark.parametrize("name", ["data_num", "lengths"])
def test_padding_is_removed(read_arrays, name):
    dataset = read_arrays(data=POINTS, label_seg=PARTS, **{name: [9, 5, 1, 7]})
    for index, count in enumerate([9, 5, 1, 7]):
        assert_array_equal(dataset.clouds[index], POINTS[index, :count])
        assert_array_equal(dataset.point_labels["label_seg"][index], PARTS[index, :count])
    assert not dataset.statistics.ignored_arrays


@pytest.mark.parametrize(
    "arrays",
    [
        {"classes": np.full(40, b"a")},
        {"colors": np.ones((40, 3))},
        {"notes": np.full((4, 9), b"a")},
        {"test_points": POINTS},
        {"num_points": [9, 5, 5000, 7]},
    ],
)
def test_other_arrays_are_ignored(read_arrays, arrays):
    dataset = read_arrays(points=POINTS, labels=range(4), **arrays)
    assert_array_equal(dataset.clouds, POINTS)
    assert dataset.statistics.ignored_arrays == set(arrays)


def test_coordinates_are_first_unless_named_otherwise(read_arrays):
    dataset = read_arrays(pos=POINTS[0], y=POINTS[1, :, 0], channels=[b"a", b"b", b"c"])
    assert dataset.channel_names == ("x", "y", "z", "y_0")
    assert_array_equal(dataset.clouds[0], np.column_stack([POINTS[0], POINTS[1, :, 0]]))


def test_named_channels_get_standard_names_and_order(read_arrays):
    names = np.array(["normal_x", "normal_y", "normal_z", "X", "Y", "Z"], "S")
    dataset = read_arrays(points=np.hstack([NORMALS[0], POINTS[0]]), channels=names)
    assert dataset.channel_names == STANDARD_CHANNELS[:6]
    assert_array_equal(dataset.clouds[0], np.hstack([POINTS[0], NORMALS[0]]))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"labels": range(4), "parts": PARTS[:, 1:]}, r"`parts` .* the shape \(4, 8\)"),
        ({"labels": range(4), "normal": NORMALS.swapaxes(1, 2)}, r"`normal` .* \(4, 3, 9\)"),
        ({"parts": np.full((4, 9), b"leg")}, "`parts` has text"),
        ({"normal": NORMALS}, "expected an array `labels`"),
    ],
)
def test_invalid_point_arrays_are_rejected(read_arrays, arrays, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_arrays(points=POINTS, **arrays)


def test_provenance_of_mixed_file_is_not_read_as_labels(read_arrays):
    provenance = dict.fromkeys(
        ["source_cloud", "source_point", "blend_cloud", "blend_point"], PARTS
    )
    dataset = read_arrays(
        pointmix_format=1,
        points=POINTS,
        labels=np.eye(9)[:4],
        label=PARTS + 1,
        point_label_names=[b"label"],
        **provenance,
    )
    assert list(dataset.point_labels) == ["label"]
    assert_array_equal(dataset.point_labels["label"], PARTS + 1)
    assert (dataset.weights.shape, dataset.statistics.ignored_arrays) == ((4, 9), set())


def test_inspect_reports_point_labels_and_ignored_arrays(tmp_path, caplog):
    path = tmp_path / "a.npz"
    np.savez(path, points=POINTS, parts=PARTS, part_names=["leg"], settings={"pickled": True})
    summary = json.loads(CliRunner().invoke(inspect, [str(path), "--json"]).stdout)
    assert summary["point_labels"] == ["parts"]
    assert summary["ignored_arrays"] == ["part_names", "settings"]
    assert "['part_names', 'settings']" in caplog.text
    assert "point labels   ['parts']" in CliRunner().invoke(inspect, [str(path)]).stdout


def test_scene_directory_is_one_cloud(tmp_path):
    write_scene(tmp_path / "room", segment20=PARTS, instance=-COLORS[..., :1].astype(np.int16))
    np.save(tmp_path / "room/strength.npy", POINTS[1, :, :1])
    for paths in ([tmp_path / "room"], [tmp_path], sorted(tmp_path.glob("room/*"))):
        dataset = read_dataset(*paths)
        assert (dataset.ids, dataset.listing.ignored_files) == (("room",), [])
        assert dataset.channel_names == (*STANDARD_CHANNELS, "strength")
        expected_cloud = np.hstack([POINTS[0], NORMALS[0], COLORS[0], POINTS[1, :, :1]])
        assert_array_equal(dataset.clouds, [expected_cloud])
        assert list(dataset.point_labels) == ["instance", "segment20"]
        assert_array_equal(dataset.point_labels["segment20"], PARTS[:1])
    np.save(tmp_path / "room/segment20.npy", PARTS[0, 1:])
    with pytest.raises(InvalidInput, match=r"room.*`segment20`"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("directories", [("train", "test"), ("", ""), ("scans", "scans")])
def test_scenes_are_split_by_directories_or_lists(tmp_path, directories):
    write_scene(tmp_path / directories[0] / "a", 0, segment=PARTS)
    write_scene(tmp_path / directories[0] / "b", 1, segment=PARTS)
    write_scene(tmp_path / directories[1] / "c", 2)
    if "train" not in directories:
        (tmp_path / "scannetv2_train.txt").write_text("a\nb\n")
        (tmp_path / "scannetv2_test.txt").write_text("c\n")
    dataset = read_dataset(tmp_path)
    assert_array_equal([cloud[:, :3] for cloud in dataset.clouds], POINTS[:2])
    assert len(dataset.class_names) == 1
    dataset = read_dataset(tmp_path, split="all")
    labels = dict(zip(dataset.ids, dataset.point_labels["segment"], strict=True))
    actual = [labels[name] for name in sorted(labels, key=lambda name: name[-1])]
    assert_array_equal(actual, np.int16([*PARTS[:2], [-1] * 9]), strict=True)


def test_directory_of_arrays_is_read_like_an_archive(tmp_path):
    for split, labels in (("train", [0, 1, 1, 0]), ("test", [1, 1, 1, 1])):
        (tmp_path / split).mkdir()
        np.save(tmp_path / split / "points.npy", POINTS)
        np.save(tmp_path / split / "labels.npy", labels)
    assert read_dataset(tmp_path).labels.tolist() == [0, 1, 1, 0]


def test_shapenet_part_label_files_are_read(tmp_path):
    for directory in ("points", "points_label"):
        (tmp_path / "02691156" / directory).mkdir(parents=True)
    np.savetxt(tmp_path / "02691156/points/a.pts", POINTS[0])
    np.savetxt(tmp_path / "02691156/points_label/a.seg", PARTS[0], "%d")
    dataset = read_dataset(tmp_path)
    assert_array_equal(dataset.point_labels["seg"], PARTS[:1])
    assert (dataset.class_names, dataset.listing.ignored_files) == (("02691156",), [])
    np.savetxt(tmp_path / "02691156/points_label/a.seg", PARTS[0, 1:], "%d")
    with pytest.raises(InvalidInput, match=r"a.seg' has 8 labels.* 9 points"):
        read_dataset(tmp_path)


def test_semantic_kitti_label_files_are_read(tmp_path):
    for directory in ("velodyne", "labels"):
        (tmp_path / "00" / directory).mkdir(parents=True)
    np.ones((9, 4), "<f4").tofile(tmp_path / "00/velodyne/000000.bin")
    (PARTS[1].astype("<u4") << 16 | PARTS[0]).tofile(tmp_path / "00/labels/000000.label")
    np.savetxt(tmp_path / "00/poses.txt", np.ones((20, 12)))
    (tmp_path / "00/voxels").mkdir()
    (tmp_path / "00/voxels/000000.bin").write_bytes(bytes(64))
    dataset = read_dataset(tmp_path)
    assert dataset.has_only_point_labels
    assert_array_equal(dataset.point_labels["label"], PARTS[:1])
    assert (PARTS[1] == 0).any()
    assert_array_equal(
        dataset.point_labels["instance"], [np.where(PARTS[1], PARTS[1], np.int8(-1))]
    )
    np.ones((9, 8), "<f4").tofile(tmp_path / "00/velodyne/000000.bin")
    with pytest.raises(InvalidInput, match=r"9 labels.* 18 points"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("name", ["label", "scalar_classification", "instance_id"])
def test_label_channel_is_also_a_point_label(tmp_path, name):
    rows = ["0,0,0,7,1,0.5", "nan,0,0,8,2,1", "1,0,0,nan,3,1", "2,0,0,255,4,1"]
    (tmp_path / "a.csv").write_text("\n".join([f"x,y,z,{name},ring,mask", *rows]))
    dataset = read_dataset(tmp_path / "a.csv")
    assert dataset.channel_names == ("x", "y", "z", name, "ring", "mask")
    assert list(dataset.point_labels) == [name]
    assert dataset.point_labels[name][0].tolist() == [7, -1, 255]
    assert not dataset.has_classes
    assert not dataset.has_only_point_labels
