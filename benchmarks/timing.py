"""Timing several implementations in interleaved rounds, so that machine load affects all alike."""

import statistics
import time
from pathlib import Path

import numpy as np

from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.shapes import generate_shapes


def load_clouds(cloud_count, path=None):
    """Return shuffled float32 clouds and labels: of the dataset at `path`, or else generated."""
    if not path:
        return generate_shapes(cloud_count)
    dataset = read_dataset(Path(path))
    rows = np.random.default_rng(0).permutation(len(dataset.labels))[:cloud_count]
    return np.stack([dataset.clouds[row] for row in rows]).astype(np.float32), dataset.labels[rows]


def time_interleaved(functions, make_arguments=list, round_count=10, call_count=10):
    """Return the median seconds per call of each of `functions`, by name.

    Each round calls each function `call_count` times. `make_arguments` runs before each call, and
    is not timed.
    """
    durations = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            for call_index in range(call_count + 1):
                arguments = make_arguments()
                start_time = time.perf_counter()
                function(*arguments)
                if call_index:  # the first call of a round warms the processor's caches
                    durations[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(values) for name, values in durations.items()}


def print_timings(title, seconds_by_name, baseline_names):
    """Print each time, and its speed-up over the fastest baseline."""
    baseline_seconds = min(seconds_by_name[name] for name in baseline_names)
    print(f"\n{title}")
    for name, seconds in seconds_by_name.items():
        speed_up = "" if name in baseline_names else f"{baseline_seconds / seconds:7.1f}x"
        print(f"  {name:<44}{1e3 * seconds:10.2f} ms {speed_up}")
