"""Execution of runs, in this process or in worker processes that exit with it."""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.connection import Connection

import torch
from tqdm import tqdm

from pointmix_proto.errors import MixError
from pointmix_runtime.system.allocator import configure_allocator
from pointmix_runtime.system.cpu import get_thread_count

from .models import is_out_of_memory
from .runs import RunDirectory

# Freed memory that the allocator retains. Without it, every training step page-faults on the
# memory of its activations.
_RETAINED_MB = 1024
_MAX_DEFAULT_GPU_JOBS = 4
# If another thread receives a signal, its Python handler runs only when the main thread wakes up.
_POLL_SECONDS = 0.25


def get_default_job_count(device: str) -> int | None:
    """Return None on the CPU. A GPU gets several runs, with two cores for each."""
    if torch.device(device).type == "cpu":
        return None
    return min(max(get_thread_count() // 2, 1), _MAX_DEFAULT_GPU_JOBS)


def complete_runs(
    run_directories: Sequence[RunDirectory],
    job_count: int | None,
    timeout_seconds: float | None = None,
) -> None:
    """Train and score each run, starting in order, in `job_count` worker processes.

    If `job_count` is None, the runs execute sequentially in this process, on all threads.
    Otherwise, after `timeout_seconds` the workers exit and `TimeoutError` is raised.
    """
    if job_count is None:
        configure_allocator(_RETAINED_MB)
        for run_directory in run_directories:
            run_directory.complete_run()
        return
    calls = [
        partial(directory.complete_run, show_progress=job_count == 1, mixer_thread_count=1)
        for directory in run_directories
    ]
    call_in_workers(calls, job_count, timeout_seconds)


def call_in_workers(
    functions: Sequence[Callable[[], None]], job_count: int, timeout_seconds: float | None
) -> None:
    """Call the picklable `functions`, starting in order, in `job_count` worker processes.

    The workers exit at the first exception, or with `TimeoutError` after `timeout_seconds`.
    """
    context = multiprocessing.get_context("spawn")
    worker_pipe, parent_pipe = context.Pipe(duplex=False)
    with ProcessPoolExecutor(job_count, context, _initialize_worker, (worker_pipe,)) as pool:
        try:
            _wait_for_results([pool.submit(function) for function in functions], timeout_seconds)
        except BaseException as error:
            parent_pipe.close()  # makes the workers exit
            if not isinstance(error, BrokenProcessPool) and not is_out_of_memory(error):
                raise
            remedy = "smaller batches or on a device with more memory"
            if job_count > 1:
                remedy = f"a lower --jobs (now {job_count})"
            raise MixError(
                f"a worker process ran out of memory or exited during a run; rerun with {remedy}"
            ) from error


def _wait_for_results(futures: Collection[Future[None]], timeout_seconds: float | None) -> None:
    """Raise the first exception of `futures`, or `TimeoutError` after `timeout_seconds`."""
    deadline = math.inf if timeout_seconds is None else time.monotonic() + timeout_seconds
    while futures:
        if time.monotonic() >= deadline:
            raise TimeoutError
        completed_futures, futures = wait(futures, _POLL_SECONDS)
        for future in completed_futures:
            future.result()


def _initialize_worker(worker_pipe: Connection) -> None:
    def exit_with_parent() -> None:
        worker_pipe.poll(None)  # returns when the parent closes its end, or is killed
        os._exit(1)

    configure_allocator(_RETAINED_MB)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    tqdm.set_lock(threading.RLock())  # its default is a named semaphore, which `os._exit` leaks
