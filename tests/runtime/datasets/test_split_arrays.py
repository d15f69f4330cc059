"""Archives whose arrays assign clouds to splits are not read as one training set."""

import numpy as np
import pytest

from pointmix import InvalidInput
from pointmix_runtime.datasets import read_dataset

POINTS = np.random.default_rng(0).random((4, 20, 3))


@pytest.mark.parametrize(
    "split_arrays",
    [
        {"split": ["train", "train", "test", "test"]},
        {"partition": [b"train", b"val", b"train", b"val"]},
        {"is_train": [True, True, False, True]},
        {"train_idx": [0, 1, 2], "test_idx": [3]},
    ],
)
def test_archive_with_several_splits_is_read_only_with_split_all(tmp_path, split_arrays):
    np.savez(tmp_path / "data.npz", points=POINTS, labels=[0, 1, 0, 1], **split_arrays)
    with pytest.raises(InvalidInput, match=f"several splits.*{next(iter(split_arrays))}"):
        read_dataset(tmp_path / "data.npz")
    assert len(read_dataset(tmp_path / "data.npz", split="all").clouds) == 4


def test_split_values_are_compared_across_files(tmp_path):
    for index, split in enumerate(["train", "train", "test"]):
        np.savez(tmp_path / f"{index}.npz", points=POINTS[index], label=index, split=split)
    assert len(read_dataset(tmp_path / "0.npz", tmp_path / "1.npz").clouds) == 2
    with pytest.raises(InvalidInput, match="split=test"):
        read_dataset(tmp_path)
