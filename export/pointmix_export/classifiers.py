"""The classifiers that `pointmix evaluate` trains. Each maps (B, N, 3) clouds to (B, C) logits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointmix_proto.arrays import Array
from pointmix_runtime.kernels import patches as host_patches

from .geometry import patches as device_patches
from .networks.backbones import DgcnnBackbone, build_pointnet_backbone, create_leaky_relu
from .networks.divider import DividerSizes
from .networks.layers import build_classification_head, max_pool, max_pool_linear
from .networks.pointnet import PublishedPointNet
from .networks.teacher import Teacher, TeacherSizes

MIN_STEP_COUNT = 300  # with far fewer, even batch norm's running statistics have not converged
_PATCH_SIZE = 32


class PointNet(nn.Module):
    """A half-width PointNet. A training step reads `training_point_count` random points."""

    def __init__(self, class_count: int, training_point_count: int = 256) -> None:
        super().__init__()
        self.training_point_count = training_point_count
        self.backbone = build_pointnet_backbone((64, 128))
        self.widen = nn.Linear(128, 512, bias=False)
        self.norm = nn.BatchNorm1d(512)
        self.head = build_classification_head((512, 256), class_count, nn.ReLU, dropout=0.1)

    def forward(self, points: Tensor) -> Tensor:
        if self.training:
            shuffled_indices = torch.randperm(points.shape[1], device=points.device)
            points = points[:, shuffled_indices[: self.training_point_count]]
        pooled = max_pool_linear(self.backbone(points), self.widen)
        logits: Tensor = self.head(F.relu(self.norm(pooled)))
        return logits


class DgcnnClassifier(nn.Module):
    """DGCNN at its published size."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        sizes = DividerSizes(class_count)
        self.neighbor_count = sizes.neighbours
        self.backbone = DgcnnBackbone(sizes.widths, sizes.neighbours)
        self.head = build_classification_head(
            (2 * sizes.widths[-1], *sizes.head), class_count, create_leaky_relu, first_bias=False
        )

    def forward(self, points: Tensor) -> Tensor:
        repeat_count = math.ceil(self.neighbor_count / points.shape[1])  # 1, except for tiny clouds
        features = self.backbone(points.repeat(1, repeat_count, 1))
        logits: Tensor = self.head(torch.cat([max_pool(features), features.mean(1)], 1))
        return logits


class PatchTransformer(nn.Module):
    """A Point-MAE classifier, which extracts the patches on the device of its input clouds.

    On the CPU it uses the Numba kernels, which are faster there than torch's operators.
    """

    def __init__(self, network: Teacher, patch_count: int) -> None:
        super().__init__()
        self.network = network
        self.patch_count = patch_count

    def extract_host_inputs(self, points: Array) -> tuple[Array, ...]:
        """Return the arguments of `network` for (B, N, 3) float32 clouds."""
        patch_size = min(_PATCH_SIZE, points.shape[1])
        patches = host_patches.extract_patches(points, self.patch_count, patch_size)
        return patches.relative_positions, patches.center_positions

    def extract_device_inputs(self, points: Tensor) -> tuple[Tensor, ...]:
        """Return the same arguments on the device of `points`, without synchronizing with it."""
        patch_size = min(_PATCH_SIZE, points.shape[1])
        planar_points = points.transpose(1, 2).contiguous()
        patches = device_patches.extract_patches(planar_points, self.patch_count, patch_size)
        return patches.relative_positions.contiguous(), patches.center_positions.contiguous()

    def forward(self, points: Tensor) -> Tensor:
        coordinates = points.detach().float()
        if points.is_cpu:
            arrays = self.extract_host_inputs(coordinates.contiguous().numpy())
            inputs = tuple(map(torch.from_numpy, arrays))
        else:
            inputs = self.extract_device_inputs(coordinates)
        logits: Tensor = self.network(*(tensor.to(points.dtype) for tensor in inputs))
        return logits


def build_small_transformer(class_count: int) -> PatchTransformer:
    sizes = TeacherSizes(
        class_count, encoder=(32, 32, 64, 64), width=128, depth=3, heads=4, mlp=256, head=(256,)
    )
    return PatchTransformer(Teacher(sizes), patch_count=32)


def build_published_transformer(class_count: int) -> PatchTransformer:
    network = Teacher(TeacherSizes(class_count), max_drop_path_rate=0.1)
    return PatchTransformer(network, patch_count=64)


def split_classifier(
    classifier: nn.Module,
) -> tuple[Callable[[Array], tuple[Array, ...]], nn.Module]:
    """Return the classifier's work on the host, and the layers that take its results."""
    if isinstance(classifier, PatchTransformer) and classifier.network.cls_token.is_cpu:
        return classifier.extract_host_inputs, classifier.network
    return lambda points: (points,), classifier


@dataclass(frozen=True)
class ModelSpec:
    """The factory of a network, and its default training settings."""

    factory: Callable[..., nn.Module]  # takes the class count and, for parts, the part count
    epochs: int = 100
    learning_rate: float = 1e-3
    training_point_count: int | None = None  # the maximum `num_points` of the training mixers

    def get_epoch_count(self, cloud_count: int, batch_size: int) -> int:
        """Return `epochs`, or more if they are needed to reach `MIN_STEP_COUNT`."""
        steps_per_epoch = math.ceil(cloud_count / batch_size)
        return max(self.epochs, math.ceil(MIN_STEP_COUNT / steps_per_epoch))


CLASSIFIERS = {
    "transformer": ModelSpec(build_small_transformer, epochs=100, learning_rate=4e-3),
    "pointnet": ModelSpec(PointNet, epochs=150, learning_rate=6e-3),
    "dgcnn": ModelSpec(DgcnnClassifier, epochs=250, learning_rate=1e-3),
    "published-transformer": ModelSpec(build_published_transformer, epochs=300, learning_rate=5e-4),
    "published-pointnet": ModelSpec(PublishedPointNet, epochs=250, learning_rate=1e-3),
}
