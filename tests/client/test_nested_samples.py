"""Paths into nested samples and batches, and errors for samples that cannot be mixed."""

from collections import UserDict

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from pointmix import InvalidInput, Mixer, Translate, WithDonors

CLOUDS = np.random.default_rng(0).random((4, 40, 3), np.float32)
CLOUD = CLOUDS[0]


@pytest.fixture
def mixer():
    return Mixer(Translate(), num_classes=4)


@pytest.mark.parametrize(
    "fields", [{}, {"points": (2, 0), "label": (2, 1)}, {"points": (-1, 0)}, {"label": (2, -1)}]
)
def test_collate_and_wrap_mix_nested_tuples(mixer, fields):
    samples = [("ModelNet", f"id{i}", (cloud, i)) for i, cloud in enumerate(CLOUDS)]
    collated = mixer.collate(**fields)(samples)
    [wrapped] = mixer.wrap(DataLoader(samples, 4), **fields)
    assert (type(collated[2]), type(wrapped[2])) == (tuple, list)
    for _, names, (points, labels) in (collated, wrapped):
        assert list(names) == ["id0", "id1", "id2", "id3"]
        assert torch.equal(labels, torch.eye(4))
        assert 0 < np.abs(points.numpy() - CLOUDS).max() < 0.2


@pytest.mark.parametrize("mapping_type", [dict, UserDict])
def test_every_field_argument_accepts_path(mixer, mapping_type):
    samples = [
        [mapping_type(xyz=cloud, n=cloud[::-1], part=np.arange(40), old=cloud), {"y": i, "id": i}]
        for i, cloud in enumerate(CLOUDS)
    ]
    collate = mixer.collate(
        points=(0, "xyz"),
        label=(1, "y"),
        normals=(0, "n"),
        carry=[(0, "part")],
        keep=[(0, "old")],
        target="hard",
    )
    dataset = WithDonors(samples, [0, 0, 1, 1])
    inputs, targets = collate([dataset[i] for i in range(4)])
    assert type(inputs) is mapping_type
    assert inputs["xyz"].shape == inputs["n"].shape == (4, 40, 3)
    assert torch.equal(inputs["part"], torch.arange(40).expand(4, 40))
    assert torch.equal(inputs["old"], torch.tensor(CLOUDS))
    assert targets["y"].tolist() == targets["id"].tolist() == [0, 1, 2, 3]
    assert samples[0][0]["xyz"].shape == (40, 3)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (((CLOUD, CLOUD), 1), r"pass points=\(0, 0\) or points=\(0, 1\)"),
        (("a", 3, (CLOUD, 1)), r"pass label=1 or label=\(2, 1\)"),
        ({"points": CLOUD, "index": 1}, r"recognized as label; the fields are 'points'.*'index'"),
        (("a", "b", CLOUD), "recognized as label"),
        ((CLOUD, "chair"), "recognized as label"),
        (("a.ply", 1), "recognized as points"),
        ((), "recognized as points"),
        (CLOUD, "must be a tuple"),
        (("a", (CLOUD, 1, CLOUD[:, 0])), r"field \(1, 2\) seems to hold a value for each point"),
    ],
)
def test_sample_that_cannot_be_resolved_is_rejected(mixer, sample, message):
    with pytest.raises(InvalidInput, match=message):
        mixer.collate()([sample] * 4)
    with pytest.raises(InvalidInput, match=message):
        mixer.on()(default_collate([sample] * 4))


@pytest.mark.parametrize(
    ("samples", "fields", "message"),
    [
        ([], {}, "non-empty list"),
        ([(CLOUD, 1), None], {}, "must be a tuple"),
        ([(CLOUD, 1), (CLOUD, 1, 2)], {}, "samples 0 and 1 has 2"),
        ([(CLOUD, 1), (None, 1)], {}, "field 0 must be a numeric array"),
        ([(CLOUD, 1), (CLOUD, None)], {}, "labels"),
        ([(CLOUD, 1), (CLOUD, [1, 2])], {}, "labels"),
        ([(CLOUD, 1)], {"points": (0, 0)}, r"no field \(0, 0\)"),
        ([(CLOUD, 1)], {"label": -3}, "no field -3"),
        ([(CLOUD, 1, ["a"] * 40)], {"carry": [2]}, "field 2 must be a numeric array"),
        ([(CLOUD, 1, CLOUD), (CLOUD, 1, CLOUD[:, :2])], {"carry": [2]}, "same channels"),
    ],
)
def test_collate_rejects_malformed_samples(mixer, samples, fields, message):
    with pytest.raises(InvalidInput, match=message):
        mixer.collate(**fields)(samples)


def test_fields_that_torch_cannot_collate_become_lists(mixer):
    samples = [(CLOUD, 0, None, {"tags": ["a"] * count}) for count in (1, 2)]
    assert mixer.collate()(samples)[2:] == ([None, None], [{"tags": ["a"]}, {"tags": ["a", "a"]}])
