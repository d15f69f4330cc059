"""Accumulating the contents of files into the arrays of one dataset."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from . import channels
from .channels import ChannelNames
from .contents import FileContents
from .labels import Classes, FileLabels, resolve_classes
from .layouts.listing import FileListing
from .layouts.path_names import FileEntry
from .point_arrays import UNLABELED_POINT, extract_label_channels
from .spool import ArrayStore


@dataclass
class DatasetStatistics:
    """Counts and bounds of the finite points read. A mesh contributes its vertices, not samples."""

    point_count: int = 0
    dropped_point_count: int = 0  # points with a NaN or infinite coordinate
    zeroed_value_count: int = 0  # NaN or infinite values in the other channels
    mesh_count: int = 0
    has_file_labels: bool = False  # the files have a class label for each cloud
    has_mixed_file: bool = False  # the clouds of a mixed file have points in common
    ignored_arrays: set[str] = field(default_factory=set)  # the names of archives' unread arrays
    bbox_min: Array = field(default_factory=lambda: np.full(3, np.inf))
    bbox_max: Array = field(default_factory=lambda: np.full(3, -np.inf))


class DatasetBuilder:
    """Validates and stores the files of `listing`. Arrays past `max_bytes` are spooled to disk."""

    def __init__(self, listing: FileListing, mesh_point_count: int, max_bytes: int) -> None:
        self.statistics = DatasetStatistics()
        self.ids: list[str] = []
        self.split_values: set[str] = set()
        self._listing = listing
        self._mesh_point_count = mesh_point_count
        self._max_bytes = max_bytes
        self._store = ArrayStore(max_bytes)
        # For each cloud: its index in the store, those of its point labels, and its names.
        self._cloud_indices: list[int] = []
        self._point_label_indices: list[dict[str, int]] = []
        self._channel_names_per_cloud: list[ChannelNames] = []
        self._class_name_per_cloud: list[str] = []  # from the layout, not from labels
        self._file_labels: list[FileLabels] = []
        self._stored_class_names: tuple[str, ...] = ()

    def add_file(self, entry: FileEntry, contents: FileContents, class_name: str) -> None:
        """Add the clouds of one file. `class_name` is their class if the file has no labels."""
        self.statistics.has_mixed_file |= contents.is_mixed_file
        self.statistics.has_file_labels |= contents.labels is not None
        self.statistics.ignored_arrays.update(contents.ignored_arrays)
        self.split_values |= contents.split_values
        self._add_labels(entry, contents)
        previous_cloud_count = len(self.ids)
        channel_names = contents.channel_names
        rows = zip(contents.clouds, *contents.point_labels.values(), strict=True)
        for index, (raw_cloud, *label_arrays) in enumerate(rows):
            channels.check_cloud_shape(raw_cloud.shape, bool(channel_names))
            point_labels = dict(zip(contents.point_labels, label_arrays, strict=True))
            # A mixed file has arrays for its label channels. A mesh's samples have no labels.
            if contents.faces is None and not (contents.is_mixed_file and point_labels):
                label_channels = extract_label_channels(raw_cloud, contents.channel_names)
                point_labels = label_channels | point_labels
            cloud, point_labels = _sanitize_cloud(raw_cloud, point_labels, self.statistics)
            if not len(cloud):
                raise ValueError(f"cloud {index} has no point with finite coordinates; remove it")
            if contents.faces is not None:
                from .meshes import sample_surface

                cloud = sample_surface(raw_cloud, contents.faces, self._mesh_point_count)
                self.statistics.mesh_count += 1
            if len(channel_names) != cloud.shape[1]:
                normal_index = channels.find_normal_index(cloud)
                channel_names = channels.name_columns(cloud.shape[1], normal_index)
            self._cloud_indices.append(self._store.append(cloud))
            self._point_label_indices.append(
                {name: self._store.append(labels) for name, labels in point_labels.items()}
            )
            self._channel_names_per_cloud.append(channel_names)
            self._class_name_per_cloud.append(class_name)
            self.ids.append(contents.ids[index] if contents.ids else f"{entry.name}[{index}]")
        cloud_count = len(self.ids) - previous_cloud_count
        if not cloud_count:
            raise ValueError("the file contains no clouds")
        if cloud_count == 1 and not contents.ids:
            self.ids[-1] = entry.name

    def _add_labels(self, entry: FileEntry, contents: FileContents) -> None:
        if self.ids and (contents.labels is not None) != bool(self._file_labels):
            raise ValueError(
                "either all files or none must contain labels, but this file differs from the "
                "preceding ones; read it separately"
            )
        if contents.labels is None:
            return
        class_names = contents.class_names or self._listing.stored_class_names
        if self._file_labels and class_names != self._stored_class_names:
            raise ValueError(
                f"the classes {format_value(class_names)} differ from those of the preceding "
                f"files, {format_value(self._stored_class_names)}; use the same `class_names` in "
                "all files"
            )
        self._stored_class_names = class_names
        self._file_labels.append(FileLabels(entry.name, contents.labels))

    def build_classes(self, other_splits: Iterable[FileLabels]) -> Classes:
        """Return the clouds' classes: by the layout if it has several, otherwise by the labels."""
        if self._file_labels and len(self._listing.class_names) < 2:
            return resolve_classes(self._file_labels, self._stored_class_names, other_splits)
        if self._file_labels:
            self._check_labels_match_layout()
        class_names = tuple(
            dict.fromkeys([*self._listing.class_names, *self._class_name_per_cloud])
        )
        class_indices = {name: index for index, name in enumerate(class_names)}
        labels = [class_indices[name] for name in self._class_name_per_cloud]
        return Classes(np.array(labels, np.int64), class_names)

    def _check_labels_match_layout(self) -> None:
        """Raise `InvalidInput` unless all clouds of each class directory have the same label."""
        labels_by_class: dict[str | None, set[str]] = {}
        for entry, file in zip(self._listing.entries, self._file_labels, strict=True):
            labels = labels_by_class.setdefault(entry.class_name, set())
            labels.update(map(str, file.values.tolist()))
            if len(labels) > 1:
                raise InvalidInput(
                    f"{entry.name!r} is in the class directory {entry.class_name!r}, whose clouds "
                    f"have the labels {format_value(sorted(labels))}; to use the labels, pass the "
                    "files instead of the directory"
                )

    def build_clouds(self) -> tuple[list[Array], ChannelNames, dict[str, list[Array]]]:
        """Return the `clouds`, `channel_names` and `point_labels` of a `Dataset`."""
        arrays = self._store.close()
        clouds = [arrays[index] for index in self._cloud_indices]
        names_per_cloud = channels.resolve_channel_names(clouds, self._channel_names_per_cloud)
        channel_names = channels.merge_channel_names(names_per_cloud)
        if len(set(names_per_cloud)) > 1:
            store = ArrayStore(self._max_bytes)
            for cloud in channels.align_channels(clouds, names_per_cloud, channel_names):
                store.append(cloud)
            clouds = store.close()
        channel_names = channels.name_remaining_normals(clouds, channel_names)
        labels_per_cloud = [
            {name: arrays[index] for name, index in indices.items()}
            for indices in self._point_label_indices
        ]
        return clouds, channel_names, _merge_point_labels(labels_per_cloud, clouds, self._max_bytes)


def _sanitize_cloud(
    cloud: Array, point_labels: Mapping[str, Array], statistics: DatasetStatistics
) -> tuple[Array, dict[str, Array]]:
    """Return copies of an (N, D) cloud, as floats, and of its labels. Updates `statistics`.

    Points with a non-finite coordinate are dropped. Non-finite values in other channels become 0.
    """
    cloud = cloud.astype(np.float32 if np.can_cast(cloud.dtype, "f4") else np.float64)
    is_kept: Array | slice = slice(None)
    if not np.isfinite(cloud).all():
        is_kept = np.asarray(np.isfinite(cloud[:, :3]).all(1))
        finite_points = cloud[is_kept]
        statistics.dropped_point_count += len(cloud) - len(finite_points)
        statistics.zeroed_value_count += int(np.count_nonzero(~np.isfinite(finite_points)))
        cloud = np.nan_to_num(finite_points, posinf=0, neginf=0)
    if len(cloud):
        statistics.point_count += len(cloud)
        coordinates = cloud[:, :3].T.copy()  # NumPy reduces an (N, 3) array slowly along axis 0
        statistics.bbox_min = np.minimum(statistics.bbox_min, coordinates.min(1))
        statistics.bbox_max = np.maximum(statistics.bbox_max, coordinates.max(1))
    return cloud, {name: labels[is_kept].copy() for name, labels in point_labels.items()}


def _merge_point_labels(
    labels_per_cloud: list[dict[str, Array]], clouds: list[Array], max_bytes: int
) -> dict[str, list[Array]]:
    """Return, for each name that any cloud has, one array for each cloud, all of one dtype.

    Of the arrays that must be created or converted, those past `max_bytes` are spooled to disk.
    """
    merged_labels = {}
    names = dict.fromkeys(name for labels in labels_per_cloud for name in labels)
    for name in names:
        arrays = [
            labels.get(name, np.broadcast_to(np.int8(UNLABELED_POINT), len(cloud)))
            for labels, cloud in zip(labels_per_cloud, clouds, strict=True)
        ]
        is_partial = any(name not in labels for labels in labels_per_cloud)
        if is_partial:
            logging.getLogger("pointmix").warning(
                "only some files have the point labels %r; they are -1 in the others", name
            )
        dtype = np.result_type(*{array.dtype for array in arrays})
        if dtype.kind == "f":  # NumPy promotes uint64 and a signed type to float64
            dtype = np.dtype(np.int64)
        if is_partial or any(array.dtype != dtype for array in arrays):
            store = ArrayStore(max_bytes // len(names))
            for array in arrays:
                store.append(array.astype(dtype))
            arrays = store.close()
        merged_labels[name] = arrays
    return merged_labels
