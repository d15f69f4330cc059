"""The reader of delimited text with one point per line, such as xyz, pts and csv files."""

import logging
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..channel_names import find_axis_indices
from ..channels import find_normal_index
from ..contents import (
    COLOR_CHANNELS,
    NORMAL_CHANNELS,
    SKIPPED_COLUMN,
    XYZ_CHANNELS,
    Columns,
    FileContents,
    check_declared_count,
)
from ..text_lines import read_text
from .cells import DELIMITERS, count_cells, is_number, is_value, parse_columns, split_cells
from .channels import convert_named_columns
from .header import (
    COLUMNS_REMEDY,
    COMMENT_MARKER,
    NumberedLine,
    find_header,
    find_positional_indices,
    is_comment,
    is_index_name,
)

_LOGGER = logging.getLogger("pointmix")
_MAX_PREAMBLE_LINE_COUNT = 1000
_SAMPLE_ROW_COUNT = 8
_MIN_TIMESTAMP = 1e8  # below Unix and GPS times in seconds, above map coordinates in meters
_NAMES_BY_SUFFIX = {
    ".xyzn": (*XYZ_CHANNELS, *NORMAL_CHANNELS),
    ".xyzrgb": (*XYZ_CHANNELS, *COLOR_CHANNELS[:3]),
}

# These patterns start with a literal, which is much faster to search for than `^`.
_COUNT_LINE_PATTERN = re.compile(r'\n[ \t"]*+(\d++)[ \t,;|"]*+(?=\n)')
_BLANK_LINE_PATTERN = re.compile(r'\n(?:[^\S\n]|[,;|"])++(?=\n)')
_COMMENT_LINE_PATTERN = re.compile(rf"\n[ \t]*+{COMMENT_MARKER}.*")
_TRAILING_COMMENT_PATTERN = re.compile(r"#(?<=[ \t]#)[ \t].*")
_SPACE_BEFORE_QUOTE_PATTERN = re.compile(r'(?<=[,;|\t\n]) +"')
# With spaces as the delimiter, pandas writes the empty name of its index as a leading space.
_PANDAS_INDEX_PATTERN = re.compile(r"\n (\S.*)\n0 (.*)\n1 ")

# Also matches malformed numbers, such as one with a Unicode minus sign.
_NUMBER_LIKE_PATTERN = re.compile(r"(?=\D*\d)[\W\d][\W\de]*|nan?", re.I)
_TOTAL_ROW_PATTERN = re.compile(r'[\s"]*(grand )?(totals?|sum|mean|average)[:"]*[\s,;|]', re.I)
# Matches a row in which the delimiter would split a number.
_SPLIT_NUMBER_PATTERN = re.compile(
    r"""
    # 1,5, 2,5, 3,5 or 1,234.5, 2.5, 3.5: only some of the commas have a space
    ^(?=.*\d,\d) \s* ([-+]? (\d+([.,]\d+)? | \d{1,3}(,\d{3})+\.\d+) (,\ +|\s*$)){3,}+ $
    # 1,50,2,05,3,25: pairs of integers, with a leading zero in a second one
    | ^(?=.*(,0\d|-0,)) -?(0|[1-9]\d*),\d+ (,-?(0|[1-9]\d*),\d+){2} (,-?\d+)* $
    # 1 234,5: digits grouped by a no-break space, or by a space between tabs
    | \d[\xa0\u202f]\d{3} | ^(?=.*\t) (.*\t)? -?\d{1,3}(\ \d{3})+[.,]\d+ (\t|$)
    """,
    re.VERBOSE,
)


def read_table(path: Path, columns: Columns) -> FileContents:
    """Read one float64 cloud. The file may have titles, a header, comments and count lines.

    Names in `columns` replace the header. A count is ignored, since the rows have their own.
    """
    text = f"\n{read_text(path)}\n"  # so that a line's index is its number, and it has a prefix
    if (match := _PANDAS_INDEX_PATTERN.match(text)) and match[1].count(" ") == match[2].count(" "):
        text = '\n""' + text[1:]
    declared_counts = [*map(int, _COUNT_LINE_PATTERN.findall(text))]
    text = _BLANK_LINE_PATTERN.sub("\n", _COUNT_LINE_PATTERN.sub("\n", text))
    if '"' in text:
        text = _SPACE_BEFORE_QUOTE_PATTERN.sub('"', text)
    lines = _TRAILING_COMMENT_PATTERN.sub("", _COMMENT_LINE_PATTERN.sub("\n", text)).split("\n")

    start_index, delimiter = _find_first_row(lines)
    preamble = [
        (line_number, line if is_comment(line) else lines[line_number])
        for line_number, line in enumerate(text.split("\n", start_index)[:start_index])
        if line
    ]
    sample_rows = _split_sample_rows(lines, start_index, delimiter)
    _reject_malformed_preamble(preamble, delimiter, count_cells(sample_rows[0]))
    _reject_total_row(lines)

    header = None if isinstance(columns, tuple) else find_header(preamble, delimiter, sample_rows)
    has_title = any(not is_comment(line) for _, line in preamble)
    if (
        header is None
        and not declared_counts
        and not (isinstance(columns, tuple) and has_title)
        and _is_pandas_header(sample_rows, start_index, lines[start_index])
    ):
        header = sample_rows.pop(0)
        del header[count_cells(header) :]
        start_index += 1
    column_count = min(max(map(count_cells, sample_rows)), len(sample_rows[0]))
    names: Sequence[str] = header or _NAMES_BY_SUFFIX.get(path.suffix.lower(), ())
    if isinstance(columns, tuple):
        names = columns
        if not column_count <= len(names) <= len(sample_rows[0]):
            raise ValueError(
                f"--columns has {len(names)} names, but the rows have {column_count} values; name "
                f"each column, with `{SKIPPED_COLUMN}` to skip one"
            )
    elif header is None and len(names) != column_count:
        names = [*map(str, range(column_count))]

    contents = _parse_rows(path, lines[start_index:], start_index, delimiter, names)
    if declared_counts:
        row_count = len(lines) - start_index - lines[start_index:].count("")
        check_declared_count(
            "points, on lines with a single integer,", sum(declared_counts), row_count
        )
    return contents


def _find_first_row(lines: list[str]) -> tuple[int, str | None]:
    """Return the index and the delimiter of the first line with three numbers."""
    numbered_lines = ((index, line) for index, line in enumerate(lines) if line)
    detail = "the file has only comments and blank lines"
    for index, line in islice(numbered_lines, _MAX_PREAMBLE_LINE_COUNT):
        for delimiter in DELIMITERS:
            cells = split_cells(line, delimiter) if (delimiter or "") in line else []
            has_joined_numbers = any(
                len(words) > 1 and all(map(is_number, words)) for words in map(str.split, cells)
            )
            if sum(map(is_value, cells)) >= 3 and not has_joined_numbers:
                if all(map(is_number, cells)) or not find_axis_indices(cells):
                    return index, delimiter
                break  # a header such as x,y,z,0,1,2
        detail = f"line {index} is {format_value(line)}"
    raise ValueError(
        "no line has three plain numbers, such as `1.5 2 -3e2`, without units or thousands "
        f"separators: {detail}"
    )


def _split_sample_rows(
    lines: list[str], start_index: int, delimiter: str | None
) -> list[list[str]]:
    """Return the cells of the first rows. Raises `ValueError` if a delimiter splits a number."""
    indices = (index for index in range(start_index, len(lines)) if lines[index])
    sample_rows = []
    for index in islice(indices, _SAMPLE_ROW_COUNT):
        if delimiter in (",", None) and _SPLIT_NUMBER_PATTERN.search(lines[index]):
            raise ValueError(
                f"line {index}, {format_value(lines[index])}: the delimiter also appears to be a "
                "decimal comma or a thousands separator; save the file with decimal points and no "
                "thousands separators"
            )
        sample_rows.append(split_cells(lines[index], delimiter))
    return sample_rows


def _reject_malformed_preamble(
    preamble: list[NumberedLine], delimiter: str | None, column_count: int
) -> None:
    """Raise `ValueError` for a line above the first row that must not be skipped as a title."""
    for line_number, line in preamble:
        if re.fullmatch(r"\s*ncols\s+\d+\s*", line, re.I):
            raise ValueError(
                f"line {line_number} starts an Esri raster grid, not a table of points; convert "
                "the file with `gdal_translate -of XYZ`"
            )
        cells = [] if is_comment(line) else split_cells(line, delimiter)
        if _resembles_point(cells, column_count) and not find_axis_indices(cells):
            raise ValueError(
                f"line {line_number}, {format_value(line)}, is neither a point nor a header; "
                "correct or remove that line"
            )


def _resembles_point(cells: list[str], column_count: int) -> bool:
    is_number_like = [bool(_NUMBER_LIKE_PATTERN.fullmatch(cell)) for cell in cells if cell]
    if len(is_number_like) > 1 and sum(is_number_like) > len(is_number_like) / 2:
        return True
    has_fraction = any(is_number(cell) and not cell.isdecimal() for cell in cells)
    has_row_width = count_cells(cells) <= column_count <= len(cells)
    return has_row_width and (has_fraction or any(is_number_like[:1]))


def _reject_total_row(lines: list[str]) -> None:
    index = next(index for index in reversed(range(len(lines))) if lines[index])
    if _TOTAL_ROW_PATTERN.match(lines[index]):
        raise ValueError(
            f"line {index}, {format_value(lines[index])}, is a summary, not a point; remove it"
        )


def _is_pandas_header(sample_rows: list[list[str]], line_number: int, line: str) -> bool:
    """Return whether the first row is the `0,1,2` that pandas writes for unnamed columns."""
    first_row, *other_rows = sample_rows
    numbers = [*filter(is_number, first_row)]
    is_numbering = numbers == [*map(str, range(len(numbers)))]
    if not (is_numbering and other_rows and find_positional_indices(first_row)):
        return False
    other_numbers = [cell for row in other_rows for cell in row if is_number(cell)]
    if not first_row[0] or any(re.search("[.,eE]", number) for number in other_numbers):
        return True
    if numbers + other_numbers == [*map(str, range(len(numbers + other_numbers)))]:
        return False  # the rows continue the sequence
    raise ValueError(
        f"line {line_number}, {format_value(line)}, may be a point or the "
        "default header of pandas; replace it with, or put above it, a header such as x,y,z"
    )


def _parse_rows(
    path: Path,
    lines: list[str],
    first_line_number: int,
    delimiter: str | None,
    names: Sequence[str],
) -> FileContents:
    """Parse the rows in `lines`. Unless `names` has x, y and z, they are the first columns."""
    skipped_indices = [
        index for index, name in enumerate(names) if name == SKIPPED_COLUMN or is_index_name(name)
    ]
    named_axis_indices = find_axis_indices(names)
    axis_indices = named_axis_indices or find_positional_indices(names)
    columns = parse_columns(
        lines, first_line_number, delimiter, len(names), axis_indices, skipped_indices
    )
    text_names = [
        name if named_axis_indices else f"column_{index}"
        for index, name in enumerate(names)
        if index not in columns and index not in skipped_indices
    ]
    if text_names:
        _LOGGER.warning("%r: ignoring the text columns %s", str(path), format_value(text_names))
    if named_axis_indices:
        return convert_named_columns([names[index] for index in columns], [*columns.values()])
    axis_columns = [columns.pop(index) for index in axis_indices]
    cloud = np.stack([*axis_columns, *columns.values()], 1)
    if cloud.shape[1] > 3 and _starts_with_id_or_time(cloud) and find_normal_index(cloud) is None:
        raise ValueError(
            f"no header names the columns, and the first ({cloud[0, 0]:.15g}, {cloud[1, 0]:.15g}, "
            f"{cloud[2, 0]:.15g}, ...) may be an id or a time instead of x; {COLUMNS_REMEDY}"
        )
    return FileContents([cloud])


def _starts_with_id_or_time(cloud: Array) -> bool:
    """Return whether column 0 of an (N, D) cloud is unlike the next columns, for D > 3."""
    values = cloud[:4096, :4]
    values = values[np.isfinite(values).all(1)]
    if len(values) < 3:
        return False
    is_integer = (values == values.round()).all(0)
    is_unique = len(np.unique(values[:, 0])) == len(values)
    steps = np.diff(values, axis=0)
    is_evenly_spaced = np.ptp(steps, axis=0) <= 0.1 * np.abs(steps.mean(0))
    is_timestamp = values.min(0) >= _MIN_TIMESTAMP
    return bool(
        (is_integer[0] and not is_integer[1:3].any() and (is_unique or not is_integer[3]))
        or (is_unique and is_evenly_spaced[0] and not is_evenly_spaced[1])
        or (is_timestamp[0] and (np.abs(values[:, 1:3]) < _MIN_TIMESTAMP).all())
    )
