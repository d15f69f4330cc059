"""Splitting lines of delimited text into cells, and parsing the cells as numbers, with NumPy."""

import operator
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

DELIMITERS = (";", "\t", "|", ",", None)  # None is any run of whitespace
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none")
_NUMBER_PATTERN = re.compile(
    r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I | re.A
)
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TYPE_SAMPLE_SIZE = 100  # cells from which a column is classified as text or numbers


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with a decimal point, a decimal comma or neither."""
    return bool(_NUMBER_PATTERN.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, or a marker of a missing number, such as `NA`."""
    return is_number(cell) or (bool(cell) and cell.lower() in _MISSING_VALUES)


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """Return the cells of one line, without quotes and surrounding whitespace."""
    if not line.strip():
        return []
    return [cell.strip() for cell in _load_rows([line], delimiter, object)[0]]


def count_cells(cells: Sequence[str]) -> int:
    """Return the number of cells before the trailing empty ones."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def parse_columns(
    lines: list[str],
    first_line_number: int,
    delimiter: str | None,
    column_count: int,
    required_indices: Collection[int],
    skipped_indices: Collection[int] = (),
) -> dict[int, Array]:
    """Return each numeric column as an (N,) float64 array, by index, with NaN for missing values.

    Args:
        lines: The rows, of which there is at least one. Empty strings are skipped.
        first_line_number: The line number of `lines[0]`, for error messages.
        delimiter: One of `DELIMITERS`.
        column_count: The number of cells in each row, without trailing empty cells.
        required_indices: The columns that must be numeric and have no empty cell. Any other
            column is omitted from the result if most of its cells are text.
        skipped_indices: The columns to omit, whatever they contain.

    Raises:
        ValueError: For an invalid row or cell. The message has its line number.
    """
    indices = [index for index in range(column_count) if index not in skipped_indices]
    try:  # the fast path, for rows of plain numbers
        values = _load_rows(lines, delimiter, np.float64)
        if values.shape == (len(lines) - lines.count(""), column_count):
            return {index: values[:, index] for index in indices}
    except ValueError:
        pass

    line_numbers = first_line_number + np.flatnonzero(np.array(lines, object))
    cells = _load_cells(lines, first_line_number, delimiter, column_count)
    indices = [
        index for index in indices if index in required_indices or not _is_text(cells[:, index])
    ]
    columns = {
        index: _parse_column(cells[:, index], index, index in required_indices, line_numbers)
        for index in indices
    }
    _reject_ambiguous_commas(cells[:, indices], line_numbers)
    return columns


def _load_rows(lines: Iterable[str], delimiter: str | None, dtype: type) -> Array:
    return np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=2)


def _load_cells(
    lines: list[str], first_line_number: int, delimiter: str | None, column_count: int
) -> Array:
    """Return the rows as an (N, `column_count`) array of stripped strings."""
    if delimiter:  # remove the empty cells after the last column
        cell_pattern = rf'(?:"[^"\n]*"|[^{delimiter}\n])*+'
        row_pattern = rf"(?:{cell_pattern}[{delimiter}]){{{column_count - 1}}}{cell_pattern}"
        text = re.sub(rf"(?m)^({row_pattern})[{delimiter} ]+$", r"\1", "\n".join(lines))
        lines = text.split("\n")
    # A first row of the expected width makes NumPy reject every other width.
    line_iterator = iter([(delimiter or " ").join("0" * column_count), *lines])
    try:
        cells = _load_rows(line_iterator, delimiter, object)[1:]
    except ValueError:
        index = len(lines) - 1 - operator.length_hint(line_iterator)
        _reject_unclosed_quote(lines[: index + 1], first_line_number, delimiter)
        raise ValueError(
            f"line {first_line_number + index}, {format_value(lines[index])}, has "
            f"{len(split_cells(lines[index], delimiter))} values, not {column_count}"
        ) from None
    if len(cells) != len(lines) - lines.count(""):
        _reject_unclosed_quote(lines, first_line_number, delimiter)
    return np.strings.strip(cells.astype(np.dtypes.StringDType()))


def _reject_unclosed_quote(lines: list[str], first_line_number: int, delimiter: str | None) -> None:
    """Raise `ValueError` for a line that ends inside quotes, and would absorb the next rows."""
    for line_number, line in enumerate(lines, first_line_number):
        if '"' in line and len(_load_rows([line, line], delimiter, object)) == 1:
            raise ValueError(
                f"line {line_number}, {format_value(line)}, has a quote that is not closed; put "
                "each point on one line"
            )


def _find_missing(cells: Array) -> Array:
    return np.isin(np.strings.lower(cells), np.array(_MISSING_VALUES, cells.dtype))


def _is_text(cells: Array) -> bool:
    sample = cells[~_find_missing(cells)][:_TYPE_SAMPLE_SIZE]
    return bool(len(sample)) and sum(map(is_number, sample)) <= len(sample) / 2


def _parse_column(cells: Array, index: int, is_required: bool, line_numbers: Array) -> Array:
    is_missing = _find_missing(cells) & ((cells != "") | (not is_required))
    numbers = np.strings.replace(cells, ",", ".")
    numbers[is_missing] = "nan"
    try:
        if not np.strings.count(numbers, "_").any():  # Python parses 1_2 as 12
            return numbers.astype(np.float64)
    except ValueError:
        pass
    row_index = next(i for i, number in enumerate(numbers) if not is_number(number))
    raise ValueError(
        f"line {line_numbers[row_index]}, column {index + 1}: {format_value(cells[row_index])} is "
        "not a plain number, such as -1234.5; correct that line, or skip the column with a `_` "
        "in --columns, as in --columns _,x,y,z"
    )


def _reject_ambiguous_commas(cells: Array, line_numbers: Array) -> None:
    """Raise `ValueError` if the commas in the numeric `cells` may be thousands separators."""
    has_comma = np.strings.count(cells, ",") > 0
    if has_comma.any() and (
        np.strings.count(cells, ".").any()
        or all(map(_THOUSANDS_PATTERN.fullmatch, cells[has_comma]))
    ):
        raise ValueError(
            f"line {line_numbers[has_comma.any(1)][0]}: the comma in "
            f"{format_value(cells[has_comma][0])} may be a decimal or a thousands separator; save "
            "the file with decimal points and no thousands separators"
        )
