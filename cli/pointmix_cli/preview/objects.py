"""Sheets of objects: their patch scores, divisions and mixed clouds, in an oblique view."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib import colormaps

from pointmix import Analysis, Mixed
from pointmix_proto.arrays import Array, compute_offsets
from pointmix_runtime.analysis.core_points import find_core_indices

from .captions import format_result_caption
from .colors import PointColors, SourceColors
from .sheet import OBJECT_VIEW, Z_UP_PERMUTATIONS, Panel, Row, Sheet, sample_point_indices

_DIVISION_COLORS = colormaps["Dark2"](np.arange(8))[:, :3]
_MIN_SHARED_FRAME_RADIUS = 0.2  # of a panel's points, in radii of its column


def build_sheet(
    clouds: Sequence[Array] | Array,
    captions: Sequence[Sequence[str]],
    class_names: Sequence[str],
    analysis: Analysis,
    results: Mapping[str, Mixed],
    up_axis: str = "z",
    colors: PointColors | None = None,
) -> Sheet:
    """Return rows for the sources, the patch scores, the divisions and each of `results`.

    `clouds` may have any position, scale and point count. `captions` has the caption lines of
    each cloud, and the keys of `results` are row titles. The default `colors` are by source.
    """
    colors = colors or SourceColors()
    # Only core points are drawn: distant padding or an outlier would shrink the others to a dot.
    offsets = compute_offsets(np.array([len(cloud) for cloud in clouds]))
    is_core = np.zeros(offsets[-1], bool)
    for cloud, start in zip(clouds, offsets, strict=False):
        is_core[start + find_core_indices(cloud)] = True
    columns = []
    for cloud_index, cloud in enumerate(clouds):
        is_visible = is_core[offsets[cloud_index] :][: len(cloud)]
        point_indices = sample_point_indices(is_visible, OBJECT_VIEW)
        xyz = cloud[point_indices, :3].astype(np.float64)
        patch_centers = cloud[analysis.centers[cloud_index], :3]
        nearest_patches = np.linalg.norm(xyz[:, None] - patch_centers, axis=2).argmin(1)
        patch_scores = analysis.scores[cloud_index]
        relative_scores = patch_scores[nearest_patches] / patch_scores.max()
        divisions = analysis.divisions[cloud_index][point_indices]
        panels = [
            Panel(xyz, colors.color_input(cloud_index, point_indices), captions[cloud_index]),
            Panel(xyz, colormaps["viridis"](relative_scores)[:, :3]),
            Panel(xyz, _DIVISION_COLORS[divisions % len(_DIVISION_COLORS)]),
        ]
        for result in results.values():
            starts = offsets[result.source_cloud[cloud_index]]
            is_visible = is_core[starts + result.source_point[cloud_index]]
            point_indices = sample_point_indices(is_visible, OBJECT_VIEW)
            panels.append(
                Panel(
                    result.points[cloud_index][point_indices, :3].astype(np.float64),
                    colors.color_result(result, cloud_index, point_indices),
                    format_result_caption(result, cloud_index, class_names),
                )
            )
        columns.append(_normalize_column(panels, up_axis))
    headings = [("sources", ""), ("patch scores", "bright is high"), ("divisions", "")]
    headings += [(title, colors.description) for title in results]
    rows = [
        Row(title, legend, row_panels)
        for (title, legend), row_panels in zip(headings, zip(*columns, strict=True), strict=True)
    ]
    return Sheet(rows, OBJECT_VIEW, colors.build_legend())


def _normalize_column(panels: list[Panel], up_axis: str) -> list[Panel]:
    """Move the panels into the unit sphere with z up, using one center and one scale for all.

    If that makes a panel too small, as after `Normalize`, each gets its own center and scale.
    """
    centers = [(panel.xyz.min(0) + panel.xyz.max(0)) / 2 for panel in panels]
    radii = [*map(_measure_radius, panels, centers)]
    shared_radius = max(_measure_radius(panel, centers[0]) for panel in panels)
    if min(radii) >= _MIN_SHARED_FRAME_RADIUS * shared_radius:
        centers, radii = [centers[0]] * len(panels), [shared_radius] * len(panels)
    return [
        replace(panel, xyz=(panel.xyz - center)[:, Z_UP_PERMUTATIONS[up_axis]] / (radius or 1))
        for panel, center, radius in zip(panels, centers, radii, strict=True)
    ]


def _measure_radius(panel: Panel, center: Array) -> float:
    return float(np.linalg.norm(panel.xyz - center, axis=1).max())
