"""Server memory under sustained cold load: `python -m benchmarks.soak [DATA] [--seconds 1200]`."""

import numpy as np

from pointmix.backends.connection import Connection
from pointmix_cli.launch import launch_server
from pointmix_cli.loadtest.driver import WRONG_REPLY_STATUS, LoadConfig, LoadLevel, run_load_level
from pointmix_runtime.analysis.inference import PatchAnalysis
from pointmix_runtime.bundle import Bundle

from .load import build_argument_parser, build_patch_mix_traffic, get_bundle_flags, monitor_memory

CONCURRENCY = 4


def main():
    parser = build_argument_parser(__doc__, default_seconds=1200)
    parser.add_argument("--cache-mb", type=int, default=64, help="the server's cache size, in MiB")
    parser.add_argument("--rate", type=float, help="calls per second (default: unlimited)")
    parser.add_argument("--stream", action="store_true", help="use MixStream, not unary calls")
    arguments = parser.parse_args()
    traffic = build_patch_mix_traffic(arguments, is_cold=True)
    flags = "--cache-mb", str(arguments.cache_mb), *get_bundle_flags(arguments)
    with (
        launch_server(*flags) as server,
        monitor_memory(server.process.pid, interval_seconds=1) as memory_samples,
    ):
        config = LoadConfig(Connection(server.address), traffic, arguments.stream)
        result = run_load_level(config, LoadLevel(arguments.seconds, CONCURRENCY, arguments.rate))

    calls = np.sort(result.calls, order="receive_time")
    sample_times, resident_mib = np.array(memory_samples).T
    errors = dict(result.error_counts) or "none"
    print(f"{calls['cache_misses'].sum():,} new clouds; errors: {errors}")
    print_memory_table(calls, sample_times, resident_mib)
    cache_full_time = find_cache_full_time(calls, arguments.bundle, arguments.cache_mb)
    print_memory_trend(sample_times, resident_mib, cache_full_time)
    if result.error_counts[WRONG_REPLY_STATUS]:
        raise SystemExit(f"invalid responses: {result.error_messages[WRONG_REPLY_STATUS]}")


def print_memory_table(calls, sample_times, resident_mib):
    """Print the resident memory in each of up to ten intervals of the run."""
    print(f"{'until, s':>10}{'new clouds':>12}{'median MiB':>12}{'max MiB':>10}")
    sample_count = len(sample_times)
    for indices in np.array_split(np.arange(sample_count), min(10, sample_count)):
        end_time = sample_times[indices[-1]]
        miss_count = calls["cache_misses"][calls["receive_time"] <= end_time].sum()
        median_mib = np.median(resident_mib[indices])
        max_mib = resident_mib[indices].max()
        print(f"{end_time:10.0f}{miss_count:12,}{median_mib:12.1f}{max_mib:10.1f}")


def find_cache_full_time(calls, bundle_directory, cache_mb):
    """Return a time, in seconds, by which the cache was full; infinity if there is none.

    `calls` must be sorted by receive time. A cache entry is larger than its analysis record, so
    the cache is certainly full once the records alone exceed `cache_mb`.
    """
    input_config = Bundle.open(bundle_directory).manifest.teacher.view
    record_bytes = PatchAnalysis(input_config).record_dtype.itemsize
    is_cache_full = calls["cache_misses"].cumsum() * record_bytes > cache_mb << 20
    return calls["receive_time"][is_cache_full].min(initial=np.inf)


def print_memory_trend(sample_times, resident_mib, cache_full_time):
    """Print the range and the slope of the resident memory after `cache_full_time`."""
    is_steady_state = sample_times > cache_full_time
    if is_steady_state.sum() < 2:
        raise SystemExit("the cache never filled; raise --seconds or --rate, or lower --cache-mb")
    steady_mib = resident_mib[is_steady_state]
    mib_per_minute = 60 * np.polyfit(sample_times[is_steady_state], steady_mib, 1)[0]
    print(
        f"From {cache_full_time:.0f} s, with the cache full: {steady_mib.min():.1f} to "
        f"{steady_mib.max():.1f} MiB, with a trend of {mib_per_minute:+.2f} MiB per minute"
    )


if __name__ == "__main__":
    main()
