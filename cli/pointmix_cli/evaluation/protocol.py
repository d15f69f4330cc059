"""Selection of the training and test clouds of each run."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pointmix import Mixer, Rotate, Step
from pointmix_export.training.data import LabeledClouds, prepare_splits
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

from .parts import PartTable, check_part_labels

type UpAxis = Literal["x", "y", "z"]

_MAX_QUERY_COUNT = 20  # test clouds per class in a few-shot episode
_TRANSFORM_BATCH_SIZE = 64


@dataclass(frozen=True)
class Task:
    """Training and test clouds, with labels from 0 to `class_count` − 1."""

    training_data: LabeledClouds
    test_data: LabeledClouds
    class_count: int
    parts: PartTable | None = None  # None for classification

    @property
    def has_parts(self) -> bool:
        return self.parts is not None

    def encode_categories(self, labels: Array) -> Array:
        """Return the (B, class_count) float32 one-hot rows of (B,) `labels`."""
        one_hot_rows: Array = (labels[:, None] == np.arange(self.class_count)).astype(np.float32)
        return one_hot_rows


@dataclass(frozen=True)
class EvaluationProtocol:
    """The options that select and rotate the data. Field names are keys of the JSON report."""

    subset: float = 1.0  # the fraction of each class to train on
    test_subset: float = 1.0  # the fraction of each class to score on
    rotated: Literal["up", "any"] | None = None
    few_shot: tuple[int, int] | None = None  # ways (classes) and shots (training clouds per class)
    up: UpAxis = "z"

    def build_tasks(
        self, training_data: LabeledClouds, test_data: LabeledClouds | None, seeds: range
    ) -> dict[int, Task]:
        """Return the task of each seed: one shared task or, with `few_shot`, one episode each.

        If `test_data` is None, a tenth of each class of `training_data` is held out.
        """
        training_data, test_data, class_count = prepare_splits(training_data, test_data, seed=0)
        full_task = Task(
            self._rotate_clouds(_select_subset(training_data, self.subset), seed=1),
            self._rotate_clouds(_select_subset(test_data, self.test_subset), seed=2),
            class_count,
            None
            if test_data.point_labels is None
            else PartTable.from_splits(training_data, test_data),
        )
        if full_task.has_parts:
            check_part_labels(full_task.training_data, full_task.test_data)
        if not self.few_shot:
            return dict.fromkeys(seeds, full_task)
        return {seed: _sample_episode(full_task, *self.few_shot, seed) for seed in seeds}

    def _rotate_clouds(self, data: LabeledClouds, seed: int) -> LabeledClouds:
        """Rotate each cloud once, at random. This simulates unaligned data, not an augmentation."""
        if self.rotated is None:
            return data
        step = Rotate(axis=self.rotated)
        return replace(data, points=apply_transform(data.points, step, seed, self.up))


def apply_transform(points: Array, step: Step, seed: int, up: UpAxis = "z") -> Array:
    """Return new (S, N, 3) clouds: `points` after `step`, which must not be a mixing step."""
    batch_starts = range(_TRANSFORM_BATCH_SIZE, len(points), _TRANSFORM_BATCH_SIZE)
    with Mixer(step, num_classes=1, seed=seed, up=up, normals=()) as mixer:
        transformed_batches = [
            mixer(batch, np.zeros(len(batch), int), key=batch_index).points
            for batch_index, batch in enumerate(np.array_split(points, batch_starts))
        ]
    return np.concatenate(transformed_batches)


def _shuffle_rows_by_class(data: LabeledClouds, rng: np.random.Generator) -> dict[int, Array]:
    """Return, for each label, the row indices of its clouds in random order."""
    return {
        label: rng.permutation(np.flatnonzero(data.labels == label))
        for label in np.unique(data.labels)
    }


def _select_subset(data: LabeledClouds, fraction: float) -> LabeledClouds:
    """Return `fraction` of each class, and at least one cloud of it.

    The result for a smaller fraction is a subset of the result for a larger one.
    """
    rows_by_class = _shuffle_rows_by_class(data, np.random.default_rng(0))
    selected_rows = [rows[: max(round(fraction * len(rows)), 1)] for rows in rows_by_class.values()]
    return data[np.sort(np.concatenate(selected_rows))]


def _sample_episode(task: Task, way_count: int, shot_count: int, seed: int) -> Task:
    """Return a task of `way_count` random classes, with `shot_count` training clouds each."""
    rng = np.random.default_rng(seed)
    support_rows = _shuffle_rows_by_class(task.training_data, rng)
    query_rows = _shuffle_rows_by_class(task.test_data, rng)
    eligible_labels = [label for label in query_rows if len(support_rows[label]) >= shot_count]
    if len(eligible_labels) < way_count:
        raise InvalidInput(
            f"--few-shot {way_count} {shot_count} needs {way_count} classes with {shot_count} "
            f"training clouds and a test cloud, but only {len(eligible_labels)} have them; "
            "lower WAYS or SHOTS"
        )
    labels = rng.choice(eligible_labels, way_count, replace=False)
    training_rows = np.concatenate([support_rows[label][:shot_count] for label in labels])
    test_rows = np.concatenate([query_rows[label][:_MAX_QUERY_COUNT] for label in labels])
    return Task(*prepare_splits(task.training_data[training_rows], task.test_data[test_rows], seed))
