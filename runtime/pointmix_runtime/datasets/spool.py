"""Temporary on-disk storage of arrays, for data that is larger than memory."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointmix_proto.arrays import Array

from ..system.atomic_write import report_write_errors

_ALIGNMENT_BYTES = 8


class SpoolEntry(NamedTuple):
    """The position and type of one array in the spool's file."""

    offset_bytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ArraySpool:
    """Arrays by integer index, in an unnamed temporary file in `directory` (default: `TMPDIR`).

    The operating system deletes the file even if the process is killed.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self.entries: dict[int, SpoolEntry] = {}

    def write(self, index: int, array: Array) -> None:
        offset_bytes = self._file.seek(0, os.SEEK_END)
        self.entries[index] = SpoolEntry(offset_bytes, array.shape, array.dtype)
        padding = bytes(-array.nbytes % _ALIGNMENT_BYTES)
        self._file.write(array.tobytes() + padding)

    def read(self, index: int) -> Array:
        entry = self.entries[index]
        array = np.empty(entry.shape, entry.dtype)
        self._file.seek(entry.offset_bytes)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def close_and_memory_map(self) -> list[Array]:
        """Close the spool, and return its arrays in index order as copy-on-write mapped views."""
        with self._file:
            self._file.flush()
            buffer = np.memmap(self._file, mode="c")
        entries = (self.entries[index] for index in sorted(self.entries))
        return [
            np.ndarray(entry.shape, entry.dtype, buffer, entry.offset_bytes) for entry in entries
        ]

    def close(self) -> None:
        self._file.close()


class ArrayStore:
    """A list of arrays that is appended to. Those past `max_in_memory_bytes` are spooled."""

    def __init__(self, max_in_memory_bytes: int) -> None:
        self._remaining_bytes = max_in_memory_bytes
        self._in_memory_arrays: list[Array] = []
        self._spool: ArraySpool | None = None

    def append(self, array: Array) -> int:
        """Store `array`, and return its index in the result of `close`."""
        self._remaining_bytes -= array.nbytes
        if self._remaining_bytes >= 0:
            self._in_memory_arrays.append(array)
            return len(self._in_memory_arrays) - 1
        with report_write_errors(Path(tempfile.gettempdir())):
            self._spool = self._spool or ArraySpool()
            index = len(self._in_memory_arrays) + len(self._spool.entries)
            self._spool.write(index, array)
        return index

    def close(self) -> list[Array]:
        """Return all arrays. The spooled ones are memory-mapped."""
        with report_write_errors(Path(tempfile.gettempdir())):
            spooled_arrays = self._spool.close_and_memory_map() if self._spool else []
        return self._in_memory_arrays + spooled_arrays
