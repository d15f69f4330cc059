"""Reading a directory or several files into one validated, labeled dataset."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from .builder import DatasetBuilder, DatasetStatistics
from .contents import NORMAL_CHANNELS, Columns
from .labels import FileLabels
from .layouts.companions import open_entry
from .layouts.listing import FileListing, list_files

DEFAULT_MESH_POINT_COUNT = 2048
MAX_IN_MEMORY_BYTES = 512 << 20
_MAX_LOGGED_NAME_COUNT = 20
_LOGGER = logging.getLogger("pointmix")


@dataclass(frozen=True)
class Dataset:
    """S labeled point clouds with the same D channels, in C classes.

    Attributes:
        clouds: S finite (N_i, D) float32 or float64 arrays, with x, y and z first.
        labels: (S,) int64 class indices. With soft labels, the class of the largest weight.
        class_names: C names, one for each class index from 0 to the highest.
        weights: (S, C) float32 soft labels, as a mixed file has, or None.
        ids: S strings that identify the origin of each cloud.
        channel_names: D names.
        statistics: Point counts and the bounding box.
        listing: The files that were read and ignored, and the splits.
        point_labels: By name, such as "parts": S (N_i,) integer arrays, one for each cloud.
            A cloud whose file lacks that label has -1 at every point. A label that a file stores
            with the points, such as LAS's `classification`, is also a channel.
    """

    clouds: list[Array]
    labels: Array
    class_names: tuple[str, ...]
    weights: Array | None
    ids: tuple[str, ...]
    channel_names: tuple[str, ...]
    statistics: DatasetStatistics
    listing: FileListing
    point_labels: dict[str, list[Array]] = field(default_factory=dict)

    @property
    def has_classes(self) -> bool:
        """Whether the files or the layout give classes. If not, `labels` are placeholders."""
        return self.statistics.has_file_labels or bool(self.listing.class_names)

    @property
    def has_only_point_labels(self) -> bool:
        """Whether there are no classes, but arrays or files of point labels, as scenes have."""
        return not self.has_classes and not set(self.point_labels) <= set(self.channel_names)

    @property
    def normal_channel_indices(self) -> tuple[int, ...] | None:
        """The indices of the channels nx, ny and nz, or None if the clouds have no normals."""
        has_normals = set(NORMAL_CHANNELS) <= set(self.channel_names)
        return tuple(map(self.channel_names.index, NORMAL_CHANNELS)) if has_normals else None


def read_dataset(
    path: str | os.PathLike[str],
    *other_paths: str | os.PathLike[str],
    split: str | None = None,
    columns: Columns = None,
    mesh_point_count: int = DEFAULT_MESH_POINT_COUNT,
) -> Dataset:
    """Read one directory, or one or more files. Ignored files and dropped points are logged.

    Args:
        path: A dataset directory or a file.
        *other_paths: Further files, if `path` is a file.
        split: For a directory with splits: "train", "val", "test" or "all". None selects the
            only split, or "train" if there are several.
        columns: The number of values per point, or their names, for files that give neither.
        mesh_point_count: The number of points to sample from the surface of each mesh.

    Returns:
        The clouds in file order. Those past the first 512 MiB are memory-mapped from a
        temporary file.

    Raises:
        InvalidInput: If the directory layout or `split` is invalid, or a file cannot be read.
            The message names the first such file and the cause.
        MissingExtra: If the library for a file's format is not installed.
    """
    from tqdm import tqdm

    paths = [Path(input_path) for input_path in (path, *other_paths)]
    listing = list_files(paths, split)
    builder = DatasetBuilder(listing, mesh_point_count, MAX_IN_MEMORY_BYTES)
    for entry in tqdm(listing.entries, "reading", unit="file", delay=2, leave=False, disable=None):
        with open_entry(entry, columns) as contents:
            default_class_name = paths[0].resolve().name if paths[0].is_dir() else entry.name
            builder.add_file(entry, contents, entry.class_name or default_class_name)
    if len(builder.split_values) > 1 and split != "all":
        raise InvalidInput(
            f"{str(paths[0])!r} contains clouds of several splits, according to its arrays: "
            f"{format_value(sorted(builder.split_values))}; save each split in a separate file, "
            "such as train.npz and test.npz, or pass --split all"
        )
    classes = builder.build_classes(_read_other_split_labels(listing, columns))
    clouds, channel_names, point_labels = builder.build_clouds()
    dataset = Dataset(
        clouds=clouds,
        labels=classes.labels,
        class_names=classes.class_names,
        weights=classes.weights,
        ids=tuple(builder.ids),
        channel_names=channel_names,
        statistics=builder.statistics,
        listing=listing,
        point_labels=point_labels,
    )

    source_name = f"{len(paths)} files" if other_paths else repr(str(paths[0]))
    if len(listing.splits) > 1 and split is None:
        _LOGGER.info(
            "%s: reading the %s split; pass --split to select another", source_name, listing.split
        )
    _log_discarded_input(dataset, source_name)
    return dataset


def _read_other_split_labels(listing: FileListing, columns: Columns) -> Iterator[FileLabels]:
    for entry in listing.other_split_entries:
        with open_entry(entry, columns) as contents:
            labels = contents.labels
        if labels is not None:
            yield FileLabels(entry.name, labels)


def _log_discarded_input(dataset: Dataset, source_name: str) -> None:
    ignored_files = dataset.listing.ignored_files
    if ignored_files:
        logged_files = ignored_files[:_MAX_LOGGED_NAME_COUNT]
        is_complete = len(logged_files) == len(ignored_files)
        suffix = "" if is_complete else " and more, which `pointmix inspect` lists"
        _LOGGER.warning("%s: not read as clouds: %s%s", source_name, logged_files, suffix)
    statistics = dataset.statistics
    if statistics.ignored_arrays:
        _LOGGER.warning(
            "%s: not read, since they are neither class labels nor plain per-point arrays: %s",
            source_name,
            sorted(statistics.ignored_arrays)[:_MAX_LOGGED_NAME_COUNT],
        )
    if statistics.dropped_point_count:
        _LOGGER.info(
            "%s: dropped %d points with NaN or infinite coordinates",
            source_name,
            statistics.dropped_point_count,
        )
    if statistics.zeroed_value_count:
        _LOGGER.warning(
            "%s: set %d missing values of other channels to 0",
            source_name,
            statistics.zeroed_value_count,
        )
