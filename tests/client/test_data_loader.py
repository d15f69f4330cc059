"""`Mixer.collate` in a PyTorch DataLoader: keys, cache and errors under each start method."""

import collections
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from pointmix import InvalidInput, Mixer, MixSwap, PatchMix
from pointmix.keys import KeySequence
from pointmix.monitor import CACHE_CHECK, PARTNER_CHECK, Counts
from pointmix_runtime.shapes import generate_shapes

Sample = collections.namedtuple("Sample", "xyz y name")
parametrize_backends = pytest.mark.parametrize(
    "backend_options", [{}, {"address": None}], ids=["remote", "in process"]
)


def run_two_epochs(mixer, batch, **loader_options):
    """Return the bytes of four mixed batches: two epochs of two batches of the same six clouds."""
    torch.manual_seed(0)
    dataset = list(zip(batch[0][:6], batch[1][:6], strict=True)) * 2
    loader = DataLoader(dataset, 6, collate_fn=mixer.collate(), **loader_options)
    mixed_batches = [*loader, *loader]
    for points, labels in mixed_batches:
        assert (points.shape, labels.shape) == ((6, 1024, 3), (6, 40))
    return [points.numpy().tobytes() for points, _ in mixed_batches]


def read_counts(check, collate):
    return check.read_counts(collate.batch_mixer.session.counters)


@parametrize_backends
@pytest.mark.parametrize(
    ("start_method", "persistent"),
    [
        ("forkserver", False),
        ("forkserver", True),
        pytest.param("spawn", True, marks=pytest.mark.slow),
    ],
)
def test_batches_differ_by_worker_and_epoch_but_not_by_start_method(
    make_remote_mixer, batch, backend_options, start_method, persistent
):
    mixer = make_remote_mixer(PatchMix(prob=1), **backend_options)
    mixer(batch[0][3:9], batch[1][3:9])  # half of the loader's clouds are now cached
    options = {"num_workers": 2, "persistent_workers": persistent, "timeout": 120}
    expected = run_two_epochs(mixer, batch, multiprocessing_context="fork", **options)
    assert len(set(expected)) == 4
    assert run_two_epochs(mixer, batch, multiprocessing_context=start_method, **options) == expected


def test_batches_differ_without_workers(make_remote_mixer, batch):
    assert len(set(run_two_epochs(make_remote_mixer(PatchMix(prob=1)), batch))) == 4


@pytest.mark.parametrize(
    "start_method", ["fork", "forkserver", pytest.param("spawn", marks=pytest.mark.slow)]
)
def test_workers_use_cache_of_parent(batch, start_method):
    mixer = Mixer(PatchMix(prob=1), num_classes=4)
    collate = mixer.collate()
    options = {"num_workers": 1, "multiprocessing_context": start_method, "timeout": 120}
    loader = DataLoader(list(zip(*batch, strict=True)), 12, collate_fn=collate, **options)
    for cached_count, total_lookup_count, total_hit_count in ((8, 12, 8), (12, 24, 20)):
        mixer.analyze(batch[0][:cached_count])
        list(loader)
        assert read_counts(CACHE_CHECK, collate) == (total_lookup_count, total_hit_count, False)


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_sibling_trainers_with_equal_seeds_get_different_keys(start_method):
    """Each trainer is a child process with a loader worker, and has no rank."""
    code = """
import torch
torch.manual_seed(0)
options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
[key] = torch.utils.data.DataLoader([0], collate_fn=lambda _: next(keys), **options)
results.put(key)
"""
    context = multiprocessing.get_context(start_method)
    variables = {"keys": KeySequence(), "results": context.Queue()}
    trainers = [context.Process(target=exec, args=(code, variables)) for _ in range(2)]
    for trainer in trainers:
        trainer.start()
    keys = {variables["results"].get(timeout=120) for _ in trainers}
    for trainer in trainers:
        trainer.join()
    assert len(keys) == 2


def test_stored_pickle_excludes_cache(batch):
    mixer = Mixer(PatchMix(), num_classes=4)
    mixer.analyze(batch[0])
    assert len(pickle.dumps(mixer)) < 4000


@parametrize_backends
def test_second_epoch_hits_cache(make_remote_mixer, backend_options):
    collate = make_remote_mixer(PatchMix(prob=1), **backend_options).collate()
    dataset = list(zip(*generate_shapes(8, 100, seed=77), strict=True))
    loader = DataLoader(
        dataset, 4, shuffle=True, num_workers=1, persistent_workers=True, collate_fn=collate
    )
    for total_lookup_count, total_hit_count in ((8, 0), (16, 8)):
        list(loader)
        assert read_counts(CACHE_CHECK, collate) == (total_lookup_count, total_hit_count, False)


def test_unequal_clouds_are_collated_as_list(make_remote_mixer, batch):
    samples = [(batch[0][0], 1), (batch[0][1, :99], np.array([2]))]
    points, labels = make_remote_mixer(PatchMix()).collate()(samples)
    assert [len(cloud) for cloud in points] == [1024, 99]
    assert labels.shape == (2, 40)


def test_named_tuple_samples_with_last_batch_of_one(make_remote_mixer, batch):
    dataset = [
        Sample(cloud.T, np.array([label]), "a name") for cloud, label in zip(*batch, strict=True)
    ]
    collate = make_remote_mixer(PatchMix(), channels_first=True).collate(target="hard")
    *_, last_batch = DataLoader(dataset, 11, collate_fn=collate)
    assert last_batch.xyz.shape == (1, 3, 1024)
    assert last_batch.y.tolist() == [3]
    assert last_batch.name == ["a name"]


def test_worker_error_propagates_to_trainer(make_remote_mixer, batch):
    loader = DataLoader(
        [(batch[0][0], 77)], num_workers=1, collate_fn=make_remote_mixer([]).collate()
    )
    with pytest.raises(InvalidInput, match="has class 77"):
        list(loader)


def test_warning_counters_accumulate_over_non_persistent_workers(make_remote_mixer, batch):
    dataset = [(batch[0][0, :30], label) for label in range(40)]
    collate = make_remote_mixer(MixSwap(prob=1)).collate()
    for _ in range(8):
        list(DataLoader(dataset, 40, num_workers=1, collate_fn=collate))
    expected = Counts(attempt_count=320, success_count=0, has_warned=True)
    assert read_counts(PARTNER_CHECK, collate) == expected
