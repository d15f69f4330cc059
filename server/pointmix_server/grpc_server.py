"""Creates and binds the gRPC servers: the service's port, with reflection, and the health port."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from pointmix_proto import limits
from pointmix_proto.errors import Unauthenticated
from pointmix_proto.wire import codec
from pointmix_proto.wire.metadata import AUTHORIZATION_KEY

from .config import ServerConfig, create_bind_error
from .health import HealthService
from .security import SecurityConfig
from .transfers import TransferMonitor

logger = logging.getLogger("pointmix.server")

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", limits.MAX_REQUEST_BYTES),
    ("grpc.max_send_message_length", limits.MAX_REPLY_BYTES),
    ("grpc.keepalive_time_ms", 60_000),  # frees the reservations of unreachable clients
    ("grpc.http2.max_ping_strikes", 0),  # no limit on how often clients ping
)


class _AuthenticatedReflection(reflection.aio.ReflectionServicer):
    """The standard reflection service, with the bearer token and a deadline on each write."""

    def __init__(self, security: SecurityConfig, transfer_monitor: TransferMonitor) -> None:
        super().__init__([codec.SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME])
        self._security = security
        self._transfer_monitor = transfer_monitor

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> None:  # type: ignore[override]
        try:
            self._security.authenticate(dict(context.invocation_metadata()).get(AUTHORIZATION_KEY))
        except Unauthenticated as error:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        async for response in super().ServerReflectionInfo(requests, context):  # type: ignore[attr-defined]
            with self._transfer_monitor.start_transfer(context.peer(), response.ByteSize()):
                await context.write(response)


def create_grpc_server(
    config: ServerConfig,
    handler: grpc.GenericRpcHandler,
    health_service: HealthService,
    transfer_monitor: TransferMonitor,
) -> tuple[grpc.aio.Server, int]:
    """Return a server that is bound but not started, and its port."""
    options = (
        *_CHANNEL_OPTIONS,
        # Only for workers: otherwise a second server could bind the same port without an error.
        ("grpc.so_reuseport", int(config.workers > 1)),
        # A client resolves the servers' DNS name again only when a connection ends.
        ("grpc.max_connection_age_ms", int(1000 * config.connection_seconds)),
    )
    server = grpc.aio.server(handlers=[handler], options=options)
    health_service.add_to_server(server)
    reflection_servicer = _AuthenticatedReflection(config.security, transfer_monitor)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(reflection_servicer, server)  # type: ignore[no-untyped-call]
    credentials = config.security.create_grpc_credentials()
    return server, _bind_port(server, config.host, config.port, credentials)


@asynccontextmanager
async def serve_health(host: str, port: int, health_service: HealthService) -> AsyncIterator[None]:
    """Serve only the health service, without TLS, for probes that do not support TLS."""
    server = grpc.aio.server(
        options=(("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 1024))
    )
    health_service.add_to_server(server)
    address = f"{host}:{_bind_port(server, host, port, None)}"
    await server.start()
    logger.info("serving health", extra={"fields": {"address": address}})
    try:
        yield
    finally:
        await server.stop(None)


def _bind_port(
    server: grpc.aio.Server, host: str, port: int, credentials: grpc.ServerCredentials | None
) -> int:
    """Bind `server` and return its port, which the system selects if `port` is 0."""
    address = f"{host}:{port}"
    try:
        if credentials:
            return server.add_secure_port(address, credentials)
        return server.add_insecure_port(address)
    except RuntimeError as error:
        raise create_bind_error(host, port) from error
