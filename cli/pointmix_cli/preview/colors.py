"""The colors of a preview's points: by source cloud, or by point label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb

from pointmix import Mixed
from pointmix_proto.arrays import Array

from .sheet import LabelLegend

IGNORED_COLOR = np.full(3, 0.75)
_SOURCE_COLORS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
# Multiples of the golden ratio spread any set of labels over the hues. Labels with similar hues
# mostly differ in their saturation and value.
_HUE_STEP = (5**0.5 - 1) / 2
_SATURATIONS_AND_VALUES = np.array([[0.9, 0.85], [0.9, 0.5], [1, 0.68], [0.5, 0.92], [0.5, 0.62]])
_MAX_LEGEND_ENTRY_COUNT = 40


class SourceColors:
    """Gives each point the color of the input cloud that it came from."""

    description = "colored by source"

    def color_input(self, cloud_index: int, point_indices: Array) -> Array:
        """Return the (N, 3) colors of some points of an input cloud."""
        colors: Array = _SOURCE_COLORS[np.full(len(point_indices), cloud_index)]
        return colors

    def color_result(self, result: Mixed, row_index: int, point_indices: Array) -> Array:
        """Return the (N, 3) colors of some points of a mixed cloud."""
        colors: Array = _SOURCE_COLORS[result.source_cloud[row_index][point_indices]]
        if result.blend is not None:
            blend = result.blend[row_index]
            blend_colors = _SOURCE_COLORS[result.blend_cloud[row_index][point_indices]]
            colors = (1 - blend) * colors + blend * blend_colors
        return colors.clip(0, 1)

    def build_legend(self) -> LabelLegend | None:
        return None


@dataclass(frozen=True)
class LabelColors:
    """Gives each point a color that depends only on its label. See `SourceColors`."""

    name: str
    labels_per_cloud: Sequence[Array]
    ignored_labels: Sequence[int]  # gray, as negative labels are

    description = "colored by label"

    def color_input(self, cloud_index: int, point_indices: Array) -> Array:
        return self._color_labels(self.labels_per_cloud[cloud_index][point_indices])

    def color_result(self, result: Mixed, row_index: int, point_indices: Array) -> Array:
        return self._color_labels(result.point_labels[row_index][point_indices])

    def build_legend(self) -> LabelLegend | None:
        """Return an entry for each label of the input clouds, or for the most frequent ones."""
        labels, counts = np.unique(np.concatenate(self.labels_per_cloud), return_counts=True)
        shown_labels = np.sort(labels[np.argsort(-counts, kind="stable")[:_MAX_LEGEND_ENTRY_COUNT]])
        title = self.name
        if len(shown_labels) < len(labels):
            title += f" (the {len(shown_labels)} most frequent of {len(labels):,})"
        texts = [
            f"{label} (ignored)" if is_ignored else str(label)
            for label, is_ignored in zip(shown_labels, self._is_ignored(shown_labels), strict=True)
        ]
        return LabelLegend(title, list(zip(texts, self._color_labels(shown_labels), strict=True)))

    def _is_ignored(self, labels: Array) -> Array:
        return (labels < 0) | np.isin(labels, self.ignored_labels)

    def _color_labels(self, labels: Array) -> Array:
        shades = _SATURATIONS_AND_VALUES[labels % len(_SATURATIONS_AND_VALUES)]
        colors = hsv_to_rgb(np.column_stack([labels * _HUE_STEP % 1, shades]))
        return np.where(self._is_ignored(labels)[:, None], IGNORED_COLOR, colors)


type PointColors = SourceColors | LabelColors
