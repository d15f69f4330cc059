"""Deadlines for the phases in which a call waits for its client: receiving and sending."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Self

from .connections import close_connections
from .stalled_calls import StalledCalls

logger = logging.getLogger("pointmix.server")

STALL_SECONDS = 1.0  # a transfer that takes longer no longer holds a request slot
CHECK_INTERVAL_SECONDS = 0.1


class Transfer:
    """One message that is being received or sent. As a context manager, it finishes on exit."""

    def __init__(
        self,
        monitor: "TransferMonitor",
        connection: str,
        size_bytes: int,
        on_stall: Callable[[], None] | None,
    ) -> None:
        self.connection = connection
        self.size_bytes = size_bytes  # all that the call holds in memory; its owner may add to it
        self.start_time = time.monotonic()
        self.is_stalled = False
        self.on_stall = on_stall
        self._monitor = monitor

    def finish(self, *_: object) -> None:
        self._monitor.finish_transfer(self)

    def __enter__(self) -> Self:
        return self

    __exit__ = finish


class TransferMonitor:
    """Finds stalled transfers, and closes evicted or timed-out ones. It runs on the event loop.

    One periodic task checks all transfers, so that a call needs no timer of its own.
    """

    def __init__(self, stalled_calls: StalledCalls, timeout_seconds: float) -> None:
        self._stalled_calls = stalled_calls
        self._timeout_seconds = timeout_seconds
        self._transfers: dict[Transfer, None] = {}  # in order of `start_time`

    def start_transfer(
        self, connection: str, size_bytes: int = 0, on_stall: Callable[[], None] | None = None
    ) -> Transfer:
        """Track a transfer until it finishes. `on_stall` must release the call's reservations."""
        transfer = Transfer(self, connection, size_bytes, on_stall)
        self._transfers[transfer] = None
        return transfer

    def finish_transfer(self, transfer: Transfer) -> None:
        del self._transfers[transfer]
        if transfer.is_stalled:
            self._stalled_calls.remove(transfer)

    async def check_transfers_forever(self, local_port: int) -> None:
        """Check the transfers of the server on `local_port` periodically, until cancelled."""
        while True:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            expired_connections = self._update_stalled_calls()
            evicted_connections = self._stalled_calls.pop_evicted_connections()
            for reason, connections in (
                ("a message exceeded --transfer-seconds", expired_connections),
                ("other requests need the capacity (--max-mb)", evicted_connections),
            ):
                if connections:
                    fields = {"reason": reason, "peer": min(connections), "count": len(connections)}
                    logger.warning("closing stalled connections", extra={"fields": fields})
                    await asyncio.to_thread(close_connections, connections, local_port)

    def _update_stalled_calls(self) -> set[str]:
        """Count each stalled transfer, and return the connections of those past the timeout."""
        now = time.monotonic()
        expired_connections = set()
        for transfer in self._transfers:
            elapsed_seconds = now - transfer.start_time
            if elapsed_seconds < STALL_SECONDS:
                break
            if elapsed_seconds >= self._timeout_seconds:
                expired_connections.add(transfer.connection)
            self._stalled_calls.update(transfer)
            if not transfer.is_stalled and transfer.on_stall:
                transfer.on_stall()
            transfer.is_stalled = True
        self._stalled_calls.evict(self._stalled_calls.max_bytes)
        return expired_connections
