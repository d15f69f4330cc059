"""Copies of arrays that child processes share, and that no file backs."""

import pickle
from collections.abc import Sequence

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.shared_memory import SharedMemory


class SharedArrays:
    """An immutable list of arrays. It pickles as a descriptor, only while a child is starting.

    The memory holds the data of each array, then the pickled list of their layouts. A pickle that
    outgrows a pipe's buffer would block the parent until the child reads it.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        layouts = pickle.dumps([(array.shape, array.dtype) for array in arrays])
        self._data_bytes = sum(array.nbytes for array in arrays)
        self._memory = SharedMemory(self._data_bytes + len(layouts))
        for array in arrays:
            self._memory.buffer.write(np.ascontiguousarray(array).data)
        self._memory.buffer.write(layouts)

    def get_arrays(self) -> list[Array]:
        """Return read-only views of the arrays."""
        memory = memoryview(self._memory.buffer).toreadonly()
        arrays: list[Array] = []
        offset = 0
        for shape, dtype in pickle.loads(memory[self._data_bytes :]):
            arrays.append(np.ndarray(shape, dtype, memory, offset))
            offset += arrays[-1].nbytes
        return arrays
