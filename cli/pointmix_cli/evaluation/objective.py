"""The training objectives of runs: cross-entropy on mixed batches."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointmix import Mixed, Mixer
from pointmix_export.classifiers import split_classifier
from pointmix_export.training.data import LabeledClouds, TrainingBatch, draw_same_class_rows
from pointmix_export.training.objectives import compute_cross_entropy, move_to_network_device
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

from .parts import IGNORED_PART


class ClassifierWithMixCount(nn.Module):
    """A classifier, the number of clouds that it has trained on, and how many of them were mixed.

    The counts are buffers, so that a resumed run restores them. The attribute names are tensor
    names in the run's state.safetensors.
    """

    mixed: Tensor
    trained: Tensor

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("mixed", torch.tensor(0))
        self.register_buffer("trained", torch.tensor(0))


class MixedInputs(NamedTuple):
    """The host's work for one step."""

    arrays: tuple[Array, ...]  # the arguments of the classifier's dense layers
    targets: tuple[Array, ...]  # the arguments of `compute_target_loss`
    mixed_count: int


@dataclass(frozen=True)
class MixedObjective:
    """An `Objective` that passes each batch through a mixer. Exiting its context closes both."""

    network: ClassifierWithMixCount
    mixer: Mixer
    clean_mixer: Mixer  # applies the baseline's steps, to the batches of clean steps
    training_data: LabeledClouds
    donors_per_cloud: int
    label_smoothing: float
    use_bfloat16: bool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.mixer.close()
        self.clean_mixer.close()

    def mix_batch(self, batch: TrainingBatch, rng: np.random.Generator) -> tuple[Mixed, Array]:
        """Return the mixed `batch`, and the row in `training_data` of each source cloud.

        The key is the optimizer step, so a resumed run gets the same batches.
        """
        data = self.training_data
        # Every recipe must leave `rng` in the same state, so that it gets the same batches.
        donor_rng = rng.spawn(1)[0]
        rows = draw_same_class_rows(data.labels, batch.indices, self.donors_per_cloud, donor_rng)
        donors = data[rows]
        mixer = self.clean_mixer if batch.is_clean else self.mixer
        mixed_batch = mixer(
            batch.points,
            batch.labels,
            point_labels=data[batch.indices].point_labels,
            key=batch.step,
            donors=(donors.points, donors.labels, donors.point_labels),
            progress=batch.progress,
        )
        return mixed_batch, np.concatenate([batch.indices, rows])

    def prepare_inputs(self, batch: TrainingBatch, rng: np.random.Generator) -> MixedInputs:
        mixed_batch, _ = self.mix_batch(batch, rng)
        extract_inputs, _ = split_classifier(self.network.classifier)
        mixed_count = int(mixed_batch.mixed.sum())
        return MixedInputs(extract_inputs(mixed_batch.points), (mixed_batch.labels,), mixed_count)

    def compute_target_loss(self, logits: Tensor, *targets: Array) -> Tensor:
        """Return the loss of (B, C) `logits`, for one target: the (B, C) soft labels."""
        return compute_cross_entropy(logits, targets[0], self.label_smoothing)

    def compute_loss(self, inputs: MixedInputs) -> Tensor:
        network = self.network
        network.mixed += inputs.mixed_count
        network.trained += len(inputs.arrays[0])
        _, dense_layers = split_classifier(network.classifier)
        tensors = [move_to_network_device(network, array) for array in inputs.arrays]
        device_type = network.mixed.device.type
        with torch.autocast(device_type, torch.bfloat16) if self.use_bfloat16 else nullcontext():
            logits = dense_layers(*tensors)
        loss = self.compute_target_loss(logits.float(), *inputs.targets)
        return loss + _get_auxiliary_loss(network.classifier)


@dataclass(frozen=True)
class PartObjective(MixedObjective):
    """Cross-entropy of each point over the parts of all categories.

    A point's target is its part in its source cloud, and the network's category input is the row's
    soft label. A row with the points of several categories therefore has true targets too.
    """

    part_indices: Array  # (S, N) int64, for `training_data`

    def prepare_inputs(self, batch: TrainingBatch, rng: np.random.Generator) -> MixedInputs:
        mixed_batch, source_rows = self.mix_batch(batch, rng)
        source_parts = self.part_indices[source_rows]
        parts = source_parts[None, mixed_batch.source_cloud, mixed_batch.source_point]
        weights = np.ones(parts.shape, np.float32)
        if mixed_batch.blend is not None:  # PointMixup interpolates two points, and so two parts
            blend_parts = source_parts[mixed_batch.blend_cloud, mixed_batch.blend_point]
            parts = np.stack([parts[0], blend_parts])
            weights = weights * np.stack([1 - mixed_batch.blend, mixed_batch.blend])[..., None]
        weights *= parts != IGNORED_PART
        weights /= weights.sum() or 1
        arrays = mixed_batch.points, mixed_batch.labels
        return MixedInputs(arrays, (parts, weights), int(mixed_batch.mixed.sum()))

    def compute_target_loss(self, logits: Tensor, *targets: Array) -> Tensor:
        """Return the loss of (B, N, P) `logits`, for (K, B, N) part indices and their weights."""
        parts, weights = (move_to_network_device(self.network, array) for array in targets)
        losses = [
            F.cross_entropy(
                logits.flatten(0, 1),
                target_parts.flatten(),
                ignore_index=IGNORED_PART,
                reduction="none",
                label_smoothing=self.label_smoothing,
            )
            for target_parts in parts
        ]
        return (torch.stack(losses) * weights.flatten(1)).sum()


def _get_auxiliary_loss(classifier: nn.Module) -> Tensor | float:
    """Return the classifier's scalar `auxiliary_loss`, or 0 if that is missing or None."""
    loss = getattr(classifier, "auxiliary_loss", None)
    if loss is None:
        return 0
    if isinstance(loss, int | float) or (isinstance(loss, Tensor) and loss.numel() == 1):
        return loss
    actual = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
    raise InvalidInput(
        f"the model's auxiliary_loss must be a scalar tensor or None, got {actual}; "
        "assign the mean over the batch to it in forward"
    )
