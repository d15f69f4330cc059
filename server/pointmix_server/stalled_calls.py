"""The memory of calls that are blocked on their client, and the policy that evicts them."""

import threading
import time
from collections import Counter
from collections.abc import Collection
from typing import Protocol

_MIN_CALL_BYTES = 64 << 10  # covers gRPC's state of a call, and bounds the number of calls
_MIN_BYTES_PER_SECOND = 10 << 20  # a transfer that can still reach this rate is not overdue


class StalledCall(Protocol):
    connection: str
    size_bytes: int
    start_time: float  # of `time.monotonic`


class StalledCalls:
    """Counts the bytes of stalled calls, and selects connections to close. Thread-safe.

    gRPC does not report the progress of a transfer, so a stalled call may be a large message on a
    slow network. `protected_bytes` of them are kept unless they are overdue. Otherwise, new calls
    could evict every transfer before it completes.
    """

    def __init__(self, max_bytes: int, protected_bytes: int) -> None:
        self.total_bytes = 0
        self.max_bytes = max_bytes
        self._protected_bytes = protected_bytes
        self._bytes_by_call: dict[StalledCall, int] = {}
        self._evicted_connections: set[str] = set()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._bytes_by_call)

    def update(self, call: StalledCall) -> None:
        """Add `call`, or count its new size."""
        counted_bytes = min(max(call.size_bytes, _MIN_CALL_BYTES), self._protected_bytes)
        with self._lock:
            if call.connection not in self._evicted_connections:
                self.total_bytes += counted_bytes - self._bytes_by_call.get(call, 0)
                self._bytes_by_call[call] = counted_bytes

    def remove(self, call: StalledCall) -> None:
        with self._lock:
            self.total_bytes -= self._bytes_by_call.pop(call, 0)

    def evict(self, max_total_bytes: int, request_bytes: int = 0) -> bool:
        """Evict connections until `total_bytes` is at most `max_total_bytes`, or return False.

        `request_bytes` is the size of the request that needs the capacity.
        """
        with self._lock:
            while self.total_bytes > max_total_bytes:
                if not (candidates := self._list_evictable_calls(request_bytes)):
                    return False
                self._evict_largest_connection(candidates)
            return True

    def pop_evicted_connections(self) -> set[str]:
        """Return the connections that were evicted since the last call. The caller closes them."""
        with self._lock:
            connections, self._evicted_connections = self._evicted_connections, set()
        return connections

    def _list_evictable_calls(self, request_bytes: int) -> Collection[StalledCall]:
        if self.total_bytes > self._protected_bytes:
            return self._bytes_by_call
        if self.total_bytes + request_bytes <= self.max_bytes:
            return ()  # the request fits once the running requests have finished
        now = time.monotonic()
        return [
            call
            for call, size_bytes in self._bytes_by_call.items()
            if (now - call.start_time) * _MIN_BYTES_PER_SECOND > size_bytes
        ]

    def _evict_largest_connection(self, candidates: Collection[StalledCall]) -> None:
        """Evict the connection with the most bytes in `candidates`; among equals, the newest."""
        connection_bytes: Counter[str] = Counter()
        for call in candidates:
            connection_bytes[call.connection] += self._bytes_by_call[call]
        connection = max(reversed(connection_bytes), key=connection_bytes.__getitem__)
        self._evicted_connections.add(connection)
        for call in [call for call in self._bytes_by_call if call.connection == connection]:
            self.total_bytes -= self._bytes_by_call.pop(call)
