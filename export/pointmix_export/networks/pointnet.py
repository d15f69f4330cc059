"""PointNet's classifier at its published size (Qi et al., CVPR 2017)."""

import torch
from torch import Tensor, nn

from .backbones import build_pointnet_backbone
from .layers import build_classification_head, max_pool

_ORTHOGONALITY_WEIGHT = 1e-3


class AlignmentNetwork(nn.Module):
    """A T-Net, from (B, N, F) features to (B, F, F) matrices. It starts at the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.backbone = build_pointnet_backbone((64, 128, 1024), input_width=width)
        self.head = build_classification_head((1024, 512, 256), width**2, nn.ReLU, dropout=0)
        for parameter in self.head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        width = features.shape[2]
        offsets: Tensor = self.head(max_pool(self.backbone(features))).view(-1, width, width)
        return offsets + torch.eye(width, device=features.device)


class PublishedPointNet(nn.Module):
    """PointNet with both alignment networks.

    Attributes:
        auxiliary_loss: Eq. 2 for the last forward pass, which keeps the feature alignment nearly
            orthogonal.
    """

    auxiliary_loss: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.input_alignment = AlignmentNetwork(3)
        self.lift = build_pointnet_backbone((64, 64))
        self.feature_alignment = AlignmentNetwork(64)
        self.widen = build_pointnet_backbone((64, 128, 1024), input_width=64)
        self.head = build_classification_head((1024, 512, 256), class_count, nn.ReLU, dropout=0.3)

    def forward(self, points: Tensor) -> Tensor:
        features = self.lift(points @ self.input_alignment(points))
        alignment = self.feature_alignment(features)
        error = alignment @ alignment.mT - torch.eye(alignment.shape[1], device=points.device)
        self.auxiliary_loss = _ORTHOGONALITY_WEIGHT * error.square().sum((1, 2)).mean()
        logits: Tensor = self.head(max_pool(self.widen(features @ alignment)))
        return logits
