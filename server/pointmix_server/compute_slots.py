"""A first-in, first-out semaphore that limits how many requests compute at once."""

import threading
from collections.abc import Hashable


class ComputeSlots:
    """Hands each released slot directly to the owner that has waited longest. Thread-safe.

    `threading.Semaphore` lets a new caller overtake the waiting ones, so under sustained load a
    request that has already waited for a network could starve.
    """

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._holders: set[Hashable] = set()
        self._waiters: dict[Hashable, threading.Event] = {}  # in order of arrival
        self._lock = threading.Lock()

    @property
    def waiter_count(self) -> int:
        return len(self._waiters)

    def get_holders(self) -> list[Hashable]:
        with self._lock:
            return list(self._holders)

    def acquire(self, owner: Hashable) -> None:
        """Block until `owner` holds a slot, or until `cancel_wait(owner)` is called."""
        with self._lock:
            if len(self._holders) < self._slot_count:
                self._holders.add(owner)
                return
            wake_event = self._waiters[owner] = threading.Event()
        wake_event.wait()

    def release(self, owner: Hashable) -> None:
        """Free the slot of `owner`. Does nothing if it holds none."""
        with self._lock:
            if owner not in self._holders:
                return
            self._holders.remove(owner)
            if self._waiters:
                next_owner = next(iter(self._waiters))
                self._holders.add(next_owner)
                self._waiters.pop(next_owner).set()

    def cancel_wait(self, owner: Hashable) -> None:
        """If `owner` is blocked in `acquire`, make that call return without a slot."""
        with self._lock:
            if wake_event := self._waiters.pop(owner, None):
                wake_event.set()
