"""Sorting per-point arrays into channels and point labels."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array

from .channels import ChannelNames, find_normal_index
from .contents import COLOR_CHANNELS, NORMAL_CHANNELS, XYZ_CHANNELS
from .layouts.path_names import find_split

UNLABELED_POINT = -1

_OWNER_PREFIX = r"((point|vertex|surface|gt)s?_?)?"
_NORMAL_NAME_PATTERN = re.compile(_OWNER_PREFIX + r"(normals?|norms?|nor|nrm)", re.I)
_COLOR_NAME_PATTERN = re.compile(_OWNER_PREFIX + r"(colou?rs?|rgba?)", re.I)
_LABEL_WORD = (
    r"(label|part|pid|seg|segment|segmentation|sem|semantic|ins|inst|instance|mask|class"
    r"|classification|category|superpoint)(e?s)?"
)
# CloudCompare adds the prefix `scalar_` to the properties of a PLY file.
_LABEL_NAME_PATTERN = re.compile(
    rf"y|(scalar_)?{_OWNER_PREFIX}{_LABEL_WORD}(_?({_LABEL_WORD}|ids?|gt|\d+))*", re.I
)
# These are measurements even if they are stored as integers.
_MEASUREMENT_NAME_PATTERN = re.compile(
    r"[rgb]|red|green|blue|alpha|intensit(y|ies)|strength|reflect(ance|ivity)|remissions?"
    r"|opacity|depth|range|time(stamp)?s?|feat(ure)?s?",
    re.I,
)


@dataclass
class PointArrays:
    """The arrays that accompany the points of an archive. Each has the points' leading axes."""

    channel_arrays: list[Any] = field(default_factory=list)
    channel_names: ChannelNames = ()  # of the points' columns, then of `channel_arrays`
    point_labels: dict[str, Any] = field(default_factory=dict)


def is_attribute_name(name: str) -> bool:
    """Return whether `name` is a usual name of normals, colors, labels or measurements."""
    return _must_match_points(name) or bool(_MEASUREMENT_NAME_PATTERN.fullmatch(name))


def is_per_point(name: str, array: Any, points: Any) -> bool:
    """Return whether `array` has a value or vector for each point that can be read.

    `test_points` may have the shape of `points`, but describes other clouds.
    """
    is_readable = array.dtype.kind in "bfiu" or is_label_name(name)
    is_points = bool(find_split(name)) and array.shape == points.shape
    return points.shape[:-1] in (array.shape, array.shape[:-1]) and is_readable and not is_points


def check_unused_array(name: str, array: Any, points: Any, cloud_count: int) -> None:
    """Raise `ValueError` if an array that is not per point should be, by its name and size."""
    if not _must_match_points(name) or array.dtype.kind not in "bfiu":
        return
    point_count = math.prod(points.shape[:-1])
    is_per_cloud = array.size <= len(COLOR_CHANNELS) * cloud_count
    # An array such as a palette of `colors` has a row for each class.
    if not is_per_cloud and (points.ndim == 2 or len(array) in (cloud_count, point_count)):
        raise ValueError(
            f"`{name}` must have one row for each point, like the points {points.shape}, but has "
            f"the shape {array.shape}; correct, rename or remove it"
        )


def classify_point_arrays(
    arrays: Mapping[str, Any], points: Any, column_names: ChannelNames
) -> PointArrays:
    """Classify per-point `arrays`. `column_names` are the names of the columns of `points`.

    Integer arrays are point labels, unless they have the name of a measurement. Float arrays are
    channels, unless they have the name of a label and integer values. Channels are ordered:
    normals, colors, then the others by name.
    """
    result = PointArrays(channel_names=column_names)
    for name in sorted(arrays, key=_get_sort_key):
        array = arrays[name]
        width = array.shape[-1] if array.ndim == points.ndim else 1
        names = [name] if width == 1 else [f"{name}_{index}" for index in range(width)]
        labels = _convert_to_labels(name, array, width)
        if labels is None:
            if width == 1 and name.lower() in XYZ_CHANNELS:
                names = [f"{name}_0"]  # PyTorch Geometric's `x` and `y` are features and targets
            _rename_vector_channels(name, array, names, result.channel_names)
            result.channel_arrays.append(array)
            result.channel_names += tuple(names)
        elif array.ndim == points.ndim:
            result.point_labels |= zip(names, np.moveaxis(labels[()], -1, 0), strict=True)
        else:
            result.point_labels[name] = labels
    return result


def extract_label_channels(cloud: Array, channel_names: ChannelNames) -> dict[str, Array]:
    """Return, as (N,) integers, the channels of `cloud` with a label's name and whole values."""
    labels_by_name = {
        name: _convert_to_labels(name, cloud[:, index], 1)
        for index, name in enumerate(channel_names)
        if index >= len(XYZ_CHANNELS) and is_label_name(name)
    }
    return {name: labels for name, labels in labels_by_name.items() if labels is not None}


def is_label_name(name: str) -> bool:
    """Return whether `name` is a usual name of semantic labels, part labels or instance ids."""
    return bool(_LABEL_NAME_PATTERN.fullmatch(name))


def read_first_cloud(array: Any) -> Array:
    """Return (N, D): the first cloud of an (S, N, D) array, or all of an (N, D) array."""
    return np.reshape(array[:1] if array.ndim == 3 else array[()], (-1, array.shape[-1]))


def _must_match_points(name: str) -> bool:
    patterns = _NORMAL_NAME_PATTERN, _COLOR_NAME_PATTERN, _LABEL_NAME_PATTERN
    return any(pattern.fullmatch(name) for pattern in patterns)


def _get_sort_key(name: str) -> tuple[bool, bool, str]:
    return not _NORMAL_NAME_PATTERN.fullmatch(name), not _COLOR_NAME_PATTERN.fullmatch(name), name


def _convert_to_labels(name: str, array: Any, width: int) -> Any:
    """Return `array` as integers if it contains labels, or None if it contains channels."""
    has_label_name = is_label_name(name)
    if array.dtype.kind in "biu":
        if not has_label_name and (width > 1 or is_attribute_name(name)):
            return None
        return array[()].astype(np.uint8) if array.dtype.kind == "b" else array
    if array.dtype.kind == "f" and not has_label_name:
        return None
    try:
        values = array[()].astype(np.float64)
    except ValueError as error:
        raise ValueError(
            f"`{name}` has text for each point ({error}); store integers, or remove it"
        ) from error
    values[np.isnan(values)] = UNLABELED_POINT
    if ((values == values.round()) & (np.abs(values) < 2**31)).all():
        return values.astype(np.int32)
    if array.dtype.kind != "f":
        raise ValueError(f"`{name}` has text that is not an integer; store numbers, or remove it")
    return None


def _rename_vector_channels(
    name: str, array: Any, names: list[str], existing_names: ChannelNames
) -> None:
    """Give normals and colors in `names` the standard names, unless those are in use."""
    if len(names) < 3:
        return
    if _COLOR_NAME_PATTERN.fullmatch(name):
        if len(names) <= len(COLOR_CHANNELS) and "red" not in existing_names:
            names[:] = COLOR_CHANNELS[: len(names)]
    elif "nx" not in existing_names:
        has_normal_name = _NORMAL_NAME_PATTERN.fullmatch(name)
        start = 0 if has_normal_name else find_normal_index(read_first_cloud(array), (0, 3))
        if start is not None:
            names[start : start + 3] = NORMAL_CHANNELS
