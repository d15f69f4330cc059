"""Throughput at ten times a server's peak load: `python -m benchmarks.overload [DATA]`.

The traffic is cold, because a client on the same machine cannot send ten times the warm rate. The
server and the client are pinned to half of the cores each, so that the client's load takes no CPU
time from the server.
"""

import os
from dataclasses import replace

import numpy as np
from tabulate import tabulate

from pointmix.backends.connection import Connection
from pointmix_cli.launch import launch_server
from pointmix_cli.loadtest.driver import (
    UNSENT_STATUS,
    WRONG_REPLY_STATUS,
    LoadConfig,
    LoadLevel,
    run_load_level,
)
from pointmix_cli.loadtest.sweep import run_load_sweep

from .load import (
    BATCH_SIZE,
    build_argument_parser,
    build_patch_mix_traffic,
    get_bundle_flags,
    monitor_memory,
)

OVERLOAD_FACTOR = 10
ROUND_COUNT = 4  # peak and overload alternate, so that other load on the host affects both equally
OVERLOAD_CONCURRENCY = 512  # above the server's --max-requests, so the client never delays a call
CACHE_MB = 32  # full before the overload starts, so that memory growth is due to the overload


def main():
    arguments = build_argument_parser(__doc__, default_seconds=15).parse_args()
    seconds = arguments.seconds
    cores = sorted(os.sched_getaffinity(0))
    server_cores = cores[: max(1, len(cores) // 2)]
    client_cores = cores[len(cores) // 2 :]
    os.sched_setaffinity(0, server_cores)  # the server inherits this affinity
    with launch_server("--cache-mb", str(CACHE_MB), *get_bundle_flags(arguments)) as server:
        os.sched_setaffinity(0, client_cores)
        traffic = build_patch_mix_traffic(arguments, is_cold=True)
        config = LoadConfig(Connection(server.address), traffic)
        levels = [LoadLevel(seconds / 5, concurrency) for concurrency in (1, 2, 4, 8, 16)]
        throughputs = [summary.clouds_per_second for summary in run_load_sweep(config, levels)]
        peak_level = replace(levels[np.argmax(throughputs)], duration_seconds=seconds / 2)
        rows = [
            measure_round(config, peak_level, seconds, server.process.pid)
            for _ in range(ROUND_COUNT)
        ]
    print(tabulate(rows, "keys", floatfmt=",.1f"))
    served_throughput = np.mean([row["served clouds/s"] for row in rows])
    peak_throughput = np.mean([row["peak clouds/s"] for row in rows])
    print(
        f"Served {served_throughput / peak_throughput:.0%} "
        f"of a peak of {peak_throughput:,.0f} clouds/s"
    )


def measure_round(config, peak_level, overload_seconds, server_pid):
    """Measure the peak throughput, then overload the server; return one row of the table."""
    [peak_summary] = run_load_sweep(config, [peak_level])
    peak_throughput = peak_summary.clouds_per_second
    calls_per_second = OVERLOAD_FACTOR * peak_throughput / BATCH_SIZE
    overload_level = LoadLevel(overload_seconds, OVERLOAD_CONCURRENCY, calls_per_second)
    with monitor_memory(server_pid) as memory_samples:
        result = run_load_level(config, overload_level)
    if result.error_counts[WRONG_REPLY_STATUS]:
        raise SystemExit(f"invalid responses: {result.error_messages[WRONG_REPLY_STATUS]}")
    calls = result.calls
    sent_count = len(calls) + result.error_counts.total() - result.error_counts[UNSENT_STATUS]
    # Responses after the end of the level are excluded: the queue drains faster once the server
    # has no more calls to reject.
    served_cloud_count = calls["cloud_count"][calls["receive_time"] <= overload_seconds].sum()
    return {
        "peak clouds/s": peak_throughput,
        "offered / peak": sent_count * BATCH_SIZE / overload_seconds / peak_throughput,
        "served clouds/s": served_cloud_count / overload_seconds,
        "max resident MiB": max(resident_mib for _, resident_mib in memory_samples),
        "errors": dict(result.error_counts),
    }


if __name__ == "__main__":
    main()
