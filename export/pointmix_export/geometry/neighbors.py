"""Exact nearest neighbors by brute force."""

from torch import Tensor


def gather_points(points: Tensor, indices: Tensor) -> Tensor:
    """Return the (B, 3, M) coordinates at the (B, M) `indices` of (B, 3, N) `points`."""
    return points.gather(2, indices[:, None].expand(-1, 3, -1))


def compute_squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """Return the (B, M, N) squared distances between (B, 3, M) `queries` and (B, 3, N) `points`.

    A matrix product would lose precision to cancellation, and far more in TF32 or under autocast.
    """
    dx, dy, dz = (points[:, axis, None] - queries[:, axis, :, None] for axis in range(3))
    return dx * dx + dy * dy + dz * dz


def find_nearest_neighbor(queries: Tensor, points: Tensor) -> Tensor:
    """Return the (B, M) index of the nearest of `points` to each of `queries`."""
    return compute_squared_distances(queries, points).argmin(2)


def find_nearest_neighbors(queries: Tensor, points: Tensor, neighbor_count: int) -> Tensor:
    """Return the (B, M, `neighbor_count`) indices of each query's nearest points, ascending."""
    indices = compute_squared_distances(queries, points).topk(neighbor_count, largest=False).indices
    return indices.topk(neighbor_count, largest=False).values
