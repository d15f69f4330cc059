"""Utilization and memory of the local NVIDIA GPUs, sampled through NVML."""

import statistics
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pynvml  # type: ignore[import-untyped]

_SAMPLE_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class GpuUsage:
    """The usage of one GPU by all processes. Field names are keys of the JSON report.

    A value is None if NVML does not report it, as for utilization under MIG.
    """

    index: int
    name: str
    mean_use_percent: float | None
    peak_memory_mib: float | None


@contextmanager
def monitor_gpus() -> Iterator[list[GpuUsage]]:
    """Sample the GPUs during the block, and yield a list that is filled when the block ends.

    Without an NVIDIA driver, the list stays empty.
    """
    usages: list[GpuUsage] = []
    stop_event = threading.Event()
    with ThreadPoolExecutor(1, "pointmix-nvml") as executor:
        future = executor.submit(_sample_gpus, stop_event)
        try:
            yield usages
        finally:
            stop_event.set()
        with suppress(pynvml.NVMLError):
            usages.extend(future.result())


def _sample_gpus(stop_event: threading.Event) -> list[GpuUsage]:
    """Sample every GPU periodically, and a last time when `stop_event` is set."""
    pynvml.nvmlInit()
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        utilization_percent: list[list[float]] = [[] for _ in handles]
        memory_mib: list[list[float]] = [[] for _ in handles]
        is_stopped = False
        while not is_stopped:
            is_stopped = stop_event.wait(_SAMPLE_INTERVAL_SECONDS)
            for i, handle in enumerate(handles):
                with suppress(pynvml.NVMLError):
                    utilization_percent[i].append(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
                with suppress(pynvml.NVMLError):
                    memory_mib[i].append(pynvml.nvmlDeviceGetMemoryInfo(handle).used / 2**20)
        return [
            GpuUsage(
                i,
                pynvml.nvmlDeviceGetName(handle),
                statistics.fmean(utilization_percent[i]) if utilization_percent[i] else None,
                max(memory_mib[i], default=None),
            )
            for i, handle in enumerate(handles)
        ]
    finally:
        pynvml.nvmlShutdown()
