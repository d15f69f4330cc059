"""Zero padding: rows at the origin that only fill a cloud up to the size of its batch.

No step sees them. They are removed before a recipe runs, and return unchanged at their positions
unless the recipe changes the sizes of the rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets, get_read_only_view
from pointmix_proto.batch import Clouds, MixRequest, MixResponse

from .kernels.canonical import sort_distinct_points
from .kernels.jit import inlined, kernel
from .kernels.strided import get_xyz

# Zeros between other points are padding if they are this many times as frequent as the mean point.
# A resampled cloud that is centered on one of its points also has several zeros.
MIN_RELATIVE_ZERO_FREQUENCY = 4


@dataclass(frozen=True)
class UnpaddedBatch:
    """A batch that had padding, and the means to restore it."""

    padded_clouds: Clouds
    clouds: Clouds
    flat_indices: Array  # (P,) the index in `padded_clouds.points` of each of `clouds.points`

    def get_padded_indices(self, cloud_indices: Array, point_indices: Array) -> Array:
        """Convert indices of points in their unpadded clouds to int32 indices in padded ones."""
        flat_indices = self.flat_indices[self.clouds.offsets[cloud_indices] + point_indices]
        padded_indices: Array = flat_indices - self.padded_clouds.offsets[cloud_indices]
        return padded_indices.astype(np.int32)

    def unpad(self, request: MixRequest) -> MixRequest:
        """Return `request`, whose clouds are `padded_clouds`, without its padding."""
        point_labels: dict[str, Any] = {
            name: values[self.flat_indices]
            for name, values in request.get_point_label_fields().items()
        }
        return replace(request, clouds=self.clouds, **point_labels)

    def restore_indices(self, response: MixResponse) -> MixResponse:
        """Return `response` with point indices that refer to the padded clouds."""
        source_point = self.get_padded_indices(response.source_cloud, response.source_point)
        blend_point = None
        if response.blend_cloud is not None and response.blend_point is not None:
            blend_point = self.get_padded_indices(response.blend_cloud, response.blend_point)
        return replace(response, source_point=source_point, blend_point=blend_point)

    def restore_padding(self, request: MixRequest, response: MixResponse) -> MixResponse:
        """Insert each base cloud's padding into a response whose rows have the unpadded sizes."""
        row_count = len(response.sizes)
        sizes, offsets = self.padded_clouds.sizes[:row_count], self.padded_clouds.offsets
        cloud_indices = np.repeat(np.arange(row_count, dtype=np.int32), sizes)
        point_indices = (np.arange(offsets[row_count]) - offsets[cloud_indices]).astype(np.int32)
        padded_fields = {
            "points": self.padded_clouds.points,
            "source_cloud": cloud_indices,
            "source_point": point_indices,
            "blend_cloud": cloud_indices,
            "blend_point": point_indices,
            **request.get_point_label_fields(),
        }
        restored_fields: dict[str, Any] = {}
        for name, values in response.get_point_fields().items():
            restored_fields[name] = padded_fields[name][: offsets[row_count]].astype(values.dtype)
            restored_fields[name][self.flat_indices[: len(values)]] = values
        return replace(response, sizes=sizes, **restored_fields)


def remove_padding(clouds: Clouds) -> UnpaddedBatch | None:
    """Return the batch without its padding, or None if it has none."""
    zero_counts = _count_zero_points(clouds.points, clouds.offsets)
    if zero_counts.max() < 2:
        return None
    is_kept = np.ones(len(clouds.points), bool)
    sizes = clouds.sizes.copy()
    for m in np.flatnonzero((zero_counts >= 2) & (zero_counts < sizes)):
        start, end = clouds.offsets[m], clouds.offsets[m + 1]
        cloud = clouds.points[start:end]
        is_nonzero = (cloud[:, 0] != 0) | (cloud[:, 1] != 0) | (cloud[:, 2] != 0)
        if _are_zeros_padding(cloud, is_nonzero, zero_counts[m]):
            is_kept[start:end] = is_nonzero
            sizes[m] -= zero_counts[m]
    flat_indices = np.flatnonzero(is_kept)
    points = get_read_only_view(clouds.points.take(flat_indices, 0))
    return UnpaddedBatch(clouds, Clouds(points, sizes, compute_offsets(sizes)), flat_indices)


def _are_zeros_padding(cloud: Array, is_nonzero: Array, zero_count: int) -> bool:
    if not is_nonzero[-zero_count:].any():
        return True
    _, point_indices, _ = sort_distinct_points(cloud, np.zeros(1, np.int64), np.array([len(cloud)]))
    mean_frequency = (len(cloud) - zero_count) / np.count_nonzero(is_nonzero[point_indices])
    return bool(zero_count > MIN_RELATIVE_ZERO_FREQUENCY * mean_frequency)


@inlined
def _count_in_cloud(flat_points: Array, stride: int) -> int:
    zero_count = 0
    for i in range(len(flat_points) // stride):
        x, y, z = get_xyz(flat_points, stride, i)
        zero_count += (x == 0) & (y == 0) & (z == 0)
    return zero_count


@kernel
def _count_zero_points(points: Array, offsets: Array) -> Array:
    zero_counts = np.empty(len(offsets) - 1, np.int64)
    for m in range(len(zero_counts)):
        flat_points = points[offsets[m] : offsets[m + 1]].ravel()
        if points.shape[1] == 3:
            zero_counts[m] = _count_in_cloud(flat_points, 3)
        elif points.shape[1] == 4:
            zero_counts[m] = _count_in_cloud(flat_points, 4)
        else:
            zero_counts[m] = _count_in_cloud(flat_points, points.shape[1])
    return zero_counts
