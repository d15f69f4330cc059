"""Affine transforms of points and of their normals. Normals keep their length."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined, kernel
from .source_indices import SLOT_SHIFT
from .strided import get_xyz, set_xyz


@inlined
def _multiply_vector(matrix: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@inlined
def _transform_cloud(flat_points: Array, stride: int, matrix: Array, shift: Array) -> None:
    m00, m01, m02 = matrix[0]
    m10, m11, m12 = matrix[1]
    m20, m21, m22 = matrix[2]
    dx, dy, dz = shift
    for i in range(len(flat_points) // stride):
        x, y, z = get_xyz(flat_points, stride, i)
        new_x = m00 * x + m01 * y + m02 * z + dx
        new_y = m10 * x + m11 * y + m12 * z + dy
        new_z = m20 * x + m21 * y + m22 * z + dz
        set_xyz(flat_points, stride, i, new_x, new_y, new_z)


@kernel
def transform_points(
    points: Array, offsets: Array, row_indices: Array, matrices: Array, shifts: Array
) -> None:
    """Set xyz to matrices[m] @ xyz + shifts[m] in cloud row_indices[m], in place.

    `matrices` is (M, 3, 3) and `shifts` is (M, 3). The arithmetic is in float64.
    """
    for m in range(len(row_indices)):
        flat_points = points[offsets[row_indices[m]] : offsets[row_indices[m] + 1]].reshape(-1)
        if points.shape[1] == 3:
            _transform_cloud(flat_points, 3, matrices[m], shifts[m])
        else:
            _transform_cloud(flat_points, points.shape[1], matrices[m], shifts[m])


@kernel
def transform_normals(
    points: Array, offsets: Array, row_indices: Array, matrices: Array, normal_channels: Array
) -> None:
    """Keep the normals of cloud row_indices[m] perpendicular under matrices[m], in place."""
    cofactors = np.empty((3, 3))
    for m in range(len(row_indices)):
        cloud = points[offsets[row_indices[m]] : offsets[row_indices[m] + 1]]
        compute_cofactors(matrices[m], cofactors)
        if (matrices[m, 0] * cofactors[0]).sum() < 0:  # a mirror's cofactors point normals inward
            cofactors *= -1
        for i in range(len(cloud)):
            multiply_normal(cloud, i, normal_channels, cofactors)


@inlined
def multiply_normal(cloud: Array, point_index: int, normal_channels: Array, matrix: Array) -> None:
    """Multiply one point's normal by `matrix` in place, and restore the normal's length."""
    x_channel, y_channel, z_channel = normal_channels[0], normal_channels[1], normal_channels[2]
    u = np.float64(cloud[point_index, x_channel])
    v = np.float64(cloud[point_index, y_channel])
    w = np.float64(cloud[point_index, z_channel])
    x, y, z = _multiply_vector(matrix, u, v, w)
    squared_length = x * x + y * y + z * z
    if squared_length > 0:
        scale = np.sqrt((u * u + v * v + w * w) / squared_length)
        cloud[point_index, x_channel] = x * scale
        cloud[point_index, y_channel] = y * scale
        cloud[point_index, z_channel] = z * scale


@kernel
def rotate_sources(
    cloud: Array,
    packed_source_indices: Array,
    rotations: Array,
    pivots: Array,
    normal_channels: Array,
) -> None:
    """Rotate each point of one row by the rotation, and about the pivot, of its slot, in place.

    `rotations` is (S, 3, 3) and `pivots` is (S, 3). Normals rotate too, if there are channels.
    """
    is_rotated = np.array([(rotation != np.eye(3)).any() for rotation in rotations])
    for i in range(len(cloud)):
        slot = np.uint64(packed_source_indices[i] >> SLOT_SHIFT)
        if not is_rotated[slot]:
            continue
        rotation, pivot = rotations[slot], pivots[slot]
        x, y, z = _multiply_vector(
            rotation, cloud[i, 0] - pivot[0], cloud[i, 1] - pivot[1], cloud[i, 2] - pivot[2]
        )
        cloud[i, 0], cloud[i, 1], cloud[i, 2] = x + pivot[0], y + pivot[1], z + pivot[2]
        if len(normal_channels):
            multiply_normal(cloud, i, normal_channels, rotation)


@inlined
def compute_cofactors(matrix: Array, out: Array) -> None:
    """Write the cofactor matrix of a (3, 3) `matrix` to `out`.

    It is the inverse transpose up to a factor, so it keeps normals perpendicular to the surface.
    """
    for j in range(3):
        for k in range(3):
            j1, j2, k1, k2 = (j + 1) % 3, (j + 2) % 3, (k + 1) % 3, (k + 2) % 3
            out[j, k] = matrix[j1, k1] * matrix[j2, k2] - matrix[j1, k2] * matrix[j2, k1]


def create_rotation_matrices(axis: int, angles_radians: Array) -> Array:
    """Return (..., 3, 3) float64 rotations about the coordinate `axis`, one for each angle."""
    u, v = (axis + 1) % 3, (axis + 2) % 3
    matrices = np.zeros((*np.shape(angles_radians), 3, 3))
    matrices[..., axis, axis] = 1
    matrices[..., u, u] = matrices[..., v, v] = np.cos(angles_radians)
    matrices[..., v, u] = np.sin(angles_radians)
    matrices[..., u, v] = -matrices[..., v, u]
    return matrices


def create_axis_angle_matrices(unit_axes: Array, angles_radians: Array) -> Array:
    """Return (M, 3, 3) float64 rotations about (M, 3) `unit_axes`, by Rodrigues' formula."""
    cross_products = np.cross(np.eye(3), unit_axes[:, None])
    angles = angles_radians[:, None, None]
    squares = cross_products @ cross_products
    matrices: Array = np.eye(3) + np.sin(angles) * cross_products + (1 - np.cos(angles)) * squares
    return matrices
