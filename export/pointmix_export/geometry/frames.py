"""Normalization to the unit sphere, at any offset and scale that float32 represents."""

import torch
from torch import Tensor

_MAX_COORDINATE = 1e15  # of a point outside the mask, so that its square is finite


def normalize_points(points: Tensor, mask: Tensor) -> Tensor:
    """Return (B, 3, N) `points` in the unit sphere of those in the (B, 1, N) `mask`."""
    point_counts = count_points(mask)
    for _ in range(2):  # the second pass removes the first's rounding error at a large offset
        points = points - torch.where(mask, points, 0.0).sum(2, keepdim=True) / point_counts
    # Scaling before squaring avoids overflow and underflow.
    extents = find_maximum(points.abs().amax(1, keepdim=True), mask)
    points = points / torch.where(extents > 0, extents, 1.0)
    points = points.clamp(-_MAX_COORDINATE, _MAX_COORDINATE)
    return points / find_maximum(compute_squared_norms(points), mask).sqrt().clamp(min=1.0)


def compute_squared_norms(points: Tensor) -> Tensor:
    """Return the (B, 1, N) squared distances of (B, 3, N) `points` from the origin."""
    return (points * points).sum(1, keepdim=True)


def count_points(mask: Tensor) -> Tensor:
    """Return the (B, 1, 1) float32 number of points in a (B, 1, N) `mask`."""
    return mask.float().sum(2, keepdim=True)


def find_maximum(values: Tensor, mask: Tensor) -> Tensor:
    """Return the (B, 1, 1) maximum of the non-negative (B, 1, N) `values` in `mask`, or 0."""
    return torch.where(mask, values, 0.0).amax(2, keepdim=True)
