"""The evaluation report as a plot. A recipe has the same color in every panel."""

from pathlib import Path
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure, FigureBase

from pointmix_runtime.system.atomic_write import write_atomically

from .corruption_error import MCE_KEY, get_accuracy_key
from .metrics import ACCURACY_KEY, CORRUPTED_ACCURACY_KEY
from .modelnet_c import CORRUPTIONS, LEVELS
from .report import Results, format_title, get_decimal_count, get_primary_keys

_LEVEL_ROW_INCHES = (12, 2.8)


def plot_report(report: dict[str, Any], path: Path) -> None:
    """Save a panel for each primary score and, below them, one for each corruption."""
    results = report["results"]
    primary_keys = get_primary_keys(report)
    width, height = 4.5 + 3 * len(primary_keys), 1.4 + 0.6 * len(results)
    if CORRUPTED_ACCURACY_KEY in results[0]["scores"]:
        level_width, level_height = _LEVEL_ROW_INCHES
        figure = Figure((max(width, level_width), height + level_height), layout="constrained")
        grid = figure.add_gridspec(2, 1, height_ratios=(height, level_height))
        _plot_scores(figure.add_subfigure(grid[0]), results, primary_keys)
        _plot_levels(figure.add_subfigure(grid[1]), results)
    else:
        figure = Figure((width, height), layout="constrained")
        _plot_scores(figure, results, primary_keys)
    figure.suptitle(fill(format_title(report), 90), fontsize=10, parse_math=False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)


def _get_color(recipe_index: int) -> str:
    return f"C{recipe_index - 1}" if recipe_index else "gray"


def _plot_scores(figure: FigureBase, results: Results, keys: list[str]) -> None:
    """Draw a dot per seed, an error bar per recipe, and the baseline's mean as a line."""
    panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    for axes, key in zip(panels, keys, strict=True):
        axes.axvline(results[0]["scores"][key]["mean"], color="gray", linestyle=":")
        for row, result in enumerate(results):
            score = result["scores"][key]
            color, mean, values = _get_color(row), score["mean"], score["by_seed"]
            axes.scatter(values, [row + 0.2] * len(values), 14, color, alpha=0.5, linewidths=0)
            axes.errorbar(mean, row, xerr=score["std"], fmt="o", color=color, capsize=3)
            axes.annotate(f"{mean:.{get_decimal_count(key)}f}", (mean, row - 0.15), ha="center")
        label = f"{key} (lower is better)" if key == MCE_KEY else f"{key}, %"
        axes.set(xlabel=label, ylim=(len(results) - 0.5, -0.6), xmargin=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    recipe_labels = [fill(result["recipe"], 36) for result in results]
    panels[0].set_yticks(range(len(results)), recipe_labels, parse_math=False)


def _plot_levels(figure: FigureBase, results: Results) -> None:
    """Draw each recipe's mean accuracy against the level of each corruption. Level 0 is clean."""
    panels = figure.subplots(1, len(CORRUPTIONS), sharey=True, squeeze=False)[0]
    levels = [0, *LEVELS]
    for axes, name in zip(panels, CORRUPTIONS, strict=True):
        keys = [ACCURACY_KEY, *(get_accuracy_key(name, level) for level in LEVELS)]
        for recipe_index, result in enumerate(results):
            accuracies = [result["scores"][key]["mean"] for key in keys]
            axes.plot(levels, accuracies, marker=".", color=_get_color(recipe_index))
        axes.set(xlabel="level", xticks=levels)
        axes.set_title(name, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("accuracy, %")
