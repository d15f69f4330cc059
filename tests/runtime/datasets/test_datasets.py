"""Tests of reading datasets: archives, directory layouts, classes and splits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import dataset as dataset_module
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.system.atomic_write import write_atomically
from tests.runtime.datasets.dataset_files import (
    POINTS,
    get_classes_by_file,
    write_clouds,
    write_hdf5,
)


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{split}/{index}.xyz",
        "{split}/{label}/{index}.XYZ",
        "pc_{split}/{label}/{index}.xyz",
        "{label}/{split}set/{index}.xyz",
        "{label}/{split}/more/{index}.xyz",
    ],
)
def test_splits_are_merged_only_on_request(tmp_path, layout):
    files = [("bed", "train"), ("sofa", "train"), ("sofa", "test")]
    names = [
        layout.format(label=label, split=split, index=index)
        for index, (label, split) in enumerate(files)
    ]
    write_clouds(tmp_path, *names)
    assert get_classes_by_file(read_dataset(tmp_path)) == {0: "bed", 1: "sofa"}
    merged_dataset = read_dataset(tmp_path, split="all")
    assert get_classes_by_file(merged_dataset) == {0: "bed", 1: "sofa", 2: "sofa"}
    test_dataset = read_dataset(tmp_path, split="test")
    assert (test_dataset.labels.tolist(), test_dataset.class_names) == ([1], ("bed", "sofa"))
    with pytest.raises(InvalidInput, match="no val split"):
        read_dataset(tmp_path, split="val")


def test_class_named_train_is_not_a_split(tmp_path):
    write_clouds(tmp_path / "a", "bus/0.xyz", "train/1.xyz")
    assert get_classes_by_file(read_dataset(tmp_path / "a")) == {0: "bus", 1: "train"}
    write_clouds(tmp_path / "b", "bus/train/0.xyz", "train/train/1.xyz", "train/test/2.xyz")
    assert get_classes_by_file(read_dataset(tmp_path / "b")) == {0: "bus", 1: "train"}
    write_clouds(tmp_path / "c", "train/bus/0.xyz", "train/train/1.xyz", "test/train/2.xyz")
    assert get_classes_by_file(read_dataset(tmp_path / "c")) == {0: "bus", 1: "train"}


@pytest.mark.parametrize("split_directory", ["", "train/"])
def test_parent_of_dataset_directory_is_rejected(tmp_path, split_directory):
    write_clouds(
        tmp_path, f"ModelNet/bed/{split_directory}0.xyz", f"ModelNet/sofa/{split_directory}1.xyz"
    )
    with pytest.raises(InvalidInput, match=r"try .*ModelNet"):
        read_dataset(tmp_path)


def test_system_files_are_skipped_and_other_files_are_reported(tmp_path, caplog):
    system_files = [
        ".DS_Store",
        "bed/._0.xyz",
        "bed/Thumbs.db",
        "__MACOSX/bed/0.xyz",
        ".git/a/b.txt",
    ]
    write_clouds(tmp_path, "bed/0.xyz", "sofa/1.xyz", "README.txt", "sofa/2.png", *system_files)
    (tmp_path / "bed/loop").symlink_to(tmp_path)
    dataset = read_dataset(tmp_path)
    assert get_classes_by_file(dataset) == {0: "bed", 1: "sofa"}
    assert dataset.listing.ignored_files == ["README.txt", "sofa/2.png"]
    assert "sofa/2.png" in caplog.text
    (tmp_path / "sofa/broken.ply").write_text("oops")
    with pytest.raises(InvalidInput, match=r"broken\.ply"):
        read_dataset(tmp_path)


def test_temporary_directory_of_atomic_write_is_skipped(tmp_path):
    write_clouds(tmp_path, "bed/0.xyz", "sofa/1.xyz")
    for directory in (tmp_path, tmp_path / "bed"):
        with write_atomically(directory / "new.xyz") as temporary_path:
            temporary_path.write_text("9 0.5 0\n")
            dataset = read_dataset(tmp_path)
        assert get_classes_by_file(dataset) == {0: "bed", 1: "sofa"}
        assert dataset.listing.ignored_files == []
        (directory / "new.xyz").unlink()


def test_classes_of_files_without_class_directories(tmp_path):
    write_clouds(tmp_path / "scans", "a.xyz", "b.xyz")
    assert get_classes_by_file(read_dataset(tmp_path / "scans")) == {0: "scans", 1: "scans"}
    paths = sorted(tmp_path.glob("scans/*"))
    assert get_classes_by_file(read_dataset(*paths)) == {0: "a.xyz", 1: "b.xyz"}


@pytest.mark.parametrize("max_bytes", [0, 1 << 20])
def test_channels_of_only_some_files_are_kept(tmp_path, monkeypatch, caplog, max_bytes):
    monkeypatch.setattr(dataset_module, "MAX_IN_MEMORY_BYTES", max_bytes)
    (tmp_path / "a.csv").write_text("x,y,z,red,intensity\n1,2,3,4,5\n")
    (tmp_path / "b.csv").write_text("intensity,x,y,z\n9,6,7,8\n")
    dataset = read_dataset(tmp_path)
    assert dataset.channel_names == ("x", "y", "z", "red", "intensity")
    assert_array_equal(dataset.clouds, [[[1, 2, 3, 4, 5]], [[6, 7, 8, 0, 9]]])
    assert "['red']" in caplog.text


def test_normals_without_negative_components_are_recognized_from_other_files(tmp_path):
    for name, normal in (("floor", [0, 0, 1]), ("ceiling", [0, 0, -1])):
        np.save(tmp_path / f"{name}.npy", np.hstack([POINTS[0], np.tile(normal, (9, 1))]))
    dataset = read_dataset(tmp_path)
    assert dataset.channel_names == ("x", "y", "z", "nx", "ny", "nz")
    assert [cloud[0, 5] for cloud in dataset.clouds] == [-1, 1]


@pytest.mark.parametrize("shape", [(48, 62), (2, 300, 256)])
def test_up_to_256_channels_are_kept(tmp_path, shape):
    points = np.random.default_rng(0).random(shape)
    np.save(tmp_path / "a.npy", points)
    assert_array_equal(np.reshape(read_dataset(tmp_path / "a.npy").clouds, shape), points)


def test_more_than_256_channels_are_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((300, 257)))
    np.savez(tmp_path / "a.npz", points=np.ones((300, 3)), features=np.ones((300, 254)))
    for path in tmp_path.iterdir():
        with pytest.raises(InvalidInput, match=r"3 to 256 channels.* got 257"):
            read_dataset(path)


@pytest.mark.parametrize("shape", [(3, 200), (6, 128), (9, 1024), (1, 150), (5, 3, 8), (5, 6, 128)])
def test_points_in_columns_are_rejected(tmp_path, shape):
    points = np.random.default_rng(0).random(shape)
    np.save(tmp_path / "a.npy", points)
    np.savez(tmp_path / "a.npz", points=points, labels=range(5))
    if points.ndim == 2:
        np.savetxt(tmp_path / "a.txt", points)
    for path in tmp_path.iterdir():
        with pytest.raises(InvalidInput, match="Put channels last"):
            read_dataset(path)


def test_modelnet_hdf5_layout_is_read(tmp_path):
    for name, indices in (("train0", [0, 1]), ("train1", [2]), ("test0", [3])):
        arrays = {
            "data": POINTS[indices],
            "normal": -POINTS[indices],
            "label": np.uint8(indices)[:, None],
        }
        write_hdf5(tmp_path / f"ply_data_{name}.h5", **arrays)
    (tmp_path / "shape_names.txt").write_text("a\nb\nc\nd\n")
    (tmp_path / "train_files.txt").write_text("data/ply_data_train0.h5\n")
    dataset = read_dataset(tmp_path)
    assert_array_equal(dataset.clouds, np.dstack([POINTS, -POINTS])[:3])
    assert (dataset.labels.tolist(), dataset.class_names) == ([0, 1, 2], ("a", "b", "c", "d"))
    assert dataset.normal_channel_indices == (3, 4, 5)
    assert read_dataset(tmp_path, split="test").labels.tolist() == [3]
    assert read_dataset(tmp_path / "ply_data_test0.h5").class_names == dataset.class_names


def test_scanobjectnn_variants_are_not_merged(tmp_path):
    arrays = {"data": POINTS, "label": np.arange(4), "mask": np.zeros((4, 9))}
    write_hdf5(tmp_path / "training_objectdataset.h5", **arrays)
    write_hdf5(tmp_path / "test_objectdataset.h5", **arrays)
    assert_array_equal(read_dataset(tmp_path).clouds, POINTS)
    write_hdf5(tmp_path / "training_objectdataset_augmentedrot_scale75.h5", **arrays)
    with pytest.raises(InvalidInput, match="several train sets"):
        read_dataset(tmp_path)


def test_archive_with_one_array_per_split_is_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", train_points=POINTS, test_points=POINTS)
    with pytest.raises(InvalidInput, match=r"got .*test_points"):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("labels", "expected_labels", "expected_names"),
    [
        ([2.0, 0, 0, 1], [2, 0, 0, 1], ("0", "1", "2")),
        (["b", "a", "a", "b"], [1, 0, 0, 1], ("a", "b")),
        ([b"10", b"2", b"1.0", b" 2"], [10, 2, 1, 2], tuple(map(str, range(11)))),
        (["03001627", "02691156"] * 2, [1, 0, 1, 0], ("02691156", "03001627")),
        ([True, False, False, True], [1, 0, 0, 1], ("0", "1")),
        ([[1, 0, 0, 1]], [1, 0, 0, 1], ("0", "1")),
        (np.eye(9)[:4], [0, 1, 2, 3], tuple("012345678")),
        (np.eye(2)[[1, 0, 0, 1]], [1, 0, 0, 1], ("0", "1")),
    ],
)
def test_labels_are_converted_to_class_indices(tmp_path, labels, expected_labels, expected_names):
    np.savez(tmp_path / "a.npz", points=POINTS.astype(np.float16), labels=labels)
    dataset = read_dataset(tmp_path / "a.npz")
    assert (dataset.labels.tolist(), dataset.class_names) == (expected_labels, expected_names)
    assert dataset.clouds[0].dtype == np.float32


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"labels": [0, -1, 0, 0]}, "cloud 1 has label -1"),
        ({"labels": [0, 0.5, 0, 0]}, "cloud 1 has label 0.5"),
        ({"labels": [0, 0, 0, 10**12]}, "cloud 3 has label"),
        ({"labels": ["0", "-1", "0", "0"]}, "cloud 1 has label -1"),
        ({"labels": ["a", "", "a", "a"]}, "cloud 1 has an empty label"),
        ({"class_names": list("abc")}, "label 3, but there are only 3 class names"),
        ({"labels": [1, 2, 3, 4], "class_names": list("abc")}, "label 4, but there are only 3"),
        ({"labels": np.eye(4), "class_names": list("abc")}, "only 3 class names"),
        ({"labels": list("abbB"), "class_names": list("ab")}, r"labels \['B'\], which are not"),
        ({"channels": list("xyzi")}, "must name the 3 values"),
        ({"points": POINTS.swapaxes(1, 2)}, "channels last"),
        ({"points": POINTS[0], "offsets": [0, 5, 4, 7, 9]}, "offsets"),
        ({"pointmix_format": 2}, "format version is 2"),
    ],
)
def test_invalid_archive_is_rejected(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **{"points": POINTS, "labels": np.arange(4)} | arrays)
    with pytest.raises(InvalidInput, match=cause):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("labels", "class_names"),
    [
        ([1, 2, 3, 3], "abc"),
        ([[1.0], [2.0], [3.0], [3.0]], "abc"),
        (["0", "1", "2", "2"], "abc"),
        ([b"1", b"2.0", b"3", b"3"], "abc"),
        (["c", "b", "a", "a"], "cba"),
        (["2", "1", "0", "0"], "210"),
        ([5, 7, 9, 9], "579"),
    ],
)
def test_labels_are_matched_to_class_names(tmp_path, labels, class_names):
    np.savez(tmp_path / "a.npz", points=POINTS, labels=labels, class_names=list(class_names))
    dataset = read_dataset(tmp_path / "a.npz")
    assert (dataset.labels.tolist(), dataset.class_names) == ([0, 1, 2, 2], tuple(class_names))


@pytest.mark.parametrize(
    ("train_labels", "test_labels", "stored_names"),
    [([1, 2, 3], [2], "a\nb\nc\n"), ([0, 1, 2], [1], "a\nb\nc\n"), (list("abc"), ["b"], "")],
)
def test_class_indices_agree_between_splits(tmp_path, train_labels, test_labels, stored_names):
    np.savez(tmp_path / "train0.npz", points=POINTS[:2], labels=train_labels[:2])
    np.savez(tmp_path / "train1.npz", points=POINTS[:1], labels=train_labels[2:])
    np.savez(tmp_path / "test0.npz", points=POINTS[:1], labels=test_labels)
    (tmp_path / "shape_names.txt").write_text(stored_names)
    for split, expected_labels in (("train", [0, 1, 2]), ("test", [1])):
        dataset = read_dataset(tmp_path, split=split)
        assert (dataset.labels.tolist(), dataset.class_names) == (expected_labels, ("a", "b", "c"))


def test_names_in_one_file_and_numbers_in_another_are_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", points=POINTS, labels=list("abab"))
    np.savez(tmp_path / "b.npz", points=POINTS, labels=[0, 1, 0, 1])
    with pytest.raises(InvalidInput, match=r"'b.npz' are numbers, but those of 'a.npz' are names"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("directory", ["", "samples"])
@pytest.mark.parametrize(
    "labels", [[1, 0, 1], [[1], [0], [1]], ["b", "a", "b"], np.eye(2)[[1, 0, 1]]]
)
def test_single_cloud_archives_keep_their_labels(tmp_path, directory, labels):
    (tmp_path / directory).mkdir(exist_ok=True)
    for index, label in enumerate(labels):
        np.savez(tmp_path / directory / f"{index}.npz", points=POINTS[index], label=label)
    assert read_dataset(tmp_path).labels.tolist() == [1, 0, 1]


def test_labels_must_agree_with_class_directories(tmp_path):
    for name, label in (("bed/0", 7), ("bed/1", 7), ("sofa/0", 3)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / name, points=POINTS[0], label=label)
    dataset = read_dataset(tmp_path)
    assert (dataset.labels.tolist(), dataset.class_names) == ([0, 0, 1], ("bed", "sofa"))
    np.savez(tmp_path / "bed/2", points=POINTS[0], label=3)
    with pytest.raises(InvalidInput, match=r"'bed', whose clouds have the labels \['3', '7'\]"):
        read_dataset(tmp_path)


def test_clouds_past_memory_limit_are_memory_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "MAX_IN_MEMORY_BYTES", POINTS[0].nbytes)
    np.savez(tmp_path / "a.npz", points=POINTS, labels=np.arange(4))
    clouds = read_dataset(tmp_path / "a.npz").clouds
    assert_array_equal(clouds, POINTS)
    assert [cloud.flags.owndata for cloud in clouds] == [True, False, False, False]


def test_label_files_of_a_relative_directory_are_not_reported_as_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("velodyne", "labels"):
        (tmp_path / "scans" / directory).mkdir(parents=True)
    np.ones((5, 4), np.float32).tofile("scans/velodyne/0.bin")
    np.arange(5, dtype=np.uint32).tofile("scans/labels/0.label")
    dataset = read_dataset("scans")
    assert dataset.point_labels["label"][0].tolist() == [0, 1, 2, 3, 4]
    assert dataset.listing.ignored_files == []
