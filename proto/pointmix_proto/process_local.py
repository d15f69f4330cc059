"""State that must not be pickled or used after a fork: channels, sessions, pools, locks."""

import os
import threading
from collections.abc import Callable
from typing import Any


class ProcessLocal[T]:
    """A value that each process creates on first use. Only its factory is pickled."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        # Keyed by process ID. A forked child never deletes its parent's entries, because their
        # destructors would wait for threads that do not exist in the child.
        self._values: dict[int, T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> T:
        """Return this process's value, and create it on the first call. Thread-safe."""
        pid = os.getpid()
        if (value := self._values.get(pid)) is None:
            with self._locks.setdefault(pid, threading.Lock()):
                if (value := self._values.get(pid)) is None:
                    value = self._values[pid] = self._factory()
        return value

    def pop(self) -> T | None:
        """Remove and return this process's value, or return None if it has not been created."""
        return self._values.pop(os.getpid(), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._factory,)
