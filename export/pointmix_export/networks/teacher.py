"""The teacher: Point-MAE's classifier (Pang et al., ECCV 2022) with PointPatchMix's scores."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointmix_proto.validation import validate_int
from pointmix_runtime.network_spec import TEACHER_SPEC

from .base import Network, TorchTensors, validate_head_count
from .layers import LinearBatchNorm, build_classification_head, max_pool

# The order of the projections in a block's `qkv` layer.
_QUERY_INDEX, _KEY_INDEX, _VALUE_INDEX = range(3)


@dataclass(frozen=True)
class TeacherSizes:
    """The teacher's architecture, with Point-MAE's defaults. Field names are stored in bundles.

    Attributes:
        classes: C, the number of classes.
        encoder: The output widths of the patch encoder's four layers.
        width: The width of a token.
        depth: The number of transformer blocks.
        heads: The number of attention heads in each block.
        mlp: The hidden width of each block's MLP.
        head: The hidden widths of the classification head.
        head_norm: Whether the classification head has batch norm.
        score_block: The index of the block that scores the patches. -1 is the last.
    """

    classes: int
    encoder: tuple[int, int, int, int] = (128, 256, 512, 384)
    width: int = 384
    depth: int = 12
    heads: int = 6
    mlp: int = 1536
    head: tuple[int, ...] = (256, 256)
    head_norm: bool = True
    score_block: int = -1


class PatchEncoder(nn.Module):
    """A two-stage PointNet from (B, G, K, 3) patches to (B, G, output_width) tokens."""

    def __init__(self, widths: tuple[int, int, int, int], output_width: int) -> None:
        super().__init__()
        lift_width, local_width, joint_width, token_width = widths
        self.lift = LinearBatchNorm(3, lift_width)
        self.local = nn.Linear(lift_width, local_width)
        self.joint = LinearBatchNorm(2 * local_width, joint_width)  # reads [pooled, per-point]
        self.token = nn.Linear(joint_width, token_width)
        self.widen = (
            nn.Identity() if token_width == output_width else nn.Linear(token_width, output_width)
        )

    def forward(self, patches: Tensor) -> Tensor:
        point_features = F.relu(self.lift(patches))
        pooled = max_pool(F.linear(point_features, self.local.weight)) + self.local.bias
        weight, bias = self.joint.compute_weight_and_bias()
        local_width = self.local.out_features
        pooled_weight, point_weight = weight[:, :local_width], weight[:, local_width:]
        # The pooled half of `joint` runs once per patch; the per-point half merges with `local`.
        patch_terms = F.linear(pooled, pooled_weight, bias + point_weight @ self.local.bias)
        joint_features = self.joint.apply_training_norm(
            F.linear(point_features, point_weight @ self.local.weight).add_(patch_terms[:, :, None])
        )
        tokens: Tensor = self.widen(
            max_pool(F.linear(F.relu(joint_features), self.token.weight)) + self.token.bias
        )
        return tokens


class TransformerBlock(nn.Module):
    """A pre-norm transformer block on (B, T, width) tokens, of which the first is the class's."""

    def __init__(
        self, width: int, head_count: int, mlp_width: int, drop_path_rate: float = 0
    ) -> None:
        super().__init__()
        self.drop_path_rate = drop_path_rate
        self.head_count = head_count
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)
        self.fc1 = nn.Linear(width, mlp_width)
        self.fc2 = nn.Linear(mlp_width, width)

    def _project_tokens(self, x: Tensor, qkv_index: int) -> Tensor:
        """Return the scaled queries, the keys or the values, as (B, head_count, T, head width)."""
        width = self.qkv.in_features
        weight = self.qkv.weight[qkv_index * width : (qkv_index + 1) * width]
        if qkv_index == _QUERY_INDEX:
            weight = weight * (width // self.head_count) ** -0.5
        return torch.unflatten(F.linear(x, weight), 2, (self.head_count, -1)).transpose(1, 2)

    def _compute_attention(self, x: Tensor) -> Tensor:
        """Return each head's output, as (B, head_count, T, head width)."""
        if self.training or torch.compiler.is_exporting():
            queries, keys, values = (self._project_tokens(x, index) for index in range(3))
            return (queries @ keys.transpose(2, 3)).softmax(3) @ values
        # The same result in two kernels. It would export as more operators than the form above.
        qkv = torch.unflatten(self.qkv(x), 2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])

    def forward(self, x: Tensor) -> Tensor:
        attention = self._compute_attention(self.norm1(x)).transpose(1, 2).flatten(2)
        x = x + self._drop_path(self.proj(attention))
        return x + self._drop_path(self.fc2(F.gelu(self.fc1(self.norm2(x)))))

    def _drop_path(self, residual: Tensor) -> Tensor:
        """In training, zero each cloud's whole `residual` with probability `drop_path_rate`."""
        if not (self.training and self.drop_path_rate):
            return residual
        return residual * F.dropout(residual.new_ones(len(residual), 1, 1), self.drop_path_rate)

    def compute_patch_scores(self, x: Tensor) -> Tensor:
        """Return (B, G) patch scores: PointPatchMix Eq. 6, with the heads averaged.

        Eq. 6 normalizes over patches, so the class token's attention to itself cancels.
        """
        normalized = self.norm1(x)
        query = self._project_tokens(normalized[:, :1], _QUERY_INDEX).float()
        keys = self._project_tokens(normalized[:, 1:], _KEY_INDEX).float()
        values = self._project_tokens(normalized[:, 1:], _VALUE_INDEX).float()
        attention = (query * keys).sum(3).softmax(2)
        weighted = attention * ((values * values).sum(3) + 1e-24).sqrt()
        return (weighted / weighted.sum(2, keepdim=True)).mean(1)


class Teacher(Network):
    """Scores (B, G, K, 3) patches, relative to their (B, G, 3) centers. Trains as a classifier."""

    spec = TEACHER_SPEC
    sizes_class = TeacherSizes
    input_settings = ("points", "normalization", "groups", "group_size")
    size_settings = ("heads", "score_block")

    sizes: TeacherSizes

    def __init__(self, sizes: TeacherSizes, max_drop_path_rate: float = 0) -> None:
        super().__init__()
        self.sizes = sizes
        width = sizes.width
        self.encoder = PatchEncoder(sizes.encoder, width)
        self.position = nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, width))
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.cls_pos = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.blocks = nn.ModuleList(
            TransformerBlock(width, sizes.heads, sizes.mlp, drop_path_rate)
            for drop_path_rate in np.linspace(0, max_drop_path_rate, sizes.depth).tolist()
        )
        self.norm = nn.LayerNorm(width)
        self.head = build_classification_head(
            (2 * width, *sizes.head), sizes.classes, nn.ReLU, batch_norm=sizes.head_norm
        )

    @staticmethod
    def validate_size_settings(sizes: TeacherSizes) -> None:
        validate_head_count("--heads", sizes.heads, sizes.width)
        validate_int("--score-block", sizes.score_block, -sizes.depth, sizes.depth - 1)

    def _run_blocks(
        self, patches: Tensor, centers: Tensor, block_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return the tokens after `block_count` blocks, and the positions added before a block."""
        cloud_count = centers.shape[0]
        centers = centers.to(self.cls_pos.dtype)
        tokens = torch.cat([self.cls_token.expand(cloud_count, -1, -1), self.encoder(patches)], 1)
        positions = torch.cat([self.cls_pos.expand(cloud_count, -1, -1), self.position(centers)], 1)
        for index in range(block_count):
            tokens = self.blocks[index](tokens + positions)
        return tokens, positions

    def forward(self, patches: Tensor, centers: Tensor) -> Tensor:
        """Return (B, C) logits."""
        tokens = self.norm(self._run_blocks(patches, centers, self.sizes.depth)[0])
        logits: Tensor = self.head(torch.cat([tokens[:, 0], max_pool(tokens[:, 1:])], 1))
        return logits

    def compute_outputs(self, patches: Tensor, centers: Tensor) -> TorchTensors:
        """Return the (B, G) `scores`, whose rows sum to 1."""
        block_index = self.sizes.score_block % self.sizes.depth
        tokens, positions = self._run_blocks(patches, centers, block_index)
        score_block = cast(TransformerBlock, self.blocks[block_index])
        return {"scores": score_block.compute_patch_scores(tokens + positions)}
