"""Blocking gRPC calls on serialized messages, without retries, so that every failure counts."""

from collections.abc import Iterator
from queue import SimpleQueue

import grpc

from pointmix.backends.connection import Connection
from pointmix_proto.wire.metadata import REQUEST_SIZE_KEY

from .responses import InvalidResponse


class UnaryTransport:
    """Sends each request as a unary call to `method`."""

    def __init__(self, connection: Connection, channel: grpc.Channel, method: str) -> None:
        self._timeout_seconds = connection.timeout
        self._metadata = connection.metadata
        self._call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)

    def __call__(self, request: bytes) -> bytes:
        metadata = *self._metadata, (REQUEST_SIZE_KEY, str(len(request)))
        return self._call(request, timeout=self._timeout_seconds, metadata=metadata)

    def close(self) -> None:
        pass


class StreamTransport:
    """Sends requests one at a time over the stream variant of `method`.

    After a failure, the next request opens a new stream. The deadline of a stream is
    `duration_seconds` plus the connection's timeout.
    """

    def __init__(
        self, connection: Connection, channel: grpc.Channel, method: str, duration_seconds: float
    ) -> None:
        self._timeout_seconds = duration_seconds + connection.timeout
        self._metadata = connection.metadata
        self._call: grpc.StreamStreamMultiCallable[bytes, bytes]
        self._call = channel.stream_stream(f"{method}Stream")
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._responses: Iterator[bytes] | None = None

    def __call__(self, request: bytes) -> bytes:
        self._requests.put(request)
        if self._responses is None:
            self._responses = self._call(
                iter(self._requests.get, None),
                timeout=self._timeout_seconds,
                metadata=self._metadata,
            )
        try:
            return next(self._responses)
        except StopIteration:
            self.close()
            raise InvalidResponse("the stream ended without a response") from None
        except grpc.RpcError:
            self.close()
            raise

    def close(self) -> None:
        self._requests.put(None)
        self._requests, self._responses = SimpleQueue(), None
