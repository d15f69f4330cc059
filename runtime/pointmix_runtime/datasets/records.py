"""Access to the records of mesh and scan files: lines of numbers, or bytes after a text header."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value


@dataclass(frozen=True)
class RaggedArray:
    """N rows of different lengths."""

    values: Array  # all rows, concatenated
    lengths: Array  # (N,) int64

    @property
    def starts(self) -> Array:
        """The (N,) index in `values` of each row's first value."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)


def expand_ranges(starts: Array, lengths: Array, step: int = 1) -> Array:
    """Concatenate the ranges that have `lengths[i]` values from `starts[i]`, `step` apart."""
    first_positions = np.cumsum(lengths) - lengths
    offsets = np.repeat(starts - step * first_positions, lengths)
    return np.asarray(offsets + step * np.arange(len(offsets)))


def parse_rows(lines: list[str]) -> RaggedArray:
    """Parse non-empty lines of single-space-separated numbers as float64."""
    lengths = np.array([line.count(" ") + 1 for line in lines], np.int64)
    values = _parse_numbers(" ".join(lines))
    if len(values) != lengths.sum():
        line = next(line for line in lines if len(_parse_numbers(line)) != line.count(" ") + 1)
        raise ValueError(
            f"the line {format_value(line)} must contain only space-separated numbers with "
            "decimal points"
        )
    return RaggedArray(values, lengths)


def _parse_numbers(text: str) -> Array:
    """Return the numbers in `text`, or an empty array if it contains anything else."""
    try:
        return np.fromstring(text, sep=" ")
    except ValueError:
        return np.empty(0)


def parse_table(lines: list[str], column_count: int | None = None) -> Array:
    """Parse lines of `column_count` numbers. The default is the first line's count, at least 3."""
    rows = parse_rows(lines)
    if column_count is None:
        column_count = int(rows.lengths[:1].max(initial=3))
    check_lines(lines, rows.lengths == column_count, f"does not have {column_count} values")
    return rows.values.reshape(len(lines), column_count)


def check_lines(lines: list[str], is_valid: Array, problem: str) -> None:
    """Raise `ValueError` with the first line for which `is_valid` is false, and `problem`."""
    if not is_valid.all():
        raise ValueError(f"the line {format_value(lines[is_valid.argmin()])} {problem}")


def read_binary_body(path: Path, end_keyword: str) -> tuple[Array, int]:
    """Return the uint8 data after the header's `end_keyword` line, and its offset in the file."""
    data = path.read_bytes()
    header_end = re.search(rb"[\r\n][ \t]*%s[ \t\w]*(\r?\n|\r|\Z)" % end_keyword.encode(), data)
    if not header_end:
        raise ValueError(f"the header's `{end_keyword}` line contains invalid characters")
    return np.frombuffer(data, np.uint8)[header_end.end() :], header_end.end()


def check_available_bytes(description: str, required_bytes: int, available_bytes: int) -> None:
    """Raise `ValueError` if the data in `description`, such as "5 points", exceeds the file."""
    if required_bytes > available_bytes:
        raise ValueError(
            f"the file declares {description}, which need {required_bytes:,} bytes, but has only "
            f"{max(available_bytes, 0):,}: it is truncated or corrupt"
        )


def check_trailing_bytes(trailing_bytes: Array) -> None:
    """Raise `ValueError` unless the uint8 data after the last record is only padding."""
    if trailing_bytes.tobytes().strip(b"\0 \r\n"):
        raise ValueError(
            f"{len(trailing_bytes):,} bytes follow the data that the header declares: the header's "
            "counts or types are wrong, or the file is corrupt"
        )
