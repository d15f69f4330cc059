"""Helpers for the benchmarks that put a server under load."""

import argparse
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from pointmix import PatchMix
from pointmix_cli.loadtest.traffic import TrafficGenerator
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.shapes import generate_shapes

BATCH_SIZE = 32
POOL_SIZE = 8 * BATCH_SIZE


def build_argument_parser(description, default_seconds):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", type=Path, help="a dataset (default: generated shapes)")
    parser.add_argument("--bundle", type=Path, help="a bundle directory (default: the starter)")
    parser.add_argument(
        "--seconds",
        type=float,
        default=default_seconds,
        help="the duration of a measurement (default: %(default)s)",
    )
    return parser


def get_bundle_flags(arguments):
    """Return the `pointmix serve` flags that select the benchmark's `--bundle`."""
    return ["--bundle", str(arguments.bundle)] if arguments.bundle else []


def build_patch_mix_traffic(arguments, is_cold, generator_class=TrafficGenerator):
    """Return a generator of PatchMix(prob=1) requests, which are all cold or all warm."""
    if arguments.data:
        dataset = read_dataset(arguments.data)
        clouds, labels = dataset.clouds, dataset.labels
    else:
        clouds, labels = generate_shapes(POOL_SIZE)
    return generator_class.from_clouds(
        clouds,
        labels,
        recipe=(PatchMix(prob=1),),
        batch_size=BATCH_SIZE,
        pool_size=POOL_SIZE,
        cold_fraction=float(is_cold),
    )


@contextmanager
def monitor_memory(pid, interval_seconds=0.2):
    """Yield a growing list of (elapsed seconds, resident MiB of `pid` and its descendants)."""
    root_process = psutil.Process(pid)
    samples = []
    stop_event = threading.Event()
    start_time = time.monotonic()

    def sample_memory():
        while not stop_event.wait(interval_seconds):
            processes = [root_process, *root_process.children(recursive=True)]
            resident_bytes = sum(process.memory_info().rss for process in processes)
            samples.append((time.monotonic() - start_time, resident_bytes / 2**20))

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(sample_memory)
        try:
            yield samples
        finally:
            stop_event.set()
        future.result()


@contextmanager
def launch_baseline_server(*command, **popen_options):
    """Run a server that exits when its standard input closes; yield the address that it prints."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **popen_options
    ) as process:
        try:
            line = next((line for line in process.stdout if line.startswith("listening on ")), None)
            if line is None:
                raise SystemExit("the baseline server did not start; see its log above")
            yield line.split()[-1]
        finally:
            process.communicate()
