"""Memory that child processes share with their parent under every start method."""

import ctypes
import mmap
import os
import pickle
import sys
import weakref
from multiprocessing.context import assert_spawning, get_spawning_popen
from multiprocessing.heap import Arena
from multiprocessing.reduction import ForkingPickler
from typing import Any

_MFD_CLOEXEC = 1


def is_starting_process() -> bool:
    """Return whether this thread is pickling the arguments of a `spawn` or `forkserver` child.

    Such a child must receive the state that a forked child inherits. Other pickles may be stored or
    sent to another host, so they must not refer to shared memory.
    """
    return get_spawning_popen() is not None


class SharedMemory:
    """A zero-filled memory mapping. Any pickler can pickle it, but only while a child is starting.

    It has no name, so the system frees it when its last user exits, even by SIGKILL.
    """

    def __init__(self, size_bytes: int) -> None:
        self._arena = _allocate_arena(size_bytes)

    @property
    def buffer(self) -> mmap.mmap:
        return self._arena.buffer

    def __getstate__(self) -> bytes:
        assert_spawning(self)
        # The file descriptor is sent after pickling ends, and only once. So the child's `Popen`
        # object stores this object, to keep it alive, and its pickle, for reuse.
        pickles: dict[Any, bytes] = vars(get_spawning_popen()).setdefault("pointmix_pickles", {})
        if self not in pickles:
            pickles[self] = bytes(ForkingPickler.dumps(self._arena))
        return pickles[self]

    def __setstate__(self, state: bytes) -> None:
        self._arena = pickle.loads(state)


def _allocate_arena(size_bytes: int) -> Arena:
    if sys.platform != "linux":
        return Arena(size_bytes)
    # `Arena` alone would use /dev/shm, which is small in containers and holds loaders' batches.
    # Portable builds of Python lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"pointmix", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create: {os.strerror(ctypes.get_errno())}")
    os.ftruncate(descriptor, size_bytes)
    arena = Arena(size_bytes, descriptor)
    weakref.finalize(arena, os.close, descriptor)
    return arena
