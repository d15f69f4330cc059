"""A `MixStream` call: requests are read ahead, then admitted and run one at a time, in order."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc

from pointmix_proto.errors import Unavailable

from .admission import AdmissionController, Reservation
from .transfers import Transfer, TransferMonitor

# Requests that have been read and whose responses have not been written. A client can send this
# many before it reads a response without blocking on flow control.
MAX_PENDING_REQUESTS = 4


class Stream:
    """Holds at most one reservation, so it is never rejected because of its own read-ahead."""

    def __init__(
        self,
        context: "grpc.aio.ServicerContext[bytes, bytes]",
        connection: str,
        admission: AdmissionController,
        transfer_monitor: TransferMonitor,
        run_request: Callable[[bytes, Reservation], Awaitable[bytes]],
    ) -> None:
        self._context = context
        self._connection = connection
        self._admission = admission
        self._transfer_monitor = transfer_monitor
        self._last_transfer: Transfer | None = None
        self._pending_bytes = 0  # of the requests that have been read and have no response written
        self._run_request = run_request
        self._requests: asyncio.Queue[bytes | None] = asyncio.Queue()  # None: the reader has ended
        self._pending_slots = asyncio.Semaphore(MAX_PENDING_REQUESTS)
        self._reader_task = asyncio.create_task(self._read_requests())
        self._reader_task.add_done_callback(lambda _: self._requests.put_nowait(None))

    def drain(self) -> None:
        """Stop reading. `run` responds to the requests already read, then raises `Unavailable`."""
        self._reader_task.cancel()

    async def run(self) -> None:
        """Respond to each request, until the client stops sending or a request fails."""
        try:
            while (request_bytes := await self._requests.get()) is not None:
                await self._respond(request_bytes)
                self._pending_bytes -= len(request_bytes)
                del request_bytes  # an idle stream holds no request
                self._pending_slots.release()
            if self._reader_task.cancelled():
                raise Unavailable("the server is stopping; retry the requests without a response")
            self._reader_task.result()
        except grpc.aio.InternalError:  # gRPC raises this when the client has disconnected
            raise asyncio.CancelledError from None
        finally:
            self._discard_pending_requests()

    async def _read_requests(self) -> None:
        while True:
            await self._pending_slots.acquire()
            request_bytes = await self._context.read()
            if not isinstance(request_bytes, bytes):  # EOF
                return
            self._requests.put_nowait(request_bytes)
            self._pending_bytes += len(request_bytes)
            if self._last_transfer:
                self._last_transfer.size_bytes += len(request_bytes)
            del request_bytes  # an idle stream holds no request

    async def _respond(self, request_bytes: bytes) -> None:
        reservation = self._admission.reserve(len(request_bytes))
        try:
            response_bytes = await self._run_request(request_bytes, reservation)
            with self._transfer_monitor.start_transfer(
                self._connection, len(response_bytes) + self._pending_bytes, reservation.release
            ) as self._last_transfer:
                await self._context.write(response_bytes)
        finally:
            reservation.release()

    def _discard_pending_requests(self) -> None:
        if not self._reader_task.done():
            self._reader_task.cancel()
        elif not self._reader_task.cancelled():
            self._reader_task.exception()  # otherwise asyncio logs it as never retrieved
        while not self._requests.empty():
            self._requests.get_nowait()
