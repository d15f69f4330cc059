"""A cache's entries in shared memory, for child processes that do not inherit them by a fork."""

from collections.abc import Iterator, Mapping
from itertools import batched, pairwise

import numpy as np

from pointmix_proto.shared_memory import SharedMemory

CacheEntry = tuple[bytes | memoryview, bytes | memoryview]  # an analysis: its record and its cells


class CacheSnapshot:
    """Immutable. It pickles as a descriptor, so any number of children map one copy.

    The memory holds the int64 offsets of all fields, then each entry's key, record and cells.
    """

    def __init__(self, hash_seed: int, entries: Mapping[bytes, CacheEntry]) -> None:
        self.hash_seed = hash_seed
        fields = [field for key, entry in entries.items() for field in (key, *entry)]
        self._offset_count = len(fields) + 1
        offsets = np.cumsum([8 * self._offset_count, *map(len, fields)], dtype=np.int64)
        self._memory = SharedMemory(int(offsets[-1]))
        for field in (offsets.tobytes(), *fields):
            self._memory.buffer.write(field)

    def read_entries(self) -> Iterator[tuple[bytes, CacheEntry]]:
        """Yield (key, entry) in the original order. Entries are views of the shared memory."""
        view = memoryview(self._memory.buffer).toreadonly()
        offsets = np.frombuffer(view, np.int64, self._offset_count).tolist()
        for key, record, cells in batched((view[a:b] for a, b in pairwise(offsets)), 3):
            yield bytes(key), (record, cells)
