"""Batching a dataset, which may be sorted by class, so that each cloud has a mixing partner."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.batch import MixSettings
from pointmix_proto.recipe import Recipe, get_mixing_steps
from pointmix_proto.steps import MixSwap
from pointmix_proto.validation import check_limit
from pointmix_runtime.analysis.core_points import find_core_indices
from pointmix_runtime.datasets import Dataset

# Large enough for each division of the published divider to come from a different cloud.
SAME_CLASS_GROUP_SIZE = 3


def check_cloud_sizes(dataset: Dataset, cloud_indices: Array | range) -> None:
    """Raise `InvalidInput`, with the cloud's id, if a cloud exceeds `MAX_POINTS_PER_CLOUD`."""
    for index in cloud_indices:
        check_limit(
            f"the number of points in {dataset.ids[index]!r}",
            len(dataset.clouds[index]),
            limits.MAX_POINTS_PER_CLOUD,
            "subsample the cloud, or split it",
        )


def add_rotated_copy(dataset: Dataset, recipes: Iterable[Recipe], up_axis: str) -> Dataset:
    """Return a one-cloud dataset with a partner added: a copy rotated 90 degrees about `up_axis`.

    The rotation is about the centroid, or about the origin if one of `recipes` expects a sensor
    there. It also applies to the normals.
    """
    logging.getLogger("pointmix").warning(
        "the dataset has one cloud, so its partner is a rotated copy of it; "
        "pass more files or a directory"
    )
    cloud = dataset.clouds[0]
    if any(MixSettings(recipe).uses_sensor for recipe in recipes):
        pivot = np.zeros(3)
    else:
        pivot = cloud[np.sort(find_core_indices(cloud)), :3].mean(0, dtype=np.float64)
    u, v = (axis for axis in range(3) if axis != "xyz".index(up_axis))  # the horizontal axes
    rotated_cloud = cloud.copy()
    rotated_cloud[:, u] = pivot[u] - (cloud[:, v] - pivot[v])
    rotated_cloud[:, v] = pivot[v] + (cloud[:, u] - pivot[u])
    normal_indices = dataset.normal_channel_indices
    if normal_indices:
        rotated_cloud[:, normal_indices[u]] = -cloud[:, normal_indices[v]]
        rotated_cloud[:, normal_indices[v]] = cloud[:, normal_indices[u]]
    return replace(
        dataset,
        clouds=[cloud, rotated_cloud],
        labels=dataset.labels[[0, 0]],
        weights=None if dataset.weights is None else dataset.weights[[0, 0]],
        ids=(dataset.ids[0], f"{dataset.ids[0]}, rotated"),
        point_labels={name: arrays * 2 for name, arrays in dataset.point_labels.items()},
    )


def generate_batches(
    dataset: Dataset,
    recipe: Recipe,
    batch_size: int,
    output_point_count: int | None,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield shuffled batches of cloud indices that together contain each cloud once.

    A batch has about `batch_size` clouds, or fewer if the input or output clouds are large. It
    consists of whole groups, so that no cloud is alone in a batch.
    """
    groups = _build_partner_groups(dataset.labels, recipe, rng)
    max_batch_bytes = limits.MAX_POINT_BYTES // 4
    batch: list[int] = []
    batch_bytes = 0
    for group_index in rng.permutation(len(groups)):
        group = groups[group_index].tolist()
        point_counts = [max(len(dataset.clouds[index]), output_point_count or 0) for index in group]
        group_bytes = 8 * sum(point_counts) * len(dataset.channel_names)  # as float64
        is_full = len(batch) >= batch_size or batch_bytes + group_bytes > max_batch_bytes
        if is_full and len(batch) > 1 and len(group) > 1:
            yield np.array(batch)
            batch = []
            batch_bytes = 0
        batch += group
        batch_bytes += group_bytes
    yield np.array(batch)


def select_preview_rows(labels: Array, cloud_count: int, rng: np.random.Generator) -> Array:
    """Return up to `cloud_count` indices, sorted by class: a few from each of a few classes."""
    class_groups = _group_by_class(labels, rng)
    class_groups = [class_groups[index] for index in rng.permutation(len(class_groups))]
    class_groups.sort(key=lambda indices: len(indices) == 1)  # classes with one cloud go last
    group_size = SAME_CLASS_GROUP_SIZE if cloud_count >= 2 * SAME_CLASS_GROUP_SIZE else 2
    # Round-robin: each round takes `group_size` clouds from each class.
    round_indices = np.concatenate(
        [np.arange(len(indices)) // group_size for indices in class_groups]
    )
    cloud_indices = np.concatenate(class_groups)[round_indices.argsort(kind="stable")[:cloud_count]]
    return cloud_indices[np.lexsort((cloud_indices, labels[cloud_indices]))]


def _build_partner_groups(labels: Array, recipe: Recipe, rng: np.random.Generator) -> list[Array]:
    """Partition the cloud indices into small random groups: same-class groups for MixSwap."""
    if not any(isinstance(step, MixSwap) for step in get_mixing_steps(recipe)):
        return _split_into_groups(rng.permutation(len(labels)), 2)
    groups = []
    singleton_indices = []
    for indices in _group_by_class(labels, rng):
        if len(indices) == 1:
            singleton_indices.append(indices[0])
        else:
            groups += _split_into_groups(indices, SAME_CLASS_GROUP_SIZE)
    if singleton_indices:
        groups += _split_into_groups(np.array(singleton_indices, np.int64), 2)
    return groups


def _group_by_class(labels: Array, rng: np.random.Generator) -> list[Array]:
    """Return the shuffled cloud indices of each class that occurs in `labels`."""
    indices = np.lexsort((rng.random(len(labels)), labels))
    return np.split(indices, np.flatnonzero(np.diff(labels[indices])) + 1)


def _split_into_groups(indices: Array, min_group_size: int) -> list[Array]:
    """Split `indices` into groups of at least `min_group_size`, or one group if there are fewer."""
    return np.array_split(indices, max(1, len(indices) // min_group_size))
