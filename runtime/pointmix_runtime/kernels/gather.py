"""Copying points, with all their channels, from a batch into its result."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined, kernel
from .source_indices import POINT_MASK, SLOT_SHIFT
from .strided import get_xyz, set_xyz


@inlined
def _gather_points(
    flat_points: Array,
    stride: int,
    source_starts: Array,
    affine_transforms: Array,
    packed_source_indices: Array,
    flat_output: Array,
) -> None:
    for i in range(len(packed_source_indices)):
        slot = np.uint64(packed_source_indices[i] >> SLOT_SHIFT)
        index = source_starts[slot] + (packed_source_indices[i] & POINT_MASK)
        x, y, z = get_xyz(flat_points, stride, index)
        dx, dy = affine_transforms[slot, 0], affine_transforms[slot, 1]
        dz, scale = affine_transforms[slot, 2], affine_transforms[slot, 3]
        set_xyz(flat_output, stride, i, x * scale + dx, y * scale + dy, z * scale + dz)
        for channel in range(3, stride):
            value = flat_points[np.uint64(stride * index + channel)]
            flat_output[np.uint64(stride * i + channel)] = value


@kernel
def gather_row(
    points: Array,
    offsets: Array,
    sources: Array,
    affine_transforms: Array,
    packed_source_indices: Array,
    output_points: Array,
    source_cloud: Array,
    source_point: Array,
) -> None:
    """Fill one (N, D) row, and its (N,) `source_cloud` and `source_point`, from a flat batch.

    The slots in the (N,) `packed_source_indices` index the (S,) cloud indices `sources` and the
    (S, 4) `affine_transforms`. A transform t maps xyz to xyz * t[3] + t[:3], in float64.
    """
    flat_points, flat_output = points.reshape(-1), output_points.reshape(-1)
    arguments = offsets[sources], affine_transforms, packed_source_indices, flat_output
    if points.shape[1] == 3:
        _gather_points(flat_points, 3, *arguments)
    elif points.shape[1] == 4:
        _gather_points(flat_points, 4, *arguments)
    else:
        _gather_points(flat_points, points.shape[1], *arguments)
    for i in range(len(packed_source_indices)):
        source_point[i] = packed_source_indices[i] & POINT_MASK
    for i in range(len(packed_source_indices)):
        source_cloud[i] = sources[np.uint64(packed_source_indices[i] >> SLOT_SHIFT)]


@kernel
def gather_rows(
    points: Array,
    offsets: Array,
    row_indices: Array,
    sources: Array,
    affine_transforms: Array,
    packed_source_indices: Array,
    packed_starts: Array,
    output_offsets: Array,
    output_points: Array,
    source_cloud: Array,
    source_point: Array,
) -> None:
    """Run `gather_row` for the (M,) `row_indices` of a flat result with `output_offsets`.

    The points of row_indices[m] are listed from packed_source_indices[packed_starts[m]] on.
    """
    for m in range(len(row_indices)):
        start, end = output_offsets[row_indices[m]], output_offsets[row_indices[m] + 1]
        gather_row(
            points,
            offsets,
            sources[m],
            affine_transforms[m],
            packed_source_indices[packed_starts[m] : packed_starts[m] + end - start],
            output_points[start:end],
            source_cloud[start:end],
            source_point[start:end],
        )


@kernel
def copy_rows(
    points: Array,
    offsets: Array,
    row_indices: Array,
    output_offsets: Array,
    output_points: Array,
    source_cloud: Array,
    source_point: Array,
) -> None:
    """Copy the clouds at `row_indices` unchanged into a flat result with `output_offsets`."""
    for row_index in row_indices:
        start, end = output_offsets[row_index], output_offsets[row_index + 1]
        input_values = points[offsets[row_index] : offsets[row_index + 1]].reshape(-1)
        output_values = output_points[start:end].reshape(-1)
        for i in range(len(input_values)):
            output_values[i] = input_values[i]
        cloud_indices, point_indices = source_cloud[start:end], source_point[start:end]
        for i in range(end - start):
            cloud_indices[i], point_indices[i] = row_index, i


@kernel
def gather_values(
    values: Array, offsets: Array, source_cloud: Array, source_point: Array, out: Array
) -> None:
    """Set each entry of `out` to that of the batch's (P,) `values` at the point's source."""
    for i in range(len(out)):
        out[i] = values[np.uint64(offsets[np.uint32(source_cloud[i])] + source_point[i])]


@kernel
def gather_xyz(points: Array, starts: Array, offsets: Array, point_indices: Array) -> Array:
    """Return the (P, 3) coordinates at `point_indices`, which lists M clouds with `offsets`.

    Cloud m begins at points[starts[m]].
    """
    xyz = np.empty((len(point_indices), 3), points.dtype)
    for m in range(len(starts)):
        cloud = points[starts[m] :]
        for i in range(np.uint64(offsets[m]), np.uint64(offsets[m + 1])):
            index = np.uint32(point_indices[i])
            xyz[i, 0], xyz[i, 1], xyz[i, 2] = cloud[index, 0], cloud[index, 1], cloud[index, 2]
    return xyz
