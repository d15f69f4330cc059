"""The adapters give the right batches when their source overwrites its buffers."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from pointmix import InvalidInput, Mixer, Translate, WithDonors


@dataclass
class Metadata:
    ids: object


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_wrap_copies_every_field_before_source_overwrites_it(zeros):
    def generate_batches():
        points, colors, kept, ids = zeros((2, 30, 3)), zeros((2, 30)), zeros((2, 30)), zeros(2)
        batch = {"points": points, "label": [0, 0], "rgb": list(colors), "kept": kept}
        batch["meta"] = {"ids": ids, "object": Metadata(ids)}
        for index in range(9):
            points[:] = colors[:] = kept[:] = ids[:] = index
            batch["label"][:] = index, index
            batch["name"] = str(index)
            yield batch

    mixer = Mixer([], num_classes=9)
    batches = list(mixer.wrap(generate_batches(), carry=["rgb"], keep=["kept"], target="hard"))
    assert [batch["name"] for batch in batches] == list("012345678")
    for index, batch in enumerate(batches):
        arrays = [batch["points"], batch["label"], batch["kept"], *batch["rgb"]]
        arrays += [batch["meta"]["ids"], batch["meta"]["object"].ids]
        assert all((array == index).all() for array in arrays)


def test_wrap_does_not_copy_batches_of_workers():
    samples = [(torch.ones(30, 3), 0, torch.ones(4))]
    loader = DataLoader(samples, num_workers=1, multiprocessing_context="fork", timeout=120)
    ((_, _, image),) = Mixer([], num_classes=1).wrap(loader)
    assert image.is_shared()


def test_with_donors_copies_each_sample():
    buffer = np.zeros((30, 3))

    class Dataset:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            buffer[:] = index
            return buffer, index

    dataset = WithDonors(Dataset(), [0, 0, 0])
    for sample, donors in [dataset[0], dataset[1]]:
        assert [(points == index).all() for points, index in (sample, *donors)] == [True] * 3


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
@pytest.mark.parametrize("field_index", [0, 2])
def test_collate_rejects_overwritten_buffer_but_not_constant_array(zeros, field_index):
    buffer = zeros((30, 3))
    samples = [[zeros((30, 3)), label, zeros((30, 3))] for label in range(2)]
    for sample in samples:
        sample[field_index] = buffer[:]
    collate = Mixer([], num_classes=2).collate(carry=[2], target="hard")
    for _ in range(2):
        assert collate(samples)[1].tolist() == [0, 1]
    buffer[:] = 1
    with pytest.raises(InvalidInput, match=f"field {field_index} is one array.*return a copy"):
        collate(samples)


def test_wrap_copies_tuple_subclass_with_own_constructor():
    class Pair(tuple):
        def __new__(cls, first, second):
            return super().__new__(cls, (first, second))

    (batch,) = Mixer([], num_classes=1).wrap([(np.ones((1, 30, 3)), [0], Pair("a", 2))])
    assert batch[2] == ("a", 2)


def test_collate_output_does_not_alias_samples():
    buffer = np.ones((70, 3), np.float32)
    samples = [(buffer[:30], 0, buffer[:4]), (buffer[30:], 0, buffer[:5])]
    clouds, _, boxes = Mixer([], num_classes=1).collate()(samples)
    buffer[:] = 0
    assert all((array == 1).all() for array in (*clouds, *boxes))


def test_wrap_exposes_attributes_of_loader():
    loader = DataLoader(range(8), batch_size=4)
    loader.state_dict = dict
    wrapped = Mixer(Translate(), num_classes=1).wrap(loader)
    for name in ("sampler", "dataset", "batch_size"):
        assert getattr(wrapped, name) is getattr(loader, name)
    assert not hasattr(wrapped, "state_dict")
    assert not hasattr(wrapped, "no_such_attribute")
    assert pickle.loads(pickle.dumps(wrapped)).batch_size == 4
