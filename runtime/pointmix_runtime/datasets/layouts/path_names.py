"""Deriving the classes and splits of a dataset's files from the names in their paths."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pointmix_proto.errors import InvalidInput

SPLITS = ("train", "val", "test")
_SPLIT_PATTERN = re.compile(
    r"(?<![a-z])(?:(train|test)(?:ing)?|(val)(?:id|idation)?)"
    r"(?:[-_ ]?(?:set|data|list|files|split))?(?![a-z])",
    re.I,
)
# Skipped without a warning. Hidden names include the temporary directories of `write_atomically`.
_HIDDEN_OR_SYSTEM_NAME_PATTERN = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|Thumbs\.db|desktop\.ini|Icon\r|~\$.*", re.I
)
# ShapeNet55 has one directory of files that are named `<synset>-<model>.npy`.
_SYNSET_PREFIX_PATTERN = re.compile(r"(0\d{7})-[\w-]+\.npy")
# The directories of S3DIS and KITTI are locations and recordings, not classes. Their other files
# are calibration, bounding boxes, or parts of the same scans.
_SCAN_PATH_PATTERN = re.compile(
    r"(.*/)?Area_\d+/(?!.*Annotations/|.*_alignmentAngle).+"
    r"|((.*/)?(\d\d|training|testing)/)?velodyne/[^/]+\.bin"
)


@dataclass(frozen=True)
class FileEntry:
    """One file of a dataset, or one scene: a directory with an npy file for each array."""

    path: Path  # for a scene, the file of its coordinates
    name: str  # the path of the file or scene, relative to the dataset directory
    class_name: str | None = None  # from a directory name or a metadata table
    split: str | None = None
    array_paths: tuple[Path, ...] = ()  # the other arrays of a scene
    label_path: Path | None = None  # a separate file with one label for each point

    @property
    def is_semantic_kitti_scan(self) -> bool:
        """Whether the file is a `.bin` scan with a `.label` file, or one of a test sequence."""
        if self.label_path:
            return (self.path.suffix.lower(), self.label_path.suffix) == (".bin", ".label")
        return self.path.absolute().match("sequences/[0-9][0-9]/velodyne/*.bin")


def escape_file_name(name: str) -> str:
    """Backslash-escape the bytes of a file name that are not UTF-8, so that it can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def parse_split(name: str) -> str | None:
    """Return the split that `name` is, such as "val" for "Validation", or None."""
    return find_split(name) if _SPLIT_PATTERN.fullmatch(name) else None


def find_split(name: str) -> str | None:
    """Return the first split that a file or directory name contains as a word, or None."""
    match = _SPLIT_PATTERN.search(name)
    return (match[1] or match[2]).lower() if match else None


def find_all_splits(name: str) -> set[str | None]:
    """Return the splits that `name` contains as words."""
    return {find_split(match[0]) for match in _SPLIT_PATTERN.finditer(name)}


def walk_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files under `directory` in name order. Follows symlinks, except for cycles."""
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:
        return
    for path in sorted(directory.iterdir()):
        if _HIDDEN_OR_SYSTEM_NAME_PATTERN.fullmatch(path.name):
            continue
        if path.is_dir():
            yield from walk_files(path, (*ancestors, resolved_directory))
        else:
            yield path


def apply_directory_names(
    root: Path, entries: Sequence[FileEntry], has_split_lists: bool
) -> list[FileEntry]:
    """Return `entries` with the classes and splits that their directories give them.

    The layouts are `chair/train`, `train/chair`, `chair` and `train`. Of S3DIS and KITTI, only the
    scans are returned, without classes.
    """
    scans = [entry for entry in entries if _SCAN_PATH_PATTERN.fullmatch(entry.name)]
    others = set(entries).difference(scans)
    # SemanticKITTI's `voxels` are the occupancy grids of its scene completion task.
    if scans and all(e.path.suffix == ".txt" or e.path.parent.name == "voxels" for e in others):
        return [replace(entry, split=_find_directory_split(entry)) for entry in scans]
    parts_per_entry = [_get_directory_names(entry) for entry in entries]
    while wrapper_names := _find_wrapper_directory(set(parts_per_entry)):
        # Reading the subdirectory instead would miss split lists that are outside it.
        if not has_split_lists:
            raise InvalidInput(
                f"the class directories are nested too deeply in {str(root)!r}; "
                f"try {str(root.joinpath(*wrapper_names))!r}"
            )
        parts_per_entry = [parts[len(wrapper_names) :] for parts in parts_per_entry]
    split_depth = _find_split_depth(set(parts_per_entry))

    labeled_entries = []
    for entry, parts in zip(entries, parts_per_entry, strict=True):
        directory_names = list(parts)
        split = None
        if split_depth is not None and split_depth < len(directory_names):
            split = find_split(directory_names.pop(split_depth))
        class_name = directory_names[0] if directory_names else None
        labeled_entries.append(replace(entry, class_name=class_name, split=split))
    return labeled_entries


def apply_synset_prefixes(entries: list[FileEntry]) -> list[FileEntry]:
    """Return `entries` with the synsets in their file names as classes, if all have one."""
    matches = [_SYNSET_PREFIX_PATTERN.fullmatch(entry.path.name) for entry in entries]
    synsets = [match[1] for match in matches if match]
    if len(synsets) < len(entries):
        return entries
    return [replace(entry, class_name=name) for entry, name in zip(entries, synsets, strict=True)]


def _get_directory_names(entry: FileEntry) -> tuple[str, ...]:
    """Return the directories above `entry`, and its own if it is a scene named after a split."""
    parts = tuple(entry.name.split("/"))
    return parts if entry.array_paths and parse_split(parts[-1]) else parts[:-1]


def _find_directory_split(entry: FileEntry) -> str | None:
    return next(filter(None, map(parse_split, _get_directory_names(entry))), None)


def _find_split_depth(parent_parts: set[tuple[str, ...]]) -> int | None:
    """Return the first depth, from 0, whose directories are named after splits, or None.

    That includes names that differ only in a split, such as `pc_train` and `pc_test`. A single
    `train` among other directories is a class, because it may be the vehicle.
    """
    for depth in range(max(map(len, parent_parts), default=0)):
        names = {parts[depth] for parts in parent_parts if len(parts) > depth}
        splits = {parse_split(name) for name in names} - {None}
        templates = {_SPLIT_PATTERN.sub("/", name) for name in names}
        differ_by_split = len(names) > 1 and len(templates) == 1
        if len(splits) > 1 or differ_by_split or all(map(parse_split, names)):
            return depth
    return None


def _find_wrapper_directory(parent_parts: set[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the names of the subdirectory that contains the dataset, or () if the root does."""
    split_depth = _find_split_depth(parent_parts)
    nested_parts = [parts for parts in sorted(parent_parts) if len(parts) > 1]
    if split_depth is None:
        top_level_names = {parts[0] for parts in parent_parts if parts}
        dataset_depth = int(len(top_level_names) == 1 and len(nested_parts) > 1)
    else:
        dataset_depth = max(0, split_depth - 1)
    return max(nested_parts, key=len, default=())[:dataset_depth]
