"""Farthest-point sampling and patches, as in `pointmix_runtime.kernels.patches`."""

from typing import NamedTuple

import torch
from torch import Tensor

from .frames import compute_squared_norms
from .loops import LoopState, run_steps
from .neighbors import find_nearest_neighbors, gather_points


class Patches(NamedTuple):
    """G patches of K points in each of B clouds."""

    center_indices: Tensor  # (B, G) int64 point indices
    member_indices: Tensor  # (B, G, K) int64 point indices
    center_positions: Tensor  # (B, G, 3) coordinates of the centers
    relative_positions: Tensor  # (B, G, K, 3) coordinates of the members, minus the center


def extract_patches(points: Tensor, patch_count: int, patch_size: int) -> Patches:
    """Split (B, 3, N) float32 clouds into patches. It reads nothing back from the device."""
    center_indices = sample_farthest_points(points, patch_count)
    centers = gather_points(points, center_indices)
    member_indices = find_nearest_neighbors(centers, points, patch_size)
    members = gather_points(points, member_indices.flatten(1))
    offsets = torch.unflatten(members, 2, (patch_count, patch_size)) - centers[:, :, :, None]
    return Patches(
        center_indices, member_indices, centers.transpose(1, 2), offsets.permute(0, 2, 3, 1)
    )


def sample_farthest_points(points: Tensor, center_count: int) -> Tensor:
    """Return the (B, `center_count`) indices of centers in (B, 3, N) `points`.

    The first center is the point farthest from the origin. Ties go to the lowest index. Once every
    distinct point is a center, the centers repeat in order.
    """

    def append_center(centers: Tensor, nearest_distances: Tensor) -> LoopState:
        distances = compute_squared_norms(points - gather_points(points, centers[:, -1:]))
        nearest_distances = torch.minimum(nearest_distances, distances)
        # A loop's state has a fixed shape, so the centers move left as in a shift register.
        return torch.cat([centers[:, 1:], nearest_distances.argmax(2)], 1), nearest_distances

    norms = compute_squared_norms(points)
    state = norms.argmax(2).repeat(1, center_count), torch.full_like(norms, torch.inf)
    centers, _ = run_steps(center_count - 1, append_center, state)
    # Once all distances are 0, every further center is point 0, which is already a center.
    distinct_counts = center_count + 1 - (centers == 0).long().sum(1, keepdim=True).clamp(min=1)
    return centers.gather(1, torch.arange(center_count, device=points.device) % distinct_counts)
