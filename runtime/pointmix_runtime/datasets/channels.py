"""Validating, naming and aligning the channels of clouds."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.normals import find_normal_channels
from pointmix_proto.validation import check_limit

from .contents import COLOR_CHANNELS, NORMAL_CHANNELS, XYZ_CHANNELS

ChannelNames = tuple[str, ...]

# An unnamed array with so few rows (coordinates, a normal and a color) and more columns than this
# is taken to have one point per column.
_MAX_TRANSPOSED_ROW_COUNT = 9
_MAX_UNAMBIGUOUS_COLUMN_COUNT = 16
_NORMAL_SAMPLE_SIZE = 4096  # points
_NORMAL_SAMPLE_CLOUD_COUNT = 16


def check_cloud_shape(shape: tuple[int, ...], has_channel_names: bool) -> None:
    """Raise `ValueError` if the last two axes of `shape` are not points and channels."""
    row_count, column_count = shape[-2:]
    is_transposed = (
        not has_channel_names
        and 0 < row_count <= _MAX_TRANSPOSED_ROW_COUNT
        and column_count > _MAX_UNAMBIGUOUS_COLUMN_COUNT
    )
    if is_transposed:
        raise ValueError(
            f"expected a few values per point, got {column_count:,}: the shape {shape} suggests "
            "that points are columns. Put channels last, or name them if there are so many"
        )
    if not limits.MIN_CHANNELS <= column_count <= limits.MAX_CHANNELS:
        raise ValueError(
            f"expected {limits.MIN_CHANNELS} to {limits.MAX_CHANNELS} channels, or values per "
            f"point, got {column_count:,} in the shape {shape}; put each point on a separate "
            "row, or store fewer values per point"
        )


def name_columns(column_count: int, normal_index: int | None = None) -> ChannelNames:
    """Return x, y, z, then `column_<index>`, with nx, ny and nz from `normal_index`, if any."""
    names = [*XYZ_CHANNELS, *(f"column_{index}" for index in range(3, column_count))]
    if normal_index is not None:
        names[normal_index : normal_index + 3] = NORMAL_CHANNELS
    return tuple(names)


def find_normal_index(
    values: Array, start_indices: Sequence[int] = (3, 6), require_negative: bool = True
) -> int | None:
    """Return the first of `start_indices` at which (N, D) `values` have unit vectors, or None.

    Zero and non-finite vectors are missing normals, and are not counted. Primary colors and
    one-hot labels also have unit length, which `require_negative` rules out.
    """
    sample = values[:: len(values) // _NORMAL_SAMPLE_SIZE + 1]
    for start in start_indices:
        if start + 3 > values.shape[1]:
            break
        vectors = sample[:, start : start + 3].astype(np.float64)
        lengths = np.linalg.norm(vectors, axis=1)
        is_unit_length = np.abs(lengths - 1) < 0.02
        if is_unit_length.sum() > 0.9 * np.count_nonzero(lengths > 0) and (
            not require_negative or vectors[is_unit_length].min() < 0
        ):
            return start
    return None


def resolve_channel_names(
    clouds: Sequence[Array], names_per_cloud: Sequence[ChannelNames]
) -> list[ChannelNames]:
    """Name the normals of clouds that have no negative component, such as a floor's.

    Their unit vectors are normals if other clouds have normals in the same columns.
    """
    layouts = set(names_per_cloud)
    if len(layouts) == 1:
        return list(names_per_cloud)
    resolved_names = []
    for cloud, names in zip(clouds, names_per_cloud, strict=True):
        candidate = name_columns(len(names), find_normal_index(cloud, require_negative=False))
        is_unnamed = names == name_columns(len(names))
        resolved_names.append(candidate if is_unnamed and candidate in layouts else names)
    return resolved_names


def name_remaining_normals(clouds: Sequence[Array], names: ChannelNames) -> ChannelNames:
    """If `names` has no normals, rename the channels in which `Mixer` would detect normals."""
    if len(names) < 6 or set(NORMAL_CHANNELS) & set(names):
        return names
    samples = [
        cloud[:: len(cloud) // _NORMAL_SAMPLE_SIZE + 1]
        for cloud in clouds[:: len(clouds) // _NORMAL_SAMPLE_CLOUD_COUNT + 1]
    ]
    indices = find_normal_channels(np.concatenate(samples), np.cumsum([0, *map(len, samples)]))
    if indices is None or any(names[index] in COLOR_CHANNELS for index in indices):
        return names
    return (*names[: indices[0]], *NORMAL_CHANNELS, *names[indices[-1] + 1 :])


def merge_channel_names(names_per_cloud: Sequence[ChannelNames]) -> ChannelNames:
    """Return every channel that any cloud has, in order of first occurrence."""
    layouts = dict.fromkeys(names_per_cloud)
    merged_names = tuple(dict.fromkeys(name for layout in layouts for name in layout))
    check_limit(
        "the number of distinct channels in the files",
        len(merged_names),
        limits.MAX_CHANNELS,
        "use the same channel names in all files",
    )
    partial_names = [name for name in merged_names if any(name not in names for names in layouts)]
    if partial_names:
        logging.getLogger("pointmix").warning(
            "only some files have the channels %s; they are 0 in the others", partial_names
        )
    return merged_names


def align_channels(
    clouds: Sequence[Array], names_per_cloud: Sequence[ChannelNames], merged_names: ChannelNames
) -> Iterator[Array]:
    """Yield each cloud with the channels `merged_names`. Those that it lacks are 0."""
    for cloud, names in zip(clouds, names_per_cloud, strict=True):
        aligned_cloud = np.zeros((len(cloud), len(merged_names)), cloud.dtype)
        aligned_cloud[:, [*map(merged_names.index, names)]] = cloud
        yield aligned_cloud
