"""Parsing the class labels of files, and resolving them into the classes of a dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

_WEIGHT_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True)
class FileLabels:
    """The labels of one file: (S,) integers or names, or (S, C) weights."""

    file_name: str
    values: Array


class Classes(NamedTuple):
    """The `labels`, `class_names` and `weights` of a `Dataset`."""

    labels: Array
    class_names: tuple[str, ...]
    weights: Array | None = None


def decode_strings(array: Any) -> tuple[str, ...]:
    """Return the elements of `array` as strings, or () if `array` is None."""
    values = [] if array is None else np.ravel(array[()]).tolist()
    return tuple(
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values
    )


def are_weights(labels: Array, cloud_count: int) -> bool:
    """Return whether `labels` has a row of class weights, which sum to 1, for each cloud."""
    if labels.dtype.kind not in "bfiu" or not labels.size:
        return False
    rows = np.atleast_2d(labels)
    return bool(
        rows.ndim == 2
        and len(rows) == cloud_count
        and rows.min() >= 0
        and np.allclose(rows.sum(1, np.float64), 1, atol=_WEIGHT_SUM_TOLERANCE)
    )


def parse_labels(labels: Array, cloud_count: int, class_count: int) -> Array:
    """Return (S,) int64 labels, (S,) names or (S, C) float32 weights.

    `class_count` is the number of class names in the file, or 0.
    """
    has_one_per_cloud = labels.size == cloud_count and labels.squeeze().ndim <= 1
    has_class_axis = not has_one_per_cloud or (class_count == 1 and labels.ndim == 2)
    if has_class_axis and are_weights(labels, cloud_count):
        return np.atleast_2d(labels).astype(np.float32)
    if not has_one_per_cloud or labels.dtype.kind not in "bfiuSUO":
        raise ValueError(
            f"labels must be {cloud_count} integers or names, rows of weights that sum to 1, or "
            f"one integer for each point; got {labels.shape} {labels.dtype}"
        )
    if labels.dtype.kind in "SUO":
        names = np.array([name.strip() for name in decode_strings(labels)], str)
        if (names == "").any():
            raise ValueError(f"cloud {(names == '').argmax()} has an empty label; remove the cloud")
        return names
    numbers = labels.ravel().astype(np.float64)
    is_valid = (numbers >= 0) & (numbers < limits.MAX_CLASSES) & (numbers == numbers.round())
    if not is_valid.all():
        index = is_valid.argmin()
        raise ValueError(
            f"cloud {index} has label {labels.ravel()[index]}, expected an integer from 0 to "
            f"{limits.MAX_CLASSES - 1}; renumber the classes and remove unlabeled clouds"
        )
    return numbers.astype(np.int64)


def resolve_classes(
    files: Sequence[FileLabels], class_names: tuple[str, ...], other_splits: Iterable[FileLabels]
) -> Classes:
    """Return the classes of the clouds of `files`, given the stored `class_names`, if any.

    `other_splits` is consumed only where its labels can change the class indices, which must be
    the same in every split.
    """
    if class_names:
        labels_per_file = _match_class_names(files, class_names, other_splits)
    else:
        if any(map(_is_text, files)):
            class_names = _collect_class_names([*files, *other_splits])
        labels_per_file = [
            _look_up_names(file, class_names) if class_names else _parse_integers(file)
            for file in files
        ]
    return _merge_labels(labels_per_file, class_names)


def _is_text(file: FileLabels) -> bool:
    return file.values.dtype.kind == "U"


def _parse_numbers(file: FileLabels) -> Array | None:
    """Return the labels of `file` as float64, or None if any of them is not a number."""
    try:
        return file.values.astype(np.float64)
    except ValueError:
        return None


def _parse_integers(file: FileLabels) -> Array:
    """Return labels such as "1" and "1.0" as integers. Other labels are returned unchanged."""
    if not _is_text(file):
        return file.values
    try:
        return parse_labels(file.values.astype(np.float64), len(file.values), 0)
    except ValueError as error:
        raise InvalidInput(f"{file.file_name!r}: {error}") from error


def _collect_class_names(files: Sequence[FileLabels]) -> tuple[str, ...]:
    """Return the sorted text labels of `files`, or () if they are class indices written as text.

    Numbers that are too large for indices, such as WordNet synsets, are names.
    """
    text_files = [*filter(_is_text, files)]
    numbers_per_file = map(_parse_numbers, text_files)
    if not any(
        numbers is None or (numbers >= limits.MAX_CLASSES).any() for numbers in numbers_per_file
    ):
        return ()
    for file in files:
        if not _is_text(file):
            raise InvalidInput(
                f"the labels of {file.file_name!r} are numbers, but those of "
                f"{text_files[0].file_name!r} are names; store `class_names` in all files"
            )
    return tuple(sorted({name for file in files for name in file.values.tolist()}))


def _look_up_names(file: FileLabels, class_names: tuple[str, ...]) -> Array:
    """Return the index in `class_names` of each label of `file`."""
    unique_labels, inverse = np.unique(file.values.astype(str), return_inverse=True)
    return np.array([*map(class_names.index, unique_labels)], np.int64)[inverse]


def _match_class_names(
    files: Sequence[FileLabels], class_names: tuple[str, ...], other_splits: Iterable[FileLabels]
) -> list[Array]:
    """Return class indices or weights for each file, whose labels must all have a class name."""
    file_count = len(files)
    labels_per_file = [_convert_to_indices(file, class_names) for file in files]
    if min(map(_get_lowest_label, labels_per_file)) > 0:
        files = [*files, *other_splits]
        labels_per_file += [_convert_to_indices(file, class_names) for file in files[file_count:]]
    highest_labels = [*map(_get_highest_label, labels_per_file)]
    highest_label = max(highest_labels)
    lowest_label = min(map(_get_lowest_label, labels_per_file))
    labels_per_file = labels_per_file[:file_count]
    if highest_label < len(class_names):
        return labels_per_file
    if all(file.values.ndim == 1 and not _find_unknown_names(file, class_names) for file in files):
        # The labels are names, such as 10 and 20 with the class names "10" and "20".
        return [_look_up_names(file, class_names) for file in files[:file_count]]
    if (lowest_label, highest_label) == (1, len(class_names)):
        return [labels - 1 for labels in labels_per_file]
    raise InvalidInput(
        f"{files[highest_labels.index(highest_label)].file_name!r} has the label {highest_label}, "
        f"but there are only {len(class_names)} class names, {format_value(class_names)}; add the "
        "missing names, or renumber the labels from 0"
    )


def _find_unknown_names(file: FileLabels, class_names: tuple[str, ...]) -> list[str]:
    return sorted(set(file.values.astype(str).tolist()).difference(class_names))


def _convert_to_indices(file: FileLabels, class_names: tuple[str, ...]) -> Array:
    """Convert text labels, which must be in `class_names` or be integers, to integers."""
    if _is_text(file):
        unknown_names = _find_unknown_names(file, class_names)
        if not unknown_names:
            return _look_up_names(file, class_names)
        if _parse_numbers(file) is None:
            raise InvalidInput(
                f"{file.file_name!r} has the labels {format_value(unknown_names)}, which are not "
                f"among the class names {format_value(class_names)}; use the same names in both"
            )
    return _parse_integers(file)


def _get_lowest_label(labels: Array) -> int:
    return 0 if labels.ndim == 2 else int(labels.min())


def _get_highest_label(labels: Array) -> int:
    return int(labels.shape[1] - 1 if labels.ndim == 2 else labels.max())


def _merge_labels(labels_per_file: list[Array], class_names: tuple[str, ...]) -> Classes:
    """Concatenate class indices and weights. Without `class_names`, the indices are the names."""
    hard_labels = np.concatenate(
        [labels.argmax(1) if labels.ndim == 2 else labels for labels in labels_per_file]
    )
    class_count = len(class_names) or max(map(_get_highest_label, labels_per_file)) + 1
    weights = None
    if class_count > 1 and any(labels.ndim == 2 for labels in labels_per_file):
        weights = np.concatenate(
            [_convert_to_weights(labels, class_count) for labels in labels_per_file]
        )
    return Classes(hard_labels, class_names or tuple(map(str, range(class_count))), weights)


def _convert_to_weights(labels: Array, class_count: int) -> Array:
    """Return (S, `class_count`) float32 weights: one-hot class indices, or zero-padded weights."""
    if labels.ndim == 1:
        return np.asarray(labels[:, None] == np.arange(class_count), np.float32)
    return np.pad(labels, [(0, 0), (0, class_count - labels.shape[1])])


def match_labels_by_name(
    labels: Array, names: Sequence[str], new_names: Sequence[str], source: str, target: str
) -> Array:
    """Return `labels`, which index `names`, as int64 indices of the same names in `new_names`.

    Raises `InvalidInput` if one is missing. The message attributes `names` to `source`, and
    `new_names` to `target`.
    """
    new_indices = {name: index for index, name in enumerate(new_names)}
    label_names = [names[label] for label in labels]
    if unknown_names := sorted(set(label_names) - set(new_indices)):
        raise InvalidInput(
            f"the classes {format_value(unknown_names)} of {source} are not in {target}; use the "
            "same class names in both"
        )
    return np.array([new_indices[name] for name in label_names], np.int64)
