"""PyTorch helpers: a dataset, a loss and an accuracy for soft labels, and feature-level mixing."""

from .dataset import PointCloudDataset
from .features import mix_features
from .metrics import soft_accuracy, soft_cross_entropy

__all__ = ["PointCloudDataset", "mix_features", "soft_accuracy", "soft_cross_entropy"]
