"""The model, the random operations and the log that the re-created trainers share.

Each directory in `recreations/` imitates the loader and the loop of a public trainer. It has that
trainer's paths and the lines that the diffs in docs/porting.md match, and is otherwise our own.
Loader workers import this module, so it depends only on NumPy and torch.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn


class TinyPointNet(nn.Module):
    def __init__(self, channel_count, class_count):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(channel_count, 32), nn.ReLU(), nn.Linear(32, 32))
        self.head = nn.Sequential(nn.BatchNorm1d(32), nn.Linear(32, class_count))

    def forward(self, clouds):
        """Return (B, C) logits for a sequence of (N_i, D) clouds."""
        return self.head(torch.stack([self.encoder(cloud).amax(0) for cloud in clouds]))


@dataclass
class TrainingLog:
    """The losses and inputs of one run."""

    losses_by_epoch: dict = field(default_factory=lambda: defaultdict(list))
    training_inputs: list = field(default_factory=list)
    training_accuracies: list = field(default_factory=list)
    validation_batches: list = field(default_factory=list)

    def record_step(self, epoch, inputs, loss):
        self.losses_by_epoch[epoch].append(loss.item())
        self.training_inputs.append(inputs)


def create_optimizer(model):
    return torch.optim.Adam(model.parameters(), 0.02)


def update_weights(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def draw_uniform(low, high, *shape):
    """Return a float32 array from torch's generator, which each loader worker seeds."""
    return torch.empty(shape).uniform_(low, high).numpy()


def draw_permutation(length):
    return torch.randperm(length).numpy()


def normalize_cloud(points):
    centered = points - points.mean(0)
    return centered / np.linalg.norm(centered, axis=1).max()
