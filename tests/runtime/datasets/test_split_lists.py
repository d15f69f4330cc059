"""Tests of split lists: their formats and locations, and how their names match files."""

import json

import numpy as np
import pytest

from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import read_dataset
from tests.runtime.datasets.dataset_files import (
    POINTS,
    get_classes_by_file,
    write_clouds,
    write_hdf5,
)

# Files 0 and 1 are for training. Each stem is in one class's training set and the other's test set.
EQUAL_STEMS = ("bed/01.txt", "sofa/02.txt", "bed/02.txt", "sofa/01.txt")
TRAIN_NAMES, TEST_NAMES = ["bed/01", "sofa/02"], ["bed/02", "sofa/01"]
RECORDS = [
    {"id": name[-2:], "class": name[:-3], "split": split}
    for split, names in (("train", TRAIN_NAMES), ("test", TEST_NAMES))
    for name in names
]


def write_lists(root, lists):
    """Write each list: text as it is, and other values as JSON."""
    for name, content in lists.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (root / name).write_bytes(text.encode())


def format_lists(file_name, line):
    """Return a train list and a test list, with each class and stem formatted by `line`."""
    return {
        file_name.format(split): "".join(line.format(*name.split("/")) for name in names)
        for split, names in (("train", TRAIN_NAMES), ("test", TEST_NAMES))
    }


def format_table(header, line):
    return header + "".join(line.format(index, **record) for index, record in enumerate(RECORDS))


def assert_splits(root, first_class="bed", second_class="sofa"):
    assert get_classes_by_file(read_dataset(root)) == {0: first_class, 1: second_class}
    test_dataset = read_dataset(root, split="test")
    assert get_classes_by_file(test_dataset) == {2: first_class, 3: second_class}


@pytest.mark.parametrize(
    "lists",
    [
        format_lists("{}.txt", "{}/{}.txt\n"),
        format_lists("scannetv2_{}.txt", "{}/{}\n"),
        format_lists("{}_files.txt", ".\\{}\\{}.TXT\r\n"),
        format_lists("splits/{}.txt", "/home/user/data/{}/{}.off\n"),
        format_lists("meta/v1/{}ing.lst", "# comment\n\n{}/{}\n"),
        format_lists("{}List.txt", "{}/{}\n"),
        format_lists("{}", "{}/{}\n"),
        {**format_lists("{}.txt", "{}/{}\n"), "val.txt": ""},
        format_lists("splits/{}/names.txt", "{}/{}\n"),
        format_lists("{}.txt", "{}/{} "),
        format_lists("{}.txt", "{}/{}.txt 01\n"),
        format_lists("{}.txt", "{1} {0}\n"),
        format_lists("{}.txt", "{}-{}.npy\n"),
        format_lists("{}.csv", '"{}/{}.txt",0\n'),
        format_lists("{}.jsonl", '{{"path": "{}/{}.txt"}}\n'),
        {
            "bed/train.txt": "01",
            "bed/test.txt": "02",
            "sofa/train.txt": "02",
            "sofa/test.txt": "01",
        },
        {
            "bed_train.txt": "01",
            "bed_test.txt": "02",
            "sofa_train.txt": "02",
            "sofa_test.txt": "01",
        },
        {"trainval.txt": "bed/01\nsofa/02", "test.txt": "bed/02\nsofa/01"},
        {"lists/train.json": TRAIN_NAMES, "lists/test.json": TEST_NAMES},
        {"train.json": [[name, 0] for name in TRAIN_NAMES], "test.json": {"files": TEST_NAMES}},
        {"train_test_split.json": {"train": TRAIN_NAMES, "test": TEST_NAMES}},
        {"splits.json": dict.fromkeys(TRAIN_NAMES, "train") | dict.fromkeys(TEST_NAMES, "test")},
        {"a.json": {"train": {"bed": ["01"], "sofa": ["02"]}, "test_ids": TEST_NAMES}},
        {
            "ShapeNet.json": [
                {"taxonomy_id": "bed", "train": ["01"], "test": ["02"]},
                {"taxonomy_id": "sofa", "train": ["02"], "test": ["01"]},
            ]
        },
        {"metadata.json": RECORDS},
        {"metadata.csv": format_table("\ufeff,id,class,split\n", "{},{id},{class},{split}\n")},
        {"meta/a.csv": format_table("a;b;c;path;fold\n", "1;2,5;3;{class}/{id}.txt;{split}\n")},
        {"index.txt": format_table("", "{class}/{id} {split}\n")},
    ],
)
def test_lists_distinguish_equal_stems(tmp_path, caplog, lists):
    write_lists(write_clouds(tmp_path, *EQUAL_STEMS), lists)
    assert_splits(tmp_path)
    assert read_dataset(tmp_path).class_names == ("bed", "sofa")
    assert not caplog.text


@pytest.mark.parametrize(
    ("file_name", "line", "expected_classes"),
    [
        ("{0}/{0}_{1}.txt", "{0}_{1}", ("bed", "sofa")),
        ("{0}/{0} no. {1}.xyz", "{0} no. {1}", ("bed", "sofa")),
        ("{0}/points/{1}.pts", "shape_data/{0}/{1}", ("bed", "sofa")),
        ("data/{0}/{1}.xyz", "{0}/{1}", ("bed", "sofa")),
        ("{0}/{1}/models/model.xyz", "{0}/{1}", ("bed", "sofa")),
        ("{0}{1}.txt", "{0}{1}.txt", ("root", "root")),
        ("clouds/{0}{1}.txt", "{0}{1}", ("clouds", "clouds")),
    ],
)
def test_lists_apply_to_each_layout(tmp_path, file_name, line, expected_classes):
    names = [file_name.format(*name.split("/")) for name in TRAIN_NAMES + TEST_NAMES]
    root = write_clouds(tmp_path / "root", *names)
    write_lists(root, format_lists("{}.txt", line + "\n"))
    assert_splits(root, *expected_classes)


def test_shapenet55_classes_come_from_file_names(tmp_path):
    names = ["02691156-a1.npy", "03001627-b2.npy", "02691156-c3.npy", "03001627-d4.npy"]
    (tmp_path / "shapenet_pc").mkdir()
    for index, name in enumerate(names):
        np.save(tmp_path / "shapenet_pc" / name, np.full((5, 3), index))
    lists = {"train.txt": "\n".join(names[:2]), "test.txt": "\n".join(names[2:])}
    write_lists(tmp_path / "ShapeNet-55", lists)
    assert_splits(tmp_path, "02691156", "03001627")


def test_table_gives_classes_to_files_without_class_directories(tmp_path):
    write_clouds(tmp_path, "a.txt", "b.txt", "c.txt", "d.txt")
    table = "file,label,split\na,bed,train\nb,sofa,Train\nc,bed,test\nd,sofa,test\n"
    write_lists(tmp_path, {"metadata.csv": table})
    assert_splits(tmp_path)


def test_scanobjectnn_directory_is_read(tmp_path):
    for index, name in enumerate(["bed/0_1", "sofa/0_2", "bed/1_1", "sofa/1_2"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.float32([2, *[index] * 22]).tofile(tmp_path / f"{name}.bin")
        for suffix in ("_indices.bin", "_part.bin"):
            np.float32([2, 0, 1]).tofile(tmp_path / f"{name}{suffix}")
    lines = "0_1.bin\t10\n0_2.bin\t13\n1_1.bin\t10\tt\n1_2.bin\t13\tt\n"
    write_lists(tmp_path, {"split_new.txt": lines})
    assert_splits(tmp_path)


def test_s3dis_areas_are_not_classes(tmp_path):
    rooms = [f"Area_{area}/office_1/office_1.txt" for area in (1, 2, 5, 6)]
    root = write_clouds(tmp_path / "s3dis", *rooms, "Area_1/office_1/Annotations/wall_1.txt")
    (root / "Area_1/Area_1_alignmentAngle.txt").write_text("## Angles\nhallway_1 0\n")
    write_lists(root, {"train.txt": "Area_1\nArea_2", "test.txt": "Area_5\nArea_6"})
    assert_splits(root, "s3dis", "s3dis")


@pytest.mark.parametrize(
    ("directories", "expected_count"),
    [(["dataset/sequences/00", "dataset/sequences/08"], 2), (["training", "testing"], 1)],
)
def test_kitti_directories_are_not_classes(tmp_path, directories, expected_count):
    for directory in directories:
        write_lists(tmp_path / directory, {"velodyne/0.bin": "\0" * 32, "calib/0.txt": "P0: 1 2 3"})
    dataset = read_dataset(tmp_path, columns=4)
    assert (len(dataset.clouds), dataset.class_names) == (expected_count, (tmp_path.name,))


def test_lists_assign_archives(tmp_path):
    for index in range(3):
        write_hdf5(tmp_path / f"shard{index}.h5", data=POINTS[:1], label=[index])
    lists = {
        "train_files.txt": "data/shard0.h5\ndata/shard2.h5",
        "test_files.txt": "data/shard1.h5",
    }
    write_lists(tmp_path, lists)
    assert read_dataset(tmp_path).labels.tolist() == [0, 2]


def test_file_names_assign_splits_only_if_all_have_one(tmp_path):
    names = "bed/train_0.txt", "sofa/train_0.txt", "bed/test_0.txt", "sofa/test_0.txt"
    assert_splits(write_clouds(tmp_path / "a", *names))
    write_clouds(tmp_path / "b", "bus/bus_0.txt", "train/train_0.txt")
    assert get_classes_by_file(read_dataset(tmp_path / "b")) == {0: "bus", 1: "train"}


def test_list_may_take_validation_files_from_train_directory(tmp_path):
    write_clouds(tmp_path, "train/a.xyz", "train/b.xyz", "test/c.xyz")
    write_lists(tmp_path, {"val.txt": "b"})
    assert read_dataset(tmp_path).ids == ("train/a.xyz",)
    write_lists(tmp_path, {"train.txt": "a\nc"})
    with pytest.raises(
        InvalidInput, match=r"'test/c.xyz' is in test by its directory and in train"
    ):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"train.txt": "01", "test.txt": "02"}, r"'02' in .*test.txt' matches .*bed/02.*sofa/02"),
        ({"train.txt": "bed/01", "test.json": ["bed/01"]}, r"in test by .*json.* in train by"),
        ({"train.txt": "bed/01\nsofa/02", "test.txt": "bed/02"}, r"sofa/01.txt'\] belong to none"),
        ({"a.csv": "file,split\nbed/01,dev\nbed/02,test\n"}, "'bed/01.txt' has the split 'dev'"),
        ({"train.txt": "other/01", "test.txt": "other/02"}, "match no file"),
        ({"train.txt": "", "test.txt": "\n"}, "test.txt' is empty"),
        ({"scannet_test.json": []}, "test.json' is empty"),
        ({"splits.json": {"train": [], "test": []}}, "splits.json' is empty"),
        ({"metadata.csv": ""}, "metadata.csv' is empty"),
        ({"files.csv": "file,class,split\n"}, "files.csv' is empty"),
        ({"splits/fold0.txt": "bed/01"}, "fold0.txt' .* unsupported format"),
        ({"splits.yaml": "test: [bed/02]"}, "splits.yaml' .* unsupported format"),
        ({"splits.csv": "train,test\nbed/01,bed/02\nsofa/02,sofa/01"}, "unsupported format"),
        ({"metadata.csv": "file,is_test\nbed/01,0\n"}, "'bed/01.txt' has the split '0'"),
    ],
)
def test_inconsistent_lists_are_rejected(tmp_path, lists, cause):
    write_lists(write_clouds(tmp_path, *EQUAL_STEMS), lists)
    with pytest.raises(InvalidInput, match=cause):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, split="all").clouds) == 4


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("test.json", b'["bed/01",', "line 1"), ("test.txt", "bed/01".encode("utf-16"), "UTF-8")],
)
def test_unreadable_list_is_rejected(tmp_path, name, content, cause):
    (write_clouds(tmp_path, *EQUAL_STEMS) / name).write_bytes(content)
    with pytest.raises(InvalidInput, match=f"{name}.*{cause}"):
        read_dataset(tmp_path)


def test_listed_files_that_are_missing_are_reported(tmp_path, caplog):
    write_lists(write_clouds(tmp_path, "bed/01.xyz"), {"train.txt": "bed/01\nsofa/01\n"})
    assert read_dataset(tmp_path).ids == ("bed/01.xyz",)
    assert "['sofa/01']" in caplog.text


def test_other_lists_and_notes_are_not_clouds_or_splits(tmp_path):
    lists = {
        "all.txt": "a\nb\n",
        "test_notes.txt": "Scanned on a rainy day.",
        "README.txt": "My data set\nIt has no train or test part\n",
        "train": "#!/bin/sh\npython main.py\n",
        "notes.lst": "This set\nis for test use\n",
        "train_log.csv": "epoch,loss\n1,0.5\n",
        "test_results.txt": "accuracy 0.93",
        "train_args.json": {"widths": [64, 128]},
        "train_0001.json": {"scanner": "a"},
        "train_config.json": {"layers": ["conv", "pool"]},
    }
    write_lists(write_clouds(tmp_path, "a.txt", "b.txt"), lists)
    dataset = read_dataset(tmp_path)
    assert (dataset.ids, dataset.listing.splits) == (("a.txt", "b.txt"), ())
