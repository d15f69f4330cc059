"""The exceptions that pointmix raises.

Each takes a message as its only argument, so that it survives pickling and a DataLoader's
re-raising. Its `status` attribute names the gRPC status code with which a server sends it.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class MixError(Exception):
    """Base class of all pointmix errors.

    Every subclass also derives from the closest built-in exception, and keeps its type when it is
    pickled or re-raised from a DataLoader worker.

    Attributes:
        status: Name of the gRPC status code with which a server sends the error. It is
            `"INTERNAL"` unless the subclass documents another.
    """

    status = "INTERNAL"


class InvalidInput(MixError, ValueError):
    """A batch, recipe or setting is invalid or exceeds a limit. Retrying cannot succeed.

    It is also a `ValueError`. Its gRPC status is `INVALID_ARGUMENT`.
    """

    status = "INVALID_ARGUMENT"


class BundleError(MixError, ValueError):
    """A bundle or checkpoint is missing, corrupt or in an unsupported format.

    A remote mixer also raises it if a replica's version or bundle differs from that of the first
    server that responded. It is also a `ValueError`. Its gRPC status is `FAILED_PRECONDITION`.
    """

    status = "FAILED_PRECONDITION"


class Unauthenticated(MixError, PermissionError):
    """The server requires a bearer token, and the call's token is missing or wrong.

    It is also a `PermissionError`. Its gRPC status is `UNAUTHENTICATED`.
    """

    status = "UNAUTHENTICATED"


class EngineError(MixError, RuntimeError):
    """The requested inference engine or device is unavailable, or failed to run a network.

    It is also a `RuntimeError`.
    """


class Unavailable(MixError, ConnectionError):
    """Every server is unreachable, at capacity, starting or stopping. Retrying may succeed.

    It is also a `ConnectionError`. Its gRPC status is `UNAVAILABLE`.
    """

    status = "UNAVAILABLE"


class DeadlineExceeded(MixError, TimeoutError):
    """A call did not complete within its `timeout`.

    It is also a `TimeoutError`. Its gRPC status is `DEADLINE_EXCEEDED`.
    """

    status = "DEADLINE_EXCEEDED"


class MissingExtra(MixError, ImportError):
    """An optional dependency is not installed. The message gives the `pip install` command.

    It is also an `ImportError`.
    """


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to a `MissingExtra` with an install command.

    `extra` is the pip extra to install, and `purpose` names the feature that needs it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{purpose} needs the package {error.name!r}: pip install 'pointmix[{extra}]' "
            f"(in a checkout: pip install '.[{extra}]')"
        ) from error
