"""Listing the files of a dataset with their classes and splits, without reading any cloud."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from ..archives import ARCHIVE_SUFFIXES
from ..formats import SUPPORTED_SUFFIXES
from . import path_names
from .companions import group_companions
from .list_formats import read_class_names
from .path_names import SPLITS, FileEntry, find_split
from .split_lists import apply_split_lists, find_lists, reject_unused_lists

__all__ = ["SPLITS", "FileEntry", "FileListing", "list_files"]

# Not clouds, even if their suffix is supported.
_METADATA_FILE_PATTERN = re.compile(
    r"(readme|licen[cs]e)(\..*)?"
    r"|(.*_names|.*_files|.*filelist|.*categor(y|ies)|classes|calib|poses|times)\.txt",
    re.I,
)
_SHARD_NUMBER_PATTERN = re.compile(r"[-_]?\d+$")


@dataclass(frozen=True)
class FileListing:
    """The files to read for one split of a dataset."""

    entries: list[FileEntry]
    class_names: tuple[str, ...] = ()  # those of the entries of all splits, so that indices agree
    stored_class_names: tuple[str, ...] = ()  # from `shape_names.txt`, for labels in the files
    split: str | None = None  # the selected split or "all"; None if the dataset has no splits
    splits: tuple[str, ...] = ()  # all splits that the dataset has
    ignored_files: list[str] = field(default_factory=list)
    other_split_entries: list[FileEntry] = field(default_factory=list)


def list_files(paths: list[Path], split: str | None) -> FileListing:
    """List one directory, or several files. Of the latter, each unlabeled file is one class."""
    if not any(path.is_dir() for path in paths):
        _select_split(paths[0], (), split)  # rejects a named split, since files have none
        entries = group_companions(paths)
        names = [Path(entry.name).name or entry.path.name for entry in entries]
        if len(set(names)) == len(names):
            entries = [
                replace(entry, name=name) for entry, name in zip(entries, names, strict=True)
            ]
        class_names = read_class_names(paths[0].parent) if _is_archive(entries[0]) else ()
        return FileListing(entries, stored_class_names=class_names)
    if len(paths) > 1:
        raise InvalidInput(
            f"pass either one directory or only files, got {format_value([*map(str, paths)])}"
        )
    return _list_directory(paths[0], split)


def _list_directory(root: Path, requested_split: str | None) -> FileListing:
    paths = list(path_names.walk_files(root))
    entries = group_companions([*filter(_may_be_cloud, paths)], root)
    lists = find_lists(root, paths, entries)
    list_paths = {name_list.path for name_list in lists}
    entries = [entry for entry in entries if entry.path not in list_paths]
    split_lists = [name_list for name_list in lists if name_list.rows]
    entries = _select_clouds(path_names.apply_directory_names(root, entries, bool(split_lists)))
    if not entries:
        raise InvalidInput(
            f"{str(root)!r} contains no file that ends in {' '.join(SUPPORTED_SUFFIXES)}"
        )
    try:
        entries = apply_split_lists(split_lists, entries)
    except InvalidInput:
        if requested_split != "all":
            raise
    entries = _apply_file_names(entries)

    cloud_paths = {
        path.absolute()
        for entry in entries
        for path in filter(None, [entry.path, entry.label_path, *entry.array_paths])
    }
    other_paths = [path for path in paths if path.absolute() not in cloud_paths]
    split_list_paths = {name_list.path for name_list in lists if name_list.rows is not None}
    splits = tuple(name for name in SPLITS if any(entry.split == name for entry in entries))
    if not splits and requested_split != "all":
        reject_unused_lists(lists, other_paths, entries[0].name)
    split = _select_split(root, splits, requested_split)
    is_merged = split in (None, "all")
    selected_entries = entries if is_merged else _get_split_entries(root, entries, splits, split)
    return FileListing(
        selected_entries,
        class_names=tuple(sorted({entry.class_name for entry in entries if entry.class_name})),
        stored_class_names=read_class_names(root) if any(map(_is_archive, entries)) else (),
        split=split,
        splits=splits,
        ignored_files=[
            path_names.escape_file_name(path.relative_to(root).as_posix())
            for path in other_paths
            if path not in split_list_paths
        ],
        other_split_entries=[entry for entry in entries if not is_merged and entry.split != split],
    )


def _may_be_cloud(path: Path) -> bool:
    is_supported = path.suffix.lower() in SUPPORTED_SUFFIXES
    return is_supported and not _METADATA_FILE_PATTERN.fullmatch(path.name)


def _is_archive(entry: FileEntry) -> bool:
    return entry.path.suffix.lower() in ARCHIVE_SUFFIXES or bool(entry.array_paths)


def _select_clouds(entries: list[FileEntry]) -> list[FileEntry]:
    """Return the entries in class directories, or else the archives, or else all."""
    class_entries = [entry for entry in entries if entry.class_name]
    entries = class_entries or [*filter(_is_archive, entries)] or entries
    return path_names.apply_synset_prefixes(entries)


def _apply_file_names(entries: list[FileEntry]) -> list[FileEntry]:
    """Give entries without a split the one in their file name, such as `ply_data_test0.h5`.

    Except for archives, one split is not enough, because `train_0001.off` may be the vehicle.
    """
    splits = [entry.split or find_split(Path(entry.name).stem) for entry in entries]
    are_archives = all(_is_archive(entry) and not entry.class_name for entry in entries)
    if not are_archives and (None in splits or len(set(splits)) < 2):
        return entries
    return [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]


def _get_split_entries(
    root: Path, entries: list[FileEntry], splits: tuple[str, ...], split: str | None
) -> list[FileEntry]:
    """Return the entries of `split`. Raises `InvalidInput` if any entry has no split."""
    unassigned_files = [entry.name for entry in entries if not entry.split]
    if unassigned_files:
        raise InvalidInput(
            f"{str(root)!r} has the splits {', '.join(splits)}, but "
            f"{format_value(unassigned_files)} belong to none; add them to a split, or pass "
            "--split all"
        )
    entries = [entry for entry in entries if entry.split == split]
    archive_entries = [entry for entry in entries if _is_archive(entry) and not entry.class_name]
    _check_single_variant(root, archive_entries, split)
    return entries


def _check_single_variant(root: Path, archive_entries: list[FileEntry], split: str | None) -> None:
    """Reject archives of one split whose names differ in more than a trailing shard number."""
    variant_names = {
        _SHARD_NUMBER_PATTERN.sub("", entry.path.stem)
        for entry in archive_entries
        if find_split(entry.path.stem)
    }
    if len(variant_names) > 1:
        raise InvalidInput(
            f"{str(root)!r} contains several {split} sets, {sorted(variant_names)}; pass the "
            "files of one set instead of the directory"
        )


def _select_split(path: Path, splits: tuple[str, ...], requested_split: str | None) -> str | None:
    """Return the split to read, "all", or None if `splits` is empty."""
    if not splits and requested_split in (None, "all"):
        return None
    split = requested_split or (splits[0] if len(splits) == 1 else "train")
    if split not in (*splits, "all"):
        remedy = f"pass --split with one of {', '.join(splits)}" if splits else "omit --split"
        raise InvalidInput(f"{str(path)!r} has no {split} split; {remedy}")
    return split
