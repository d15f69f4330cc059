"""The cache of analyses, keyed by the content of their cloud and bounded in bytes."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence

import xxhash

from pointmix_proto.arrays import Array
from pointmix_proto.process_local import ProcessLocal

from .cache_snapshot import CacheEntry, CacheSnapshot

_ENTRY_OVERHEAD_BYTES = 352  # Python's memory for an entry's key, object headers and links


def _get_entry_size(entry: CacheEntry) -> int:
    record, cells = entry
    return len(record) + len(cells) + _ENTRY_OVERHEAD_BYTES


class AnalysisCache:
    """A thread-safe LRU cache. A forked child inherits the entries.

    Attributes:
        capacity_bytes: The limit of `used_bytes`.
        used_bytes: The size of the current entries, with their overhead.
        eviction_count: How many entries were evicted, or were larger than the capacity.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.eviction_count = 0
        self._entries: OrderedDict[bytes, CacheEntry] = OrderedDict()
        self._lock = ProcessLocal(threading.Lock)
        self._hash_seed = secrets.randbits(64)  # so that no client can construct a collision
        self._snapshot: CacheSnapshot | None = None  # of the current entries

    def compute_keys(self, prefix: bytes, clouds: Sequence[Array]) -> list[bytes]:
        """Return `prefix` plus a 128-bit hash, for each contiguous, canonically ordered cloud."""
        compute_digest, seed = xxhash.xxh3_128_digest, self._hash_seed
        return [prefix + compute_digest(xyz, seed + xyz.itemsize) for xyz in clouds]

    def get_entries(self, keys: Iterable[bytes]) -> dict[bytes, CacheEntry]:
        """Return the entries of those `keys` that are cached, and mark them as recently used."""
        hits, entries = {}, self._entries
        with self._lock.get():
            for key in keys:
                if entry := entries.get(key):
                    hits[key] = entry
                    entries.move_to_end(key)
        return hits

    def add_entries(self, entries: dict[bytes, CacheEntry]) -> None:
        """Insert `entries`, then evict the least recently used ones until all fit."""
        with self._lock.get():
            for key, entry in entries.items():
                size_bytes = _get_entry_size(entry)
                if size_bytes > self.capacity_bytes:
                    self.eviction_count += 1
                elif key not in self._entries:
                    self._entries[key] = entry
                    self.used_bytes += size_bytes
                    self._snapshot = None
            while self.used_bytes > self.capacity_bytes:
                self.used_bytes -= _get_entry_size(self._entries.popitem(last=False)[1])
                self.eviction_count += 1

    def take_snapshot(self) -> CacheSnapshot:
        """Move the entries to shared memory, unless they are there already, and return them."""
        with self._lock.get():
            if self._snapshot is None:
                self._snapshot = CacheSnapshot(self._hash_seed, self._entries)
                self._entries.update(self._snapshot.read_entries())  # frees the private copies
            return self._snapshot

    def restore_snapshot(self, snapshot: CacheSnapshot) -> None:
        """Fill this cache, before its first use, from another process's snapshot."""
        self._hash_seed = snapshot.hash_seed
        self.add_entries(dict(snapshot.read_entries()))
