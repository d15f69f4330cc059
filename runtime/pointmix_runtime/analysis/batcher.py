"""Dynamic batching: the inputs of concurrent callers share runs on a pool of engines."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ..engines.base import (
    MAX_CONCURRENT_RUNS,
    Engine,
    concatenate_tensors,
    get_batch_size,
    slice_tensors,
)
from ..network_spec import Tensors


class _PendingRun(NamedTuple):
    """One caller's inputs, and the callbacks for its result."""

    inputs: Tensors
    cloud_count: int
    on_outputs: Callable[[Tensors], None]
    on_error: Callable[[Exception], None]


class Batcher:
    """Concatenates the queued inputs, and runs them on the least busy engine. Thread-safe.

    An idle engine starts immediately, so batches grow with load and no caller waits for a timer. A
    busy engine receives a second batch once half of one is queued, and copies it to its device
    during the current run. Smaller batches would gain less from that overlap than from growing.
    """

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.max_batch_size = min(engine.max_batch_size for engine in engines)
        self._engines = engines
        self._worker_counts = [0] * len(engines)  # each worker has at most one run in progress
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_RUNS * len(engines), "pointmix-engine")
        self._queue: deque[_PendingRun] = deque()
        self._queued_cloud_count = 0
        self._condition = threading.Condition()

    def submit(
        self,
        inputs: Tensors,
        on_outputs: Callable[[Tensors], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        """Queue at most `max_batch_size` clouds. Blocks while each engine has a full batch queued.

        The engine's worker thread calls one of the callbacks, which must not raise. A `Future`
        would form a reference cycle with the error's traceback, and keep the clouds in memory.
        """
        run = _PendingRun(inputs, get_batch_size(inputs), on_outputs, on_error)
        capacity = self.max_batch_size * len(self._engines)
        with self._condition:
            self._condition.wait_for(lambda: self._queued_cloud_count < capacity)
            worker_count = min(self._worker_counts)
            if self._should_run(worker_count, self._queued_cloud_count + run.cloud_count):
                engine_index = self._worker_counts.index(worker_count)
                self._pool.submit(self._run_worker, engine_index)
                self._worker_counts[engine_index] += 1
            self._queue.append(run)
            self._queued_cloud_count += run.cloud_count

    def close(self) -> None:
        self._pool.shutdown()

    def _should_run(self, active_run_count: int, cloud_count: int) -> bool:
        """Return whether an engine with `active_run_count` runs should take the queued clouds."""
        min_cloud_count = self.max_batch_size / 2 if active_run_count else 1
        return active_run_count < MAX_CONCURRENT_RUNS and cloud_count >= min_cloud_count

    def _run_worker(self, engine_index: int) -> None:
        while batch := self._dequeue_batch(engine_index):
            _run_batch(self._engines[engine_index], batch)

    def _dequeue_batch(self, engine_index: int) -> list[_PendingRun]:
        """Dequeue the next runs. If there are too few, decrement the engine's worker count."""
        with self._condition:
            other_worker_count = self._worker_counts[engine_index] - 1
            if not self._should_run(other_worker_count, self._queued_cloud_count):
                self._worker_counts[engine_index] -= 1
                return []
            batch, capacity = [], self.max_batch_size
            while self._queue and self._queue[0].cloud_count <= capacity:
                batch.append(self._queue.popleft())
                capacity -= batch[-1].cloud_count
            self._queued_cloud_count -= self.max_batch_size - capacity
            self._condition.notify_all()
            return batch


def _run_batch(engine: Engine, batch: list[_PendingRun]) -> None:
    """Run all of `batch` at once, and give each run its rows of the outputs, or the error."""
    try:
        outputs = engine.run(concatenate_tensors([run.inputs for run in batch]))
        run_outputs, start = [], 0
        for run in batch:
            run_outputs.append(slice_tensors(outputs, slice(start, start + run.cloud_count)))
            start += run.cloud_count
    except Exception as error:
        for run in batch:
            run.on_error(error)
    else:
        for run, tensors in zip(batch, run_outputs, strict=True):
            run.on_outputs(tensors)
