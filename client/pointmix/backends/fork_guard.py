"""Mutual exclusion between `os.fork` and gRPC operations.

gRPC's core has fork handlers, but skips them if another thread is inside it, and the child may then
hang or crash. So every gRPC operation holds the guard: calls, and opening and closing channels.

The fork handlers of gRPC's Python layer are off by default. They stop that layer's threads and
reset inherited channels; the client needs neither, since it makes only blocking unary calls, which
start no thread, and each process opens its own channels.
"""

import os
import threading

_FORK_TIMEOUT_SECONDS = 5.0  # a stalled server must not block a fork indefinitely


class ForkGuard:
    """A context manager that any number of threads can hold at once. It is not reentrant.

    A fork blocks new entries, and waits up to `_FORK_TIMEOUT_SECONDS` for all holders to exit.
    """

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._begin_fork,
                after_in_parent=self._end_fork,
                after_in_child=self._reset_state,
            )

    def _reset_state(self) -> None:
        self._condition = threading.Condition()
        self._holder_count = 0
        self._pending_fork_count = 0

    def __enter__(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._pending_fork_count)
            self._holder_count += 1

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._holder_count -= 1
            self._condition.notify_all()

    def _begin_fork(self) -> None:
        with self._condition:
            self._pending_fork_count += 1
            self._condition.wait_for(lambda: not self._holder_count, _FORK_TIMEOUT_SECONDS)

    def _end_fork(self) -> None:
        with self._condition:
            # The count is already 0 if the guard was created after this fork began.
            self._pending_fork_count = max(self._pending_fork_count - 1, 0)
            self._condition.notify_all()
