"""Finding a dataset's split lists, and matching the names in them to its files."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import splitext

from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from . import list_formats
from .companions import POINTS_DIRECTORY_NAMES
from .list_formats import LIST_SUFFIXES, TRAIN_OR_VAL, ListRow, NameList
from .path_names import SPLITS, FileEntry, escape_file_name, parse_split

_Parts = tuple[str, ...]
# A file, without its suffix, or a directory: its normalized path, and the entries that it covers.
_Matches = dict[_Parts, list[int]]

_MAX_SPACED_CELL_COUNT = 3  # a longer line that names few files is prose
_SUFFIX_PATTERN = re.compile(r"\.[a-z][a-z0-9]{1,5}")
_JSON_SPLIT_PATTERN = re.compile(r"split|meta|train|test", re.I)
# These patterns match the stems of file names.
_SPLIT_FILE_PATTERN = re.compile(r"(?<![a-z])splits?(?![a-z])", re.I)
_INDEX_FILE_PATTERN = re.compile(r"(train|val|test)[-_]?(ids|idx|indices)", re.I)
_UNRELATED_FILE_PATTERN = re.compile(
    r"(train|val|test)[a-z]*[-_.](log|args|results?|metrics|loss)"
    r"|config|requirements|readme|licen[cs]e",
    re.I,
)
# Split files in these formats are not read, but must not be overlooked.
_UNREADABLE_LIST_SUFFIXES = (".yaml", ".yml", ".toml", ".pkl", ".pickle", ".mat", ".xlsx", ".npy")


def _split_path(name: str) -> _Parts:
    """Return the components of a path from any operating system, normalized for comparison."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name).casefold())
    directories = [part for part in parts[:-1] if part not in POINTS_DIRECTORY_NAMES]
    return tuple(part for part in (*directories, parts[-1]) if part not in ("", ".", ".."))


class _FileIndex:
    """Looks up the entries that a name in a list refers to."""

    def __init__(self, entries: Sequence[FileEntry]) -> None:
        self._entries = entries
        self._files: dict[str, _Matches] = {}  # by the last component, as are the directories
        self._directories: dict[str, _Matches] = {}
        for index, entry in enumerate(entries):
            *directories, name = _split_path(entry.name)
            stem = splitext(name)[0] if entry.name.endswith(entry.path.name) else name
            self._files.setdefault(stem, {}).setdefault((*directories, stem), []).append(index)
            for depth, directory in enumerate(directories, 1):
                matches = self._directories.setdefault(directory, {})
                matches.setdefault(tuple(directories[:depth]), []).append(index)

    def are_files(self, matches: _Matches) -> bool:
        """Return whether `matches` are files, as opposed to directories or nothing."""
        return any(path[-1] in self._files for path in matches)

    def find(self, name: str) -> _Matches:
        """Return the files, or else the directories, whose paths best match `name`.

        One path must end with the other, so `name` may add or omit leading directories. Its
        suffix may be absent or different. `<synset>-<model>` also matches `<synset>/<model>`.
        """
        parts = _split_path(name)
        if not parts:
            return {}
        stem, suffix = splitext(parts[-1])
        stem_parts = (*parts[:-1], stem) if _SUFFIX_PATTERN.fullmatch(suffix) else parts
        matches = (
            _find_longest_matches(self._files, parts)
            or _find_longest_matches(self._files, stem_parts)
            or _find_longest_matches(self._directories, parts)
            or _find_longest_matches(self._files, parts[:-1] if stem == "coord" else ())
            or _find_longest_matches(self._files, (*parts[:-1], *stem_parts[-1].split("-", 1)), 2)
        )
        return {
            path: [i for i in indices if self._entries[i].path.suffix.lower() == suffix] or indices
            for path, indices in matches.items()
        }


def _find_longest_matches(
    index: dict[str, _Matches], parts: _Parts, min_length: int = 1
) -> _Matches:
    """Return the paths in `index` that end with `parts`, or else the longest that end `parts`."""
    candidates = index.get(parts[-1], {}) if parts else {}
    if parts in candidates and len(parts) > 1:
        return {parts: candidates[parts]}
    matches = {
        path: indices for path, indices in candidates.items() if path[-len(parts) :] == parts
    }
    if matches:
        return matches
    tails = (parts[start:] for start in range(1, len(parts) - min_length + 1))
    return next(({tail: candidates[tail]} for tail in tails if tail in candidates), {})


def find_lists(root: Path, paths: Iterable[Path], entries: Sequence[FileEntry]) -> list[NameList]:
    """Return the files among `paths` that name clouds. `entries` may still include them."""
    index = _FileIndex(entries)
    cloud_directories = {
        entry.path.parent for entry in entries if entry.path.suffix.lower() not in LIST_SUFFIXES
    }
    lists = []
    for path in paths:
        if path.suffix.lower() not in LIST_SUFFIXES or not path.is_file():
            continue
        split = list_formats.find_list_split(path.stem)
        is_unrelated = _UNRELATED_FILE_PATTERN.search(path.stem)
        if path.suffix.lower().startswith(".json"):
            if not is_unrelated and (
                split or path.parent == root or _JSON_SPLIT_PATTERN.search(path.stem)
            ):
                lists.append(NameList(path, _read_json_rows(path, split, index)))
            continue
        lines = list_formats.read_sample_tokens(path)
        if lines and lines[0][0].startswith("#!"):
            continue  # a script such as `train`
        if not split and _has_split_file_name(path) and list_formats.is_scanobjectnn_list(lines):
            lists.append(NameList(path, list_formats.read_scanobjectnn_rows(path)))
            continue
        is_table = list_formats.has_split_column(lines) or _is_incomplete_table(path, lines)
        if is_table or _is_name_list(lines, split, index):
            if path.parent not in cloud_directories:
                split = split or parse_split(path.parent.name)  # as in `splits/train/chair.txt`
            is_split_list = (split or is_table) and not is_unrelated
            rows = list_formats.read_list_rows(path, split) if is_split_list else None
            lists.append(NameList(path, rows))
    return lists


def _is_incomplete_table(path: Path, lines: list[list[str]]) -> bool:
    """Return whether a file with the tokens `lines` should assign splits, but does not."""
    has_header = list_formats.has_split_header(lines)
    if path.stem.lower().startswith("meta"):
        return has_header or not lines
    return has_header and len(lines) == 1 and path.suffix.lower() in (".csv", ".tsv")


def _is_name_list(lines: list[list[str]], split: str | None, index: _FileIndex) -> bool:
    """Return whether a text file, given the tokens of its first `lines`, is a list, not a cloud.

    A file that is neither counts as a cloud, unless it is named after a split, so that its reader
    reports it.
    """
    if any(map(list_formats.has_coordinates, lines)):
        return bool(split) and all(map(index.find, lines[0]))  # numeric names on one line
    return bool(split) or 2 * sum(any(map(index.find, tokens)) for tokens in lines) > len(lines)


def _read_json_rows(path: Path, split: str | None, index: _FileIndex) -> list[ListRow] | None:
    """Return the rows of a JSON list, or None if the file is something else, such as settings."""
    try:
        rows = list_formats.read_list_rows(path, split)
    except InvalidInput:
        if _JSON_SPLIT_PATTERN.search(path.stem) or split:
            raise
        return None
    # Without rows, `train_0001.json` describes a cloud, but `scannet_train.json` is an empty list.
    has_list_name = split if rows else parse_split(re.split(r"[-_.]", path.stem)[-1])
    names_files = any(index.find(cell) for row in rows for cell in row.cells)
    return rows if has_list_name or names_files else None


def apply_split_lists(lists: Sequence[NameList], entries: list[FileEntry]) -> list[FileEntry]:
    """Return `entries` with the splits in `lists`, and with their classes if no directory has any.

    Raises:
        InvalidInput: If a name matches several files, or a file is in two splits.
    """
    if not lists:
        return entries
    index = _FileIndex(entries)
    # For each entry, the file or directory that assigns it to each split.
    sources = [{entry.split: "its directory"} if entry.split else {} for entry in entries]
    class_names: dict[int, str] = {}
    for name_list in lists:
        for row, entry_index in _match_rows(name_list, index, entries):
            sources[entry_index].setdefault(row.split, repr(str(name_list.path)))
            if row.class_name:
                class_names.setdefault(entry_index, row.class_name)
    has_class_directories = len({entry.class_name for entry in entries}) > 1
    if has_class_directories or len(class_names) < len(entries):
        class_names = {}
    return [
        replace(
            entry,
            split=_choose_split(entry, sources[entry_index]),
            class_name=class_names.get(entry_index, entry.class_name),
        )
        for entry_index, entry in enumerate(entries)
    ]


def _match_rows(
    name_list: NameList, index: _FileIndex, entries: Sequence[FileEntry]
) -> list[tuple[ListRow, int]]:
    """Return each row of `name_list` with the index of each entry that it names."""
    rows = [part for row in name_list.rows or () for part in _split_on_whitespace(row, index)]
    list_name = escape_file_name(name_list.path.stem)
    list_words = {*re.split(r"[-_. ]", list_name.casefold()), name_list.path.parent.name.casefold()}
    columns = [
        [
            _narrow_matches(index.find(row.cells[column]), row, list_words)
            if column < len(row.cells)
            else {}
            for row in rows
        ]
        for column in range(max(len(row.cells) for row in rows))
    ]

    def score_column(column: int) -> tuple[int, int, int]:
        """Names distinguish the most files, or directories, and are longer than row numbers."""
        file_paths = {tuple(matches) for matches in columns[column] if index.are_files(matches)}
        all_paths = {tuple(matches) for matches in columns[column] if matches}
        text_length = sum(len(cell) for row in rows for cell in row.cells[column : column + 1])
        return len(file_paths), len(all_paths), text_length

    name_column = max(range(len(columns)), key=score_column)
    matched_rows = []
    missing_names = []
    for row, matches in zip(rows, columns[name_column], strict=True):
        indices = [entry_index for indices in matches.values() for entry_index in indices]
        if len(matches) > 1:
            raise InvalidInput(
                f"{row.cells[name_column]!r} in {str(name_list.path)!r} matches "
                f"{format_value([entries[i].name for i in indices])}; list each file with its "
                "directory, or pass --split all"
            )
        matched_rows += [(row, entry_index) for entry_index in indices]
        if not matches:
            missing_names.append(" ".join(row.cells))
    if matched_rows and missing_names:
        logging.getLogger("pointmix").warning(
            "%r: %d rows match no file: %s",
            str(name_list.path),
            len(missing_names),
            format_value(missing_names),
        )
    return matched_rows


def _split_on_whitespace(row: ListRow, index: _FileIndex) -> list[ListRow]:
    """Split a line that is not one file name into several names, or into a name and its class."""
    tokens = row.cells[0].split() if len(row.cells) == 1 else []
    if len(tokens) < 2 or index.find(row.cells[0]):
        return [row]
    is_name_and_label = len(tokens) == 2 and tokens[1].isdecimal()
    file_count = sum(index.are_files(index.find(token)) for token in tokens)
    if 2 * file_count > len(tokens) and not is_name_and_label:
        return [row._replace(cells=(token,)) for token in tokens]
    return [row._replace(cells=tuple(tokens))] if len(tokens) <= _MAX_SPACED_CELL_COUNT else [row]


def _narrow_matches(matches: _Matches, row: ListRow, list_words: set[str]) -> _Matches:
    """Of several `matches`, keep those in a directory that the row, or else the list, names."""
    for words in ({cell.casefold() for cell in row.cells}, list_words):
        if len(matches) > 1:
            scores = {path: len(words.intersection(path[:-1])) for path in matches}
            best_score = max(scores.values())
            matches = {path: matches[path] for path in matches if scores[path] == best_score}
    return matches


def _choose_split(entry: FileEntry, sources: dict[str, str]) -> str | None:
    """Return the only split in `sources`. A list may move a file from `train/` to val."""
    splits = set(sources)
    for split in splits.difference(SPLITS, [TRAIN_OR_VAL]):
        raise InvalidInput(
            f"{entry.name!r} has the split {split!r} in {sources[split]}; use one of "
            f"{', '.join(SPLITS)}, or pass --split all"
        )
    if splits & {"train", "val"}:
        splits.discard(TRAIN_OR_VAL)
    if splits == {"train", "val"} and entry.split == "train":
        return "val"
    if len(splits) > 1:
        causes = " and ".join(f"in {split} by {source}" for split, source in sources.items())
        raise InvalidInput(f"{entry.name!r} is {causes}; keep it in one split, or pass --split all")
    return "train" if splits == {TRAIN_OR_VAL} else next(iter(splits), None)


def reject_unused_lists(
    lists: Sequence[NameList], unused_paths: Iterable[Path], example_name: str
) -> None:
    """For a dataset without splits, raise `InvalidInput` if any file was meant to define them.

    `unused_paths` are the files that are not clouds, and `example_name` is the name of a cloud.
    """
    rows_by_path = {name_list.path: name_list.rows for name_list in lists}
    for path in unused_paths:
        rows = rows_by_path.get(path)
        is_fold = path in rows_by_path and _SPLIT_FILE_PATTERN.fullmatch(path.parent.name)
        if rows:
            cells = rows[-1].cells
            if cells and len(cells[0].split()) > _MAX_SPACED_CELL_COUNT:
                continue  # prose
            cause = f"has rows such as {format_value(cells)}, which match no file"
        elif rows is not None or is_fold or _has_split_file_name(path):
            cause = "is empty or in an unsupported format"
        else:
            continue
        raise InvalidInput(
            f"the split list {str(path)!r} {cause}; list files such as {example_name!r} in "
            "train.txt and test.txt, or pass --split all to read all files"
        )


def _has_split_file_name(path: Path) -> bool:
    return path.suffix.lower() in (*LIST_SUFFIXES, *_UNREADABLE_LIST_SUFFIXES) and bool(
        _SPLIT_FILE_PATTERN.search(path.stem) or _INDEX_FILE_PATTERN.fullmatch(path.stem)
    )
