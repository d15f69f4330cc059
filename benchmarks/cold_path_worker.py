"""Measures cold calls in whichever version of pointmix is importable, for `benchmarks.cold_path`.

It reads one JSON `Case` per line, and prints one JSON result per line. It uses only names that
release 0.1.0 also has, and no other module of this package.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from numba.core.dispatcher import Dispatcher

import pointmix

BATCH_SIZE = 32
BATCH_COUNT = 16  # of one measurement
CLASS_COUNT = 4  # so that MixSwap finds partners for every cloud
CACHE_MB = 4  # full after the first round, as any cache is in a long run of cold calls
WAIT_SECONDS = 1e-3  # of the stand-in engine, for each run


class Case(NamedTuple):
    step_name: str
    has_stand_in_engine: bool
    thread_count: int | None = None  # of the analysis; by default, one for each core
    caller_count: int = 1
    times_kernels: bool = False


class WaitingTeacher:
    """Stands in for a teacher on a GPU: it takes batches, and only waits."""

    name = "stand-in"
    max_batch_size = batch = 64  # the second name is that of release 0.1.0

    def run(self, *inputs):
        is_named = isinstance(inputs[0], dict)  # release 0.1.0 passes arrays by position
        centers = inputs[0]["centers"] if is_named else inputs[1]
        time.sleep(WAIT_SECONDS)
        scores = np.full(centers.shape[:2], 1 / centers.shape[1], np.float32)
        return {"scores": scores} if is_named else scores


def list_runtime_modules():
    return [module for name, module in sys.modules.items() if name.startswith("pointmix_runtime.")]


@cache
def get_mixer(step_name, has_stand_in_engine, thread_count):
    step = getattr(pointmix, step_name)(prob=1)
    mixer = pointmix.Mixer(step, num_classes=CLASS_COUNT, device="cpu", cache_mb=CACHE_MB)
    analyzer = sys.modules[sys.modules["pointmix_runtime.pipeline"].Analyzer.__module__]
    stand_in = patch.object(analyzer, "open_engine", lambda *_: WaitingTeacher())
    # Release 0.1.0 has no `threads` argument, and another name for this function.
    function_name = "usable_threads" if hasattr(analyzer, "usable_threads") else "get_thread_count"
    cores = patch.object(analyzer, function_name, lambda: thread_count)
    with (
        stand_in if has_stand_in_engine else nullcontext(),
        cores if thread_count else nullcontext(),
    ):
        mixer(np.random.default_rng(0).random((2, 1024, 3), np.float32), [0, 0])
    return mixer


def time_kernels(durations):
    """Return a context in which each call of a loaded kernel appends its CPU seconds."""

    def wrap_kernel(kernel):
        def call_kernel(*arguments):
            start_time = time.thread_time()
            result = kernel(*arguments)
            durations.append(time.thread_time() - start_time)
            return result

        return call_kernel

    patches = ExitStack()
    for module in list_runtime_modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Dispatcher) and value.signatures:
                patches.enter_context(patch.object(module, name, wrap_kernel(value)))
    return patches


def measure_case(case, clouds, rng):
    """Return the wall, CPU and kernel seconds for each cloud, and the kernel calls per batch."""
    mixer = get_mixer(case.step_name, case.has_stand_in_engine, case.thread_count)
    # A new scale makes each cloud a cache miss.
    scales = rng.uniform(0.8, 1.2, (BATCH_COUNT, BATCH_SIZE, 1, 1)).astype(np.float32)
    batches = clouds[rng.integers(len(clouds), size=scales.shape[:2])] * scales
    labels = np.arange(BATCH_SIZE) % CLASS_COUNT
    kernel_durations = []

    def mix_batches(points_batches):
        for points in points_batches:
            assert mixer(points, labels).mixed.any()

    with (
        ThreadPoolExecutor(case.caller_count) as pool,
        time_kernels(kernel_durations) if case.times_kernels else nullcontext(),
    ):
        list(pool.map(time.sleep, [0.01] * case.caller_count))  # starts every thread
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        list(pool.map(mix_batches, np.array_split(batches, case.caller_count)))
        seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    return {
        "wall": seconds[0] / scales.size,
        "cpu": seconds[1] / scales.size,
        "kernel": sum(kernel_durations) / scales.size,
        "kernel_calls": len(kernel_durations) / BATCH_COUNT,
    }


def main(clouds_path):
    clouds, rng = np.load(clouds_path), np.random.default_rng(0)
    for line in sys.stdin:
        print(json.dumps(measure_case(Case(*json.loads(line)), clouds, rng)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
