"""Readers of text files with one point per line."""

from ..contents import Reader
from .ptx import read_ptx
from .table import read_table

_TABLE_SUFFIXES = (".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc", ".txt", ".csv", ".tsv")
READERS: dict[str, Reader] = {
    **dict.fromkeys(_TABLE_SUFFIXES, read_table),
    ".ptx": lambda path, _: read_ptx(path),
}
