"""Access to the coordinates in a one-dimensional array with `stride` channels per point.

A loop over the points is vectorized only if the stride is a constant. A kernel therefore inlines
its loop once for any number of channels, and again for each usual number: three for objects, and
four for LiDAR scans.
"""

from typing import Any

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined


@inlined
def get_xyz(flat_points: Array, stride: int, point_index: int) -> tuple[Any, Any, Any]:
    start = np.uint64(stride * point_index)
    return flat_points[start], flat_points[start + np.uint64(1)], flat_points[start + np.uint64(2)]


@inlined
def set_xyz(
    flat_points: Array, stride: int, point_index: int, x: float, y: float, z: float
) -> None:
    start = np.uint64(stride * point_index)
    flat_points[start] = x
    flat_points[start + np.uint64(1)] = y
    flat_points[start + np.uint64(2)] = z
