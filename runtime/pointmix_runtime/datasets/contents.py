"""The result type of the format readers, and helpers that build and check it.

A reader raises `ValueError` with the cause, and `formats.open_file` adds the file's path.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from .channel_names import find_axis_indices, map_channels_to_indices

XYZ_CHANNELS = ("x", "y", "z")
NORMAL_CHANNELS = ("nx", "ny", "nz")
COLOR_CHANNELS = ("red", "green", "blue", "alpha")
SKIPPED_COLUMN = "_"  # in `--columns`


@dataclass(frozen=True)
class FileContents:
    """The S clouds of one file, before validation and mesh sampling."""

    clouds: Iterable[Array]  # (N, D) each; may be read lazily during iteration
    channel_names: tuple[str, ...] = ()  # empty if the file does not name its channels
    faces: Array | None = None  # (F, 3) vertex indices, if the only cloud is a mesh's vertices
    labels: Array | None = None  # (S,) integers or names, or (S, C) weights
    class_names: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()  # one per cloud, or empty
    is_mixed_file: bool = False  # whether `pointmix mix` wrote the file
    ignored_arrays: tuple[str, ...] = ()  # the names of the arrays that were not read
    split_values: frozenset[str] = frozenset()  # the splits that an array assigns the clouds to
    # By name, such as "parts": one (N,) integer array per cloud; may be read lazily.
    point_labels: Mapping[str, Iterable[Array]] = field(default_factory=dict)


# The value of `--columns`: the number of values per point, their names in file order, or None.
Columns = int | tuple[str, ...] | None
Reader = Callable[[Path, Columns], FileContents]


def parse_columns_option(value: int | str | Sequence[str]) -> Columns:
    """Return a count or a tuple of names, given either of these or its text, such as "_,x,y,z".

    Raises `ValueError` if the count is out of range, or the names do not identify x, y and z.
    """
    if isinstance(value, str):
        value = int(value) if value.strip().isdecimal() else value.split(",")
    if not isinstance(value, Iterable):
        if not limits.MIN_CHANNELS <= value <= limits.MAX_CHANNELS:
            raise ValueError(
                f"columns must be from {limits.MIN_CHANNELS} to {limits.MAX_CHANNELS}, got {value}"
            )
        return value
    names = tuple(name.strip() for name in value)
    if not all(names) or not find_axis_indices(names):
        raise ValueError(
            "columns must be a count, or comma-separated names with x, y and z once each and "
            f"`{SKIPPED_COLUMN}` for a column to skip, got {format_value(','.join(names))}"
        )
    return names


def stack_columns(names: Sequence[str], columns: Sequence[Array]) -> FileContents:
    """Stack (N,) `columns` into one (N, D) cloud, with normalized names and x, y and z first.

    The dtype is float32, promoted as the columns require.
    """
    indices_by_channel = map_channels_to_indices(names)
    ordered_columns = [np.ravel(columns[index]) for index in indices_by_channel.values()]
    dtype = np.result_type(np.float32, *ordered_columns)
    return FileContents([np.stack(ordered_columns, 1, dtype=dtype)], tuple(indices_by_channel))


def check_declared_count(item_name: str, declared_count: int, actual_count: int) -> None:
    """Raise `ValueError` unless a file contains as many items as it declares."""
    if declared_count != actual_count:
        raise ValueError(
            f"the file declares {declared_count:,} {item_name} but contains {actual_count:,}: "
            "it is truncated or was edited"
        )
