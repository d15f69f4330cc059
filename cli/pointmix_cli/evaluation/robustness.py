"""The corruptions of PointPatchMix's robustness tests, which `--robustness` scores on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pointmix import Jitter, Rotate, Scale, Step
from pointmix_proto.arrays import Array

from .protocol import apply_transform

type Corruption = Callable[[Array], Array]  # from (S, N, 3) clouds to new (S, N, 3) clouds


def _make_corruption(step: Step) -> Corruption:
    return partial(apply_transform, step=step, seed=3)


def _replace_points(points: Array, fraction: float, use_outliers: bool) -> Array:
    """Replace `fraction` of each cloud's points with outliers, or with copies of the remainder."""
    rng = np.random.default_rng(4)
    corrupted_points = points.copy()
    replaced_count = max(round(fraction * points.shape[1]), 1)
    for cloud in corrupted_points:
        replaced_indices, kept_indices = np.split(rng.permutation(len(cloud)), [replaced_count])
        if use_outliers:
            cloud[replaced_indices] = rng.uniform(-1, 1, (replaced_count, 3))
        else:
            cloud[replaced_indices] = cloud[rng.choice(kept_indices, replaced_count)]
    return corrupted_points


# PointPatchMix's robustness tests, plus outliers. The seeds are fixed, so that every run is scored
# on the same corrupted clouds.
CORRUPTIONS: dict[str, Corruption] = {
    "noise 0.01": _make_corruption(Jitter(sigma=0.01, clip=100)),
    "noise 0.03": _make_corruption(Jitter(sigma=0.03, clip=100)),
    "x-rotation 30": _make_corruption(Rotate(degrees=30, axis="x")),
    "y-rotation 30": _make_corruption(Rotate(degrees=30, axis="y")),
    "z-rotation 30": _make_corruption(Rotate(degrees=30, axis="z")),
    "scale 0.6": _make_corruption(Scale(low=0.6, high=0.6)),
    "scale 2.0": _make_corruption(Scale(low=2, high=2)),
    "drop 20%": partial(_replace_points, fraction=0.2, use_outliers=False),
    "outliers 2%": partial(_replace_points, fraction=0.02, use_outliers=True),
}
