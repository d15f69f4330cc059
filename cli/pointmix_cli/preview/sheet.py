"""The content of a preview: a grid of panels, with a column per cloud and a row per view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointmix_proto.arrays import Array

GENERATOR_TAG = "drawn by pointmix"  # stored in each preview, to identify files safe to replace
# For each up axis, the cyclic permutation of the coordinates that moves it to z.
Z_UP_PERMUTATIONS = {"x": [1, 2, 0], "y": [2, 0, 1], "z": [0, 1, 2]}


@dataclass(frozen=True)
class Panel:
    """One view of one cloud."""

    xyz: Array  # (N, 3); in a finished sheet, z is up and the view spans -1 to 1
    colors: Array  # (N, 3) RGB from 0 to 1
    caption_lines: Sequence[str] = ()


@dataclass(frozen=True)
class Row:
    """One view of all clouds."""

    title: str
    legend: str  # the meaning of the colors; may be empty
    panels: Sequence[Panel]


@dataclass(frozen=True)
class LabelLegend:
    """The colors of the point labels."""

    title: str
    entries: Sequence[tuple[str, Array]]  # a text and its (3,) RGB color


@dataclass(frozen=True)
class View:
    """The camera and the size of all panels."""

    azimuth_radians: float
    elevation_radians: float
    max_point_count: int  # of a panel
    panel_inches: float


OBJECT_VIEW = View(np.radians(35), np.radians(22), max_point_count=4096, panel_inches=1.7)
SCENE_VIEW = View(0, np.pi / 2, max_point_count=32_768, panel_inches=4)


@dataclass(frozen=True)
class Sheet:
    """A whole preview."""

    rows: Sequence[Row]
    view: View
    label_legend: LabelLegend | None = None


def sample_point_indices(mask: Array, view: View) -> Array:
    """Return up to `view.max_point_count` distinct indices of `mask`, drawn with a fixed seed."""
    indices = np.flatnonzero(mask if mask.any() else ~mask)  # a panel is never empty
    sample_size = min(len(indices), view.max_point_count)
    return np.random.default_rng(0).choice(indices, sample_size, replace=False)
