"""The standard gRPC health service."""

import asyncio
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from pointmix_proto.wire import codec

_WRITE_TIMEOUT_SECONDS = 10


class HealthService(health_pb2_grpc.HealthServicer):
    """Reports readiness. The name `liveness` is `SERVING` for as long as the process responds.

    The servicer of `grpc_health` writes to a watcher while it holds a lock, so one watcher that
    does not read would block the others, and the status change that starts a drain.
    """

    def __init__(self) -> None:
        self._is_ready = False
        self._is_stopping = False
        self._change_event = asyncio.Event()  # replaced after each change

    def add_to_server(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self, server)

    def set_status(self, *, ready: bool) -> None:
        self._is_ready = ready and not self._is_stopping
        self._change_event.set()
        self._change_event = asyncio.Event()

    def drain(self) -> None:
        """Report not ready from now on, and end the `Watch` calls, which would delay the exit."""
        self._is_stopping = True
        self.set_status(ready=False)

    async def Check(self, request: HealthCheckRequest, context: Any) -> HealthCheckResponse:
        response = self._build_response(request.service)
        if response.status == response.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND)
        return response

    async def Watch(self, request: HealthCheckRequest, context: Any) -> None:
        last_response = None
        with suppress(TimeoutError):
            while True:
                if (response := self._build_response(request.service)) != last_response:
                    await asyncio.wait_for(context.write(response), _WRITE_TIMEOUT_SECONDS)
                    last_response = response
                elif self._is_stopping:
                    break
                else:
                    await self._change_event.wait()
        await context.abort(grpc.StatusCode.UNAVAILABLE, "the watch has ended; retry with backoff")

    def _build_response(self, service_name: str) -> HealthCheckResponse:
        if service_name not in ("liveness", "", codec.SERVICE_NAME):
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        is_serving = self._is_ready or service_name == "liveness"
        return HealthCheckResponse(status="SERVING" if is_serving else "NOT_SERVING")
