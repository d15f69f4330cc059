"""The captions of a preview's panels."""

from collections.abc import Sequence

import numpy as np

from pointmix import Mixed
from pointmix_proto.arrays import Array
from pointmix_runtime.datasets import Dataset


def format_result_caption(result: Mixed, row_index: int, class_names: Sequence[str]) -> list[str]:
    """Return a line for each label weight, if `result` has labels, and one for an unmixed row."""
    lines = []
    if result.labels is not None:
        lines = _format_label_weights(result.labels[row_index], class_names)
    return lines if result.mixed[row_index] else [*lines, "not mixed"]


def format_source_caption(dataset: Dataset, cloud_index: int) -> list[str]:
    """Return a line with the cloud's class or label weights, and one with its id if different."""
    if dataset.weights is None:
        label = dataset.class_names[dataset.labels[cloud_index]]
    else:
        label = " + ".join(_format_label_weights(dataset.weights[cloud_index], dataset.class_names))
    cloud_id = dataset.ids[cloud_index]
    return [label] if cloud_id == label else [label, cloud_id]


def _format_label_weights(weights: Array, class_names: Sequence[str]) -> list[str]:
    """Return a string such as "0.75 chair" for each nonzero weight, in descending order."""
    class_indices = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    lines = []
    for class_index in class_indices:
        weight_text = f"{weights[class_index]:.2f}".replace("0.00", "<0.01")
        lines.append(f"{weight_text} {class_names[class_index]}")
    return lines
