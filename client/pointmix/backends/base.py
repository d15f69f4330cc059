"""The interface between a mixer and its backend."""

import threading
from contextvars import ContextVar
from typing import Protocol

from pointmix_proto.batch import AnalyzeResponse, Clouds, Description, MixRequest, MixResponse

# An event that is set when the results of this thread's calls are no longer needed. A backend then
# stops retrying. Only the threads of a `PrefetchingIterable` have one.
CANCEL_EVENT: ContextVar[threading.Event] = ContextVar("cancel_event")


class Backend(Protocol):
    """Executes requests. It is thread-safe and picklable, and reopens on use after `close`."""

    def mix(self, request: MixRequest) -> MixResponse: ...

    def analyze(self, clouds: Clouds) -> AnalyzeResponse: ...

    def describe(self) -> Description: ...

    def close(self) -> None: ...
