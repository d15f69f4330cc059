"""Sheets of scenes: the input and mixed scans, seen from above."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from pointmix import Mixed
from pointmix_proto.arrays import Array

from .captions import format_result_caption
from .colors import PointColors
from .sheet import SCENE_VIEW, Z_UP_PERMUTATIONS, Panel, Row, Sheet, sample_point_indices

# The view spans these quantiles of each horizontal axis, and a margin. A scan's few distant
# returns would otherwise shrink its other points to a dot.
_VIEW_QUANTILES = (0.01, 0.99)
_VIEW_MARGIN = 1.1
_MAX_COORDINATE = 16  # in half widths of the view; bounds the HTML page's quantization error


def build_scene_sheet(
    clouds: Sequence[Array],
    captions: Sequence[Sequence[str]],
    class_names: Sequence[str],
    results: Mapping[str, Mixed],
    up_axis: str,
    colors: PointColors,
) -> Sheet:
    """Return a row for the sources and for each of `results`, whose keys are the row titles."""
    source_panels = [
        _build_panel(cloud, partial(colors.color_input, index), caption_lines, up_axis)
        for index, (cloud, caption_lines) in enumerate(zip(clouds, captions, strict=True))
    ]
    rows = [Row("sources", "", source_panels)]
    for title, result in results.items():
        panels = []
        for index, cloud in enumerate(result.points):
            point_counts = np.bincount(result.source_cloud[index])
            caption_lines = [
                f"{point_counts[source] / len(cloud):.0%} from {captions[source][-1]}"
                for source in np.flatnonzero(point_counts).tolist()
                if source != index
            ]
            caption_lines += format_result_caption(result, index, class_names)
            get_colors = partial(colors.color_result, result, index)
            panels.append(_build_panel(cloud, get_colors, caption_lines, up_axis))
        rows.append(Row(title, colors.description, panels))
    return Sheet(rows, SCENE_VIEW, colors.build_legend())


def _build_panel(
    cloud: Array, get_colors: Callable[[Array], Array], caption_lines: Sequence[str], up_axis: str
) -> Panel:
    """Return a sample of `cloud` that fills the view. `get_colors` takes point indices."""
    point_indices = sample_point_indices(np.ones(len(cloud), bool), SCENE_VIEW)
    xyz = cloud[point_indices][:, Z_UP_PERMUTATIONS[up_axis]].astype(np.float64)
    low, high = np.quantile(np.unique(xyz, axis=0), _VIEW_QUANTILES, 0, method="nearest")
    width = _VIEW_MARGIN * (high - low)[:2].max() or 1.0
    xyz = ((xyz - (low + high) / 2) / (width / 2)).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    size_line = f"{len(cloud):,} points; view {float(f'{width:.3g}'):,g} wide"
    return Panel(xyz, get_colors(point_indices), [*caption_lines, size_line])
