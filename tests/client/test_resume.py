"""A resumed run does not replay its first epoch, and continues exactly from a saved state."""

import io
import json

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from pointmix import InvalidInput, Mixer, Translate, WithDonors

CLOUD = np.random.default_rng(0).random((20, 3), np.float32)
DATASET = [(CLOUD, 0)] * 8  # equal samples, so that batches differ only by their keys
PERSISTENT_WORKERS = {"num_workers": 2, "persistent_workers": True, "timeout": 120}


def create_mixer():
    return Mixer(Translate(), num_classes=8)


def create_loader(mixer, adapter, dataset=DATASET, **options):
    if options.get("num_workers"):
        options.setdefault("multiprocessing_context", "fork")
    if adapter == "collate":
        return DataLoader(dataset, 2, collate_fn=mixer.collate(), **options)
    return mixer.wrap(DataLoader(dataset, 2, **options))


def read_epoch(loader, seed=None):
    if seed is not None:
        torch.manual_seed(seed)
    return [points.numpy().tobytes() for points, _ in loader]


def save_and_load(state):
    buffer = io.BytesIO()
    torch.save(json.loads(json.dumps(state)), buffer)
    buffer.seek(0)
    assert torch.load(buffer, weights_only=True) == state
    return state


@pytest.mark.parametrize("adapter", ["collate", "wrap"])
def test_epoch_seed_changes_mixes_and_same_seed_repeats_them(adapter):
    def run_from_epoch(epoch):
        loader = create_loader(create_mixer(), adapter)
        torch.manual_seed(0)
        next(iter(loader))  # a sanity check before training
        return read_epoch(loader, epoch)

    assert run_from_epoch(5) == run_from_epoch(5)
    assert len({*run_from_epoch(0), *run_from_epoch(5)}) == 8


@pytest.mark.parametrize("adapter", ["collate", "wrap"])
def test_restored_torch_state_changes_mixes(adapter):
    first_epoch = read_epoch(create_loader(create_mixer(), adapter), 0)
    assert not set(first_epoch) & set(read_epoch(create_loader(create_mixer(), adapter)))


@pytest.mark.parametrize("adapter", ["collate", "wrap"])
def test_set_epoch_changes_mixes(adapter):
    # `collate` sees only the order of the samples, and `wrap` sees the sampler.
    dataset = [(CLOUD, label) for label in range(8)] if adapter == "collate" else DATASET

    def run_from_epoch(epoch):
        sampler = DistributedSampler(dataset, num_replicas=1, rank=0)
        loader = create_loader(create_mixer(), adapter, dataset, sampler=sampler)
        loader.sampler.set_epoch(epoch)
        return read_epoch(loader, 0)

    assert len({*run_from_epoch(0), *run_from_epoch(5)}) == 8


@pytest.mark.parametrize("adapter", ["collate", "wrap"])
def test_mixing_does_not_advance_global_random_state(adapter):
    read_epoch(DataLoader(DATASET, 2), 0)
    expected = torch.get_rng_state()
    read_epoch(create_loader(create_mixer(), adapter), 0)
    assert torch.equal(torch.get_rng_state(), expected)


@pytest.mark.parametrize(
    ("adapter", "options", "seeds"),
    [
        ("collate", {}, (0, 1)),
        ("collate", {}, (0, 0)),
        ("wrap", {}, (0, 0)),
        ("collate", {"num_workers": 2, "timeout": 120}, (0, 1)),
        ("collate", PERSISTENT_WORKERS, (0, 0)),
        pytest.param(
            "collate",
            PERSISTENT_WORKERS | {"multiprocessing_context": "forkserver"},
            (0, 1),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_state_continues_run_at_next_epoch(adapter, options, seeds):
    mixer, resumed_mixer = create_mixer(), create_mixer()
    mixer([CLOUD], [0], key=0)  # forked workers inherit the loaded kernels
    loader = create_loader(mixer, adapter, **options)
    first_epoch = read_epoch(loader, seeds[0])
    resumed_mixer.load_state_dict(save_and_load(mixer.state_dict()))
    assert resumed_mixer.state_dict() == mixer.state_dict()
    expected = read_epoch(loader, seeds[1])
    assert len({*first_epoch, *expected}) == 8
    assert read_epoch(create_loader(resumed_mixer, adapter, **options), seeds[1]) == expected


def test_state_continues_direct_calls():
    mixer, resumed_mixer = create_mixer(), create_mixer()
    mixer([CLOUD], [0])
    resumed_mixer.load_state_dict(save_and_load(mixer.state_dict()))
    assert np.array_equal(resumed_mixer([CLOUD], [0]).points, mixer([CLOUD], [0]).points)


@pytest.mark.parametrize("should_close", [False, True])
def test_state_excludes_batches_that_wrap_read_ahead(should_close):
    batches = [(torch.tensor(CLOUD[None]), [0])] * 8
    mixer, resumed_mixer = create_mixer(), create_mixer()
    expected = read_epoch(create_mixer().wrap(batches))
    iterator = iter(mixer.wrap(batches))
    next(iterator), next(iterator)
    if should_close:
        iterator.close()
    resumed_mixer.load_state_dict(mixer.state_dict())
    assert read_epoch(resumed_mixer.wrap(batches[2:])) == expected[2:]


def test_donors_depend_on_torch_seed_and_not_on_earlier_epochs():
    def draw_donors(*epochs):
        dataset = WithDonors(range(50), [0] * 50)
        for epoch in epochs:
            torch.manual_seed(epoch)
            donors = [dataset[index].donors for index in range(8)]
        return donors

    assert draw_donors(0, 1) == draw_donors(1) != draw_donors(0)


@pytest.mark.parametrize(
    "changes",
    [
        {"extra": 1},
        {"call_count": -1},
        {"origin": "a"},
        {"workers": [1]},
        {"workers": [[-1, 0, 0]]},
    ],
)
def test_invalid_state_is_rejected_and_changes_nothing(changes):
    mixer = create_mixer()
    state = mixer.state_dict()
    with pytest.raises(InvalidInput, match="state"):
        mixer.load_state_dict(state | {"copy_count": 7} | changes)
    assert mixer.state_dict() == state
