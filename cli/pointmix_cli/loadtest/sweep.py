"""A complete load test: warm the caches, then run each level from all client processes."""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing.synchronize import Barrier

from pointmix.backends.remote import RemoteBackend

from .driver import LoadConfig, LoadLevel, LoadResult, run_load_level
from .gpus import monitor_gpus
from .summary import LoadSummary, summarize_load

_WARMING_TIMEOUT_SECONDS = 3.0  # per target, for the passes after the first
_REQUIRED_WARM_PASS_COUNT = 4  # consecutive passes without a cache miss
_BARRIER_TIMEOUT_SECONDS = 120.0

_worker_state: tuple[LoadConfig, Barrier]  # set in each client process


def warm_caches(config: LoadConfig) -> None:
    """Send the request pool to each target until it is cached; for cold traffic, send one batch.

    A target may be several replicas or workers, so each pass uses a new connection and a new
    order. Raises the client's error if a server is down or rejects a request.
    """
    batches = [request.batch for request in config.traffic.pool]

    def send_batches(target: str, batch_count: int) -> int:
        """Return the number of cache misses."""
        with closing(RemoteBackend(replace(config.connection, address=target))) as backend:
            sampled_batches = random.sample(batches, batch_count)
            return sum(backend.mix(batch).usage.cache_misses for batch in sampled_batches)

    for target in config.connection.targets:
        if config.traffic.cold_fraction == 1:
            send_batches(target, 1)
            continue
        send_batches(target, len(batches))
        deadline = time.monotonic() + _WARMING_TIMEOUT_SECONDS
        warm_pass_count = 0
        while warm_pass_count < _REQUIRED_WARM_PASS_COUNT and time.monotonic() < deadline:
            miss_count = send_batches(target, len(batches))
            warm_pass_count = 0 if miss_count else warm_pass_count + 1


def run_load_sweep(
    config: LoadConfig, levels: Sequence[LoadLevel], process_count: int = 1
) -> Iterator[LoadSummary]:
    """Warm the caches, then run `levels` in order, and yield each summary as its level ends."""
    warm_caches(config)
    with _start_clients(config, process_count) as run_level:
        for level in levels:
            with monitor_gpus() as gpu_usages:
                result = run_level(level)
            yield summarize_load(level, result, gpu_usages)


@contextmanager
def _start_clients(
    config: LoadConfig, process_count: int
) -> Iterator[Callable[[LoadLevel], LoadResult]]:
    """Yield a function that runs a level on `process_count` processes; one means this process."""
    if process_count == 1:
        yield partial(run_load_level, config)
        return
    context = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork
    barrier = context.Barrier(process_count, timeout=_BARRIER_TIMEOUT_SECONDS)
    existing_children = set(multiprocessing.active_children())
    with ProcessPoolExecutor(process_count, context, _initialize_worker, (config, barrier)) as pool:

        def run_level(level: LoadLevel) -> LoadResult:
            run_rank = partial(_run_worker_level, level, min(process_count, level.concurrency))
            try:
                return LoadResult.merge_results(list(pool.map(run_rank, range(process_count))))
            except (KeyboardInterrupt, SystemExit):
                # The pool's shutdown would otherwise block until the end of the level.
                for worker in set(multiprocessing.active_children()) - existing_children:
                    worker.terminate()
                raise

        yield run_level


def _initialize_worker(config: LoadConfig, barrier: Barrier) -> None:
    global _worker_state
    _worker_state = config, barrier


def _run_worker_level(level: LoadLevel, active_process_count: int, rank: int) -> LoadResult:
    """Run the calls of process `rank`. A process with no calls still waits at the barrier."""
    config, barrier = _worker_state
    if rank < active_process_count:
        return run_load_level(config, level, rank, active_process_count, barrier.wait)
    barrier.wait()
    return LoadResult()
