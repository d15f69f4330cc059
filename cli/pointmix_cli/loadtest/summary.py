"""Statistics of the calls of one load level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointmix_proto.arrays import Array

from .driver import LoadLevel, LoadResult
from .gpus import GpuUsage

PERCENTILES = ("p50", "p95", "p99")
STAGES = ("late", "queue", "network", "mix", "transport")


@dataclass(frozen=True)
class LoadSummary:
    """One entry of `levels` in the JSON report, whose keys are these field names.

    Throughput and times cover successful calls only. Without any, the dicts of times are empty.
    """

    concurrency: int
    rate: float | None  # scheduled calls per second; None in a closed loop
    seconds: float  # until the last response, so that a backlog does not inflate throughput
    calls: int
    clouds_per_second: float
    latency_ms: dict[str, float]  # by `PERCENTILES`, measured from each call's scheduled time
    warm_latency_ms: dict[str, float]
    cold_latency_ms: dict[str, float]
    stage_ms: dict[str, float]  # means by `STAGES`, which sum to the mean latency
    cache_hit_share: float | None  # None if there was no cache lookup
    errors: dict[str, int]  # the number of calls, by status
    error_messages: dict[str, str]  # one example per status
    client_cpu: float  # mean cores used by the busiest client process
    gpus: list[GpuUsage]


def summarize_load(
    level: LoadLevel, result: LoadResult, gpu_usages: Sequence[GpuUsage] = ()
) -> LoadSummary:
    calls = result.calls
    elapsed_seconds = float(calls["receive_time"].max(initial=level.duration_seconds))
    latency_seconds = calls["receive_time"] - calls["scheduled_time"]
    is_cold = calls["is_cold"]
    hit_count = int(calls["cache_hits"].sum())
    lookup_count = hit_count + int(calls["cache_misses"].sum())
    return LoadSummary(
        concurrency=level.concurrency,
        rate=level.calls_per_second,
        seconds=elapsed_seconds,
        calls=len(calls),
        clouds_per_second=int(calls["cloud_count"].sum()) / elapsed_seconds,
        latency_ms=_compute_percentiles_ms(latency_seconds),
        warm_latency_ms=_compute_percentiles_ms(latency_seconds[~is_cold]),
        cold_latency_ms=_compute_percentiles_ms(latency_seconds[is_cold]),
        stage_ms=_compute_stage_means_ms(calls),
        cache_hit_share=hit_count / lookup_count if lookup_count else None,
        errors=dict(result.error_counts),
        error_messages=result.error_messages,
        client_cpu=result.client_cpu_cores,
        gpus=list(gpu_usages),
    )


def _compute_percentiles_ms(latency_seconds: Array) -> dict[str, float]:
    if not len(latency_seconds):
        return {}
    return {
        name: 1e3 * float(np.percentile(latency_seconds, int(name[1:]), method="inverted_cdf"))
        for name in PERCENTILES
    }


def _compute_stage_means_ms(calls: Array) -> dict[str, float]:
    if not len(calls):
        return {}
    server_seconds = calls["queue_seconds"] + calls["network_seconds"] + calls["mix_seconds"]
    seconds_by_stage = {
        "late": calls["send_time"] - calls["scheduled_time"],
        "queue": calls["queue_seconds"],
        "network": calls["network_seconds"],
        "mix": calls["mix_seconds"],
        "transport": calls["receive_time"] - calls["send_time"] - server_seconds,
    }
    return {stage: 1e3 * float(seconds_by_stage[stage].mean()) for stage in STAGES}
