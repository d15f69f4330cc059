"""Metrics of a trained network. Every score is a fraction in [0, 1]."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from pointmix_export.training.objectives import get_device, move_to_network_device
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

from . import modelnet_c, robustness
from .corruption_error import get_accuracy_key
from .parts import compute_part_miou
from .protocol import Task

# The keys of the scores, in score files and in the JSON report.
ACCURACY_KEY = "accuracy"
CLASS_ACCURACY_KEY = "class accuracy"
RETRIEVAL_KEY = "retrieval mAP"
ROBUSTNESS_KEY = "mean robustness"
CORRUPTED_ACCURACY_KEY = "corrupted accuracy"
INSTANCE_MIOU_KEY = "instance mIoU"
CATEGORY_MIOU_KEY = "category mIoU"
MIXED_FRACTION_KEY = "clouds mixed"

_CPU_BATCH_SIZE = 4  # fits the cache
_GPU_BATCH_SIZE = 64


def score_accuracy(network: nn.Module, task: Task) -> dict[str, float]:
    """Return the overall accuracy and the mean of the per-class accuracies."""
    test_data = task.test_data
    labels = test_data.labels
    is_correct = _predict_classes(network, test_data.points) == labels
    class_accuracies = [is_correct[labels == label].mean() for label in np.unique(labels)]
    return {
        ACCURACY_KEY: float(is_correct.mean()),
        CLASS_ACCURACY_KEY: float(np.mean(class_accuracies)),
    }


def score_robustness(network: nn.Module, task: Task) -> dict[str, float]:
    """Return the accuracy under each of PointPatchMix's corruptions, and the mean of those."""
    test_data = task.test_data
    scores = {}
    for name, corrupt_points in robustness.CORRUPTIONS.items():
        predictions = _predict_classes(network, corrupt_points(test_data.points))
        scores[name] = float(np.mean(predictions == test_data.labels))
    return {ROBUSTNESS_KEY: float(np.mean(list(scores.values())))} | scores


def score_corruptions(network: nn.Module, task: Task) -> dict[str, float]:
    """Return ModelNet-C's accuracies: at each level, for each corruption, and overall."""
    test_data = task.test_data
    scores: dict[str, float] = {}
    for name in modelnet_c.CORRUPTIONS:
        level_scores = {}
        for level in modelnet_c.LEVELS:
            points = modelnet_c.corrupt_clouds(test_data.points, name, level)
            is_correct = _predict_classes(network, points) == test_data.labels
            level_scores[get_accuracy_key(name, level)] = float(is_correct.mean())
        scores |= {get_accuracy_key(name): fmean(level_scores.values())} | level_scores
    return {CORRUPTED_ACCURACY_KEY: fmean(scores.values())} | scores


def score_retrieval(network: nn.Module, task: Task) -> dict[str, float]:
    test_data = task.test_data
    embeddings = compute_embeddings(network, test_data.points)
    return {RETRIEVAL_KEY: compute_mean_average_precision(embeddings, test_data.labels)}


def score_parts(network: nn.Module, task: Task) -> dict[str, float]:
    """Return the part mIoU, averaged over shapes and over categories."""
    test_data, table = task.test_data, task.parts
    if table is None:
        raise ValueError("the task has no parts")
    predictions = []
    for rows in _split_batches(network, np.arange(len(test_data))):
        batch = test_data[rows]
        logits = _apply_on_device(
            network, network, batch.points, task.encode_categories(batch.labels)
        )
        predictions.append(table.predict_parts(logits, batch.labels))
    instance_miou, category_miou = compute_part_miou(table, np.concatenate(predictions), test_data)
    return {INSTANCE_MIOU_KEY: instance_miou, CATEGORY_MIOU_KEY: category_miou}


# Each key is also the prefix of a score file's name in a run directory.
METRICS = {
    "accuracy": score_accuracy,
    "retrieval": score_retrieval,
    "robustness": score_robustness,
    "corruptions": score_corruptions,
    "parts": score_parts,
}


def compute_mean_average_precision(features: Array, labels: Array) -> float:
    """Return the retrieval mAP of (S, F) `features` with (S,) `labels`.

    Each cloud is a query that ranks all other clouds by cosine similarity. A cloud that is the
    only one of its class is not used as a query.
    """
    unit_features = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    average_precisions = []
    for query_index, label in enumerate(labels):
        distances = np.delete(-(unit_features @ unit_features[query_index]), query_index)
        relevant_distances = np.sort(distances[np.delete(labels, query_index) == label])
        if len(relevant_distances):
            # Tied clouds count as retrieved together, so the order of the data has no effect.
            relevant_counts = relevant_distances.searchsorted(relevant_distances, "right")
            retrieved_counts = np.sort(distances).searchsorted(relevant_distances, "right")
            average_precisions.append(np.mean(relevant_counts / retrieved_counts))
    return float(np.mean(average_precisions))


def compute_embeddings(network: nn.Module, points: Array) -> Array:
    """Return the (S, F) float32 input of the last `nn.Linear` that `network` calls on `points`."""
    last_inputs: list[Tensor] = []

    def record_input(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        last_inputs[:] = inputs[:1]

    def embed_batch(batch: Tensor) -> Tensor:
        network(batch)
        if not last_inputs or len(last_inputs[0]) != len(batch):
            raise InvalidInput(
                "--retrieval needs a model whose last layer is an nn.Linear with one input row "
                "per cloud; change the model or omit --retrieval"
            )
        return last_inputs.pop().flatten(1)

    linear_layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear))
    hooks = [layer.register_forward_pre_hook(record_input) for layer in linear_layers]
    try:
        return _apply_in_batches(embed_batch, network, points)
    finally:
        for hook in hooks:
            hook.remove()


def _predict_classes(network: nn.Module, points: Array) -> Array:
    predictions: Array = _apply_in_batches(network, network, points).argmax(1)
    return predictions


def _apply_in_batches(
    function: Callable[[Tensor], Tensor], network: nn.Module, points: Array
) -> Array:
    """Apply `function` to batches of `points` on the device of `network`; return float32 rows."""
    batches = _split_batches(network, points)
    return np.concatenate([_apply_on_device(function, network, batch) for batch in batches])


def _split_batches(network: nn.Module, rows: Array) -> list[Array]:
    batch_size = _CPU_BATCH_SIZE if get_device(network).type == "cpu" else _GPU_BATCH_SIZE
    # The split leaves no remainder of one cloud, because some models squeeze a batch of size 1.
    return np.array_split(rows, max(len(rows) // batch_size, 1))


@torch.no_grad()
def _apply_on_device(function: Callable[..., Tensor], network: nn.Module, *arrays: Array) -> Array:
    """Call `function` with copies of `arrays` on the device of `network`; return float32 rows."""
    tensors = [move_to_network_device(network, array.copy()) for array in arrays]
    return function(*tensors).float().numpy(force=True)
