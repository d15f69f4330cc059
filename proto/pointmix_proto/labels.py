"""Input labels: a class index or class weights for each cloud, and integers for each point."""

import numpy as np

from . import limits
from .arrays import Array
from .errors import InvalidInput
from .validation import check_limit

IGNORED_CLASS = -1
# The optional fields of a request and a response that have one integer for each point.
POINT_LABEL_FIELDS = ("point_labels", "instance_ids")
POINT_LABELS_REMEDY = (
    "pass a label for each point as point_labels, and mix scenes without a class with Mix3D, "
    "PolarMix or LaserMix"
)
_MAX_INSTANCE_ID = 1 << 53  # leaves int64 range for the shifts
_WEIGHT_SUM_TOLERANCE = 0.02  # weights that were stored in half precision do not sum exactly to 1


def check_labels(
    labels: Array, cloud_count: int, class_count: int, ignore_label: int | None
) -> None:
    """Raise `InvalidInput` unless `labels` is (B,) class indices or (B, C) soft labels."""
    check_limit(
        "clouds × num_classes",
        cloud_count * class_count,
        limits.MAX_LABEL_CELLS,
        "send smaller batches",
    )
    if labels.shape == (cloud_count,) and labels.dtype.kind in "iu":
        is_invalid = (labels < 0) | (labels >= class_count)
        if ignore_label is not None:
            is_invalid &= labels != ignore_label
        if is_invalid.any():
            cloud_index = is_invalid.argmax()
            label = labels[cloud_index]
            raise InvalidInput(
                f"labels: cloud {cloud_index} has class {label}, "
                f"but num_classes={class_count} allows 0 to {class_count - 1}; "
                f"renumber the classes, raise num_classes, or pass ignore_label={label}"
            )
    elif labels.shape == (cloud_count, class_count) and labels.dtype.kind in "fiu":
        with np.errstate(invalid="ignore", over="ignore"):
            sums = labels.sum(1, np.float64)
        has_valid_sum = (sums == 0) | (np.abs(sums - 1) <= _WEIGHT_SUM_TOLERANCE)
        is_valid = (labels >= 0).all(1) & has_valid_sum
        if not is_valid.all():
            cloud_index = is_valid.argmin()
            raise InvalidInput(
                f"labels: cloud {cloud_index} has weights with minimum "
                f"{labels[cloud_index].min()} and sum {sums[cloud_index]}; "
                "soft labels must not be negative, and must sum to 1, or to 0 to be ignored"
            )
    else:
        raise InvalidInput(
            f"labels must be {cloud_count} integers, one class for each cloud, or "
            f"({cloud_count}, {class_count}) weights; got shape {labels.shape} of {labels.dtype}; "
            f"{POINT_LABELS_REMEDY}"
        )


def check_point_labels(name: str, values: Array, point_count: int) -> None:
    """Raise `InvalidInput` unless `values`, one of `POINT_LABEL_FIELDS`, is (P,) integers."""
    if values.shape != (point_count,) or values.dtype not in (np.int32, np.int64):
        raise InvalidInput(
            f"{name} must be {point_count} int32 or int64 values, one for each point of all clouds "
            f"and donors; got shape {values.shape} of {values.dtype}"
        )
    if name == "instance_ids":
        check_limit(
            "the largest instance id", int(values.max()), _MAX_INSTANCE_ID, "renumber the instances"
        )


def get_classes(labels: Array, ignore_label: int | None) -> Array:
    """Return a new (B,) int64 array of class indices; a soft label's class is its argmax.

    A cloud whose class is `ignore_label`, or whose weights are all 0, gets `IGNORED_CLASS`.
    """
    if labels.ndim == 2:
        classes = np.where(labels.any(1), labels.argmax(1), IGNORED_CLASS)
    else:
        classes = labels.astype(np.int64)
    if ignore_label is not None:
        classes[classes == ignore_label] = IGNORED_CLASS
    return classes
