"""The HTTP server for Prometheus scrapes (`--metrics-port`)."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from pointmix_proto.errors import Unauthenticated
from pointmix_proto.wire.metadata import AUTHORIZATION_KEY

from .config import ServerConfig, create_bind_error

logger = logging.getLogger("pointmix.server")

_SCRAPE_TIMEOUT_SECONDS = 10  # from accepting a connection to closing it
_MAX_CONNECTIONS = 64  # each has a thread
_POLL_SECONDS = 0.1


class _MetricsServer(ThreadingHTTPServer):
    """Closes a connection at its deadline, and the oldest one beyond `_MAX_CONNECTIONS`."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self, config: ServerConfig, port: int, handler: type[MetricsHandler]) -> None:
        self.address_family = config.address_family
        self._deadlines: dict[socket.socket, float] = {}  # by open connection, oldest first
        self._lock = threading.Lock()
        super().__init__((config.host.strip("[]"), port), handler)

    def server_bind(self) -> None:  # omits the base class's reverse DNS lookup
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._deadlines[request] = time.monotonic() + _SCRAPE_TIMEOUT_SECONDS
        self.service_actions()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._deadlines.pop(request, None)
        super().shutdown_request(request)

    def service_actions(self) -> None:  # also called after each poll
        with self._lock:
            for connection, deadline in list(self._deadlines.items()):
                if len(self._deadlines) <= _MAX_CONNECTIONS and time.monotonic() < deadline:
                    break
                del self._deadlines[connection]
                # `SSLSocket.shutdown` would discard the TLS state that another thread is using.
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def handle_error(self, *_: object) -> None:
        logger.debug("a scrape failed", exc_info=True)


@contextmanager
def serve_metrics(
    metrics_registry: CollectorRegistry, config: ServerConfig, port: int
) -> Iterator[None]:
    """Serve metrics on the service's host, with the same TLS, client certificates and token."""

    class AuthenticatingHandler(MetricsHandler):
        registry = metrics_registry

        def do_GET(self) -> None:
            try:
                config.security.authenticate(self.headers.get(AUTHORIZATION_KEY))
            except Unauthenticated:
                self.send_error(HTTPStatus.UNAUTHORIZED)
            else:
                super().do_GET()

    try:
        server = _MetricsServer(config, port, AuthenticatingHandler)
    except OSError as error:
        raise create_bind_error(config.host, port) from error
    with server:
        if ssl_context := config.security.create_ssl_context():
            # The handshake runs on each connection's thread, so a silent peer blocks no other.
            server.socket = ssl_context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        address = f"{config.host}:{server.socket.getsockname()[1]}"
        logger.info("serving metrics", extra={"fields": {"address": address}})
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
