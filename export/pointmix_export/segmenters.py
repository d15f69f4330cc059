"""The part segmentation networks that `pointmix evaluate` trains.

Each maps (B, N, 3) clouds and (B, C) category weights to (B, N, P) logits, for P parts in all.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .classifiers import ModelSpec
from .networks.backbones import build_pointnet_backbone
from .networks.layers import build_classification_head, max_pool_linear


class PartPointNet(nn.Module):
    """A narrow version of PointNet's segmentation network, without alignment networks.

    A point's logits depend on its local features, the cloud's global feature and its category.
    """

    def __init__(self, category_count: int, part_count: int) -> None:
        super().__init__()
        self.backbone = build_pointnet_backbone((64, 128))
        self.widen = nn.Linear(128, 256, bias=False)
        self.global_norm = nn.BatchNorm1d(256)
        self.local_projection = nn.Linear(128, 128, bias=False)
        self.cloud_projection = nn.Linear(256 + category_count, 128, bias=False)
        self.joint_norm = nn.BatchNorm1d(128)
        self.head = build_classification_head((128, 128), part_count, nn.ReLU, dropout=0)

    def forward(self, points: Tensor, categories: Tensor) -> Tensor:
        local_features = self.backbone(points)
        global_features = F.relu(self.global_norm(max_pool_linear(local_features, self.widen)))
        cloud_terms = self.cloud_projection(torch.cat([global_features, categories], 1))
        # This sum equals one layer on the concatenated features, but repeats no work per point.
        features = self.local_projection(local_features) + cloud_terms[:, None]
        logits: Tensor = self.head(F.relu(self.joint_norm(features.flatten(0, 1))))
        return logits.view(*points.shape[:2], -1)


SEGMENTERS = {
    "pointnet": ModelSpec(PartPointNet, epochs=300, learning_rate=6e-3, training_point_count=256),
}
