"""Measuring the time and memory of calls that take from microseconds to seconds."""

import time
import tracemalloc

from pointmix import Mixer, OneOf
from pointmix_proto.wire.step_codec import STEP_CLASSES

from ..timing import time_interleaved
from .inputs import CLASS_COUNT

STEPS = {cls.__name__: cls(prob=1) for cls in STEP_CLASSES.values() if cls is not OneOf}


def make_mixer(recipe, cold=False, **options):
    """Return a mixer for `recipe`. A `cold` one has no cache."""
    return Mixer(recipe, num_classes=CLASS_COUNT, cache_mb=0 if cold else None, **options)


def time_calls(calls, budget_seconds=0.5):
    """Return each call's median seconds, from as many rounds as fit in about `budget_seconds`."""
    for _ in range(2):  # the first round compiles kernels and fills the caches
        start_time = time.perf_counter()
        for call in calls.values():
            call()
    repeat_count = int(budget_seconds / (time.perf_counter() - start_time))
    round_count = min(max(repeat_count // 4, 1), 20)
    return time_interleaved(calls, round_count=round_count, call_count=3 if repeat_count > 1 else 1)


def measure_peak_bytes(call):
    """Return the peak memory that `call` allocates in Python, NumPy and Numba."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def format_ms(seconds):
    decimals = 2 if seconds < 0.01 else 1 if seconds < 0.1 else 0
    return f"{1e3 * seconds:,.{decimals}f}"


def format_mib(size_bytes):
    return f"{size_bytes / 2**20:,.1f}"
