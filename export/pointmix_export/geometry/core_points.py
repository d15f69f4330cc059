"""The core points of a cloud: its distinct points, without zero padding and outliers.

`pointmix_runtime.padding` and `pointmix_runtime.kernels.outliers` define and explain the rules.
"""

import torch
from torch import Tensor

from pointmix_runtime.kernels.outliers import (
    MAX_EMPTY_SHELL_FRACTION,
    MAX_OUTLIER_FRACTION,
    MAX_OUTLIER_ITERATIONS,
    SQUARED_SHELL_RATIO,
)
from pointmix_runtime.padding import MIN_RELATIVE_ZERO_FREQUENCY

from .canonical import find_canonical_order
from .frames import compute_squared_norms, count_points, find_maximum, normalize_points
from .loops import LoopState, run_while
from .neighbors import gather_points

# The reciprocals are integers, so their products with counts are exact in float32.
_POINTS_PER_OUTLIER = 1 / MAX_OUTLIER_FRACTION
_POINTS_PER_EMPTY_SHELL_POINT = 1 / MAX_EMPTY_SHELL_FRACTION
_MIN_BOUNDARY = 1e-30  # of a shell; division would not decrease a subnormal boundary


def find_core_points(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B, N) canonical order of (B, 3, N) clouds, and the (B, 1, N) core mask in it."""
    order = find_canonical_order(points)
    sorted_points = gather_points(points, order)
    point_indices = torch.arange(points.shape[2], device=points.device)
    previous_points = sorted_points.index_select(2, (point_indices - 1).clamp(min=0))
    is_distinct = ~_is_zero(sorted_points - previous_points) | (point_indices == 0)
    is_zero = _is_zero(sorted_points)
    has_padding = _detect_padding(_is_zero(points), count_points(is_distinct & ~is_zero))
    return order, _remove_outliers(sorted_points, is_distinct & ~(is_zero & has_padding))


def _is_zero(points: Tensor) -> Tensor:
    return points.abs().amax(1, keepdim=True) == 0


def _detect_padding(is_zero: Tensor, distinct_counts: Tensor) -> Tensor:
    """Return whether the (B, 1, N) zeros of each cloud, in input order, are padding: (B, 1, 1)."""
    zero_counts, nonzero_counts = count_points(is_zero), count_points(~is_zero)
    point_indices = torch.arange(is_zero.shape[2], device=is_zero.device).float()
    are_trailing = find_maximum(point_indices, ~is_zero) < nonzero_counts
    are_frequent = zero_counts * distinct_counts > MIN_RELATIVE_ZERO_FREQUENCY * nonzero_counts
    return (zero_counts > 1) & (nonzero_counts > 0) & (are_trailing | are_frequent)


def _remove_outliers(points: Tensor, mask: Tensor) -> Tensor:
    """Return the (B, 1, N) `mask` without the outliers among its points."""

    def refine_inliers(remaining_iterations: Tensor, is_inlier: Tensor) -> LoopState:
        distances = compute_squared_norms(normalize_points(points, is_inlier))
        is_within_limit = mask & (distances <= _find_inlier_limit(distances, mask))
        has_shrunk = count_points(is_within_limit) < count_points(is_inlier)
        is_inlier = (has_shrunk & is_within_limit) | (~has_shrunk & is_inlier)
        return (remaining_iterations - 1) * has_shrunk.float(), is_inlier

    _, is_inlier = run_while(
        lambda remaining_iterations, _: remaining_iterations.max() > 0,
        refine_inliers,
        (torch.full_like(count_points(mask), MAX_OUTLIER_ITERATIONS), mask.clone()),
    )
    distances = compute_squared_norms(normalize_points(points, is_inlier))
    return mask & (distances <= find_maximum(distances, is_inlier))


def _find_inlier_limit(distances: Tensor, mask: Tensor) -> Tensor:
    """Return the (B, 1, 1) largest of the squared `distances` in `mask` that is no outlier's."""
    point_counts = count_points(mask)

    def inspect_shell(boundary: Tensor, limit: Tensor, previous_counts: Tensor) -> LoopState:
        boundary = boundary / SQUARED_SHELL_RATIO
        is_outside = distances > boundary
        outside_counts = count_points(mask & is_outside)
        is_searching = (boundary > 0) & (outside_counts * _POINTS_PER_OUTLIER <= point_counts)
        shell_counts = outside_counts - previous_counts
        is_empty = (shell_counts - 0.5) * _POINTS_PER_EMPTY_SHELL_POINT <= point_counts
        next_distance = find_maximum(distances, mask & ~is_outside)
        boundary = torch.where(is_empty, next_distance, boundary) * is_searching.float()
        return boundary, torch.where(is_searching & is_empty, next_distance, limit), outside_counts

    max_distance = find_maximum(distances, mask)
    _, limit, _ = run_while(
        lambda boundary, *_: boundary.max() > _MIN_BOUNDARY,
        inspect_shell,
        (max_distance, max_distance.clone(), torch.zeros_like(point_counts)),
    )
    return limit
