"""Reading the training and held-out data of `fit` and `evaluate`."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmix_export.training.data import LabeledClouds
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value
from pointmix_runtime.datasets import Dataset
from pointmix_runtime.datasets.labels import match_labels_by_name
from pointmix_runtime.datasets.layouts.listing import list_files

from .origins import assign_origin_ids
from .reader_options import DatasetReader


def read_training_data(
    read_dataset: DatasetReader,
    training_path: Path,
    held_out_path: Path | None,
    held_out_split: str,
    point_count: int,
    *,
    with_parts: bool = False,
    point_label_name: str | None = None,
    suggest_parts: bool = False,
) -> tuple[LabeledClouds, LabeledClouds | None]:
    """Return the training clouds, and the held-out clouds or None if `held_out_path` is None.

    Both use the class indices of the training data. If `held_out_path` is a directory with
    several splits, `held_out_split` is read. Both have `origin_ids`, with which `prepare_splits`
    keeps them disjoint. If `with_parts`, both have the point labels named `point_label_name`,
    which may be None for data with only one kind. If `suggest_parts`, unused point labels are
    reported with the option that trains on them.
    """

    def sample_clouds(dataset: Dataset, labels: Array, path: Path) -> LabeledClouds:
        part_ids = _select_part_ids(dataset, path, point_label_name) if with_parts else None
        return LabeledClouds.from_clouds(dataset.clouds, labels, point_count, part_ids)

    training_dataset = read_dataset(training_path)
    if suggest_parts and training_dataset.point_labels:
        _suggest_part_task(training_dataset, training_path)
    if held_out_path is None and training_dataset.statistics.has_mixed_file:
        raise InvalidInput(
            f"the clouds of {str(training_path)!r} are mixed from one another, so none can be "
            "held out from training; pass unmixed validation data with --validation"
        )
    training_clouds = sample_clouds(training_dataset, training_dataset.labels, training_path)
    if held_out_path is None:
        (origin_ids,) = assign_origin_ids([training_dataset])
        return replace(training_clouds, origin_ids=origin_ids), None
    splits = list_files([held_out_path], "all").splits
    if len(splits) > 1 and held_out_split not in splits:
        raise InvalidInput(
            f"{str(held_out_path)!r} has the splits {', '.join(splits)}, but no {held_out_split} "
            "split to evaluate on; pass other data, or none to hold out 10% of the training data"
        )
    held_out_dataset = read_dataset(
        held_out_path, split=held_out_split if len(splits) > 1 else None
    )
    if with_parts and not training_dataset.has_classes and not held_out_dataset.has_classes:
        labels = held_out_dataset.labels  # both have one category
    elif with_parts and not held_out_dataset.has_classes and training_dataset.labels.any():
        raise InvalidInput(
            f"{str(held_out_path)!r} has no classes, which are the categories of its parts; add "
            "an array `labels` or a directory for each class, as in the training data"
        )
    else:
        labels = _map_held_out_labels(
            training_dataset, held_out_dataset, training_path, held_out_path
        )
    held_out_clouds = sample_clouds(held_out_dataset, labels, held_out_path)
    training_ids, held_out_ids = assign_origin_ids([training_dataset, held_out_dataset])
    return (
        replace(training_clouds, origin_ids=training_ids),
        replace(held_out_clouds, origin_ids=held_out_ids),
    )


def _suggest_part_task(dataset: Dataset, path: Path) -> None:
    """Log the option that trains on the point labels, or raise if `dataset` has only one class."""
    remedy = (
        f"to predict the point labels {format_value(list(dataset.point_labels))}, pass --task "
        "part-segmentation"
    )
    if len(np.unique(dataset.labels)) < 2:
        raise InvalidInput(
            f"classification needs clouds of at least 2 classes, but {str(path)!r} has "
            f"{'only one' if dataset.has_classes else 'none'}; {remedy}"
        )
    logging.getLogger("pointmix").info("classifying whole clouds; %s", remedy)


def _select_part_ids(dataset: Dataset, path: Path, name: str | None) -> list[Array]:
    """Return the point labels `name` of `dataset`, or its only point labels if `name` is None."""
    names = list(dataset.point_labels)
    if not names:
        raise InvalidInput(
            f"{str(path)!r} has no point labels, which --task part-segmentation needs; add an "
            "integer for each point, such as an (S, N) array named parts in a .npz file, or name "
            "the column that has it, as in --columns x,y,z,nx,ny,nz,label for ShapeNetPart's .txt"
        )
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        raise InvalidInput(
            f"{str(path)!r} has the point labels {format_value(names)}; pass the name of the part "
            f"ids as --point-labels{'' if name is None else f', not {name!r}'}"
        )
    if dataset.weights is not None and (np.count_nonzero(dataset.weights, 1) > 1).any():
        raise InvalidInput(
            f"{str(path)!r} has clouds with the weights of several classes, so the category of "
            "their parts is unknown; pass the unmixed clouds, and mix them with --recipe"
        )
    return dataset.point_labels[name]


def _map_held_out_labels(
    training_dataset: Dataset, held_out_dataset: Dataset, training_path: Path, held_out_path: Path
) -> Array:
    """Return the (S,) labels of `held_out_dataset` as class indices of `training_dataset`."""
    training_names = training_dataset.class_names
    held_out_names = held_out_dataset.class_names
    if _are_numeric(training_names) != _are_numeric(held_out_names):
        # Only one dataset names its classes, so they can be matched only by index.
        if _are_numeric(training_names) and len(held_out_names) < len(training_names):
            raise InvalidInput(
                f"{str(held_out_path)!r} names {len(held_out_names)} classes, but the training "
                f"data has {len(training_names)} unnamed classes; use the same class names in both"
            )
        logging.getLogger("pointmix").warning(
            "only one of %r and %r names its classes, so they are matched by their order",
            str(training_path),
            str(held_out_path),
        )
        return held_out_dataset.labels
    if training_names == held_out_names:
        return held_out_dataset.labels
    source = repr(str(held_out_path))
    return match_labels_by_name(
        held_out_dataset.labels, held_out_names, training_names, source, "the training data"
    )


def _are_numeric(class_names: tuple[str, ...]) -> bool:
    """Return whether all names are integers: unnamed classes, or directories named 0, 1, 10, 2."""
    return all(re.fullmatch(r"0|[1-9][0-9]*", name) for name in class_names)
