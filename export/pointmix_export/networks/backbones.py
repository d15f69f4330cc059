"""Backbones that map (B, N, 3) points to (B, N, widths[-1]) per-point features."""

from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import LinearBatchNorm, max_pool

_NEGATIVE_SLOPE = 0.2  # of DGCNN's leaky ReLUs


def create_leaky_relu() -> nn.Module:
    return nn.LeakyReLU(_NEGATIVE_SLOPE)


def build_pointnet_backbone(widths: tuple[int, ...], input_width: int = 3) -> nn.Module:
    """Return PointNet's shared MLP (Qi et al., CVPR 2017), without its alignment networks."""
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise((input_width, *widths)):
        layers += [LinearBatchNorm(in_features, out_features, bias=False), nn.ReLU()]
    return nn.Sequential(*layers)


class EdgeConv(nn.Module):
    """The maximum of a layer on [neighbor − center, center] over neighbors in feature space."""

    def __init__(self, in_features: int, out_features: int, neighbor_count: int) -> None:
        super().__init__()
        self.in_features = in_features
        self.neighbor_count = neighbor_count
        self.edge = LinearBatchNorm(2 * in_features, out_features, bias=False)

    def _find_neighbors(self, x: Tensor) -> Tensor:
        """Return (B, N, neighbor_count) row indices into `x.flatten(0, 1)`, for (B, N, F) `x`."""
        x = x.detach().float()
        # Autocast would round the product to bfloat16, which changes the nearest neighbors.
        has_autocast = torch.is_autocast_enabled(x.device.type)
        with torch.autocast(x.device.type, enabled=False) if has_autocast else nullcontext():
            # The query point's squared norm is the same for all its candidates, so it is omitted.
            similarity = x @ x.transpose(1, 2) - 0.5 * (x * x).sum(2)[:, None]
        indices = similarity.topk(self.neighbor_count, dim=2).indices
        return indices + torch.arange(x.shape[0], device=x.device)[:, None, None] * x.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.edge.compute_weight_and_bias()
        offset_weight, center_weight = weight[:, : self.in_features], weight[:, self.in_features :]
        # The layer is linear, so it runs once per point, not once per edge.
        neighbor_terms = F.embedding(
            self._find_neighbors(x), F.linear(x, offset_weight).flatten(0, 1)
        )
        center_terms = F.linear(x, center_weight - offset_weight, bias)
        if self.training:
            edge_features = self.edge.apply_training_norm(neighbor_terms + center_terms[:, :, None])
            return F.leaky_relu(max_pool(edge_features), _NEGATIVE_SLOPE)
        return F.leaky_relu(max_pool(neighbor_terms) + center_terms, _NEGATIVE_SLOPE)


class DgcnnBackbone(nn.Module):
    """DGCNN (Wang et al., TOG 2019): edge convolutions, then one layer over all their outputs."""

    def __init__(self, widths: tuple[int, ...], neighbor_count: int) -> None:
        super().__init__()
        self.edges = nn.ModuleList(
            EdgeConv(in_features, out_features, neighbor_count)
            for in_features, out_features in pairwise((3, *widths[:-1]))
        )
        self.fuse = LinearBatchNorm(sum(widths[:-1]), widths[-1], bias=False)

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for edge_conv in self.edges:
            x = edge_conv(x)
            outputs.append(x)
        return F.leaky_relu(self.fuse(torch.cat(outputs, 2)), _NEGATIVE_SLOPE)
