"""The server's settings, which are pickled to start worker processes."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput, Unavailable
from pointmix_proto.validation import format_value, validate_float
from pointmix_runtime.bundle import Bundle

from .security import SecurityConfig


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """The flags of `pointmix serve`, which defines their defaults and documents them."""

    host: str
    port: int
    security: SecurityConfig
    bundle: Bundle  # a snapshot, so that a restarted worker does not read the directory
    cache_mb: int
    engine: str
    device: str
    workers: int
    warm: Callable[[], Sequence[Array]] | None  # reads the clouds of `--warm`
    metrics_port: int | None
    health_port: int | None
    max_requests: int
    max_mb: int
    drain_seconds: float
    connection_seconds: float
    transfer_seconds: float
    log_format: str

    def __post_init__(self) -> None:
        self.security.check_host(self.host)
        validate_float("--drain-seconds", self.drain_seconds, 0, 86_400)
        validate_float("--connection-seconds", self.connection_seconds, 0.1, 86_400)
        validate_float("--transfer-seconds", self.transfer_seconds, 1, 86_400)

    @property
    def address_family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET


def parse_listen_address(listen: str) -> tuple[str, int]:
    """Split `--listen` into host and port. An IPv6 host keeps its brackets."""
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise InvalidInput(
            f"--listen must be HOST:PORT, such as 127.0.0.1:50051; got {format_value(listen)}"
        )
    return host, int(port)


def create_bind_error(host: str, port: int) -> Unavailable:
    return Unavailable(
        f"cannot listen on {host}:{port}: the port is in use, or the host is not a local "
        "address; choose another host or port"
    )
