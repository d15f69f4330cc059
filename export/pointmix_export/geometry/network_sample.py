"""The sample of a raw cloud that a network reads, as in `pointmix_runtime.analysis.inference`."""

from typing import NamedTuple

import torch
from torch import Tensor

from pointmix_runtime.network_spec import InputConfig

from .core_points import find_core_points
from .frames import normalize_points
from .loops import run_blocks
from .neighbors import find_nearest_neighbor, gather_points

_QUERY_BLOCK_SIZE = 128  # points; it bounds the memory of the nearest-sample search


class NetworkSample(NamedTuple):
    """An evenly spaced sample of P = `config.points` core points of each of B clouds."""

    indices: Tensor  # (B, P) int64 indices into the input points, with repeats if there are few
    points: Tensor  # (B, 3, P) the sample with the config's normalization
    unit_clouds: Tensor  # (B, 3, N) all input points, in the unit sphere of the core points


def sample_network_input(points: Tensor, config: InputConfig) -> NetworkSample:
    """Sample finite (B, 3, N) float32 clouds in any coordinate frame and point order."""
    order, is_core = find_core_points(points)
    core_indices, core_counts = _move_to_front(order, is_core[:, 0])
    sample_ranks = torch.arange(config.points, device=order.device) * core_counts // config.points
    indices = core_indices.gather(1, sample_ranks)
    # Normalizing in canonical order makes the rounding independent of the input's order.
    unit_sorted = normalize_points(gather_points(points, order), is_core)
    unit_clouds = torch.zeros_like(points).scatter(2, order[:, None].expand(-1, 3, -1), unit_sorted)
    is_normalized = config.normalization == "unit_sphere"
    sampled_points = gather_points(unit_clouds if is_normalized else points, indices)
    return NetworkSample(indices, sampled_points, unit_clouds)


def find_nearest_sampled(sample: NetworkSample) -> Tensor:
    """Return (B, N): for each input point, the index in the sample of its nearest sampled point."""
    indices, unit_clouds = sample.indices, sample.unit_clouds
    unit_sample = gather_points(unit_clouds, indices)
    point_indices = torch.arange(unit_clouds.shape[2], device=indices.device)
    point_indices = point_indices.expand(indices.shape[0], -1)
    sample_indices = torch.arange(indices.shape[1], device=indices.device).expand_as(indices)
    nearest_indices = torch.full_like(point_indices, -1).scatter(1, indices, sample_indices)
    # Only the points outside the sample need a search, which is harmless for the others.
    query_indices, query_counts = _move_to_front(point_indices, nearest_indices < 0)
    padding = indices.new_zeros(indices.shape[0], _QUERY_BLOCK_SIZE)
    query_indices = torch.cat([query_indices, padding], 1)

    def search_block(block_indices: Tensor, nearest_indices: Tensor) -> Tensor:
        block = query_indices.index_select(1, block_indices)
        neighbors = find_nearest_neighbor(gather_points(unit_clouds, block), unit_sample)
        return nearest_indices.scatter(1, block, neighbors)

    return run_blocks(query_counts.max(), _QUERY_BLOCK_SIZE, search_block, nearest_indices)


def _move_to_front(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, N) `values` with those in `mask` first, in order, and their (B, 1) counts."""
    ranks = mask.long().cumsum(1)
    counts = ranks[:, -1:]
    other_destinations = counts + torch.arange(mask.shape[1], device=mask.device) - ranks
    destinations = torch.where(mask, ranks - 1, other_destinations)
    return torch.zeros_like(destinations).scatter(1, destinations, values), counts
