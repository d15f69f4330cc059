"""`MixWarning` is issued once, at the caller's line, and only if a rate is too low."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, WeightedRandomSampler

from pointmix import Mixer, MixSwap, MixWarning, OneOf, PatchMix, WithDonors
from pointmix.monitor import CACHE_CHECK, checks, create_counters, update_counters
from pointmix.monitor.fingerprints import compute_fingerprints
from pointmix.monitor.history import record_distinct
from pointmix_proto.batch import Clouds, Usage
from pointmix_runtime.shapes import generate_shapes


@pytest.mark.parametrize("entry_point", ["call", "on", "collate"])
def test_low_partner_rate_warns_once_at_the_caller(make_remote_mixer, batch, entry_point):
    mixer = make_remote_mixer(MixSwap(prob=1))
    points, distinct_labels = batch[0], np.arange(12)
    mix_batch, arguments = {
        "call": (mixer, [points, distinct_labels]),
        "on": (mixer.on(), [(points, distinct_labels)]),
        "collate": (mixer.collate(), [list(zip(points, distinct_labels, strict=True))]),
    }[entry_point]
    with pytest.warns(MixWarning, match="only 0% .* larger batches") as records:
        [mix_batch(*arguments) for _ in range(60)]
    assert [record.filename for record in records] == [__file__]


class RenormalizingDataset:
    """Normalizes its stored cloud on each read, and returns the points in a new order."""

    def __init__(self, points, copies_first=False):
        self.points, self.copies_first = points, copies_first

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        cloud = self.points[index].copy() if self.copies_first else self.points[index]
        cloud -= cloud.mean(0)
        cloud /= np.linalg.norm(cloud, axis=1).max()
        return cloud[torch.randperm(len(cloud)).numpy()], index % 4


def make_points(cloud_count, point_count=64, seed=0):
    """Return random clouds that all have the same bounding box."""
    points = np.random.default_rng(seed).random((cloud_count, point_count, 3), np.float32)
    points[:, 0], points[:, 1] = 0, 1
    return points


def convert_to_clouds(points):
    return Clouds.from_arrays(points.reshape(-1, 3), np.full(len(points), points.shape[1]))


def run_epochs(dataset, mixer, epoch_count, **options):
    """Return whether the cache warning was issued, in this process or in a worker."""
    torch.manual_seed(0)
    loader = DataLoader(dataset, 32, collate_fn=mixer.collate(), **options)
    for _ in range(epoch_count):
        list(loader)
    return CACHE_CHECK.read_counts(loader.collate_fn.batch_mixer.session.counters).has_warned


def record_misses(batches, backend=None):
    """Return the warnings for `batches` if every cloud misses the cache."""
    counters = create_counters()
    with warnings.catch_warnings(record=True, action="always") as records:
        for points in batches:
            response = SimpleNamespace(mixed=[], usage=Usage(cache_misses=len(points)))
            update_counters(counters, convert_to_clouds(points), response, backend)
    return [str(record.message) for record in records]


@pytest.mark.parametrize("options", [{}, {"address": None}], ids=["remote", "in process"])
def test_renormalizing_in_place_warns_in_the_third_epoch(make_remote_mixer, options):
    mixer = make_remote_mixer(PatchMix(), **options)
    with pytest.warns(MixWarning, match=r"cache.*in place.*copy\(\)") as records:
        run_epochs(RenormalizingDataset(make_points(32)), mixer, 3, shuffle=True)
    assert len(records) == 1
    assert not run_epochs(RenormalizingDataset(make_points(32), copies_first=True), mixer, 4)


@pytest.mark.slow
@pytest.mark.parametrize("is_persistent", [True, False], ids=["drift", "not persistent"])
def test_workers_share_the_evidence(is_persistent):
    dataset = RenormalizingDataset(make_points(160), copies_first=not is_persistent)
    options = {"num_workers": 2, "persistent_workers": is_persistent, "shuffle": True}
    mixer = Mixer(PatchMix(prob=1), num_classes=4)
    epoch_count = 3 if is_persistent else 8
    assert run_epochs(dataset, mixer, epoch_count, multiprocessing_context="fork", **options)


@pytest.mark.slow
def test_small_cache_warns():
    mixer = Mixer(PatchMix(prob=1), num_classes=4, cache_mb=1)
    dataset = RenormalizingDataset(make_points(320, 256), copies_first=True)
    with pytest.warns(MixWarning, match="do not fit: raise cache_mb"):
        run_epochs(dataset, mixer, 5, shuffle=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("case", ["low probability", "workers", "donors", "weighted sampler"])
def test_healthy_loader_does_not_warn(case):
    dataset = RenormalizingDataset(make_points(96), copies_first=True)
    recipe = OneOf([PatchMix(prob=1), MixSwap(prob=1)])
    options = {"shuffle": True}
    if case == "low probability":
        recipe = PatchMix(prob=0.25)
    elif case == "workers":
        options |= {"num_workers": 4, "persistent_workers": True, "multiprocessing_context": "fork"}
    elif case == "donors":
        dataset = WithDonors(dataset, np.arange(96) % 4)
    else:
        options = {"sampler": WeightedRandomSampler(1 / np.arange(1, 97), 96)}
    assert not run_epochs(dataset, Mixer(recipe, num_classes=4), 25, **options)


@pytest.mark.parametrize(
    ("dataset_size", "cloud_count", "warns"),
    [(None, 19, False), (None, 20, True), (30_000, 30, False), (5_000, 21, True)],
)
def test_new_clouds_warn_only_after_the_first_epoch(monkeypatch, dataset_size, cloud_count, warns):
    """`cloud_count` is in thousands."""
    if dataset_size:
        worker = SimpleNamespace(dataset=range(dataset_size), num_workers=1)
        monkeypatch.setattr(checks, "get_loader_worker_info", lambda: worker)
    batches = (make_points(1000, 4, seed) for seed in range(cloud_count))
    messages = record_misses(batches, Mixer([])._session.backend)
    assert ["Nearly every cloud is new" in message for message in messages] == [True] * warns


def test_stored_copies_of_clouds_do_not_warn():
    points = make_points(200)
    jitter = np.random.default_rng(0).normal(0, 1e-3, (4, *points.shape)).astype(np.float32)
    rounded_copy = np.nextafter(points, 2)
    moved_copies = [points * 1.1, points * 1.2, points + 1, points + 2, -points, points[..., ::-1]]
    assert record_misses([points, rounded_copy, *moved_copies, *(points + jitter)] * 2) == []


def test_many_replicas_do_not_warn():
    assert record_misses([make_points(200)] * 50) == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_the_digest_depends_on_rounding_errors(dtype):
    points = generate_shapes(48, 256)[0].astype(dtype)
    (signatures, digests), reordered, (rounded_signatures, rounded_digests) = (
        compute_fingerprints(convert_to_clouds(version))
        for version in (points, points[:, ::-1], np.nextafter(points, 2))
    )
    assert np.array_equal(reordered, (signatures, digests))
    assert (digests != rounded_digests).all()
    assert (signatures == rounded_signatures).mean() > 0.9
    assert len(set(signatures)) == 48


def test_new_samples_of_stored_clouds_are_not_rounding_errors():
    points, rng = generate_shapes(48, 512)[0], np.random.default_rng(0)
    assert record_misses(points[:, rng.permutation(512)[:480]] for _ in range(20)) == []


@pytest.mark.parametrize("cloud_count", [1, 30, 400, 4000])
def test_distinct_clouds_are_counted_approximately(cloud_count):
    _, digests = compute_fingerprints(convert_to_clouds(make_points(cloud_count, 4)))
    estimate = record_distinct(np.zeros(384, np.int64), digests.repeat(3))
    assert estimate == pytest.approx(cloud_count, rel=0.2)


@pytest.mark.filterwarnings("error")
def test_step_with_probability_zero_does_not_warn(batch):
    mixer = Mixer(PatchMix(prob=0), num_classes=4)
    for _ in range(100):
        mixer(*batch)
