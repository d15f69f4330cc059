"""The conditions for a `MixWarning`, and the array that holds their state."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, MixResponse

from ..backends.base import Backend
from ..torch_context import get_loader_worker_info
from .fingerprints import compute_fingerprints
from .history import record_distinct, record_versions
from .rates import Counts, RateCheck

PARTNER_CHECK = RateCheck(
    0, "only {rate:.0%} of the {attempt_count:,} clouds drawn for mixing found a partner"
)
CACHE_CHECK = RateCheck(1, "only {rate:.0%} of {attempt_count:,} clouds hit the analysis cache")
# The other rows of the counter array.
_DISTINCT_ROWS = slice(2, 130)
_VERSION_ROWS = slice(130, 642)

_PARTNER_LIMITS = 0.25, 256  # the minimum rate, and the attempts before it is checked
_CHANGED_LIMITS = 0.05, 20_000
_STALLED_LIMITS = 0.75, 1_000
_MIN_DRIFTING_CLOUD_COUNT = 8
_MAX_MISSES_PER_CLOUD = 3  # in one cache: one for each network, and a margin for the estimate

_NO_PARTNERS = (
    "MixSwap needs another cloud of the same class in the batch, and PatchMix any other cloud: use "
    "larger batches, or wrap the dataset in pointmix.WithDonors"
)
_DRIFTING_CLOUDS = (
    "The same clouds recur with different rounding errors, as when a dataset normalizes its stored "
    "clouds in place on each read. Copy the cloud first (`points = self.points[index].copy()`), "
    "normalize it once when loading, or put Normalize() into the recipe"
)
_CHANGED_CLOUDS = (
    "Nearly every cloud is new. Send the same points in every epoch, and move augmentations such "
    "as scaling and jitter into the recipe, and random sampling into Mixer(num_points=...). If "
    "this is still the first epoch, check that cache_mb holds the dataset"
)
_SMALL_CACHE = "The same clouds are analyzed repeatedly, because they do not fit: raise cache_mb"
_LOST_CACHE = (
    "The same clouds are analyzed repeatedly. A DataLoader worker's cache ends with it: pass "
    "persistent_workers=True, or call mixer.analyze on the data before the workers start. If you "
    "do, raise cache_mb"
)


class _CounterArray(np.ndarray[Any, Any]):
    """An array that is unpickled as zeros, which keeps the pickle of a mixer small."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return create_counters, ()


def create_counters() -> Array:
    """Return an int64 array of zeros: one row of `Counts` for each check, then the history.

    All state is in this one array, so that DataLoader workers can share it as a tensor.
    """
    return np.zeros((_VERSION_ROWS.stop, len(Counts._fields)), np.int64).view(_CounterArray)


def update_counters(
    counters: Array, clouds: Clouds, response: MixResponse, backend: Backend
) -> None:
    """Add one call to `counters`, and issue any warning that is due.

    Updates take no lock, so threads or processes that share `counters` may lose some counts.
    """
    usage = response.usage
    mixed_count = int(np.count_nonzero(response.mixed))
    counts = PARTNER_CHECK.record(counters, attempt_count=usage.drawn, success_count=mixed_count)
    if counts.is_rate_below(*_PARTNER_LIMITS):
        PARTNER_CHECK.warn(counters, _NO_PARTNERS)
    hit_count, lookup_count = usage.cache_hits, usage.cache_hits + usage.cache_misses
    counts = CACHE_CHECK.record(counters, attempt_count=lookup_count, success_count=hit_count)
    if not usage.cache_misses or counts.has_warned:
        return
    if explanation := _diagnose_misses(counters, counts, clouds, backend):
        CACHE_CHECK.warn(counters, explanation)


def _diagnose_misses(
    counters: Array, counts: Counts, clouds: Clouds, backend: Backend
) -> str | None:
    """Record a batch that had cache misses. Return their cause, unless the cache is filling."""
    signatures, digests = compute_fingerprints(clouds)
    drifting_count = record_versions(counters[_VERSION_ROWS], signatures, digests)
    distinct_count = record_distinct(counters[_DISTINCT_ROWS].reshape(-1), digests)
    if drifting_count >= _MIN_DRIFTING_CLOUD_COUNT:
        return _DRIFTING_CLOUDS
    worker = get_loader_worker_info()
    if counts.is_rate_below(*_CHANGED_LIMITS) and distinct_count > 2 * _get_dataset_size(worker):
        return _CHANGED_CLOUDS
    # A client cannot know how many replicas, each with its own cache, are behind an address.
    if _is_in_process(backend) and counts.is_rate_below(*_STALLED_LIMITS):
        cache_count = worker.num_workers if worker else 1
        miss_count = counts.attempt_count - counts.success_count
        if miss_count > _MAX_MISSES_PER_CLOUD * cache_count * distinct_count:
            return _LOST_CACHE if worker else _SMALL_CACHE
    return None


def _get_dataset_size(worker: Any) -> int:
    """Return the length of a DataLoader worker's dataset, or 0 if that is unknown."""
    with suppress(AttributeError, TypeError, NotImplementedError):
        return len(worker.dataset)
    return 0


def _is_in_process(backend: Backend) -> bool:
    """Return whether `backend` is a `LocalBackend`, without importing its optional dependencies."""
    module = sys.modules.get("pointmix.backends.local")
    return isinstance(backend, getattr(module, "LocalBackend", ()))
