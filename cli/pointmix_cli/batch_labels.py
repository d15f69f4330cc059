"""Selecting the classes, point labels and instance ids of a dataset that a mixer receives."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe, get_mixing_steps
from pointmix_proto.steps import ObjectStep, PolarMix, SceneStep
from pointmix_runtime.datasets import Dataset
from pointmix_runtime.datasets.point_arrays import UNLABELED_POINT, is_label_name

_INSTANCE_NAME_PATTERN = re.compile(r"instance|(?<![a-z])inst?(_?(ids?|labels?))?(?![a-z])", re.I)
# These are semantic labels only if a dataset has no others.
_AUXILIARY_NAME_PATTERN = re.compile(r"mask|superpoint", re.I)
_LOGGER = logging.getLogger("pointmix")


def has_scene_step(recipe: Recipe) -> bool:
    return any(isinstance(step, SceneStep) for step in get_mixing_steps(recipe))


def find_object_step(recipe: Recipe) -> ObjectStep | None:
    return next((step for step in get_mixing_steps(recipe) if isinstance(step, ObjectStep)), None)


def uses_classes(dataset: Dataset, recipe: Recipe) -> bool:
    """Return whether batches have a class for each cloud. Scenes never get placeholder classes.

    Raises `InvalidInput` if `recipe` mixes objects, and `has_labeled_scenes(dataset)`.
    """
    object_step = find_object_step(recipe)
    if has_scene_step(recipe) and not object_step:
        return dataset.has_classes and not _are_classes_scene_directories(dataset)
    if not object_step:
        return not dataset.has_only_point_labels
    if has_labeled_scenes(dataset):
        raise InvalidInput(
            f"{type(object_step).__name__} mixes objects, which need a class each, but the data "
            f"has only the point labels {list(dataset.point_labels)}; to mix scenes, pass --recipe "
            "'Mix3D()', 'PolarMix()' or 'LaserMix()'; to mix objects, add an array `labels` with "
            "their classes, or use a directory for each class"
        )
    return True


def has_labeled_scenes(dataset: Dataset) -> bool:
    """Return whether `dataset` has no classes, and arrays or files that are named like labels.

    The `.seg` files of one ShapeNet-Part category are labels of objects.
    """
    label_paths = (entry.label_path for entry in dataset.listing.entries)
    return (
        dataset.has_only_point_labels
        and any(map(is_label_name, dataset.point_labels.keys() - dataset.channel_names))
        and not any(path and path.suffix == ".seg" for path in label_paths)
    )


def _are_classes_scene_directories(dataset: Dataset) -> bool:
    """Return whether the "classes" are one directory of all scenes, or one for each scene."""
    if dataset.statistics.has_file_labels or not dataset.point_labels:
        return False
    listing = dataset.listing
    return len(listing.class_names) in (1, len(listing.entries) + len(listing.other_split_entries))


def find_semantic_name(
    dataset: Dataset, recipes: Iterable[Recipe], requested_name: str | None
) -> str | None:
    """Return the name of the semantic or part labels in `dataset.point_labels`, or None.

    Of several that fit, the first is used, unless the choice changes the result of a recipe.
    """
    if requested_name is not None:
        return _validate_name(dataset, "--point-labels", requested_name)
    names = [name for name in dataset.point_labels if not _INSTANCE_NAME_PATTERN.search(name)]
    usual_names = filter(is_label_name, names)
    names = [name for name in usual_names if not _AUXILIARY_NAME_PATTERN.search(name)] or names
    steps = (step for recipe in recipes for step in get_mixing_steps(recipe))
    if len(names) != 1 and any(isinstance(s, PolarMix) and s.instance_classes for s in steps):
        remedy = "select one with --point-labels" if names else "omit instance_classes"
        raise InvalidInput(
            "PolarMix selects its instance_classes by semantic label, but the data has "
            f"{names or 'none'}; {remedy}"
        )
    return names[0] if names else None


def find_instance_name(dataset: Dataset, recipe: Recipe, requested_name: str | None) -> str | None:
    """Return the name of the instance ids in `dataset.point_labels`, or None."""
    if requested_name is not None:
        return _validate_name(dataset, "--instance-ids", requested_name)
    names = [*filter(_INSTANCE_NAME_PATTERN.search, dataset.point_labels)]
    if len(names) > 1:
        if not has_scene_step(recipe) and set(names) <= set(dataset.channel_names):
            return None  # methods for objects copy channels unchanged
        raise InvalidInput(
            f"the data has several fields of instance ids, {names}; select the one to keep "
            "distinct with --instance-ids"
        )
    return names[0] if names else None


def _validate_name(dataset: Dataset, option: str, name: str) -> str:
    if name not in dataset.point_labels:
        available_names = list(dataset.point_labels)
        remedy = f"pass one of {available_names}" if available_names else f"omit {option}"
        raise InvalidInput(f"{option} is {name!r}, but the data has no such point labels; {remedy}")
    return name


@dataclass(frozen=True)
class BatchLabels:
    """The labels that accompany each batch. The names are keys of `Dataset.point_labels`."""

    has_classes: bool
    semantic_name: str | None = None
    instance_name: str | None = None
    ignored_instance_id: int | None = None  # means "no instance", as negative ids do

    @classmethod
    def select(
        cls,
        dataset: Dataset,
        recipe: Recipe,
        semantic_name: str | None,
        instance_name: str | None,
        ignored_instance_id: int | None,
    ) -> Self:
        """Validate the requested names, and find those that are None. Logs the selection."""
        has_classes = uses_classes(dataset, recipe)
        instance_name = find_instance_name(dataset, recipe, instance_name)
        semantic_name = find_semantic_name(dataset, [recipe], semantic_name)
        if semantic_name and not dataset.has_classes and find_object_step(recipe):
            _LOGGER.warning(
                "the data has the point labels %r and no classes, and is mixed as objects; to mix "
                "scenes, pass --recipe 'Mix3D()', 'PolarMix()' or 'LaserMix()'",
                semantic_name,
            )
        if instance_name:
            _LOGGER.info("keeping the ids in %r distinct", instance_name)
        elif ignored_instance_id is not None:
            raise InvalidInput(
                "--ignore-instance is set, but no point label is named like instance ids; select "
                "one with --instance-ids"
            )
        return cls(has_classes, semantic_name, instance_name, ignored_instance_id)

    def get_arguments(self, dataset: Dataset, cloud_indices: Array) -> dict[str, Any]:
        """Return the keyword arguments of a `Mixer` call for the clouds `cloud_indices`."""
        arguments: dict[str, Any] = {}
        if self.has_classes:
            labels = dataset.labels if dataset.weights is None else dataset.weights
            arguments["labels"] = labels[cloud_indices]
        for argument_name, name in self.get_names_by_argument().items():
            arguments[argument_name] = [dataset.point_labels[name][i] for i in cloud_indices]
        if self.ignored_instance_id is not None:
            arguments["instance_ids"] = [
                np.where(ids == self.ignored_instance_id, UNLABELED_POINT, ids.astype(np.int64))
                for ids in arguments["instance_ids"]
            ]
        return arguments

    def get_names_by_argument(self) -> dict[str, str]:
        """Return the selected names, by the name of their `Mixer` argument and `Mixed` field."""
        names = {"point_labels": self.semantic_name, "instance_ids": self.instance_name}
        return {argument_name: name for argument_name, name in names.items() if name}
