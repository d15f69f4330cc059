"""The state of one request that its caller and the pipeline share."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from pointmix_proto.batch import Usage


@dataclass
class RequestContext:
    """Counters, cancellation and a hook for one pipeline call.

    Attributes:
        usage: The counters and timings that the pipeline adds to.
        cancelled: Whether `cancel` has been called.
        on_cache_miss: Returns a context manager in which the call's thread waits for a network. It
            is entered once for each lookup with misses, and may raise to reject the request.
        on_cancel: Called by `cancel`. The scheduler sets it to wake the call's thread.
    """

    usage: Usage = field(default_factory=Usage)
    cancelled: bool = False
    on_cache_miss: Callable[[], AbstractContextManager[object]] = nullcontext
    on_cancel: Callable[[], None] | None = None

    def cancel(self) -> None:
        """Make the call raise `CancelledError` soon. It may be called from any thread."""
        self.cancelled = True
        if self.on_cancel:
            self.on_cancel()

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if `cancelled` is set. Call it before each expensive stage."""
        if self.cancelled:
            raise CancelledError
