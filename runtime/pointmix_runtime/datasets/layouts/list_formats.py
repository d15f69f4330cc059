"""Parsing the text files that describe a dataset: split lists, metadata tables and class names."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pointmix_proto.errors import InvalidInput

from .path_names import find_all_splits, parse_split

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".lst", ".list", "")
_SAMPLE_LENGTH = 2048  # characters
_MAX_HEADER_LINE_INDEX = 10
_TOKEN_PATTERN = re.compile(r'[^\s,;|"]+')
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan", re.I)
_SPLIT_COLUMN_PATTERN = re.compile(r"(data_?)?(split|subset|partition)|set|is_?(train|test)", re.I)
_CLASS_COLUMN_PATTERN = re.compile(r"(class|category|label)(_?name)?", re.I)
# Lists of the training and validation files together. A more specific list takes precedence.
TRAIN_OR_VAL = "trainval"
_TRAIN_OR_VAL_PATTERN = re.compile(r"(?<![a-z])train[-_+]?val", re.I)


class ListRow(NamedTuple):
    """One line or record of a split list."""

    cells: tuple[str, ...]  # one of them names a file
    split: str  # an unknown value is kept, and is an error if the row matches a file
    class_name: str | None = None


@dataclass(frozen=True)
class NameList:
    """A file that names clouds, and is not one itself."""

    path: Path
    rows: list[ListRow] | None  # None if it is not a split list, and empty if no row has a split


def read_sample_tokens(path: Path) -> list[list[str]]:
    """Return the tokens of each non-blank line at the start of a text file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = (file.read(_SAMPLE_LENGTH) + file.readline(_SAMPLE_LENGTH)).splitlines()
    return [tokens for line in lines if (tokens := _TOKEN_PATTERN.findall(line))]


def has_coordinates(tokens: list[str]) -> bool:
    """Return whether the tokens of a line include three numbers, as a point's do."""
    return sum(bool(_NUMBER_PATTERN.fullmatch(token)) for token in tokens) >= 3


def has_split_column(sample_tokens: list[list[str]]) -> bool:
    """Return whether a text file starts like a table of files with a split in each row."""
    rows = [tokens for tokens in sample_tokens if len(tokens) > 1 and tokens[0][0] != "#"]
    header = {token.lower() for tokens in sample_tokens[:1] for token in tokens}
    split_count = sum(any(map(_parse_list_split, tokens)) for tokens in rows)
    min_split_count = 1 if has_split_header(sample_tokens) else len(rows) // 2 + 1
    return split_count >= min_split_count and not header >= {"x", "y", "z"}


def has_split_header(sample_tokens: list[list[str]]) -> bool:
    """Return whether the first line of a text file names a column of splits. `set` may be prose."""
    header = {token.lower() for tokens in sample_tokens[:1] for token in tokens}
    return any(map(_SPLIT_COLUMN_PATTERN.fullmatch, header - {"set"}))


def is_scanobjectnn_list(sample_tokens: list[list[str]]) -> bool:
    """Return whether each line is a `.bin` file, its label, and `t` if it is for testing."""
    lines = [" ".join(tokens) for tokens in sample_tokens]
    return bool(lines) and all(re.fullmatch(r"\S+\.bin \d+( t)?", line) for line in lines)


def read_scanobjectnn_rows(path: Path) -> list[ListRow]:
    """Return the rows of a list that satisfies `is_scanobjectnn_list`."""
    table = map(str.split, _get_content_lines(_read_text(path)))
    return [ListRow((cells[0],), "test" if cells[-1] == "t" else "train") for cells in table]


def find_list_split(name: str) -> str | None:
    """Return the only split that a list's file name contains, `TRAIN_OR_VAL`, or None."""
    splits = find_all_splits(name)
    if _TRAIN_OR_VAL_PATTERN.search(name) and "test" not in splits:
        return TRAIN_OR_VAL
    return splits.pop() if len(splits) == 1 else None


def read_list_rows(path: Path, split: str | None) -> list[ListRow]:
    """Return the rows of a list or table. `split` applies to those that do not name one."""
    text = _read_text(path)
    if not text.strip():
        return []
    try:
        if path.suffix.lower() == ".json":
            return list(_parse_json(json.loads(text), split))
        lines = _get_content_lines(text)
        if path.suffix.lower() == ".jsonl":
            return list(_parse_json([*map(json.loads, lines)], split))
        return _parse_table(lines, split)
    except (ValueError, csv.Error) as error:
        raise InvalidInput(f"cannot read the split list {str(path)!r}: {error}") from error


def read_class_names(directory: Path) -> tuple[str, ...]:
    """Return the class names in the `shape_names.txt` of ModelNet's HDF5 files, if it exists."""
    path = next(directory.glob("shape_names.txt", case_sensitive=False), None)
    return tuple(_get_content_lines(_read_text(path))) if path else ()


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"cannot read {str(path)!r}: {error}; save it as UTF-8") from error


def _get_content_lines(text: str) -> list[str]:
    lines = (line.strip() for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _parse_list_split(name: str) -> str | None:
    return TRAIN_OR_VAL if _TRAIN_OR_VAL_PATTERN.fullmatch(name) else parse_split(name)


def _parse_table(lines: list[str], split: str | None) -> list[ListRow]:
    """Parse delimited lines. Without `split`, the column with the most split names gives it."""
    delimiter = max("\t;,", key=lambda candidate: sum(candidate in line for line in lines))
    if 2 * sum(delimiter in line for line in lines) > len(lines):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        table = [[cell.strip() for cell in cells] for cells in reader]
    elif split:
        table = [[line.strip('"')] for line in lines]  # a file name may contain spaces
    else:
        table = [line.split() for line in lines]
    header = next(filter(_is_header, table[:_MAX_HEADER_LINE_INDEX]), [])
    class_column = _find_column(header, _CLASS_COLUMN_PATTERN)
    split_column = _find_column(header, _SPLIT_COLUMN_PATTERN)
    is_named = split_column is not None
    if not is_named and not split:
        split_column = max(
            range(max(map(len, table), default=1)),
            key=lambda column: sum(
                bool(_parse_list_split(_get_cell(cells, column))) for cells in table
            ),
        )
    rows = []
    for cells in table:
        split_cell = _get_cell(cells, split_column)
        row_split = _parse_list_split(split_cell) or (split_cell if is_named else split)
        if row_split and cells is not header:
            rows.append(ListRow(tuple(cells), row_split, _get_cell(cells, class_column) or None))
    return rows


def _is_header(cells: list[str]) -> bool:
    patterns = _SPLIT_COLUMN_PATTERN, _CLASS_COLUMN_PATTERN
    return len(cells) > 1 and any(_find_column(cells, pattern) is not None for pattern in patterns)


def _find_column(header: list[str], pattern: re.Pattern[str]) -> int | None:
    return next((index for index, name in enumerate(header) if pattern.fullmatch(name)), None)


def _get_cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _parse_json(value: Any, split: str | None, keys: tuple[str, ...] = ()) -> Iterator[ListRow]:
    """Yield a row for each name or record in the arrays of `value` that has a split.

    The split is the record's, that of the nearest key, or `split`. `keys` are the keys above
    `value`, which are added to its cells because they may be class names.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str) and (item_split := _parse_list_split(item)):
                if not _SPLIT_COLUMN_PATTERN.fullmatch(key):
                    yield ListRow((key, *keys), item_split)
            else:
                yield from _parse_json(item, find_list_split(key) or split, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            fields = item if isinstance(item, dict) else {"": item}
            cells = [
                str(cell)
                for field in fields.values()
                for cell in (field if isinstance(field, list) and field is item else [field])
                if isinstance(cell, str | int)
            ]
            if isinstance(item, dict) and any(map(find_list_split, item)):
                yield from _parse_json(item, split, (*keys, *cells))
                continue
            item_split = _get_field(fields, _SPLIT_COLUMN_PATTERN)
            if row_split := (_parse_list_split(item_split) or item_split) if item_split else split:
                class_name = _get_field(fields, _CLASS_COLUMN_PATTERN)
                yield ListRow((*cells, *keys), row_split, class_name)


def _get_field(fields: dict[str, Any], pattern: re.Pattern[str]) -> str | None:
    return next((str(value) for key, value in fields.items() if pattern.fullmatch(key)), None)
