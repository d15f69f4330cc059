"""Clouds that are stored in several files: scene directories, and separate files of labels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array

from ..archives import POINTS_NAMES, load_npy, read_archive
from ..contents import Columns, FileContents
from ..formats import open_file
from ..point_arrays import UNLABELED_POINT, is_attribute_name
from .path_names import FileEntry, escape_file_name

# By the name of a directory of clouds: the sibling directory with their labels, and its suffix.
_LABEL_LOCATIONS = {"points": ("points_label", ".seg"), "velodyne": ("labels", ".label")}
POINTS_DIRECTORY_NAMES = tuple(_LABEL_LOCATIONS)
_SEMANTIC_KITTI_COLUMN_COUNT = 4
# ScanObjectNN stores these next to each object's `<name>.bin`. They have no coordinates.
_AUXILIARY_FILE_PATTERN = re.compile(r"(.+)_(?:indices|part)\.bin")


def group_companions(paths: Sequence[Path], root: Path | None = None) -> list[FileEntry]:
    """Return an entry for each scene among `paths` and for each other file, named from `root`.

    With `root`, the files in a scene's directory that are not its arrays get no entry.
    ScanObjectNN's auxiliary files never get one.
    """
    paths = [path for path in paths if not _is_auxiliary_file(path)] or paths
    npy_paths: dict[Path, dict[str, Path]] = {}
    for path in paths:
        if path.suffix.lower() == ".npy":
            npy_paths.setdefault(path.parent, {})[path.stem] = path
    points_paths = {directory: _find_scene_points(npy) for directory, npy in npy_paths.items()}

    def get_name(path: Path) -> str:
        name = path.relative_to(root) if root else path
        return escape_file_name(name.as_posix() if name.parts else path.resolve().name)

    entries = []
    for path in paths:
        points_path = points_paths.get(path.parent)
        if path == points_path:
            array_paths = tuple(other for other in npy_paths[path.parent].values() if other != path)
            entries.append(FileEntry(path, get_name(path.parent), array_paths=array_paths))
        elif not points_path or (not root and path.suffix.lower() != ".npy"):
            entries.append(FileEntry(path, get_name(path), label_path=_find_label_file(path)))
    return entries


@contextmanager
def open_entry(entry: FileEntry, columns: Columns) -> Iterator[FileContents]:
    """Yield the contents of `entry`, including its other files, as `open_file` does."""
    if columns is None and entry.is_semantic_kitti_scan:
        columns = _SEMANTIC_KITTI_COLUMN_COUNT
    with open_file(entry.path, columns) as contents:
        if entry.array_paths:
            paths = entry.path, *entry.array_paths
            contents = read_archive({path.stem: _load_scene_array(path) for path in paths})
        elif entry.label_path:
            contents = _attach_point_labels(contents, entry.label_path)
        yield contents


def _is_auxiliary_file(path: Path) -> bool:
    match = _AUXILIARY_FILE_PATTERN.fullmatch(path.name)
    return match is not None and path.with_name(f"{match[1]}.bin").is_file()


def _find_scene_points(npy_paths: dict[str, Path]) -> Path | None:
    """Return the file of coordinates if a directory's npy files, by stem, are one scene's arrays.

    `coord.npy`, as Pointcept names it, is enough. Other names also need a usual per-point array.
    """
    if "coord" in npy_paths:
        return npy_paths["coord"]
    points_path = next((npy_paths[name] for name in POINTS_NAMES if name in npy_paths), None)
    return points_path if points_path and any(map(is_attribute_name, npy_paths)) else None


def _load_scene_array(path: Path) -> Array:
    try:
        return load_npy(path)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path.name!r} is pickled or corrupt: {error}") from error


def _find_label_file(path: Path) -> Path | None:
    """Return the labels of ShapeNet-Part's `points/*.pts` or SemanticKITTI's `velodyne/*.bin`."""
    directory = path.absolute().parent
    if directory.name not in _LABEL_LOCATIONS:
        return None
    directory_name, suffix = _LABEL_LOCATIONS[directory.name]
    label_path = directory.parent / directory_name / (path.stem + suffix)
    return label_path if label_path.is_file() else None


def _attach_point_labels(contents: FileContents, label_path: Path) -> FileContents:
    """Return `contents` with the point labels in a `.seg` or `.label` file."""
    if label_path.suffix == ".label":
        packed_labels = np.frombuffer(label_path.read_bytes(), "<u2")
        instance_ids = packed_labels[1::2].astype(np.int32)
        instance_ids[instance_ids == 0] = UNLABELED_POINT
        label_arrays = {"label": packed_labels[::2], "instance": instance_ids}
    else:
        try:
            label_arrays = {"seg": np.array(label_path.read_text("utf-8-sig").split(), np.int32)}
        except ValueError as error:
            raise ValueError(f"{str(label_path)!r} must contain only integers: {error}") from error
    clouds = list(contents.clouds)
    point_counts = [len(cloud) for cloud in clouds]
    for labels in label_arrays.values():
        if point_counts != [len(labels)] or contents.faces is not None:
            raise ValueError(
                f"{str(label_path)!r} has {len(labels):,} labels, but must have one for each of "
                f"the {sum(point_counts):,} points of one cloud"
            )
    point_labels = {name: [labels] for name, labels in label_arrays.items()}
    return replace(contents, clouds=clouds, point_labels=point_labels)
