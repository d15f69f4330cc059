"""Scheduling one network's cache misses: deduplicated, in a fair order, on all cores."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

from ..engines.base import Engine, concatenate_tensors, slice_tensors
from ..network_spec import Tensors
from ..request_context import RequestContext
from .batcher import Batcher
from .cache import AnalysisCache
from .cache_snapshot import CacheEntry
from .inference import BuildEntries, PreparedClouds

# In clouds. Requests up to this size are served in order of arrival, and larger ones round-robin.
ROUND_ROBIN_QUANTUM = 32
# The fewest and most clouds of a task. Each task has a fixed cost under the GIL, which is
# negligible if the network runs on the task's thread, and large beside the geometry alone.
_INLINE_TASK_SIZES = 1, 8
_BATCHED_TASK_SIZES = 16, 32
_POINTS_PER_CLOUD = 1024  # a larger cloud counts as several in the size of a task


@dataclass(eq=False)
class _AnalysisRequest:
    """One caller's clouds. `done` is set on completion, failure or cancellation."""

    context: RequestContext
    pending_tasks: set["_AnalysisTask"]
    queued_tasks: deque["_AnalysisTask"]
    entries: dict[bytes, CacheEntry]
    dequeued_cloud_count: int = 0  # since the request was last moved to the end of the queue
    error: Exception | None = None
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _AnalysisTask:
    """Some clouds of one request by cache key, and all requests that wait for any of them."""

    clouds: dict[bytes, Array]
    requests: set[_AnalysisRequest] = field(default_factory=set)
    is_started: bool = False


class Scheduler:
    """Analyzes clouds on `core_count` threads, and adds the results to `cache`. Thread-safe.

    A thread calls `prepare_clouds` for a task. An engine that takes one cloud at a time, as on the
    CPU, then runs on that thread. Any other gets the inputs through a `Batcher`, while the thread
    prepares the next task.
    """

    def __init__(
        self,
        prepare_clouds: Callable[[Sequence[Array]], PreparedClouds],
        engines: Sequence[Engine],
        cache: AnalysisCache,
        core_count: int,
    ) -> None:
        self.engines = engines
        self._prepare_clouds = prepare_clouds
        self._cache = cache
        self._core_count = core_count
        is_inline = len(engines) == 1 and engines[0].max_batch_size == 1
        self._batcher = None if is_inline else Batcher(engines)
        self._pool = ThreadPoolExecutor(core_count, "pointmix-analysis")
        self._lock = threading.Lock()
        self._request_queue: deque[_AnalysisRequest] = deque()
        self._tasks: dict[bytes, _AnalysisTask] = {}  # queued or started, by each of their keys
        self._active_worker_count = 0

    def analyze(
        self, clouds: dict[bytes, Array], context: RequestContext
    ) -> dict[bytes, CacheEntry]:
        """Return entries by cache key, which include one for each of `clouds`.

        Raises:
            CancelledError: `context` was cancelled before all clouds were analyzed.
            InvalidInput: The network's output is not finite for one of `clouds`.
        """
        with self._lock:
            # Another request may have completed some since the caller's lookup.
            entries = self._cache.get_entries(clouds)
            if len(entries) == len(clouds):
                return entries
            missing_keys = [key for key in clouds if key not in entries]
            self._create_tasks({key: clouds[key] for key in missing_keys if key not in self._tasks})
            tasks = list(dict.fromkeys(map(self._tasks.__getitem__, missing_keys)))
            request = _AnalysisRequest(context, set(tasks), deque(tasks), entries)
            for task in tasks:
                task.requests.add(request)
            self._request_queue.append(request)
            for _ in range(min(len(tasks), self._core_count - self._active_worker_count)):
                self._pool.submit(self._run_worker)
                self._active_worker_count += 1
        try:
            context.on_cancel = request.done.set
            context.check_cancelled()  # in case `cancel` ran before `on_cancel` was set
            request.done.wait()
            if request.error or request.pending_tasks:
                raise request.error or CancelledError
        finally:
            self._remove_request(request)
            # The error's traceback refers to `request`. That cycle would keep the caller's clouds
            # in memory until a garbage collection.
            request.error = None
        if not entries.keys() >= clouds.keys():
            raise InvalidInput(
                "points: the network's output has NaN or infinity for these clouds; if the bundle "
                "has no normalization, send clouds at the scale that it was trained on"
            )
        return entries

    def close(self) -> None:
        self._pool.shutdown()
        if self._batcher:
            self._batcher.close()

    def _create_tasks(self, clouds: dict[bytes, Array]) -> None:
        """Split `clouds` into tasks of equal size: one for each core, as far as the sizes allow."""
        min_size, max_size = _BATCHED_TASK_SIZES if self._batcher else _INLINE_TASK_SIZES
        if self._batcher:
            max_size = min(max_size, self._batcher.max_batch_size)
        size = max(len(clouds), sum(map(len, clouds.values())) // _POINTS_PER_CLOUD)
        min_task_count = math.ceil(size / max_size)
        balanced_count = math.ceil(min_task_count / self._core_count) * self._core_count
        task_count = min(max(min(balanced_count, size // min_size), min_task_count), len(clouds))
        items = list(clouds.items())
        starts = [index * len(items) // task_count for index in range(task_count)]
        for start, end in pairwise([*starts, len(items)]):
            task = _AnalysisTask(dict(items[start:end]))
            self._tasks.update(dict.fromkeys(task.clouds, task))

    def _remove_request(self, request: _AnalysisRequest) -> None:
        """Detach `request` from its tasks, and drop the queued ones that no request waits for."""
        with self._lock:
            request.queued_tasks.clear()
            while request.pending_tasks:
                task = request.pending_tasks.pop()
                task.requests.remove(request)
                if not task.requests and not task.is_started:
                    self._remove_task(task)

    def _remove_task(self, task: _AnalysisTask) -> None:
        for key in task.clouds:
            del self._tasks[key]

    def _run_worker(self) -> None:
        while task := self._dequeue_task():
            try:
                self._start_task(task)
            except Exception as error:
                self._complete_task(task, {}, error)

    def _dequeue_task(self) -> _AnalysisTask | None:
        """Dequeue the next task. If there is none, decrement the active worker count."""
        with self._lock:
            while self._request_queue:
                request = self._request_queue[0]
                if request.context.cancelled:
                    request.queued_tasks.clear()
                    request.done.set()
                if not request.queued_tasks:
                    self._request_queue.popleft()
                    continue
                task = request.queued_tasks.popleft()
                if not task.is_started:
                    task.is_started = True
                    request.dequeued_cloud_count += len(task.clouds)
                    if request.dequeued_cloud_count >= ROUND_ROBIN_QUANTUM:
                        request.dequeued_cloud_count = 0
                        self._request_queue.rotate(-1)
                    return task
            self._active_worker_count -= 1
            return None

    def _start_task(self, task: _AnalysisTask) -> None:
        """Prepare `task`, and then run it or queue it in the batcher."""
        inputs, build_entries = self._prepare_clouds(list(task.clouds.values()))
        finish_task = partial(self._finish_task, task, build_entries)
        if self._batcher:
            self._batcher.submit(inputs, finish_task, partial(self._complete_task, task, {}))
            return
        outputs = []
        for index in range(len(task.clouds)):
            with self._lock:
                if all(request.context.cancelled for request in task.requests):
                    self._remove_task(task)
                    for request in task.requests:
                        request.done.set()
                    return
            outputs.append(self.engines[0].run(slice_tensors(inputs, slice(index, index + 1))))
        finish_task(concatenate_tensors(outputs))

    def _finish_task(
        self, task: _AnalysisTask, build_entries: BuildEntries, outputs: Tensors
    ) -> None:
        try:
            entries = dict(zip(task.clouds, build_entries(outputs), strict=True))
        except Exception as error:
            self._complete_task(task, {}, error)
        else:
            self._complete_task(task, {key: entry for key, entry in entries.items() if entry}, None)

    def _complete_task(
        self, task: _AnalysisTask, entries: dict[bytes, CacheEntry], error: Exception | None
    ) -> None:
        """Cache `entries`, and pass them or `error` to each request that waits for `task`."""
        with self._lock:
            self._cache.add_entries(entries)
            self._remove_task(task)
            while task.requests:
                request = task.requests.pop()
                request.entries.update(entries)
                request.error = request.error or error
                request.pending_tasks.remove(task)
                if error or not request.pending_tasks:
                    request.done.set()
