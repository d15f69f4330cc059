"""The plot of a load test: throughput, latency, time per stage and GPU utilization."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pointmix_runtime.system.atomic_write import write_atomically

from .summary import PERCENTILES, STAGES, LoadSummary
from .table import format_level_name


def plot_summaries(path: Path, title: str, summaries: Sequence[LoadSummary]) -> None:
    """Save a plot with one x position per level, in the format that the suffix of `path` names."""
    panel_plotters = [_plot_throughput, _plot_latency, _plot_stages]
    if any(summary.gpus for summary in summaries):
        panel_plotters.append(_plot_gpu_utilization)
    figure = Figure((4 * len(panel_plotters), 4), layout="constrained")
    figure.suptitle(title, parse_math=False, fontsize=10)
    panels = figure.subplots(1, len(panel_plotters))
    for axes, plot_panel in zip(panels, panel_plotters, strict=True):
        plot_panel(axes, summaries)
        axes.set_xticks(range(len(summaries)), map(format_level_name, summaries))
        axes.set(xlabel="calls offered" if summaries[0].rate else "calls in flight")
        axes.spines[["top", "right"]].set_visible(False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)


def _plot_throughput(axes: Axes, summaries: Sequence[LoadSummary]) -> None:
    bars = axes.bar(range(len(summaries)), [summary.clouds_per_second for summary in summaries])
    error_counts = [sum(summary.errors.values()) for summary in summaries]
    labels = [f"{count} errors" if count else "" for count in error_counts]
    axes.bar_label(bars, labels, color="red")
    axes.set(ylabel="clouds/s")


def _plot_latency(axes: Axes, summaries: Sequence[LoadSummary]) -> None:
    for percentile in PERCENTILES:
        latencies_ms = [summary.latency_ms.get(percentile, np.nan) for summary in summaries]
        axes.plot(latencies_ms, "o-", label=percentile)
    axes.set(ylabel="latency, ms", ylim=(0, None))
    axes.legend()


def _plot_stages(axes: Axes, summaries: Sequence[LoadSummary]) -> None:
    bar_bottoms = np.zeros(len(summaries))
    for stage in STAGES:
        durations_ms = [summary.stage_ms.get(stage, 0) for summary in summaries]
        axes.bar(range(len(summaries)), durations_ms, bottom=bar_bottoms, label=stage)
        bar_bottoms += durations_ms
    axes.set(ylabel="mean time of a call, ms")
    axes.legend(reverse=True)


def _plot_gpu_utilization(axes: Axes, summaries: Sequence[LoadSummary]) -> None:
    utilization_by_level = [
        {gpu.index: gpu.mean_use_percent for gpu in summary.gpus} for summary in summaries
    ]
    for gpu_index in sorted({gpu.index for summary in summaries for gpu in summary.gpus}):
        percentages = [utilization.get(gpu_index) for utilization in utilization_by_level]
        axes.plot(np.array(percentages, float), "o-", label=f"GPU {gpu_index}")
    axes.set(ylabel="use of this machine's GPUs, %", ylim=(0, 100))
    axes.legend()
