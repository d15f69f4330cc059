"""Selection of the points of one LiDAR scan by azimuth, pitch or label.

Each kernel returns an (N,) mask. Angles are in radians, about the (3,) `sensor`.
They are compared in the points' precision, without trigonometry for each point.
"""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined, kernel
from .strided import get_xyz


@inlined
def _get_offset(
    flat_scan: Array, stride: int, index: int, sensor: tuple[float, float, float], up_axis: int
) -> tuple[float, float, float]:
    """Return a point relative to `sensor`, in right-handed coordinates whose third axis is up."""
    x, y, z = get_xyz(flat_scan, stride, index)
    x, y, z = x - sensor[0], y - sensor[1], z - sensor[2]
    if up_axis == 0:
        return y, z, x
    return (z, x, y) if up_axis == 1 else (x, y, z)


@inlined
def _mark_sector(
    flat_scan: Array, stride: int, sensor: Array, up_axis: int, start: float, width: float
) -> Array:
    real = flat_scan.dtype.type
    origin = real(sensor[0]), real(sensor[1]), real(sensor[2])
    center_x, center_y = real(np.cos(start + width / 2)), real(np.sin(start + width / 2))
    min_cosine = real(np.cos(width / 2))
    mask = np.empty(len(flat_scan) // stride, np.bool_)
    for i in range(len(mask)):
        x, y, _ = _get_offset(flat_scan, stride, i, origin, up_axis)
        projection = x * center_x + y * center_y
        mask[i] = projection * abs(projection) > min_cosine * abs(min_cosine) * (x * x + y * y)
    return mask


@inlined
def _compute_signed_squared_slopes(
    flat_scan: Array, stride: int, sensor: Array, up_axis: int
) -> Array:
    real = flat_scan.dtype.type
    origin = real(sensor[0]), real(sensor[1]), real(sensor[2])
    min_square = np.finfo(flat_scan.dtype).tiny  # gives a point at the sensor a pitch of 0
    slopes = np.empty(len(flat_scan) // stride, np.float32)
    for i in range(len(slopes)):
        x, y, z = _get_offset(flat_scan, stride, i, origin, up_axis)
        slopes[i] = z * abs(z) / (x * x + y * y + min_square)
    return slopes


@kernel
def mark_sector(scan: Array, sensor: Array, up_axis: int, start: float, width: float) -> Array:
    """Mark the points whose azimuth is between `start` and `start` + `width`."""
    if scan.shape[1] == 4:
        return _mark_sector(scan.ravel(), 4, sensor, up_axis, start, width)
    return _mark_sector(scan.ravel(), scan.shape[1], sensor, up_axis, start, width)


@kernel
def mark_odd_bands(scan: Array, sensor: Array, up_axis: int, boundaries: Array) -> Array:
    """Mark the points whose pitch is at most that of an odd number of `boundaries`."""
    if scan.shape[1] == 4:
        slopes = _compute_signed_squared_slopes(scan.ravel(), 4, sensor, up_axis)
    else:
        slopes = _compute_signed_squared_slopes(scan.ravel(), scan.shape[1], sensor, up_axis)
    mask = np.zeros(len(scan), np.bool_)
    for slope in np.tan(boundaries):
        threshold = np.float32(slope * abs(slope))
        for i in range(len(scan)):
            mask[i] ^= slopes[i] <= threshold
    return mask


@kernel
def mark_classes(point_labels: Array, class_mask: Array) -> Array:
    """Mark the points whose label is an index at which `class_mask` is true."""
    padded_mask = np.append(class_mask, False)
    mask = np.empty(len(point_labels), np.bool_)
    for i in range(len(point_labels)):
        # A negative label becomes a large unsigned one.
        mask[i] = padded_mask[min(np.uint64(np.int64(point_labels[i])), np.uint64(len(class_mask)))]
    return mask
