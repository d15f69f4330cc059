"""Rendering a sheet as a PNG image with Matplotlib."""

import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pointmix_proto.arrays import Array

from .sheet import GENERATOR_TAG, LabelLegend, Panel, Sheet, View

_CHARACTERS_PER_INCH = 14.2  # of titles and captions
_MAX_LINE_COUNT = 4
_LEGEND_ENTRY_INCHES = 1.1


def write_png(path: Path, sheet: Sheet) -> None:
    view = sheet.view
    row_count = len(sheet.rows)
    column_count = len(sheet.rows[0].panels)
    max_line_length = int(_CHARACTERS_PER_INCH * view.panel_inches)
    size_inches = view.panel_inches * column_count + 0.7, (view.panel_inches + 0.3) * row_count
    figure = Figure(size_inches, layout="constrained")
    if sheet.label_legend:
        _add_legend(figure, sheet.label_legend)
    axes_grid = figure.subplots(row_count, column_count, squeeze=False)
    for row, row_axes in zip(sheet.rows, axes_grid, strict=True):
        for panel, axes in zip(row.panels, row_axes, strict=True):
            _draw_panel(axes, panel, view)
            caption = _format_caption(panel.caption_lines, max_line_length)
            axes.set_xlabel(caption, fontsize=8, parse_math=False)
        title = re.sub(r",\s*", ", ", row.title)
        title_lines = textwrap.wrap(
            title, max_line_length, max_lines=_MAX_LINE_COUNT, placeholder="…"
        )
        if row.legend:
            title_lines.append(f"({row.legend})")
        row_axes[0].set_ylabel("\n".join(title_lines), fontsize=9, parse_math=False)
    with warnings.catch_warnings():
        # A glyph that the font lacks is drawn as a box. The HTML page shows it correctly.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(path, dpi=100, metadata={"Software": GENERATOR_TAG})


def _add_legend(figure: Figure, legend: LabelLegend) -> None:
    """Add `legend` below the panels, and increase the height of `figure` for it."""
    max_column_count = int(figure.get_figwidth() / _LEGEND_ENTRY_INCHES)
    line_count = math.ceil(len(legend.entries) / max_column_count)
    figure.set_figheight(figure.get_figheight() + 0.3 + 0.2 * line_count)
    figure.legend(
        handles=[Patch(color=tuple(rgb), label=text) for text, rgb in legend.entries],
        title=legend.title,
        loc="outside lower center",
        ncols=math.ceil(len(legend.entries) / line_count),
        fontsize=9,
        frameon=False,
    ).get_title().set_parse_math(False)


def _compute_view_matrix(view: View) -> Array:
    """Return (3, 3): rows that point right, up and toward the viewer, if the up axis is z."""
    cos_azimuth, sin_azimuth = np.cos(view.azimuth_radians), np.sin(view.azimuth_radians)
    cos_elevation, sin_elevation = np.cos(view.elevation_radians), np.sin(view.elevation_radians)
    return np.array(
        [
            [cos_azimuth, sin_azimuth, 0],
            [-sin_azimuth * sin_elevation, cos_azimuth * sin_elevation, cos_elevation],
            [sin_azimuth * cos_elevation, -cos_azimuth * cos_elevation, sin_elevation],
        ]
    )


def _draw_panel(axes: Axes, panel: Panel, view: View) -> None:
    view_xyz = panel.xyz @ _compute_view_matrix(view).T
    visible_indices = np.flatnonzero((np.abs(view_xyz[:, :2]) <= 1).all(1))
    back_to_front = visible_indices[view_xyz[visible_indices, 2].argsort()]
    x, y, _ = view_xyz[back_to_front].T
    marker_size = np.clip(1040 * view.panel_inches**2 / len(panel.xyz), 1.2, 8)
    axes.scatter(x, y, c=panel.colors[back_to_front], s=marker_size, linewidths=0, clip_on=False)
    axes.set(xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[], aspect="equal", frame_on=False)


def _format_caption(caption_lines: Sequence[str], max_line_length: int) -> str:
    """Join the first `_MAX_LINE_COUNT` lines, and elide the middle of each one that is too long."""
    lines = [" ".join(line.split()) for line in caption_lines[:_MAX_LINE_COUNT]]
    if len(caption_lines) > _MAX_LINE_COUNT:
        lines.append(f"and {len(caption_lines) - _MAX_LINE_COUNT} more")
    return "\n".join(
        line if len(line) <= max_line_length else f"{line[:10]}…{line[11 - max_line_length :]}"
        for line in lines
    )
