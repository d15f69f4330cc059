"""`PointCloudDataset`: samples, frames, classes, workers, errors and the example that uses it."""

import pickle
import re
import sys

import laspy
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader

from pointmix import (
    InvalidInput,
    MissingExtra,
    Mix3D,
    Mixer,
    Normalize,
    PatchMix,
    Rotate,
    WithDonors,
)
from pointmix.torch import PointCloudDataset, shared_array
from pointmix_cli.commands.group import pointmix
from pointmix_runtime.shapes import generate_shapes
from tests.support import ROOT, run_command

MAP_ORIGIN = np.array([500_000, 5_400_000, 300])


@pytest.fixture
def save_archive(tmp_path):
    def save(name="data.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save


@pytest.fixture
def points():
    return np.random.default_rng(0).uniform(-1, 1, (4, 200, 3))


def write_las(path, xyz):
    header = laspy.LasHeader()
    header.scales, header.offsets = [0.001] * 3, xyz.min(0)
    data = laspy.LasData(header)
    data.xyz = xyz
    path.parent.mkdir(parents=True, exist_ok=True)
    data.write(path)


def test_sample_of_sorted_cloud_is_uniform_and_fixed(save_archive):
    path = save_archive(points=np.arange(10_000.0)[:, None].repeat(3, 1))
    dataset = PointCloudDataset(path)
    sample, label = dataset[0]
    assert (sample.shape, sample.dtype, label) == ((1024, 3), torch.float32, 0)
    assert len(sample[:, 0].unique()) == 1024
    assert np.histogram(sample[:, 0], 4, (0, 10_000))[0].min() > 200
    dataset[0][0].zero_()
    assert_array_equal(dataset[-1][0], sample)
    assert_array_equal(PointCloudDataset(path)[0][0], sample)
    assert not PointCloudDataset(path, seed=1)[0][0].equal(sample)
    assert len(list(dataset)) == 1


def test_small_clouds_repeat_evenly_without_their_padding(save_archive, points):
    points[1, 150:] = 0
    path = save_archive(points=points, labels=np.arange(4))
    counts = PointCloudDataset(path)[1][0].unique(dim=0, return_counts=True)[1]
    assert (len(counts), set(counts.tolist())) == (150, {6, 7})
    dataset = PointCloudDataset(path, num_points=None)
    assert [len(cloud) for cloud, _ in dataset] == [200, 150, 200, 200]
    assert_array_equal(dataset[0][0], points[0].astype(np.float32))


def test_map_coordinates_keep_their_precision_in_every_frame(tmp_path, points):
    xyz = (3 * points[0] + MAP_ORIGIN).round(3)
    write_las(tmp_path / "tree.las", xyz)
    translated, kept, normalized = (
        PointCloudDataset(tmp_path / "tree.las", num_points=None, frame=frame)[0][0]
        for frame in ("auto", "keep", "normalize")
    )
    assert (translated.dtype, normalized.dtype) == (torch.float32, torch.float32)
    assert_allclose(translated, xyz - np.median(xyz, 0), rtol=0, atol=1e-6)
    assert_allclose(kept, xyz, rtol=0, atol=1e-6)
    assert_allclose(normalized, Mixer(Normalize())(translated[None]).points[0], atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "origin", "is_translated"),
    [
        (1, (60, -20, 0), False),
        (80_000, (9_000, 0, 0), False),
        ((1, 1, 1e-9), (0, 0, 5), False),
        ((1e-4, 1e-4, 5), (8.5, 47.3, 400), True),
        (5_000, MAP_ORIGIN, True),
    ],
    ids=["object in a scan", "scan in millimeters", "plane", "degrees", "map tile"],
)
def test_only_map_coordinates_are_translated(save_archive, points, scale, origin, is_translated):
    xyz = points[0] * scale + origin
    xyz[7] = 0  # an outlier
    expected = xyz - np.median(xyz, 0) * is_translated
    actual = PointCloudDataset(save_archive(points=xyz), num_points=None)[0][0]
    assert_array_equal(actual, expected.astype(np.float32))


@pytest.mark.parametrize("classes", [[0, 1, 2], ["ant", "bee", "cat"]])
def test_splits_have_the_same_classes(save_archive, tmp_path, points, classes):
    save_archive("train.npz", points=points, labels=np.take(classes, [0, 1, 0, 1]))
    save_archive("test.npz", points=points, labels=np.take(classes, [2, 1, 2, 2]))
    train, test = (PointCloudDataset(tmp_path, split=split) for split in ("train", "test"))
    assert train.class_names == test.class_names == tuple(map(str, classes))
    assert (train.num_classes, train.splits) == (3, ("train", "test"))
    assert [label for _, label in test] == test.labels.tolist() == [2, 1, 2, 2]
    separate_test = PointCloudDataset(tmp_path / "test.npz", class_names=train.class_names)
    assert separate_test.labels.tolist() == [2, 1, 2, 2]


def test_soft_labels_follow_class_names(save_archive, points):
    weights = np.array([[0.25, 0.75]] * 4)
    path = save_archive(points=points, labels=weights, class_names=["cat", "ant"])
    dataset = PointCloudDataset(path, class_names=["ant", "bee", "cat"])
    assert dataset[0][1].tolist() == [0.75, 0, 0.25]
    assert dataset.labels.tolist() == [0] * 4


def test_channels_and_point_labels_follow_their_points(save_archive, points):
    normals = points / np.linalg.norm(points, axis=2, keepdims=True)
    parts = (points[..., 0] > 0).astype(np.uint8)
    path = save_archive(
        points=points, labels=[0, 0, 1, 1], normals=normals, intensity=points[..., 2], parts=parts
    )
    mixer = Mixer(Rotate(), num_classes=2)
    assert mixer.collate()(list(PointCloudDataset(path)))[0].shape == (4, 1024, 3)

    dataset = PointCloudDataset(path, num_points=64, channels="all", point_labels="parts")
    assert dataset.channel_names == ("x", "y", "z", "nx", "ny", "nz", "intensity")
    cloud, _, cloud_parts = dataset[3]
    assert_array_equal(cloud[:, 6], cloud[:, 2])
    assert torch.equal(cloud_parts, (cloud[:, 0] > 0).long())
    mixer = Mixer(Rotate(), num_classes=2, normals=dataset.normal_channels)
    batch = mixer.collate(carry=[2])([WithDonors(dataset, dataset.labels)[3]])
    assert not batch[0][0, :, 3:6].allclose(cloud[:, 3:6])

    scenes = PointCloudDataset(path, channels="intensity", point_labels="parts", class_label=False)
    assert [field.shape for field in scenes[0]] == [(1024, 4), (1024,)]
    assert scenes.normal_channels == ()


def test_stored_pickle_has_no_points(save_archive, points):
    dataset = PointCloudDataset(save_archive(points=points, labels=np.arange(4)))
    data = pickle.dumps(dataset)
    assert len(data) < 2000
    assert_array_equal(pickle.loads(data)[3][0], dataset[3][0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start_method", "is_spooled"),
    [("fork", True), ("forkserver", False), ("spawn", True)],
)
def test_workers_share_the_samples(save_archive, points, monkeypatch, start_method, is_spooled):
    if is_spooled:
        monkeypatch.setattr("pointmix_runtime.datasets.dataset.MAX_IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(shared_array, "MAX_IN_MEMORY_BYTES", 0)
    path = save_archive(points=points, labels=np.arange(4))
    dataset = PointCloudDataset(path)
    path.unlink()
    options = {"num_workers": 1, "multiprocessing_context": start_method, "timeout": 120}
    [(clouds, labels)] = DataLoader(dataset, 4, **options)
    assert_array_equal(clouds, torch.stack([cloud for cloud, _ in dataset]))
    assert labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "missing"}, "missing' does not exist"),
        ({"path": []}, "path must be"),
        ({"split": "test"}, "no test split; omit `split`"),
        ({"num_points": 0}, "num_points must be"),
        ({"frame": "unit"}, "frame must be"),
        ({"channels": ["red"]}, r"channels names \['red'\], but .*'z'"),
        ({"channels": 6}, "list of distinct names"),
        ({"point_labels": "parts"}, r"point_labels names \['parts'\]"),
        ({"class_names": ["ant"]}, "not in class_names"),
        ({"columns": "a,b"}, "columns must be"),
    ],
)
def test_invalid_arguments_are_rejected(save_archive, points, options, message):
    path = save_archive(points=points, labels=np.arange(4))
    with pytest.raises(InvalidInput, match=message):
        PointCloudDataset(**{"path": path} | options)


def test_reader_errors_name_python_arguments(save_archive, points):
    path = save_archive(points=points, labels=np.arange(4), split=["train", "test"] * 2)
    with pytest.raises(InvalidInput, match='or pass split="all"'):
        PointCloudDataset(path)


def test_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "clouds.h5").write_bytes(b"\x89HDF")
    with pytest.raises(MissingExtra, match=r"pointmix\[server\]"):
        PointCloudDataset(tmp_path / "clouds.h5")


@pytest.mark.slow
def test_every_sample_file_can_be_mixed(real_data_directory):
    paths = sorted((real_data_directory / "formats").glob("*"))
    paths = [path for path in paths if path.suffix != ".json"]
    assert len(paths) == 25
    for path in paths:
        dataset = PointCloudDataset(path, num_points=256, columns={".bin": 4}.get(path.suffix))
        mixer = Mixer([Normalize(), PatchMix(prob=1), Rotate()], num_classes=dataset.num_classes)
        clouds, _ = mixer.collate()([dataset[0], dataset[-1]])
        assert (clouds.shape, clouds.dtype) == ((2, 256, 3), torch.float32), path
        assert clouds.isfinite().all(), path


@pytest.mark.slow
def test_mixed_file_gives_soft_labels(save_archive, tmp_path, points):
    path = save_archive(points=points, labels=np.arange(4))
    arguments = ["mix", str(path), "--out", str(tmp_path / "out.npz")]
    assert CliRunner().invoke(pointmix, arguments).exit_code == 0
    [(_, labels)] = DataLoader(PointCloudDataset(tmp_path / "out.npz"), 4)
    assert (labels.amax(1) < 1).any()
    assert_array_equal(labels, np.load(tmp_path / "out.npz")["labels"])


@pytest.mark.slow
def test_example_trains_on_objects_at_map_coordinates(tmp_path, server_address):
    rng = np.random.default_rng(0)
    clouds, labels = generate_shapes(24 * 40, 128)
    for index in np.flatnonzero(labels < 5):
        xyz = clouds[index] * rng.uniform(0.5, 20) + MAP_ORIGIN + rng.uniform(-2000, 2000, 3)
        split = "train" if index < 24 * 30 else "test"
        write_las(tmp_path / f"class_{labels[index]}/{split}/{index}.las", xyz)
    options = ["--address", server_address, "--epochs", 12, "--points", 128]
    result = run_command(sys.executable, ROOT / "examples/train_pytorch.py", tmp_path, *options)
    assert "holding out" not in result.stdout
    assert "MixWarning" not in result.stderr
    assert float(re.search(r"accuracy ([\d.]+)%", result.stdout)[1]) > 85


@pytest.mark.parametrize("class_label", [True, False])
def test_point_labels_are_mixed_without_arguments(
    save_archive, make_remote_mixer, points, class_label
):
    path = save_archive(points=points, labels=[0, 0, 1, 1], parts=np.int64(points[..., 0] > 0))
    dataset = PointCloudDataset(path, num_points=64, point_labels="parts", class_label=class_label)
    mixer = make_remote_mixer(Mix3D(prob=1, frame="keep"), num_classes=2, num_points=100)
    mixed_points, *labels, parts = mixer.collate()(list(dataset))
    assert [label.shape for label in labels] == [(4, 2)] * class_label
    assert_array_equal(parts, mixed_points[..., 0] > 0)


def test_all_channels_omit_point_labels(tmp_path, points):
    data = laspy.create(point_format=0)
    data.xyz, data.intensity, data.classification = points[0], np.arange(200), np.arange(200) % 5
    data.write(path := tmp_path / "scan.las")
    dataset = PointCloudDataset(path, channels="all", point_labels="classification")
    assert dataset.channel_names == ("x", "y", "z", "intensity")
    assert PointCloudDataset(path, channels="all").channel_names == dataset.channel_names
    cloud, _, segment = PointCloudDataset(
        path, channels="classification", point_labels="classification"
    )[0]
    assert_array_equal(cloud[:, 3], segment)
