"""Readers of array files: npy, npz and HDF5, including the output of `pointmix mix`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array

from .channel_names import find_axis_indices, get_axis, map_channels_to_indices
from .channels import ChannelNames, check_cloud_shape, find_normal_index, name_columns
from .contents import XYZ_CHANNELS, FileContents
from .labels import are_weights, decode_strings, parse_labels
from .point_arrays import (
    check_unused_array,
    classify_point_arrays,
    is_attribute_name,
    is_per_point,
    read_first_cloud,
)
from .point_fields import build_cloud, unpack_colors

HDF5_SUFFIXES = (".h5", ".hdf5")
ARCHIVE_SUFFIXES = (".npz", *HDF5_SUFFIXES)
FORMAT_VERSION_KEY = "pointmix_format"
FORMAT_VERSION = 1
POINT_LABEL_NAMES_KEY = "point_label_names"  # the arrays of a mixed file that are point labels
POINTS_NAMES = ("points", "data", "coord", "coords", "xyz", "pos", "pts", "pc", "point_cloud")
_CLASS_LABEL_NAMES = ("labels", "label", "category", "class", "cls", "y")
_POINT_COUNT_NAMES = ("data_num", "lengths", "num_points")  # of padded clouds
_METADATA_NAMES = ("offsets", "channels", "class_names", "ids")
_SPLIT_ARRAY_PATTERN = re.compile(r"splits?|partition|is_(train|test|val)", re.I)
_SPLIT_INDICES_PATTERN = re.compile(r"(train|test|val)_(idx|index|indices|mask)", re.I)
_READ_BLOCK_BYTES = 64 << 20


@contextmanager
def open_archive(path: Path) -> Iterator[Mapping[str, Any]]:
    """Open an npz or HDF5 file as a read-only mapping from names to arrays."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        import h5py  # type: ignore[import-untyped]

        with h5py.File(path, "r") as archive:
            yield archive
    else:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            yield archive


def load_npy(path: Path) -> Array:
    """Return the array of an npy file. Pickled arrays are rejected."""
    with path.open("rb") as file:
        return np.asarray(np.lib.format.read_array(file))


def read_npy(path: Path) -> FileContents:
    """Read an (N, D) cloud, (S, N, D) clouds, or one cloud as a structured array."""
    points = load_npy(path)
    if points.dtype.names:
        records = points.ravel()
        names = points.dtype.names
        fields = [(name, records[name]) for name in names if records[name].dtype.kind in "bfiu"]
        ignored_names = tuple(name for name in names if name not in dict(fields))
        return replace(build_cloud(unpack_colors(fields)), ignored_arrays=ignored_names)
    _validate_points(points, has_channel_names=False)
    return FileContents([points] if points.ndim == 2 else points)


def read_archive(archive: Mapping[str, Any]) -> FileContents:
    """Read the points of `archive`, their class labels, and every other per-point array.

    The clouds are read lazily, so `archive` must stay open while they are iterated.
    """
    version = _get_array(archive, FORMAT_VERSION_KEY)
    if version is not None and version[()] != FORMAT_VERSION:
        raise ValueError(
            f"the format version is {version[()]}, but this release reads only version "
            f"{FORMAT_VERSION}; upgrade pointmix"
        )
    is_mixed_file = version is not None
    points_name = next((name for name in POINTS_NAMES if name in archive), None)
    if points_name is None:
        raise ValueError(f"expected the arrays `points` and `labels`, got {sorted(archive)}")
    points = _get_array(archive, points_name)
    column_names = decode_strings(_get_array(archive, "channels"))
    _validate_points(points, bool(column_names))
    bounds = _get_cloud_bounds(points, _get_array(archive, "offsets"))
    cloud_count = len(points) if bounds is None else len(bounds) - 1
    class_names = decode_strings(_get_array(archive, "class_names"))
    ids = decode_strings(_get_array(archive, "ids"))

    if is_mixed_file:  # its other per-point arrays, such as `source_point`, describe the mixing
        other_names = [*decode_strings(_get_array(archive, POINT_LABEL_NAMES_KEY))]
        other_names += ["labels"] if "labels" in archive else []
    else:
        other_names = [name for name in archive if name not in (points_name, *_METADATA_NAMES)]
    arrays = _load_plain_arrays(archive, other_names)
    labels = None
    if is_mixed_file:
        labels_name = "labels" if "labels" in arrays else None
    else:
        labels_name = _find_class_labels(arrays, points, cloud_count)
    if labels_name:
        labels = parse_labels(np.asarray(arrays.pop(labels_name)), cloud_count, len(class_names))
    point_counts = None
    if counts_name := _find_point_counts(arrays, points):
        point_counts = np.ravel(arrays.pop(counts_name))
    per_point_arrays = {}
    for name, array in arrays.items():
        if is_per_point(name, array, points):
            per_point_arrays[name] = array
        else:
            check_unused_array(name, array, points, cloud_count)
    point_arrays = classify_point_arrays(
        per_point_arrays, points, _name_point_columns(points, column_names)
    )
    if labels is None and cloud_count > 1 and not (point_arrays.point_labels or is_mixed_file):
        raise ValueError(
            f"expected an array `labels` for the {cloud_count} clouds, or labels for their points; "
            f"got only {sorted(archive)}"
        )

    def read_clouds(arrays: list[Any]) -> Iterator[Array]:
        for index, cloud in enumerate(_read_clouds(arrays, bounds)):
            yield cloud if point_counts is None else cloud[: point_counts[index]]

    clouds = read_clouds([points, *point_arrays.channel_arrays])
    channel_names = point_arrays.channel_names
    if not is_mixed_file:
        indices_by_channel = map_channels_to_indices(channel_names)
        channel_names, indices = tuple(indices_by_channel), list(indices_by_channel.values())
        if indices != sorted(indices):
            clouds = (cloud.take(indices, 1) for cloud in clouds)
    return FileContents(
        clouds,
        channel_names,
        labels=labels,
        class_names=class_names,
        ids=ids if len(ids) == cloud_count else (),
        is_mixed_file=is_mixed_file,
        split_values=_get_split_values(arrays, cloud_count),
        point_labels={
            name: (cloud[:, 0] for cloud in read_clouds([array]))
            for name, array in point_arrays.point_labels.items()
        },
        ignored_arrays=tuple(
            sorted({*other_names} - {labels_name, counts_name, *per_point_arrays})
        ),
    )


def _get_array(archive: Mapping[str, Any], name: str) -> Any:
    """Return the array `name`, or None if `archive` does not contain it."""
    try:
        return archive.get(name)
    except ValueError as error:
        raise ValueError(
            f"`{name}` is pickled or corrupt, and only plain arrays are read: {error}"
        ) from error


def _load_plain_arrays(archive: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Return the arrays `names`, without HDF5 groups, records and pickled metadata."""
    arrays = {}
    for name in names:
        try:
            array = _get_array(archive, name)
        except ValueError:
            if name in _CLASS_LABEL_NAMES or is_attribute_name(name):
                raise
            continue
        if getattr(array, "shape", None) is not None and array.dtype.kind in "bfiuSUO":
            arrays[name] = array
    return arrays


def _validate_points(points: Any, has_channel_names: bool) -> None:
    if not hasattr(points, "dtype"):
        raise ValueError(
            "points must be an array, got an HDF5 group; store arrays at the top level"
        )
    if (
        points.dtype.kind not in "fiu"
        or points.ndim not in (2, 3)
        or (points.shape[-2] == 3 and points.shape[-1] > 3 and not has_channel_names)
    ):
        raise ValueError(
            "points must be a numeric (clouds, points, D) or (points, D) array, with x, y and z "
            f"first; got {points.shape} {points.dtype}. Put channels last"
        )
    check_cloud_shape(points.shape, has_channel_names)


def _get_cloud_bounds(points: Any, offsets: Any) -> list[int] | None:
    """Return the S + 1 row offsets of the clouds in (P, D) `points`, or None for (S, N, D)."""
    if points.ndim == 3:
        return None
    bounds: list[int] = [0, len(points)] if offsets is None else np.asarray(offsets).tolist()
    if bounds[:1] != [0] or bounds[-1] != len(points) or sorted(map(int, bounds)) != bounds:
        raise ValueError(
            f"offsets must be non-decreasing from 0 to {len(points)}, the row count of points"
        )
    return [*map(int, bounds)]


def _find_point_counts(arrays: Mapping[str, Any], points: Any) -> str | None:
    """Return the name of the array with each padded cloud's number of points, or None.

    Counts above N are sizes before resampling, and do not describe padding.
    """
    for name in _POINT_COUNT_NAMES:
        counts = np.ravel(arrays.get(name, []))
        is_per_cloud = points.ndim == 3 and counts.dtype.kind in "iu" and len(counts) == len(points)
        if is_per_cloud and ((counts >= 0) & (counts <= points.shape[1])).all():
            return name
    return None


def _get_split_values(arrays: Mapping[str, Any], cloud_count: int) -> frozenset[str]:
    """Return the distinct splits in a per-cloud array, or the names of arrays of split indices."""
    values: set[str] = set()
    for name, array in arrays.items():
        if _SPLIT_ARRAY_PATTERN.fullmatch(name) and array.size == cloud_count:
            values.update(f"{name}={value}" for value in np.ravel(array).astype(str))
        elif _SPLIT_INDICES_PATTERN.fullmatch(name) and cloud_count > 1:
            values.add(name)
    return frozenset(values)


def _find_class_labels(arrays: Mapping[str, Any], points: Any, cloud_count: int) -> str | None:
    """Return the name of the array that labels clouds rather than points, or None."""
    for name in _CLASS_LABEL_NAMES:
        array = arrays.get(name)
        if array is not None and (
            not is_per_point(name, array, points)
            or array.size == cloud_count
            # With as many classes as points, weights have the shape of point labels.
            or (array.ndim == 2 and are_weights(array[()], cloud_count))
        ):
            return name
    return None


def _name_point_columns(points: Any, column_names: ChannelNames) -> ChannelNames:
    """Return a name for each column of `points`. Unless named otherwise, x, y and z are first."""
    column_count = points.shape[-1]
    if not column_names:
        normal_index = find_normal_index(read_first_cloud(points)) if column_count >= 6 else None
        return name_columns(column_count, normal_index)
    if len(column_names) != column_count:
        raise ValueError(
            f"`channels` must name the {column_count} values of each point, got {column_names}"
        )
    if find_axis_indices(column_names) or any(map(get_axis, column_names[:3])):
        return column_names
    return (*XYZ_CHANNELS, *column_names[3:])


def _read_clouds(arrays: list[Any], bounds: list[int] | None) -> Iterator[Array]:
    """Yield the (N, D) clouds of per-point `arrays`, concatenated along the channel axis.

    Many clouds are read at once, because HDF5 decompresses a whole chunk to read any part of it.
    """
    if bounds is not None:
        for start, end in pairwise(bounds):
            yield np.column_stack([array[start:end] for array in arrays])
        return
    cloud_count = len(arrays[0])
    total_bytes = sum(8 * array.size for array in arrays)  # as float64
    block_size = _READ_BLOCK_BYTES * cloud_count // max(1, total_bytes) + 1
    for start in range(0, cloud_count, block_size):
        yield from np.dstack([array[start : start + block_size] for array in arrays])
