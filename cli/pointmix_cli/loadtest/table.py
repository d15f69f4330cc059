"""The text output of a load test: a table with one row per level, and notes."""

from collections.abc import Iterator, Sequence

from .summary import PERCENTILES, STAGES, LoadSummary

_CELL_WIDTH = 10  # characters, including one leading space
_CLIENT_SATURATION_CORES = 0.9  # one Python process cannot use much more than one core


def format_level_name(summary: LoadSummary) -> str:
    return f"{summary.rate:g}/s" if summary.rate else str(summary.concurrency)


def format_header(is_fixed_rate: bool) -> str:
    """Return two lines: the titles of the column groups, and the column names."""
    group_titles = (
        " " * (2 * _CELL_WIDTH)
        + f"{'latency, ms':^{len(PERCENTILES) * _CELL_WIDTH}}"
        + f"{'mean time, ms':^{len(STAGES) * _CELL_WIDTH}}"
    )
    level_column = "calls" if is_fixed_rate else "in flight"
    columns = [level_column, "clouds/s", *PERCENTILES, *STAGES, "hits", "errors"]
    return f"{group_titles.rstrip()}\n{_format_cells(columns)}"


def format_row(summary: LoadSummary) -> str:
    times_ms = [*map(summary.latency_ms.get, PERCENTILES), *map(summary.stage_ms.get, STAGES)]
    return _format_cells(
        [
            format_level_name(summary),
            f"{summary.clouds_per_second:,.0f}",
            *(_format_optional(time_ms, ".2f") for time_ms in times_ms),
            _format_optional(summary.cache_hit_share, ".0%"),
            str(sum(summary.errors.values())),
        ]
    )


def format_notes(summary: LoadSummary) -> Iterator[str]:
    """Yield lines on warm and cold latency, errors, GPU usage and client saturation."""
    if summary.warm_latency_ms and summary.cold_latency_ms:
        warm_p99_ms = summary.warm_latency_ms["p99"]
        cold_p99_ms = summary.cold_latency_ms["p99"]
        yield f"p99 is {warm_p99_ms:.2f} ms for warm calls and {cold_p99_ms:.2f} ms for cold ones"
    for status, call_count in summary.errors.items():
        yield f"{call_count} {status}: {summary.error_messages[status]!r}"
    for gpu in summary.gpus:
        utilization = _format_optional(gpu.mean_use_percent, ".0f")
        memory = _format_optional(gpu.peak_memory_mib, ",.0f")
        yield (
            f"this machine's GPU {gpu.index} ({gpu.name}): {utilization}% busy, "
            f"at most {memory} MiB"
        )
    if summary.client_cpu > _CLIENT_SATURATION_CORES:
        yield "a client process used a whole core and may be the bottleneck; raise --processes"


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _format_cells(cells: Sequence[str]) -> str:
    return "".join(f" {cell:>{_CELL_WIDTH - 1}}" for cell in cells)
