"""The divider: Point MixSwap's encoder-decoder (Umam et al., ECCV 2022)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointmix_proto.validation import validate_int
from pointmix_runtime.network_spec import DIVIDER_SPEC, DividerInputConfig

from .backbones import DgcnnBackbone, build_pointnet_backbone, create_leaky_relu
from .base import Network, TorchTensors, validate_head_count
from .layers import build_classification_head, max_pool

_CELL_BOUNDARY_WIDTH = 0.25  # in cells
# Of a point in any cell, per axis. An empty cell would otherwise have the key 0, and take all the
# attention of a query whose other logits are far below 0.
_MIN_MEMBERSHIP = 1e-8


@dataclass(frozen=True)
class DividerSizes:
    """The divider's architecture, with the published defaults. Field names are stored in bundles.

    Attributes:
        classes: C, the number of classes.
        divisions: R, the number of divisions.
        backbone: The network that computes per-point features.
        widths: The output width of each layer of the backbone.
        neighbours: The number of neighbors in DGCNN's edge convolutions.
        encoder: The width of the self-attention layers.
        encoder_depth: The number of self-attention layers.
        encoder_heads: The number of heads in each self-attention layer.
        attention_grid: In evaluation mode, self-attention reads the cells of a grid with this many
            cells per axis, so its time is linear in the point count. With 0 it reads the points.
        decoder: The width of the two cross-attention layers.
        head: The hidden widths of the classification head.
    """

    classes: int
    divisions: int = 3
    backbone: Literal["pointnet", "dgcnn"] = "dgcnn"
    widths: tuple[int, ...] = (64, 64, 128, 256, 1024)
    neighbours: int = 20
    encoder: int = 512
    encoder_depth: int = 1
    encoder_heads: int = 1
    attention_grid: int = 0
    decoder: int = 1024
    head: tuple[int, ...] = (512, 256)


class Attention(nn.Module):
    """An attention block without normalization, whose residual is the projected query."""

    def __init__(
        self, query_width: int, context_width: int, width: int, head_count: int = 1
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.scale = width**-0.5  # of the whole width for any head count, as published
        self.fc_q = nn.Linear(query_width, width)
        self.fc_k = nn.Linear(context_width, width)
        self.fc_v = nn.Linear(context_width, width)
        self.fc_o = nn.Linear(width, width)

    def _split_heads(self, x: Tensor) -> tuple[Tensor, ...]:
        # A single chunk would export as a Split, which copies.
        return x.chunk(self.head_count, 2) if self.head_count > 1 else (x,)

    def forward(self, x: Tensor, context: Tensor, log_counts: Tensor | None = None) -> Tensor:
        """Attend from `x` to (B, M, F) `context`, whose rows repeat by (B, 1, M) `log_counts`."""
        queries = self.fc_q(x)
        keys = F.linear(context, self.fc_k.weight * self.scale)  # a key bias cancels in softmax
        projections = map(self._split_heads, (queries, keys, self.fc_v(context)))
        head_outputs = []
        for q, k, v in zip(*projections, strict=True):
            logits = q @ k.transpose(1, 2)
            if log_counts is not None:
                logits = logits + log_counts
            head_outputs.append(logits.softmax(2) @ v)
        attended: Tensor = queries + torch.cat(head_outputs, 2)
        return attended + F.relu(self.fc_o(attended))


def pool_grid_cells(points: Tensor, features: Tensor, grid_size: int) -> tuple[Tensor, Tensor]:
    """Average (B, N, F) `features` in the M = `grid_size`³ cells of each cloud's bounding box.

    Returns the (B, M, F) means, and the (B, 1, M) logarithms of the cells' point counts. A point
    near a boundary counts in part for both cells, so a rounding error cannot move it.
    """
    planar = points.float().transpose(1, 2)[:, :, None]
    low, high = planar.amin(3, keepdim=True), planar.amax(3, keepdim=True)
    positions = (planar - low) * (grid_size / (high - low).clamp(min=1e-30))
    cell_centers = torch.arange(grid_size, device=points.device)[:, None] + 0.5
    distances = (positions.clamp(0.5, grid_size - 0.5) - cell_centers).abs()
    x, y, z = ((0.5 - distances) / _CELL_BOUNDARY_WIDTH + 0.5).clamp(_MIN_MEMBERSHIP, 1.0).unbind(1)
    memberships = (x[:, :, None, None] * y[:, None, :, None] * z[:, None, None]).flatten(1, 3)
    counts = memberships.sum(2, keepdim=True)
    means = (memberships / counts).to(features.dtype) @ features
    return means, counts.log().transpose(1, 2).to(features.dtype)


class Divider(Network):
    """Assigns each of (B, N, 3) points to one of R divisions, and trains as a classifier."""

    spec = DIVIDER_SPEC
    sizes_class = DividerSizes
    input_settings = ("points", "normalization")
    size_settings = ("neighbours", "encoder_heads", "attention_grid")
    # The layers before a nearest-neighbor search, and those that compute the division map.
    fp32_parameter_prefixes = ("backbone.edges.", "divide.", "queries")

    sizes: DividerSizes
    backbone: nn.Module

    def __init__(self, sizes: DividerSizes) -> None:
        super().__init__()
        self.sizes = sizes
        if sizes.backbone == "dgcnn":
            self.backbone = DgcnnBackbone(sizes.widths, sizes.neighbours)
        else:
            self.backbone = build_pointnet_backbone(sizes.widths)
        input_widths = [sizes.widths[-1]] + [sizes.encoder] * (sizes.encoder_depth - 1)
        self.encoder = nn.ModuleList(
            Attention(width, width, sizes.encoder, sizes.encoder_heads) for width in input_widths
        )
        self.queries = nn.Parameter(torch.randn(1, sizes.divisions, sizes.decoder))
        # In `divide` the divisions attend to the points, and in `spread` the points to them.
        self.divide = Attention(sizes.decoder, sizes.encoder, sizes.decoder)
        self.spread = Attention(sizes.encoder, sizes.decoder, sizes.decoder)
        self.head = build_classification_head(
            (2 * sizes.decoder, *sizes.head), sizes.classes, create_leaky_relu, first_bias=False
        )

    @staticmethod
    def validate_size_settings(sizes: DividerSizes) -> None:
        validate_int("--neighbours", sizes.neighbours, 1, 64)
        validate_head_count("--encoder-heads", sizes.encoder_heads, sizes.encoder)
        validate_int("--attention-grid", sizes.attention_grid, 0, 8)

    def get_default_input_config(self) -> DividerInputConfig:
        return DividerInputConfig.from_settings(divisions=self.sizes.divisions)

    def encode(self, points: Tensor) -> Tensor:
        """Return (B, N, encoder) features."""
        x: Tensor = self.backbone(points)
        for layer in self.encoder:
            if self.sizes.attention_grid and not self.training:
                x = layer(x, *pool_grid_cells(points, x, self.sizes.attention_grid))
            else:
                x = layer(x, x)
        return x

    def compute_log_map(self, features: Tensor) -> Tensor:
        """Return the (B, R, N) logarithm of `divide`'s attention over the points (Eq. 1)."""
        directions = self.divide.fc_q(self.queries[0]) @ self.divide.fc_k.weight * self.divide.scale
        return F.linear(features.float(), directions.float()).transpose(1, 2).log_softmax(2)

    def decode(self, features: Tensor) -> Tensor:
        """Return (B, N, decoder) features, through the two coupled cross-attentions."""
        division_features = self.divide(self.queries.expand(len(features), -1, -1), features)
        decoded: Tensor = self.spread(features, division_features)
        return decoded

    def classify_decoded(self, decoded: Tensor) -> Tensor:
        """Return (B, C) logits for the output of `decode`."""
        logits: Tensor = self.head(torch.cat([max_pool(decoded), decoded.mean(1)], 1))
        return logits

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, C) logits for the output of `encode`."""
        return self.classify_decoded(self.decode(features))

    def forward(self, points: Tensor) -> Tensor:
        """Return (B, C) logits."""
        return self.classify(self.encode(points))

    def compute_outputs(self, points: Tensor) -> TorchTensors:
        """Return the (B, R, N) `log_map`. A point's division is the argmax over R (Eq. 3)."""
        return {"log_map": self.compute_log_map(self.encode(points))}
