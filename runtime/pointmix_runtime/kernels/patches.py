"""Patch geometry: the teacher's input, identical in training and serving, and patch ordering."""

from typing import NamedTuple

import numpy as np

from pointmix_proto.arrays import Array

from .jit import kernel
from .sampling import sample_patches
from .strided import get_xyz, set_xyz

_PATCH_INDEX_MASK = 0xFFFF  # the bits of a sort key that hold the patch index


class Patches(NamedTuple):
    """G patches of K points in each of B clouds."""

    center_indices: Array  # (B, G) uint16 point indices
    member_indices: Array  # (B, G, K) uint16 point indices
    owners: Array  # (B, N) uint16, for each point the patch whose center is nearest
    center_positions: Array  # (B, G, 3) float32 coordinates of the centers
    relative_positions: Array  # (B, G, K, 3) float32 coordinates of the members, minus the center


def extract_patches(points: Array, patch_count: int, patch_size: int) -> Patches:
    """Split (B, N, 3) float32 clouds into `patch_count` patches of `patch_size` points."""
    center_indices, member_indices, owners = sample_patches(points, patch_count, patch_size)
    center_positions, relative_positions = _gather_positions(points, center_indices, member_indices)
    return Patches(center_indices, member_indices, owners, center_positions, relative_positions)


@kernel
def _gather_positions(
    points: Array, center_indices: Array, member_indices: Array
) -> tuple[Array, Array]:
    cloud_count, patch_count, patch_size = member_indices.shape
    center_positions = np.empty((cloud_count, patch_count, 3), np.float32)
    relative_positions = np.empty((cloud_count, patch_count, patch_size, 3), np.float32)
    for b in range(cloud_count):
        flat_points = points[b].ravel()
        flat_centers, flat_members = center_positions[b].ravel(), relative_positions[b].ravel()
        for g in range(patch_count):
            x, y, z = get_xyz(flat_points, 3, center_indices[b, g])
            set_xyz(flat_centers, 3, g, x, y, z)
            for k in range(patch_size):
                u, v, w = get_xyz(flat_points, 3, member_indices[b, g, k])
                set_xyz(flat_members, 3, g * patch_size + k, u - x, v - y, w - z)
    return center_positions, relative_positions


@kernel
def measure_patches(points: Array, center_indices: Array, owners: Array) -> tuple[Array, Array]:
    """Return the (B, G, 3) `points` at `center_indices`, and each patch's (B, G) occupancy.

    That is 1, or less for a patch that owns under half the mean number of points.
    """
    cloud_count, patch_count = center_indices.shape
    center_positions = np.empty((cloud_count, patch_count, 3), np.float32)
    occupancy = np.empty((cloud_count, patch_count), np.float32)
    for b in range(cloud_count):
        owned_counts = np.zeros(patch_count, np.int64)
        for j in range(owners.shape[1]):
            owned_counts[owners[b, j]] += 1
        for g in range(patch_count):
            occupancy[b, g] = min(2 * patch_count * max(owned_counts[g], 1) / owners.shape[1], 1)
            for axis in range(3):
                center_positions[b, g, axis] = points[b, center_indices[b, g], axis]
    return center_positions, occupancy


def sort_patches_by_distance(
    center_positions: Array, cloud_indices: Array, anchor_indices: Array
) -> Array:
    """Return the (M, G) patch indices of M clouds, by descending distance from an anchor patch.

    Row m sorts the (G, 3) center_positions[cloud_indices[m]] by their distance from the center at
    anchor_indices[m]. Ties go to the lowest index.
    """
    keys = _compute_distance_keys(center_positions, cloud_indices, anchor_indices)
    keys.sort()  # NumPy's SIMD sort, which a stable argsort would not use
    patch_indices: Array = keys & _PATCH_INDEX_MASK
    return patch_indices


@kernel
def _compute_distance_keys(
    center_positions: Array, cloud_indices: Array, anchor_indices: Array
) -> Array:
    """Return (M, G) int64 keys: the inverted bits of the squared distance, then the patch index."""
    keys = np.empty((len(cloud_indices), center_positions.shape[1]), np.int64)
    for m in range(len(cloud_indices)):
        centers = center_positions[cloud_indices[m]]
        x, y, z = centers[anchor_indices[m]]
        for g in range(len(centers)):
            dx, dy, dz = centers[g, 0] - x, centers[g, 1] - y, centers[g, 2] - z
            distance_bits = np.float64(dx**2 + dy**2 + dz**2).view(np.int64)
            keys[m, g] = ~distance_bits & ~_PATCH_INDEX_MASK | g
    return keys
