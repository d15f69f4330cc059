"""The TCP connections that gRPC has accepted in this process."""

import os
import resource
import socket
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from urllib.parse import unquote


def raise_descriptor_limit() -> None:
    """Raise the soft limit on open files, often 1,024, which idle connections could exhaust."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS rejects an unlimited soft limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def close_connections(peers: Collection[str], local_port: int) -> None:
    """Shut down the connections to `local_port` from `peers`, which are `context.peer()` values.

    `grpc.aio` cannot reset one call from the server: a status waits behind the unread message,
    and so does the release of its memory. When a connection ends, gRPC cancels all of its calls.
    """
    peer_addresses = set(map(_parse_peer, peers))
    for path in Path("/dev/fd").iterdir():
        with suppress(OSError), _duplicate_socket(int(path.name)) as connection:
            if connection.family not in (socket.AF_INET, socket.AF_INET6):
                continue
            host, port, *_ = connection.getpeername()
            is_accepted = connection.getsockname()[1] == local_port
            if is_accepted and (_parse_host(host), port) in peer_addresses:
                connection.shutdown(socket.SHUT_RDWR)


def _duplicate_socket(descriptor: int) -> socket.socket:
    """Return a socket that stays valid if gRPC closes `descriptor`, or raise `OSError`."""
    duplicate = os.dup(descriptor)
    try:
        return socket.socket(fileno=duplicate)
    except OSError:
        os.close(duplicate)
        raise


def _parse_peer(peer: str) -> tuple[IPv4Address | IPv6Address, int]:
    """Return the host and port of a gRPC peer, such as "ipv6:%5B::1%5D:40000"."""
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return _parse_host(host.strip("[]")), int(port)


def _parse_host(host: str) -> IPv4Address | IPv6Address:
    """Return the address without its zone. gRPC accepts IPv4 clients on IPv6 sockets."""
    address = ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
