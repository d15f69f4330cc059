"""Finding the header of a text table among the titles and comments above its first point."""

import re
from collections.abc import Sequence

from ..channel_names import find_axis_indices, get_axis, normalize_channel_name
from ..contents import XYZ_CHANNELS
from .cells import DELIMITERS, count_cells, is_number, split_cells

COLUMNS_REMEDY = "pass --columns with the names in file order, such as --columns id,x,y,z"
# Spreadsheet errors, such as #DIV/0!, are cells.
COMMENT_MARKER = r"(?!#N/A|#[A-Z/0]+[!?]|##+[,;\t])(?:#|//|%)"
_COMMENT_MARKER_PATTERN = re.compile(rf"\s*(?:{COMMENT_MARKER})+ *")
# A label such as `columns:`, or a unit that a space separates from its name.
_ANNOTATION_PATTERN = re.compile(r"^[\w ]+[:=]\s+(?=[^\W\d])| +[(\[][^\s,;)\]]*[)\]]")
# Names that libraries generate: 0 (pandas), V1 and X1 (R), Var1 (MATLAB), Column1 (Excel).
_POSITIONAL_NAME_PATTERN = re.compile(r"(v|x|var|col|column|field)?_?\d+")
# Besides the axes, the words that distinguish a header from a title.
_COMMON_NAME_PATTERN = re.compile(
    r"(\w+_|point|pt|row)?(id|index|idx|no|nr|num|number|name)|point|pt|row|frame|ring"
    r"|t|(\w+_|gps)?time(stamp)?|i|intensity|reflectance|label|class(ification)?|code"
    r"|[rgb]|red|green|blue|rgba?|n[xyz]|lat(itude)?|lon(g|gitude)?"
)

NumberedLine = tuple[int, str]  # the line number, from 1, and the text


def is_comment(line: str) -> bool:
    return bool(_COMMENT_MARKER_PATTERN.match(line))


def is_index_name(name: str) -> bool:
    """Return whether `name` is one that pandas or R gives its column of row numbers."""
    return bool(re.fullmatch(r"|Unnamed: \d+", name))


def find_positional_indices(names: Sequence[str]) -> list[int]:
    """Return the first three columns' indices if their names only number them, or else []."""
    indices = [index for index, name in enumerate(names) if not is_index_name(name)][:3]
    first_names = [normalize_channel_name(names[index]) for index in indices]
    is_positional = len(indices) == 3 and all(map(_POSITIONAL_NAME_PATTERN.fullmatch, first_names))
    return indices if is_positional else []


def find_header(
    preamble: list[NumberedLine], delimiter: str | None, sample_rows: list[list[str]]
) -> list[str] | None:
    """Return the column names, or None if `preamble` has only titles and comments.

    The header is the last line that has one name per column and identifies x, y and z.

    Args:
        preamble: The lines above the first point.
        delimiter: The delimiter of the points. A header may use another.
        sample_rows: The cells of the first few points.

    Raises:
        ValueError: If a line appears to be a header, but is not understood.
    """
    # A row's trailing empty cells are either missing values or surplus delimiters.
    column_counts = range(count_cells(sample_rows[0]), len(sample_rows[0]) + 1)
    unclear_line = None
    for line_number, line in reversed(preamble):
        marker = _COMMENT_MARKER_PATTERN.match(line)
        text = _ANNOTATION_PATTERN.sub("", line[marker.end() :] if marker else line)
        if names := _parse_header(text, delimiter, column_counts, sample_rows):
            # A comment or a row of units may follow the header, but another header may not.
            if not unclear_line or is_comment(unclear_line[1]):
                return names
            if not _has_common_name(unclear_line[1]):
                return names
        elif not unclear_line and _resembles_header(text, bool(marker), delimiter, column_counts):
            unclear_line = line_number, line
    if unclear_line:
        raise ValueError(
            f"line {unclear_line[0]}: the header {unclear_line[1].strip()[:120]!r} must name x, y "
            f"and z once each and have one name for each of the {column_counts[0]} columns; "
            f"{COLUMNS_REMEDY}"
        )
    return None


def _parse_header(
    text: str, delimiter: str | None, column_counts: range, sample_rows: list[list[str]]
) -> list[str] | None:
    """Return the names in `text` if it is a header that is understood."""
    for header_delimiter in dict.fromkeys((delimiter, *DELIMITERS)):
        names = split_cells(text, header_delimiter)
        del names[count_cells(names) :]
        if len(names) not in column_counts:
            continue
        if axis_indices := find_axis_indices(names):
            # The title `Export X Y Z` has the same form as the header `Station X Y Z`.
            if header_delimiter or all(
                _is_common_name(names[index]) or _is_identifier_column(sample_rows, index)
                for index in range(min(axis_indices))
            ):
                return names
        elif find_positional_indices(names) and not any(map(is_number, names)):
            return names
    return None


def _is_identifier_column(sample_rows: list[list[str]], index: int) -> bool:
    """Return whether a column has only text, or only integers in rows that have fractions."""
    cells = [cell for row in sample_rows for cell in row[index : index + 1]]
    has_fractions = any(re.search("[.,]", cell) for row in sample_rows for cell in row)
    return not any(map(is_number, cells)) or (has_fractions and all(map(str.isdecimal, cells)))


def _resembles_header(
    text: str, is_commented: bool, delimiter: str | None, column_counts: range
) -> bool:
    """Return whether `text`, which was not understood as a header, may still name the columns."""
    cells = split_cells(text, delimiter)
    words = _split_words(text)
    is_mostly_names = (
        len(words) >= 3
        and sum(map(_is_common_name, words)) > len(words) / 2
        and not any(map(is_number, words))
    )
    if count_cells(cells) in column_counts:
        is_sentence = delimiter is None and bool(re.search(r"^\s*[A-Z].* [a-z]| \d", text))
        is_name_list = delimiter and cells == words and not any(map(is_number, cells))
        is_prose = (is_commented and not is_name_list) or (
            is_sentence and not _has_common_name(text)
        )
        return not is_prose or is_mostly_names or bool(find_axis_indices(cells))
    axes = [*map(get_axis, words)]
    if tuple(filter(None, axes)) == XYZ_CHANNELS:
        # `# x y z` or `Export X Y Z` agrees with reading the first three columns.
        index = axes.index("x")
        if not index:
            return not is_commented
        return column_counts[0] > 3 and _is_common_name(words[index - 1])
    return is_mostly_names


def _split_words(text: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', text)


def _is_common_name(name: str) -> bool:
    return bool(get_axis(name) or _COMMON_NAME_PATTERN.fullmatch(normalize_channel_name(name)))


def _has_common_name(text: str) -> bool:
    return any(map(_is_common_name, _split_words(text)))
