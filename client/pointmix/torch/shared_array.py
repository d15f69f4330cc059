"""An array that DataLoader workers map instead of copying, under every start method."""

import math
import os
import sys
import tempfile
import weakref
from multiprocessing.heap import Arena
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from pointmix_proto.arrays import Array
from pointmix_proto.shared_memory import SharedMemory
from pointmix_runtime.datasets.dataset import MAX_IN_MEMORY_BYTES
from pointmix_runtime.system.atomic_write import report_write_errors


class SharedArray:
    """A zero-filled array. It can be pickled only while a child process is starting."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        size_bytes = max(1, math.prod(shape) * self._dtype.itemsize)
        uses_file = size_bytes > MAX_IN_MEMORY_BYTES and sys.platform == "linux"
        self._memory = _SharedFile(size_bytes) if uses_file else SharedMemory(size_bytes)

    def get_view(self) -> Array:
        return np.ndarray(self._shape, self._dtype, self._memory.buffer)


class _SharedFile(SharedMemory):
    """Shared memory in an unnamed file in `TMPDIR`, so that it can exceed the physical memory."""

    def __init__(self, size_bytes: int) -> None:
        with report_write_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
            # Without this, a full disk is a SIGBUS when the mapping is written.
            os.posix_fallocate(file.fileno(), 0, size_bytes)
            descriptor = os.dup(file.fileno())
        self._arena = Arena(size_bytes, descriptor)
        weakref.finalize(self._arena, os.close, descriptor)
