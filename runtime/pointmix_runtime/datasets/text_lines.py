"""Line-based reading of text files and text headers."""

import re
from pathlib import Path

_COMMENT_PATTERN = re.compile(r"(^|\s)#.*")
_MAX_HEADER_LENGTH = 1 << 20  # characters


def read_text(path: Path) -> str:
    """Return a file's text. Invalid UTF-8 is replaced, since only numbers are needed."""
    text = path.read_text("utf-8-sig", errors="replace")
    if (index := text.find("\0")) >= 0:
        line_number = text.count("\n", 0, index) + 1
        raise ValueError(
            f"line {line_number} has a NUL byte: the file is corrupt, binary or UTF-16; remove "
            "the byte, or save the file as UTF-8"
        )
    return text


def read_lines(path: Path) -> list[str]:
    """Return the lines of `read_text(path)`, without line endings."""
    return read_text(path).split("\n")


def read_normalized_lines(path: Path) -> list[str]:
    """Return the non-blank lines, without `#` comments and with single spaces between tokens."""
    tokenized_lines = (_COMMENT_PATTERN.sub("", line).split() for line in read_lines(path))
    return [" ".join(tokens) for tokens in tokenized_lines if tokens]


def read_header_lines(path: Path, end_keyword: str) -> list[str]:
    """Return a PLY or PCD header, up to and including the line that starts with `end_keyword`."""
    lines = []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file.read(_MAX_HEADER_LENGTH).split("\n"):
            lines.append(" ".join(line.split()))
            if lines[-1].startswith(end_keyword):
                return lines
    raise ValueError(
        f"the header has no `{end_keyword}` line: the file is truncated or is not UTF-8 text"
    )
