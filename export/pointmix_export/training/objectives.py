"""The training loss of each network."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointmix_proto.arrays import Array
from pointmix_runtime.kernels.patches import extract_patches

from ..joint import classify_swapped
from ..networks.divider import Divider
from ..networks.teacher import Teacher
from .data import TrainingBatch
from .schedule import DEFAULT_LABEL_SMOOTHING


class Objective[Inputs](Protocol):
    """A network and its training loss, split into the host's work and the device's."""

    @property
    def network(self) -> nn.Module: ...

    def prepare_inputs(self, batch: TrainingBatch, rng: np.random.Generator) -> Inputs:
        """Augment `batch` with draws from `rng`. This may run on another thread, steps ahead."""

    def compute_loss(self, inputs: Inputs) -> Tensor:
        """Return the scalar loss, on the network's device."""


def _augment_points(points: Array, rng: np.random.Generator) -> Array:
    """Return (B, N, 3) float32 clouds, each scaled and shifted at random along each axis."""
    shape = (len(points), 1, 3)
    augmented: Array = points * rng.uniform(0.8, 1.25, shape) + rng.uniform(-0.1, 0.1, shape)
    return augmented.astype(np.float32)


def get_device(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def move_to_network_device(network: nn.Module, values: Array) -> Tensor:
    return _move_to_device(values, get_device(network))


def _move_to_device(values: Array, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. A copy to a CUDA device does not block the host."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class TeacherInputs(NamedTuple):
    patches: Array
    centers: Array
    labels: Array


class DividerInputs(NamedTuple):
    points: Array
    labels: Array
    swap_rng: np.random.Generator | None  # None if the step swaps no features


@dataclass(frozen=True)
class TeacherObjective:
    """Classification from a random `patch_fraction` of patches: cheaper, with less overfitting."""

    network: Teacher
    patch_count: int
    patch_size: int
    patch_fraction: float

    def _classify_patches(self, patches: Array, centers: Array) -> Tensor:
        logits: Tensor = self.network(
            move_to_network_device(self.network, patches),
            move_to_network_device(self.network, centers),
        )
        return logits

    def compute_logits(self, points: Array) -> Tensor:
        patches = extract_patches(points, self.patch_count, self.patch_size)
        return self._classify_patches(patches.relative_positions, patches.center_positions)

    def prepare_inputs(self, batch: TrainingBatch, rng: np.random.Generator) -> TeacherInputs:
        points = _augment_points(batch.points, rng)
        patches = extract_patches(points, self.patch_count, self.patch_size)
        cloud_indices = np.arange(len(points))[:, None]
        permutations = rng.random((len(points), self.patch_count)).argsort(1)
        patch_indices = permutations[:, : round(self.patch_fraction * self.patch_count)]
        return TeacherInputs(
            patches.relative_positions[cloud_indices, patch_indices],
            patches.center_positions[cloud_indices, patch_indices],
            batch.labels,
        )

    def compute_loss(self, inputs: TeacherInputs) -> Tensor:
        logits = self._classify_patches(inputs.patches, inputs.centers)
        return compute_cross_entropy(logits, inputs.labels)


@dataclass(frozen=True)
class DividerObjective:
    """Classification from `point_count` random points, with balanced and compact divisions.

    The paper's only loss is the classifier's, which does not prevent an empty division.
    """

    network: Divider
    point_count: int
    first_swap_epoch: int | None = None  # of feature-level swapping; None disables it

    def compute_logits(self, points: Array) -> Tensor:
        logits: Tensor = self.network(move_to_network_device(self.network, points))
        return logits

    def prepare_inputs(self, batch: TrainingBatch, rng: np.random.Generator) -> DividerInputs:
        point_indices = rng.permutation(batch.points.shape[1])[: self.point_count]
        points = _augment_points(batch.points[:, point_indices], rng)
        is_swapping = self.first_swap_epoch is not None and batch.epoch >= self.first_swap_epoch
        return DividerInputs(points, batch.labels, rng.spawn(1)[0] if is_swapping else None)

    def compute_loss(self, inputs: DividerInputs) -> Tensor:
        points = move_to_network_device(self.network, inputs.points)
        features = self.network.encode(points)
        if inputs.swap_rng is None:
            logits = self.network.classify(features)
        else:
            logits = classify_swapped(self.network, features, inputs.labels, inputs.swap_rng)
        cross_entropy = compute_cross_entropy(logits, inputs.labels)
        memberships = self.network.compute_log_map(features).softmax(1)
        return (
            cross_entropy
            + _compute_balance_loss(memberships)
            + _compute_compactness_loss(memberships, points)
        )


def compute_cross_entropy(
    logits: Tensor, labels: Array, label_smoothing: float = DEFAULT_LABEL_SMOOTHING
) -> Tensor:
    """Return the mean cross-entropy with label smoothing, for (B,) classes or (B, C) weights."""
    targets = _move_to_device(labels, logits.device)
    return F.cross_entropy(logits, targets, label_smoothing=label_smoothing)


def _compute_balance_loss(memberships: Tensor) -> Tensor:
    """Return 0 if (B, R, N) `memberships` fill all divisions equally, and more as one empties."""
    return -(memberships.mean(2) * memberships.shape[1] + 1e-6).log().mean()


def _compute_compactness_loss(memberships: Tensor, points: Tensor) -> Tensor:
    """Return the mean fraction of a cloud's variance that is within divisions, as in k-means."""
    centered = points - points.mean(1, keepdim=True)
    division_terms = (memberships @ centered).square().sum(2) / (memberships.sum(2) + 1e-6)
    between_variance = division_terms.sum(1)
    total_variance = centered.square().sum((1, 2)) + 1e-6
    return 1 - (between_variance / total_variance).mean()
