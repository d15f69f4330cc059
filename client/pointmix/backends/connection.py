"""Connection settings: server addresses, TLS, the bearer token and gRPC channel options."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pointmix_proto import limits
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value, validate_float
from pointmix_proto.wire.metadata import (
    AUTHORIZATION_KEY,
    TOKEN_VARIABLE,
    is_loopback,
    validate_token,
)

if TYPE_CHECKING:
    import grpc

_CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", limits.MAX_REQUEST_BYTES),
    ("grpc.max_receive_message_length", limits.MAX_REPLY_BYTES),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_http_proxy", 0),  # `http_proxy` would apply even to loopback addresses
    ("grpc.use_local_subchannel_pool", 1),  # a forked worker must not share its parent's sockets
    ("grpc.enable_retries", 0),  # built-in retries silently stop above 256 KiB, less than a batch
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),  # the set of replicas changes
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.http2.max_pings_without_data", 0),
)

# A host that freezes or loses power does not close its connections. Keepalive pings detect that,
# and the call fails over. gRPC's own threads answer them, so a slow or overloaded server passes,
# keeps the call for its whole timeout, and no request is sent twice.
_MIN_PING_TIMEOUT_MS = 150  # above ordinary round-trip and scheduling delays
_MAX_PING_TIMEOUT_MS = 20_000
_MAX_CONNECT_TIMEOUT_MS = 2000
_MAX_ATTEMPTS_PER_TIMEOUT = 4
# gRPC sends no ping for 1 s after another, unless data arrives. With a shorter `timeout` than this,
# the pings of its bandwidth-delay product (BDP) probe would delay the keepalive ping too long.
_MIN_BDP_PROBE_TIMEOUT_SECONDS = 4


@dataclass(frozen=True)
class Tls:
    """The TLS configuration of a `Mixer` that connects to a server.

    The files are checked on construction, and read again whenever a process opens its channels.

    Args:
        ca: The path of a PEM file with the certificate authorities that may sign the server's
            certificate. Default: None, which uses gRPC's default root certificates.
        cert: For mutual TLS, the path of a PEM file with the client's certificate chain.
            Default: None.
        key: For mutual TLS, the path of a PEM file with the client's private key. Default: None.

    Raises:
        InvalidInput: Only one of `cert` and `key` is set, or a file is unreadable or is not PEM.

    Example:
        >>> mixer = Mixer(PatchMix(), num_classes=40, address="gpu-a:50051", tls=Tls(ca="ca.pem"))
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidInput("Tls needs both cert and key, or neither")
        self.read()

    def read(self) -> list[bytes | None]:
        """Read the PEM files.

        Returns:
            The contents of `ca`, `key` and `cert`, with None for each that is not set. That is
            the argument order of `grpc.ssl_channel_credentials`.

        Raises:
            InvalidInput: A file is unreadable or is not PEM.
        """
        return [_read_pem(name, getattr(self, name)) for name in ("ca", "key", "cert")]


def _read_pem(name: str, path: str | os.PathLike[str] | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = Path(path).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        # The message omits the value, which may be the private key instead of its path.
        reason = getattr(error, "strerror", "it is not a path")
        raise InvalidInput(f"Tls.{name} must be the path of a PEM file: {reason}") from None
    if b"-----BEGIN " not in content:
        raise InvalidInput(f"Tls.{name} must be a PEM file, but {path} has no BEGIN line")
    return content


def _is_local_target(target: str) -> bool:
    """Return whether a gRPC target is a Unix socket or a loopback address."""
    host = re.sub(r"^(dns:///|ipv4:|ipv6:)|:\d+$", "", target)
    return target.startswith("unix:") or is_loopback(host)


def _is_single_address(target: str) -> bool:
    """Return whether a gRPC target is local or an IP address. A DNS name may have many replicas."""
    ip_pattern = r"(dns:///|ipv4:|ipv6:)?([\d.]+|\[.*\]):\d+"
    return _is_local_target(target) or re.fullmatch(ip_pattern, target) is not None


@dataclass(frozen=True)
class Connection:
    """The validated `address`, `timeout` (in seconds), `token` and `tls` arguments of `Mixer`.

    A `token` of None is replaced with the value of `POINTMIX_TOKEN`. An empty token is not sent.
    """

    address: str
    timeout: float = 120.0
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "timeout", validate_float("timeout", self.timeout, 0.001, 86_400))
        if (
            not isinstance(self.address, str)
            or not all(self.targets)
            or self.address.startswith(("http://", "https://"))
        ):
            raise InvalidInput(
                "address must be 'host:port', a comma-separated list of those, or "
                f"'dns:///name:port'; got {format_value(self.address)}"
            )
        if not isinstance(self.tls, Tls | None):
            raise InvalidInput(
                f"tls must be Tls() or Tls(ca='ca.pem'), got a {type(self.tls).__name__}"
            )
        token = os.environ.get(TOKEN_VARIABLE, "") if self.token is None else self.token
        is_empty = isinstance(token, str) and not token
        object.__setattr__(self, "token", "" if is_empty else validate_token(token))
        exposed_targets = [target for target in self.targets if not _is_local_target(target)]
        if self.token and exposed_targets and not self.tls:
            raise InvalidInput(
                f"the token would be sent unencrypted to {exposed_targets[0]}; "
                f"pass tls=Tls(ca=...), or send no token (token='', or unset {TOKEN_VARIABLE})"
            )

    @property
    def targets(self) -> list[str]:
        """The gRPC targets in `address`."""
        return [target.strip() for target in self.address.split(",")]

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The gRPC metadata for every call: the bearer token, if there is one."""
        return ((AUTHORIZATION_KEY, f"Bearer {self.token}"),) if self.token else ()

    @property
    def channel_options(self) -> tuple[tuple[str, int | str], ...]:
        """The gRPC options, with which a frozen replica is detected in a fraction of `timeout`.

        Each replica, up to `_MAX_ATTEMPTS_PER_TIMEOUT`, gets an equal part of the timeout. Half of
        it is for the ping's response, and half for the two keepalive intervals that gRPC may wait
        before it sends the ping.
        """
        targets = self.targets
        attempt_count = _MAX_ATTEMPTS_PER_TIMEOUT
        if all(map(_is_single_address, targets)):
            attempt_count = min(len(targets), attempt_count)
        ping_timeout_ms = _MAX_PING_TIMEOUT_MS  # one server: abandoning an attempt gains nothing
        if attempt_count > 1:
            ping_timeout_ms = min(int(1000 * self.timeout / (2 * attempt_count)), ping_timeout_ms)
            ping_timeout_ms = max(ping_timeout_ms, _MIN_PING_TIMEOUT_MS)
        has_bdp_probe = attempt_count == 1 or self.timeout >= _MIN_BDP_PROBE_TIMEOUT_SECONDS
        # Within one target, gRPC uses only connected replicas, so no call waits for a frozen one.
        connect_timeout_ms = 2 * ping_timeout_ms if len(targets) > 1 else _MAX_CONNECT_TIMEOUT_MS
        return (
            *_CHANNEL_OPTIONS,
            ("grpc.keepalive_time_ms", ping_timeout_ms // 2),
            ("grpc.keepalive_timeout_ms", ping_timeout_ms),
            ("grpc.http2.ping_timeout_ms", ping_timeout_ms),  # gRPC needs both timeouts
            ("grpc.http2.bdp_probe", int(has_bdp_probe)),
            # Despite its name, this is the connect timeout.
            ("grpc.min_reconnect_backoff_ms", min(connect_timeout_ms, _MAX_CONNECT_TIMEOUT_MS)),
        )

    def open_channels(self) -> "list[grpc.Channel]":
        """Return a new channel for each target."""
        import grpc

        options = self.channel_options
        if self.tls is None:
            return [grpc.insecure_channel(target, options) for target in self.targets]
        credentials = grpc.ssl_channel_credentials(*self.tls.read())
        return [grpc.secure_channel(target, credentials, options) for target in self.targets]
