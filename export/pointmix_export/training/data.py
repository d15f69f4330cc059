"""Labeled clouds for training, sampled and normalized as in serving."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.analysis.core_points import find_core_indices
from pointmix_runtime.analysis.inference import sample_network_input
from pointmix_runtime.kernels.canonical import get_evenly_spaced_indices
from pointmix_runtime.network_spec import InputConfig


@dataclass(frozen=True)
class LabeledClouds:
    """A dataset of S clouds of equal size."""

    points: Array  # (S, N, 3) float32, in the unit sphere
    labels: Array  # (S,) int64
    # (S, K) ids of each cloud and then of the clouds that it was mixed from. Equal clouds have
    # equal ids. None if all clouds are known to be independent.
    origin_ids: Array | None = None
    point_labels: Array | None = None  # (S, N) int64 part ids; a negative one is ignored

    @classmethod
    def from_clouds(
        cls,
        clouds: Sequence[Array] | Array,
        labels: Array,
        point_count: int,
        point_labels: Sequence[Array] | None = None,
    ) -> "LabeledClouds":
        """Normalize clouds of any size and frame, and sample `point_count` points of each."""
        input_config = InputConfig.from_settings(points=point_count)
        samples = np.stack([sample_network_input(cloud, input_config) for cloud in clouds])
        if point_labels is None:
            return cls(samples, labels.astype(np.int64))
        sampled_labels = [
            cloud_labels[_find_sampled_indices(cloud, point_count)]
            for cloud, cloud_labels in zip(clouds, point_labels, strict=True)
        ]
        return cls(samples, labels.astype(np.int64), None, np.array(sampled_labels, np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array | slice) -> "LabeledClouds":
        origin_ids = None if self.origin_ids is None else self.origin_ids[rows]
        point_labels = None if self.point_labels is None else self.point_labels[rows]
        return LabeledClouds(self.points[rows], self.labels[rows], origin_ids, point_labels)

    @property
    def min_class_count(self) -> int:
        """The number of classes that training needs. Parts can be learned within one."""
        return 2 if self.point_labels is None else 1

    def get_point_labels(self) -> Array:
        """Return `point_labels`, which must not be None."""
        if self.point_labels is None:
            raise ValueError("the clouds have no point_labels")
        return self.point_labels

    def compute_digest(self) -> str:
        """Return a hexadecimal hash of the points, the labels and any point labels."""
        arrays = self.points, self.labels, self.point_labels
        content = b"".join(array.tobytes() for array in arrays if array is not None)
        return xxhash.xxh3_128_hexdigest(content)

    def split_validation(self, rng: np.random.Generator) -> tuple["LabeledClouds", "LabeledClouds"]:
        """Return the training and the validation clouds.

        Validation takes a tenth of each class and at least one cloud, unless it is the only one.
        Equal clouds count as one and stay on one side: in training, if their labels differ.
        """
        cloud_ids = np.arange(len(self)) if self.origin_ids is None else self.origin_ids[:, 0]
        _, first_rows, group_indices = np.unique(cloud_ids, return_index=True, return_inverse=True)
        representatives = first_rows[group_indices]
        conflicting_rows = representatives[self.labels != self.labels[representatives]]
        candidate_rows = np.setdiff1d(first_rows, conflicting_rows)
        is_validation = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            indices = rng.permutation(candidate_rows[self.labels[candidate_rows] == label])
            validation_count = max(round(len(indices) / 10), 1) if len(indices) > 1 else 0
            is_validation[indices[:validation_count]] = True
        is_validation = is_validation[representatives]
        return self[~is_validation], self[is_validation]


def _find_sampled_indices(cloud: Array, point_count: int) -> Array:
    """Return the index in `cloud` of each point that `sample_network_input` returns."""
    core_indices = find_core_indices(cloud)
    indices: Array = core_indices[get_evenly_spaced_indices(len(core_indices), point_count)]
    return indices


@dataclass(frozen=True)
class TrainingBatch:
    """The clouds of one optimizer step, and that step's position in training."""

    points: Array  # (B, N, 3) float32
    labels: Array  # (B,) int64
    indices: Array  # (B,) indices into the training data
    epoch: int
    step: int  # counted from the start of training
    progress: float  # the fraction of all steps that are complete
    is_clean: bool = False  # whether the schedule forbids mixing in this step


def draw_same_class_rows(
    labels: Array, batch_rows: Array, count_per_cloud: int, rng: np.random.Generator
) -> Array:
    """Return distinct indices into `labels`, none of them in `batch_rows`.

    Each row of the batch gets `count_per_cloud` same-class rows, or fewer if its class has too few
    clouds.
    """
    if not count_per_cloud:
        return batch_rows[:0]
    candidate_rows = np.setdiff1d(np.arange(len(labels)), batch_rows)
    batch_labels, cloud_counts = np.unique(labels[batch_rows], return_counts=True)
    drawn_rows = []
    for label, cloud_count in zip(batch_labels, cloud_counts, strict=True):
        same_class_rows = candidate_rows[labels[candidate_rows] == label]
        drawn_rows.append(rng.permutation(same_class_rows)[: count_per_cloud * cloud_count])
    return np.concatenate(drawn_rows)


def prepare_splits(
    training: LabeledClouds, validation: LabeledClouds | None, seed: int
) -> tuple[LabeledClouds, LabeledClouds, int]:
    """Return the training and validation clouds, with classes numbered from 0, and the class count.

    If `validation` is None, it is split from `training` with `seed`. No returned training cloud
    shares an origin with a validation cloud.
    """
    classes = np.unique(training.labels)
    if len(classes) < training.min_class_count:
        raise InvalidInput(f"training needs labels of at least 2 classes, got only {classes}")
    if validation is None:
        training, validation = training.split_validation(np.random.default_rng(seed))
    if len(validation) == 0:
        raise InvalidInput(
            "every class has only one cloud, apart from duplicates, so none can be held out for "
            "validation; add clouds"
        )
    unknown_classes = np.setdiff1d(validation.labels, classes)
    if len(unknown_classes) > 0:
        raise InvalidInput(
            f"the validation data has class {unknown_classes[0]}, which the training data lacks"
        )
    training = _remove_overlap(training, validation)
    training, validation = (
        replace(split, labels=classes.searchsorted(split.labels), origin_ids=None)
        for split in (training, validation)
    )
    return training, validation, len(classes)


def _remove_overlap(training: LabeledClouds, validation: LabeledClouds) -> LabeledClouds:
    """Return the training clouds that share no origin with a validation cloud.

    Raises `InvalidInput` if they lack a class of `validation`, or have too few classes.
    """
    if training.origin_ids is None or validation.origin_ids is None:
        return training
    is_overlapping = np.isin(training.origin_ids, validation.origin_ids).any(1)
    if not is_overlapping.any():
        return training
    remaining = training[~is_overlapping]
    description = (
        f"{is_overlapping.sum():,} of the {len(training):,} training clouds overlap the held-out "
        "data, as duplicates or through the sources of a mixed file"
    )
    remaining_classes = np.unique(remaining.labels)
    empty_classes = np.setdiff1d(training.labels, remaining_classes)
    has_too_few_classes = len(remaining_classes) < training.min_class_count
    if has_too_few_classes or np.isin(empty_classes, validation.labels).any():
        raise InvalidInput(
            f"{description}, and {len(empty_classes):,} of the classes have no other training "
            "cloud. Scores on clouds that are also training clouds would be inflated; pass "
            "separate data with --validation, and split the data before mixing it"
        )
    logging.getLogger("pointmix").warning("%s; they are left out of training", description)
    return remaining
