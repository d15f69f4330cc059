"""Conversion of soft labels to two classes and a weight, for losses that need hard labels."""

from typing import NamedTuple

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.labels import IGNORED_CLASS, get_classes


class HardLabels(NamedTuple):
    """The (B,) fields of `Mixed` with these names, as NumPy arrays."""

    valid: Array
    label_a: Array
    label_b: Array
    weight: Array


def compute_hard_labels(
    input_labels: Array, soft_labels: Array, ignore_label: int | None
) -> HardLabels:
    """Reduce a response's (B, C) `soft_labels` to each row's base class and largest other class.

    `input_labels` are the labels of the request. Those after the first B belong to donors.
    """
    row_count = len(soft_labels)
    row_indices = np.arange(row_count)
    base_classes = get_classes(input_labels[:row_count], ignore_label)
    valid = base_classes != IGNORED_CLASS
    base_weights = soft_labels[row_indices, base_classes]

    other_labels = soft_labels.copy()
    other_labels[row_indices, base_classes] = 0
    other_classes = other_labels.argmax(1)
    other_weights = other_labels[row_indices, other_classes]
    has_other_class = other_weights > 0

    if ignore_label is not None:
        base_classes[~valid] = ignore_label
    weight = np.ones_like(base_weights)
    np.divide(base_weights, base_weights + other_weights, out=weight, where=has_other_class)
    label_b = np.where(has_other_class, other_classes, base_classes)
    return HardLabels(valid, base_classes, label_b, weight)
