"""Default keys for calls that pass none: distinct for every call, and reproducible in a rerun."""

import hashlib
import multiprocessing
import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds
from pointmix_proto.errors import InvalidInput
from pointmix_proto.process_local import ProcessLocal
from pointmix_proto.shared_memory import is_starting_process
from pointmix_proto.validation import format_value, validate_int

from .torch_context import (
    get_loader_worker_info,
    get_process_group_rank,
    get_torch_rng_state,
    get_torch_seed,
)
from .worker_states import MAX_WORKERS, WorkerStates

_UINT64_MAX = 2**64 - 1


class BatchKey(NamedTuple):
    """A default key that an adapter has drawn for a batch that it has not yet converted."""

    value: int
    call_number: int
    depends_on_batch: bool

    def resolve(self, clouds: Clouds, labels: Array) -> int:
        """Return the key of the request.

        A `collate_fn` cannot see `sampler.set_epoch`, only its effect: other clouds in the batch.
        """
        if not self.depends_on_batch:
            return self.value
        first_points = clouds.points[clouds.offsets[:-1], :3].astype(np.float32)
        return compute_key(self.value, first_points.tobytes(), labels.tobytes())


class KeySequence:
    """Derives 64-bit keys from the rank, the worker, the pickled copy and a call counter."""

    def __init__(self) -> None:
        self._call_count = 0
        self._copy_count = 0
        # Identifies a pickled copy: "2/1/" is the first copy of the second copy. Process pools
        # pickle the mixer for each task, and those copies must not repeat each other's keys.
        self._copy_path = ""
        self._inherited_rank: str | None = None
        # A digest of torch's random state at the first torch batch, or of a worker's seed. Unlike
        # the counter, it differs between a run and its resumption.
        self._origin: int | None = None
        self._worker_pid: int | None = None  # the DataLoader worker that set `_origin`
        self._worker_states: WorkerStates | None = None
        self._prefetched_calls: set[int] = set()
        # Reentrant, because the garbage collector may close a `wrap` iterator at any time.
        self._lock = ProcessLocal(threading.RLock)

    def __next__(self) -> int:
        with self._lock.get():
            self._call_count += 1
            return self._compute_call_key(_get_worker_id())

    def draw_batch_key(
        self, *, uses_torch: bool, epoch_markers: tuple[int, ...] = (), is_prefetch: bool = False
    ) -> BatchKey:
        """Return the next key for an adapter.

        With `uses_torch`, it also depends on torch's seed and on the batch. With `is_prefetch`,
        the saved state excludes the call until `finish_prefetch`.
        """
        with self._lock.get():
            value = self._draw_torch_key() if uses_torch else next(self)
            if epoch_markers:
                value = compute_key(value, epoch_markers)
            if is_prefetch:
                self._prefetched_calls.add(self._call_count)
            return BatchKey(value, self._call_count, uses_torch)

    def finish_prefetch(self, key: BatchKey, *, was_consumed: bool) -> None:
        """Count a prefetched key as used. Otherwise, if it was the last one, draw it again next."""
        with self._lock.get():
            if key.call_number in self._prefetched_calls:
                self._prefetched_calls.remove(key.call_number)
                if not was_consumed and key.call_number == self._call_count:
                    self._call_count -= 1

    def reset_call_count(self) -> None:
        with self._lock.get():
            self._call_count = 0

    def share_worker_states(self) -> WorkerStates:
        """Return the table of worker states. Only workers that start later write to it."""
        with self._lock.get():
            self._worker_states = self._worker_states or WorkerStates()
            return self._worker_states

    def export_state(self) -> dict[str, Any]:
        """Return the result of `Mixer.state_dict`."""
        with self._lock.get():
            call_count = self._call_count
            while call_count in self._prefetched_calls:
                call_count -= 1
            return {
                "call_count": call_count,
                "copy_count": self._copy_count,
                "origin": self._origin,
                "workers": self._worker_states.export_states() if self._worker_states else [],
            }

    def restore_state(self, state: Any) -> None:
        """Continue from a result of `export_state`. An invalid `state` changes nothing."""
        _validate_state(state)
        with self._lock.get():
            self._call_count, self._copy_count = int(state["call_count"]), int(state["copy_count"])
            self._origin = None if state["origin"] is None else int(state["origin"])
            self._prefetched_calls.clear()
            if state["workers"] or self._worker_states:
                self.share_worker_states().restore_states(state["workers"])

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, so it inherits the rank of its trainer.
        rank = get_process_group_rank() or self._inherited_rank
        state: dict[str, Any] = vars(self) | {"_inherited_rank": rank, "_prefetched_calls": set()}
        if is_starting_process():  # a spawned child must get the same keys as a forked one
            return state
        with self._lock.get():
            self._copy_count += 1
            return state | {
                "_copy_count": self._copy_count,
                "_copy_path": f"{self._copy_path}{self._copy_count}/",
                "_worker_states": None,
            }

    def _draw_torch_key(self) -> int:
        if worker_info := get_loader_worker_info():
            return self._draw_worker_key(worker_info.id)
        if self._origin is None:
            self._origin = compute_key(get_torch_rng_state())
        self._call_count += 1
        return self._compute_call_key(f"{_get_worker_id()}/{self._origin}/{get_torch_seed()}")

    def _draw_worker_key(self, worker_id: int) -> int:
        states = self._worker_states
        if states and (restored_state := states.get_restored_state(worker_id)):
            self._origin, self._call_count = restored_state
        elif self._origin is None or self._worker_pid != os.getpid():
            self._origin = compute_key(_get_worker_id())
        self._worker_pid = os.getpid()
        self._call_count += 1
        if states:
            states.publish_state(worker_id, self._origin, self._call_count)
        return self._compute_call_key(str(self._origin))

    def _compute_call_key(self, process_id: str) -> int:
        return compute_key(f"{self._get_rank()}/{process_id}/{self._copy_path}{self._call_count}")

    def _get_rank(self) -> str:
        environment_rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or "0"
        return get_process_group_rank() or self._inherited_rank or environment_rank


def compute_key(*parts: object) -> int:
    """Return a 64-bit hash of bytes, and of other values as strings."""
    data = b"/".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def _validate_state(state: Any) -> None:
    if (
        not isinstance(state, Mapping)
        or set(state) != {"call_count", "copy_count", "origin", "workers"}
        or not isinstance(state["workers"], list | tuple)
        or not all(isinstance(row, list | tuple) and len(row) == 3 for row in state["workers"])
    ):
        raise InvalidInput(f"state must be a result of state_dict(), got {format_value(state)}")
    for name in ("call_count", "copy_count", "origin"):
        if name != "origin" or state[name] is not None:
            validate_int(f"state[{name!r}]", state[name], 0, _UINT64_MAX)
    for row in state["workers"]:
        for value, maximum in zip(row, (MAX_WORKERS - 1, _UINT64_MAX, _UINT64_MAX), strict=True):
            validate_int("each value in state['workers']", value, 0, maximum)


def _get_worker_id() -> str:
    """Return a string that distinguishes this process from the other processes of its rank."""
    process = multiprocessing.current_process()
    # The path in the process tree. Unlike the process name, it is the same under any start method.
    process_path = process._identity
    worker_info = get_loader_worker_info()
    if worker_info:
        # The seed differs for each DataLoader worker and each start of one. Sibling trainers may
        # have equal seeds, so the parent's path is included.
        return ".".join(map(str, (*process_path[:-1], worker_info.seed)))
    return str(process_path or process.name)
