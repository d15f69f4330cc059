"""The gRPC handlers of `MixService`: authenticate, admit, receive, dispatch and report errors."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import grpc

from pointmix_proto.errors import BundleError, InvalidInput, MixError, Unavailable
from pointmix_proto.validation import format_value
from pointmix_proto.wire import codec
from pointmix_proto.wire.metadata import (
    AUTHORIZATION_KEY,
    EXPECTED_IDENTITY_KEY,
    REQUEST_SIZE_KEY,
    format_server_identity,
)
from pointmix_runtime.pipeline import Pipeline

from .admission import Reservation
from .dispatch import Dispatcher
from .jobs import AnalyzeJob, Job, MixJob
from .logs import RejectionLogger
from .metrics import Metrics
from .security import SecurityConfig
from .stream import Stream
from .transfers import TransferMonitor

logger = logging.getLogger("pointmix.server")

type RpcContext = grpc.aio.ServicerContext[bytes, bytes]
type Metadata = dict[str, Any]

_MAX_SIZE_DIGITS = 12  # of a declared request size; bounds the cost of parsing it


class MixService:
    """Accepts requests from `start_accepting` until `drain`.

    Unary calls are handled as streams of one request, which is identical on the wire. A call can
    then be authenticated and admitted before its message is received.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        dispatcher: Dispatcher,
        transfer_monitor: TransferMonitor,
        security: SecurityConfig,
        metrics: Metrics | None,
    ) -> None:
        self._pipeline = pipeline
        self._dispatcher = dispatcher
        self._admission = dispatcher.admission
        self._transfer_monitor = transfer_monitor
        self._security = security
        self._metrics = metrics
        description = pipeline.describe()
        self._encoded_description = codec.encode_description(description)
        self._identity = format_server_identity(description)
        self._unavailable_reason: str | None = "starting"
        self._streams: set[Stream] = set()
        self._rejection_logger = RejectionLogger()

    def start_accepting(self) -> None:
        self._unavailable_reason = None

    def drain(self) -> None:
        """Reject new calls, and end each stream after the requests that it has read."""
        self._unavailable_reason = "stopping"
        for stream in self._streams:
            stream.drain()

    def create_rpc_handler(self) -> grpc.GenericRpcHandler:
        unary_handlers: dict[str, Callable[[RpcContext, Metadata], Awaitable[bytes]]] = {
            "Mix": partial(self._handle_unary, "Mix", MixJob),
            "Analyze": partial(self._handle_unary, "Analyze", AnalyzeJob),
            "Describe": self._handle_describe,
        }
        rpc_handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            method: grpc.stream_unary_rpc_method_handler(partial(self._handle_rpc, method, handler))
            for method, handler in unary_handlers.items()
        }
        rpc_handlers["MixStream"] = grpc.stream_stream_rpc_method_handler(
            partial(self._handle_rpc, "MixStream", self._handle_stream)
        )
        return grpc.method_handlers_generic_handler(codec.SERVICE_NAME, rpc_handlers)

    async def _handle_rpc[Response](
        self,
        method: str,
        handler: Callable[[RpcContext, Metadata], Awaitable[Response]],
        _request_iterator: object,
        context: RpcContext,
    ) -> Response:
        """Check the call's metadata, run `handler`, and convert an exception to a gRPC status."""
        try:
            metadata: Metadata = dict(context.invocation_metadata() or ())
            self._security.authenticate(metadata.get(AUTHORIZATION_KEY))
            self._check_identity(metadata)
            return await handler(context, metadata)
        except asyncio.CancelledError:
            self._count_request(method, "CANCELLED")
            raise
        except MixError as error:
            status, details = error.status, str(error)
            self._rejection_logger.log_rejection(method, status, context.peer(), details)
        except Exception:
            status, details = "INTERNAL", "the request failed; see the server's log"
            logger.exception("a request failed", extra={"fields": {"method": method}})
        self._count_request(method, status)
        # gRPC keeps the exception that `abort` raises. Inside an `except` block, it would chain to
        # the original exception, whose traceback keeps the request in memory.
        await context.abort(grpc.StatusCode[status], details)

    async def _handle_describe(self, context: RpcContext, _: Metadata) -> bytes:
        transfer = self._transfer_monitor.start_transfer(context.peer())
        context.add_done_callback(transfer.finish)  # type: ignore[arg-type]
        await context.read()
        self._count_request("Describe", "OK")
        return self._encoded_description

    async def _handle_unary(
        self, method: str, job_class: type[Job[Any]], context: RpcContext, metadata: Metadata
    ) -> bytes:
        self._check_accepting()
        connection, size_bytes = context.peer(), _parse_declared_size(metadata)
        reservations = ExitStack()
        # The reservations also cover the response, so they last until that has been sent.
        context.add_done_callback(lambda _: reservations.close())  # type: ignore[arg-type]
        try:
            reservation, cold_reservation = self._admit_call(reservations, connection, size_bytes)
            start_transfer = self._transfer_monitor.start_transfer
            with start_transfer(connection, size_bytes, reservations.close) as transfer:
                request_bytes = await context.read()
            if not isinstance(request_bytes, bytes):
                raise InvalidInput(
                    "the call ended without a complete request of at most max_request_bytes"
                )
            if transfer.is_stalled:
                reservation, cold_reservation = self._admit_call(reservations, connection, 0)
            job = job_class(
                self._pipeline, connection, request_bytes, reservation, cold_reservation
            )
            response_bytes = await self._run_job(method, job)
        except MixError:
            reservations.close()  # before the client receives the error and retries
            raise
        transfer = start_transfer(connection, len(response_bytes), reservations.close)
        context.add_done_callback(transfer.finish)  # type: ignore[arg-type]
        return response_bytes

    def _admit_call(
        self, reservations: ExitStack, connection: str, size_bytes: int
    ) -> tuple[Reservation, Reservation | None]:
        """Return a unary call's reservation and its cold one, which `reservations` releases."""
        if cold_reservation := self._dispatcher.reserve_cold_early(connection, size_bytes):
            reservations.callback(cold_reservation.release)
        reservation = self._admission.reserve(size_bytes)
        reservations.callback(reservation.release)
        return reservation, cold_reservation

    async def _handle_stream(self, context: RpcContext, _: Metadata) -> None:
        self._check_accepting()
        connection = context.peer()

        def run_request(request_bytes: bytes, reservation: Reservation) -> Awaitable[bytes]:
            job = MixJob(self._pipeline, connection, request_bytes, reservation)
            return self._run_job("MixStream", job)

        stream = Stream(context, connection, self._admission, self._transfer_monitor, run_request)
        self._streams.add(stream)
        try:
            await stream.run()
        finally:
            self._streams.remove(stream)

    async def _run_job(self, method: str, job: Job[Any]) -> bytes:
        response_bytes = await self._dispatcher.run_job(job)
        if self._metrics:
            self._metrics.record_success(method, job, time.perf_counter() - job.start_time)
        return response_bytes

    def _check_identity(self, metadata: Metadata) -> None:
        expected_identity = metadata.get(EXPECTED_IDENTITY_KEY, self._identity)
        if expected_identity != self._identity:
            raise BundleError(
                f"this replica has version and bundle {self._identity}, "
                f"but the caller expects {format_value(expected_identity)}"
            )

    def _check_accepting(self) -> None:
        if self._unavailable_reason:
            raise Unavailable(f"the server is {self._unavailable_reason}; retry with backoff")

    def _count_request(self, method: str, status: str) -> None:
        if self._metrics:
            self._metrics.count_request(method, status)


def _parse_declared_size(metadata: Metadata) -> int:
    """Return the request size in bytes that the client declared, or 0 if there is no valid one."""
    digits = metadata.get(REQUEST_SIZE_KEY, "")[:_MAX_SIZE_DIGITS]
    return int(digits) if digits.isdecimal() else 0
