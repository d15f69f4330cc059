"""Admission control: limits on the requests that a server has accepted and not yet completed."""

import math
import threading

from pointmix_proto.errors import Unavailable

from .stalled_calls import StalledCalls

# Of `max_requests` and `max_bytes`: the most that all cold requests together can reserve.
COLD_FRACTION = 0.75
# Of `max_bytes`: the most that one request counts as. A request of any legal size is therefore
# admitted even when the server is not idle, and leaves capacity for small ones.
_MAX_REQUEST_FRACTION = 0.75


class AdmissionController:
    """Counts requests, and the bytes of those requests and their responses. Thread-safe.

    `stalled_calls` have no slot, but share `max_bytes` until a request needs their capacity.
    """

    def __init__(
        self, max_requests: int, max_bytes: int, rejection_reason: str = "server at capacity"
    ) -> None:
        self.max_requests = max_requests
        self.max_bytes = max_bytes
        self.reserved_bytes = 0
        self._max_counted_bytes = int(_MAX_REQUEST_FRACTION * max_bytes)
        self.stalled_calls = StalledCalls(max_bytes, protected_bytes=self._max_counted_bytes)
        self._rejection_reason = rejection_reason
        self._bytes_by_reservation: dict[Reservation, int] = {}
        self._lock = threading.Lock()

    @property
    def request_count(self) -> int:
        return len(self._bytes_by_reservation)

    @property
    def used_bytes(self) -> int:
        return self.reserved_bytes + self.stalled_calls.total_bytes

    def create_cold_controller(self) -> "AdmissionController":
        """Return a separate controller for cold requests, with `COLD_FRACTION` of both limits."""
        return AdmissionController(
            math.ceil(COLD_FRACTION * self.max_requests),
            int(COLD_FRACTION * self.max_bytes),
            f"server at capacity for cold requests, which may use {COLD_FRACTION:.0%} of a limit",
        )

    def reserve(self, size_bytes: int) -> "Reservation":
        """Reserve one request slot and `size_bytes` of capacity.

        Raises `Unavailable` past `max_requests` or `max_bytes`.
        """
        reservation = Reservation(self)
        with self._lock:
            if self.request_count >= self.max_requests:
                raise self._create_capacity_error()
            self._set_size(reservation, size_bytes)
        return reservation

    def resize(self, reservation: "Reservation", size_bytes: int) -> None:
        with self._lock:
            if reservation in self._bytes_by_reservation:
                self._set_size(reservation, size_bytes)

    def release(self, reservation: "Reservation") -> None:
        with self._lock:
            self.reserved_bytes -= self._bytes_by_reservation.pop(reservation, 0)

    def _set_size(self, reservation: "Reservation", size_bytes: int) -> None:
        counted_bytes = min(size_bytes, self._max_counted_bytes)
        previous_bytes = self._bytes_by_reservation.get(reservation, 0)
        total_bytes = self.reserved_bytes - previous_bytes + counted_bytes
        free_bytes, stalled_bytes = self.max_bytes - total_bytes, self.stalled_calls.total_bytes
        if stalled_bytes > free_bytes and not (
            stalled_bytes and self.stalled_calls.evict(free_bytes, counted_bytes)
        ):
            raise self._create_capacity_error()
        self._bytes_by_reservation[reservation] = counted_bytes
        self.reserved_bytes = total_bytes

    def _create_capacity_error(self) -> Unavailable:
        return Unavailable(
            f"{self._rejection_reason}: "
            f"{self.request_count} of {self.max_requests} requests (--max-requests), "
            f"{self.used_bytes >> 20} of {self.max_bytes >> 20} MiB (--max-mb); "
            "retry with backoff"
        )


class Reservation:
    """One request's slot and bytes in an `AdmissionController`."""

    def __init__(self, controller: AdmissionController) -> None:
        self._controller = controller

    def resize(self, size_bytes: int) -> None:
        """Change the reserved size, unless released. Raises `Unavailable` past `max_bytes`."""
        self._controller.resize(self, size_bytes)

    def release(self) -> None:
        """Free the slot and the bytes. Idempotent."""
        self._controller.release(self)
