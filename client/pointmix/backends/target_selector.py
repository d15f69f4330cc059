"""The order in which a call tries the targets of an address list."""

import itertools
import os

# A target that delayed a call is tried last for this multiple of the delay, up to the maximum.
_PENALTY_FACTOR = 10
_MAX_PENALTY_SECONDS = 60.0


class TargetSelector:
    """Round-robin, except that targets which recently stalled a call come last. Thread-safe.

    All times are values of `time.monotonic`.
    """

    def __init__(self, target_count: int) -> None:
        self._call_counter = itertools.count(os.getpid())  # the PID spreads workers over targets
        self._penalty_end_times = [float("-inf")] * target_count

    def select_order(self, now: float) -> list[int]:
        """Return the indices of all targets, in the order for the next call."""
        preferred: list[int] = []
        penalized: list[int] = []
        for index, end_time in enumerate(self._penalty_end_times):
            (penalized if end_time > now else preferred).append(index)
        if not preferred:
            preferred, penalized = penalized, []
        first = next(self._call_counter) % len(preferred)
        return preferred[first:] + preferred[:first] + penalized

    def record_failure(self, index: int, start_time: float, end_time: float) -> None:
        """Penalize a target for a failed attempt. A quick rejection costs it almost nothing."""
        penalty_seconds = min(_PENALTY_FACTOR * (end_time - start_time), _MAX_PENALTY_SECONDS)
        end_times = self._penalty_end_times
        end_times[index] = max(end_times[index], end_time + penalty_seconds)
