"""The key states of DataLoader workers, shared with the trainer so that it can save them."""

import multiprocessing
import os
from collections.abc import Sequence

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.shared_memory import SharedMemory

MAX_WORKERS = 1024
_ROW_DTYPE = np.dtype([("pid", np.int64), ("origin", np.uint64), ("call_count", np.uint64)])
_RESTORED_PID = -1  # marks a row that the next worker with its ID continues from


class WorkerStates:
    """A table in shared memory with the `origin` and `call_count` of each worker, by worker ID."""

    def __init__(self) -> None:
        self._memory = SharedMemory(MAX_WORKERS * _ROW_DTYPE.itemsize)

    @property
    def _rows(self) -> Array:
        return np.frombuffer(self._memory.buffer, _ROW_DTYPE)

    def get_restored_state(self, worker_id: int) -> tuple[int, int] | None:
        """Return the state from `restore_states`, or None if a worker has already used it."""
        pid, origin, call_count = self._rows[worker_id % MAX_WORKERS].tolist()
        return (origin, call_count) if pid == _RESTORED_PID else None

    def publish_state(self, worker_id: int, origin: int, call_count: int) -> None:
        """Store the state of the calling worker."""
        self._rows[worker_id % MAX_WORKERS] = os.getpid(), origin, call_count

    def export_states(self) -> list[list[int]]:
        """Return `[worker_id, origin, call_count]` for each worker that will mix more batches.

        A worker that has exited is omitted, because its successor starts from a new seed.
        """
        pids = {_RESTORED_PID, *(child.pid for child in multiprocessing.active_children())}
        return [
            [worker_id, origin, call_count]
            for worker_id, (pid, origin, call_count) in enumerate(self._rows.tolist())
            if pid in pids
        ]

    def restore_states(self, states: Sequence[Sequence[int]]) -> None:
        """Replace the table with a result of `export_states`."""
        self._rows[:] = 0
        for worker_id, origin, call_count in states:
            self._rows[worker_id] = _RESTORED_PID, origin, call_count
