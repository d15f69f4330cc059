"""The same recipe, seed, key and batch give the same bytes; default keys differ but repeat."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pointmix import (
    Dropout,
    InsetMix,
    Jitter,
    Mixer,
    MixSwap,
    OneOf,
    PatchMix,
    PointCutMix,
    PointMixup,
    PointWOLF,
    Rotate,
    RSMix,
    Scale,
    Translate,
)
from pointmix_runtime.shapes import generate_shapes
from tests.support import assert_same_bytes

ALL_STEPS = [
    OneOf(
        [
            PatchMix(prob=1),
            PatchMix(level="block", frame="keep"),
            MixSwap(prob=1),
            MixSwap(divisions="random"),
            MixSwap(prob=1, align="axes"),
            PointCutMix(prob=1),
            PointMixup(prob=1),
            RSMix(prob=1),
            InsetMix(prob=1),
        ]
    ),
    *(Scale(), Translate(), Rotate(), Jitter(), PointWOLF(), Dropout()),
]


@pytest.mark.parametrize("point_count", [300, 1024, 3000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cold_warm_local_and_remote_give_same_bytes(make_remote_mixer, point_count, dtype):
    clouds = generate_shapes(16, point_count, seed=11)[0].astype(dtype)
    labels = np.arange(16) % 3
    remote_mixer = make_remote_mixer(ALL_STEPS, seed=3)
    local_mixer = Mixer(ALL_STEPS, num_classes=40, seed=3)
    uncached_mixer = Mixer(ALL_STEPS, num_classes=40, seed=3, cache_mb=0)
    expected = remote_mixer(clouds, labels, key=9)
    assert expected.mixed.sum() > 4
    for mixer in (remote_mixer, local_mixer, local_mixer, uncached_mixer):
        assert_same_bytes(expected, mixer(clouds, labels, key=9))


def test_result_is_independent_of_cache_history(batch):
    points, labels = batch
    warm_mixer = Mixer(ALL_STEPS, num_classes=4)
    for cloud in points:
        warm_mixer.analyze([cloud[::-1]])
    cold_mixer = Mixer(ALL_STEPS, num_classes=4)
    assert_same_bytes(cold_mixer.analyze(points), warm_mixer.analyze(points))
    assert_same_bytes(cold_mixer(points, labels, key=1), warm_mixer(points, labels, key=1))


def test_result_is_independent_of_server_load(make_remote_mixer):
    clouds, labels = generate_shapes(48, seed=12)
    remote_mixer = make_remote_mixer(ALL_STEPS)
    local_mixer = Mixer(ALL_STEPS, num_classes=40)

    def mix_slice(mixer, key):
        return mixer(clouds[key : key + 16], labels[key : key + 16] % 4, key=key)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(mix_slice, [remote_mixer] * 32, range(32)))
    for key, result in enumerate(results):
        assert_same_bytes(result, mix_slice(local_mixer, key))


def test_result_depends_on_both_seed_and_key(make_remote_mixer, batch):
    pairs = [(0, 0), (0, 1), (1, 0), (2**32, 0), (0, 2**32), (2**64 - 1, 2**64 - 1)]
    outputs = {
        make_remote_mixer(ALL_STEPS, seed=seed)(*batch, key=key).points.tobytes()
        for seed, key in pairs
    }
    assert len(outputs) == len(pairs)


def test_default_keys_differ_by_call_and_rank_and_repeat_in_rerun(
    make_remote_mixer, batch, monkeypatch
):
    def mix_as_rank(rank):
        monkeypatch.setenv("RANK", rank)
        mixer = make_remote_mixer(ALL_STEPS)
        return [mixer(*batch).points.tobytes() for _ in range(3)]

    assert mix_as_rank("0") == mix_as_rank("0")
    assert len({*mix_as_rank("0"), *mix_as_rank("1")}) == 6


def test_used_mixer_can_be_pickled(make_remote_mixer, batch):
    for mixer in (make_remote_mixer(ALL_STEPS), Mixer(ALL_STEPS, num_classes=40)):
        mixer(*batch)
        with pickle.loads(pickle.dumps(mixer)) as unpickled_mixer:
            assert_same_bytes(unpickled_mixer(*batch, key=1), mixer(*batch, key=1))


def test_default_keys_differ_by_pickled_copy_and_repeat_in_rerun(make_remote_mixer, batch):
    def mix_with_copies():
        mixer = make_remote_mixer(PatchMix(prob=1))
        copies = [pickle.loads(pickle.dumps(mixer)) for _ in range(3)]
        copies.append(pickle.loads(pickle.dumps(copies[0])))
        return [instance(*batch).points.tobytes() for instance in (mixer, *copies)]

    assert mix_with_copies() == mix_with_copies()
    assert len(set(mix_with_copies())) == 5


def test_close_does_not_fail_concurrent_calls(make_remote_mixer, batch):
    mixer = make_remote_mixer(PatchMix(prob=1))
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(mixer, *batch) for _ in range(60)]
        for future in futures[::2]:
            future.result()
            mixer.close()
    assert all(future.result().mixed.all() for future in futures)


def test_concurrent_asyncio_calls_match_sequential_calls(make_remote_mixer, batch):
    async def mix_concurrently(mixer):
        return await asyncio.gather(*(mixer.acall(*batch) for _ in range(6)))

    sequential_mixer = make_remote_mixer(PatchMix())
    for result in asyncio.run(mix_concurrently(make_remote_mixer(PatchMix()))):
        assert_same_bytes(result, sequential_mixer(*batch))
