"""A training schedule: the batches, the optimizer and the learning rate of every step."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from .data import LabeledClouds, TrainingBatch, draw_same_class_rows

DEFAULT_BATCH_SIZE = 32
DEFAULT_LABEL_SMOOTHING = 0.1
_HALVING_COUNT = 15  # of `decay="step"`: every 20 epochs of 300


@dataclass(frozen=True)
class Schedule:
    """The settings of a training run. Its class and field names are hashed into stored names.

    Attributes:
        epochs: The number of passes over the training clouds.
        learning_rate: The peak learning rate.
        seed: The seed of the batches and of torch's generator.
        batch_size: The maximum number of clouds in a batch.
        optimizer: `"sgd"` has momentum 0.9.
        weight_decay: Decoupled with `"adamw"`, and an L2 penalty otherwise.
        warm_up_fraction: The fraction of the steps over which the learning rate rises.
        decay: How the learning rate falls: to 0 along a cosine, by regular halving, or not at all.
        max_gradient_norm: The norm that gradients are clipped to. None disables clipping.
        label_smoothing: The fraction of each label that is spread over all classes.
        group_size: Each cloud of an epoch brings `group_size` − 1 random same-class clouds into
            its batch.
        has_clean_steps: Whether each batch gets two steps, of which the first is not mixed.
    """

    epochs: int
    learning_rate: float
    seed: int = 0
    batch_size: int = DEFAULT_BATCH_SIZE
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    weight_decay: float = 0.05
    warm_up_fraction: float = 0.1
    decay: Literal["cosine", "step", "none"] = "cosine"
    max_gradient_norm: float | None = 2.0
    label_smoothing: float = DEFAULT_LABEL_SMOOTHING
    group_size: int = 1
    has_clean_steps: bool = False

    def get_steps_per_epoch(self, cloud_count: int) -> int:
        return self._get_batch_count(cloud_count) * (1 + self.has_clean_steps)

    def compute_learning_rate(self, progress: float) -> float:
        """Return the rate at `progress`, from 0 to 1."""
        factor = {
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "step": 0.5 ** int(progress * _HALVING_COUNT),
            "none": 1.0,
        }[self.decay]
        if self.warm_up_fraction:
            factor = min(factor, 0.04 + progress / self.warm_up_fraction)
        return self.learning_rate * factor

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        if self.optimizer == "sgd":
            return SGD(parameters, momentum=0.9, weight_decay=self.weight_decay)
        optimizer_class = AdamW if self.optimizer == "adamw" else Adam
        return optimizer_class(parameters, weight_decay=self.weight_decay, fused=True)

    def draw_batches(
        self, dataset: LabeledClouds, epoch: int, rng: np.random.Generator
    ) -> Iterator[TrainingBatch]:
        """Yield the batch of each step of `epoch`."""
        step_count = self.get_steps_per_epoch(len(dataset))
        step = 0
        shuffled_rows = rng.permutation(len(dataset))
        for anchor_rows in np.array_split(shuffled_rows, self._get_batch_count(len(dataset))):
            partners = draw_same_class_rows(dataset.labels, anchor_rows, self.group_size - 1, rng)
            rows = np.concatenate([anchor_rows, partners])
            if len(rows) == 1:  # the only cloud of its class; batch norm needs a second cloud
                rows = np.append(rows, rng.choice(np.setdiff1d(shuffled_rows, rows)))
            for is_clean in (True, False) if self.has_clean_steps else (False,):
                yield TrainingBatch(
                    dataset.points[rows],
                    dataset.labels[rows],
                    rows,
                    epoch,
                    step=epoch * step_count + step,
                    progress=(epoch + step / step_count) / self.epochs,
                    is_clean=is_clean,
                )
                step += 1

    def _get_batch_count(self, cloud_count: int) -> int:
        return math.ceil(cloud_count / (self.batch_size // self.group_size))
