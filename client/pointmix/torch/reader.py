"""The commands' dataset reader, with Python's argument names and one numbering of the classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput, require_extra
from pointmix_proto.validation import format_value
from pointmix_runtime.datasets import Dataset, read_dataset
from pointmix_runtime.datasets.contents import Columns, parse_columns_option
from pointmix_runtime.datasets.dataset import DEFAULT_MESH_POINT_COUNT
from pointmix_runtime.datasets.labels import FileLabels, match_labels_by_name, resolve_classes
from pointmix_runtime.datasets.layouts.companions import open_entry

# A flag in a message, with its value if one follows: "all", or names such as "id,x,y,z".
_FLAG_PATTERN = re.compile(r"(?<= )--(split|columns)\b(?: (all\b|\w+(?:,\w+)+))?")


def read_files(
    paths: Sequence[Path],
    split: str | None,
    columns: Any,
    mesh_point_count: int | None,
    class_names: tuple[str, ...] | None,
) -> Dataset:
    """Return the dataset at `paths`, with labels that index `class_names` if those are given."""
    try:
        columns = None if columns is None else parse_columns_option(columns)
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput(
            'columns must be a count from 3 to 256, or names such as "id,x,y,z", with x, y and z '
            f"once each and `_` for a column to skip; got {format_value(columns)}"
        ) from None
    point_count = mesh_point_count or DEFAULT_MESH_POINT_COUNT
    try:
        with require_extra("server", "PointCloudDataset"):
            dataset = read_dataset(
                *paths, split=split, columns=columns, mesh_point_count=point_count
            )
            if class_names is None:
                class_names = _find_class_names_of_all_splits(dataset, columns)
    except InvalidInput as error:
        raise InvalidInput(_FLAG_PATTERN.sub(_format_argument, str(error))) from None
    return _renumber_classes(dataset, class_names)


def _format_argument(match: re.Match[str]) -> str:
    return f'{match[1]}="{match[2]}"' if match[2] else f"`{match[1]}`"


def _are_unnamed(class_names: tuple[str, ...]) -> bool:
    return class_names == tuple(map(str, range(len(class_names))))


def _find_class_names_of_all_splits(dataset: Dataset, columns: Columns) -> tuple[str, ...]:
    """Return the class names. Unnamed classes extend to the highest label of any split."""
    class_names = dataset.class_names
    if _are_unnamed(class_names) and len(dataset.listing.class_names) < 2:
        for entry in dataset.listing.other_split_entries:
            with open_entry(entry, columns) as contents:
                labels = contents.labels
            if labels is not None:
                classes = resolve_classes([FileLabels(entry.name, labels)], (), ())
                class_names = max(class_names, classes.class_names, key=len)
    return class_names


def _renumber_classes(dataset: Dataset, class_names: tuple[str, ...]) -> Dataset:
    """Match the classes of `dataset` to `class_names` by name, or by index if it has no names."""
    if class_names == dataset.class_names:
        return dataset
    new_names = class_names
    if _are_unnamed(dataset.class_names) and not any(map(str.isdecimal, class_names)):
        new_names = tuple(map(str, range(len(class_names))))

    def match_labels(labels: Array) -> Array:
        target = f"class_names={format_value(class_names)}"
        return match_labels_by_name(labels, dataset.class_names, new_names, "the files", target)

    weights = None
    if dataset.weights is not None:
        used_indices = np.flatnonzero(dataset.weights.any(0))
        weights = np.zeros((len(dataset.labels), len(class_names)), np.float32)
        weights[:, match_labels(used_indices)] = dataset.weights[:, used_indices]
    labels = match_labels(dataset.labels)
    return replace(dataset, labels=labels, weights=weights, class_names=class_names)
