"""The analysis cache: its keys, eviction and snapshots."""

import gc

import numpy as np
import psutil

from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_proto.steps import PatchMix
from pointmix_runtime.analysis.cache import AnalysisCache
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.pipeline import Pipeline


def count_hits_and_misses(pipeline, points):
    clouds = Clouds.from_arrays(np.concatenate(points), np.array([len(cloud) for cloud in points]))
    usage = pipeline.mix(
        MixRequest(clouds, np.zeros(len(points), int), MixSettings((PatchMix(prob=1),), 1), 0)
    ).usage
    return usage.cache_hits, usage.cache_misses


def test_key_ignores_point_order_and_extra_channels(batch):
    pipeline, points = Pipeline(Bundle.open()), batch[0]
    assert count_hits_and_misses(pipeline, points) == (0, 12)
    assert count_hits_and_misses(pipeline, points[::-1, ::-1]) == (12, 0)
    assert count_hits_and_misses(pipeline, np.dstack([points, points])) == (12, 0)
    points[3, 100, 1] = np.nextafter(points[3, 100, 1], 1)
    assert count_hits_and_misses(pipeline, points) == (11, 1)


def test_duplicate_clouds_in_batch_are_analyzed_once(batch):
    assert count_hits_and_misses(Pipeline(Bundle.open()), batch[0][[0, 0, 0, 1]]) == (0, 2)


def test_least_recently_used_entry_is_evicted_at_capacity():
    cache = AnalysisCache(4000)
    cache.add_entries({key: (bytes(400), bytes(500)) for key in (b"a", b"b", b"c")})
    cache.get_entries([b"a"])
    cache.add_entries({b"d": (bytes(400), bytes(500)), b"too large": (bytes(2000), bytes(2000))})
    assert set(cache.get_entries([b"a", b"b", b"c", b"d", b"too large"])) == {b"a", b"c", b"d"}
    assert 3000 < cache.used_bytes <= 4000


def test_snapshot_restores_keys_entries_and_eviction_order():
    parent, child = AnalysisCache(4000), AnalysisCache(4000)
    child.restore_snapshot(parent.take_snapshot())  # empty
    entries = {key: (key * 400, key.upper() * 500) for key in (b"a", b"b", b"c")}
    parent.add_entries(entries)
    parent.get_entries([b"a"])
    child.restore_snapshot(parent.take_snapshot())
    assert child.used_bytes == parent.used_bytes
    assert child.compute_keys(b"", [np.ones(3)]) == parent.compute_keys(b"", [np.ones(3)])
    child.add_entries({b"d": (bytes(400), bytes(500))})
    assert child.get_entries(entries) == {key: entries[key] for key in (b"a", b"c")}
    assert parent.get_entries([*entries, b"d"]) == entries


def test_snapshot_is_reused_until_entries_change():
    cache = AnalysisCache(4000)
    cache.add_entries({b"a": (b"record", b"cells")})
    snapshot = cache.take_snapshot()
    assert cache.take_snapshot() is snapshot
    cache.add_entries({b"b": (b"other", b"")})
    assert dict(cache.take_snapshot().read_entries()) == cache.get_entries([b"a", b"b"])
    assert list(dict(snapshot.read_entries())) == [b"a"]


def test_replaced_snapshots_release_their_descriptors():
    cache, descriptor_counts = AnalysisCache(4000), []
    gc.collect()
    for index in range(20):
        cache.add_entries({bytes([index]): (bytes(400), bytes(500))})
        cache.take_snapshot()
        descriptor_counts.append(psutil.Process().num_fds())
    assert descriptor_counts[-1] < descriptor_counts[0] + 10
