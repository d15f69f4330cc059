"""Validation of the arguments of `Mixer`, and creation of the backend that they select."""

import os
import re
import sys
from typing import Any

import numpy as np

from pointmix_proto import limits
from pointmix_proto.errors import EngineError, InvalidInput
from pointmix_proto.validation import format_value, validate_int

from .backends.base import Backend
from .backends.connection import Connection, Tls

_TARGET_PATTERN = re.compile(r"unix(-abstract)?:.+|(dns://[^/\s]*/)?[^\s/]+:(?P<port>[0-9]{1,5})")


def validate_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidInput(f"{name} must be True or False, got {format_value(value)}")
    return bool(value)


def create_backend(
    *,
    address: str | None,
    timeout: float,
    token: str | None,
    tls: Tls | None,
    **local_options: Any,
) -> Backend:
    """Return the backend for `address`. `local_options` are those of `_create_local_backend`."""
    if address is None:
        # Valid connection settings are ignored, so that only `address` needs to change.
        Connection("localhost:1", timeout, "" if token is None else token, tls)
        return _create_local_backend(**local_options)

    from .backends.remote import RemoteBackend

    connection = Connection(address, timeout, token, tls)
    for target in connection.targets:
        match = _TARGET_PATTERN.fullmatch(target)
        if not match or not 0 < int(match["port"] or 1) < 2**16:
            raise InvalidInput(
                "address must be 'host:port' with a port from 1 to 65535, a comma-separated list "
                f"of those, or 'dns:///name:port'; got {format_value(target)}"
            )
    for name, value in local_options.items():
        default = "auto" if name in ("engine", "device") else None
        if not isinstance(value, type(default)) or value != default:
            raise InvalidInput(
                f"{name}={format_value(value)} cannot be combined with address, because it is one "
                "of the server settings; pass it to `pointmix serve` instead"
            )
    return RemoteBackend(connection)


def _create_local_backend(
    bundle: Any, cache_mb: int | None, engine: str, device: Any, threads: int | None
) -> Backend:
    # This import comes first, because it reports missing dependencies as `MissingExtra`.
    from .backends.local import LocalBackend  # isort: skip
    from pointmix_runtime.engines.selection import list_candidates

    thread_count = None if threads is None else validate_int("threads", threads, 1, 1024)
    cache_mb = limits.DEFAULT_CACHE_MB if cache_mb is None else cache_mb
    cache_mb = validate_int("cache_mb", cache_mb, 0, 2**30)
    if not isinstance(bundle, str | os.PathLike | None):
        raise InvalidInput(f"bundle must be the path of a directory, got {format_value(bundle)}")
    if isinstance(device, getattr(sys.modules.get("torch"), "device", ())):
        device = str(device)
    if not isinstance(device, str):
        raise InvalidInput(f'device must be a string such as "cuda:0", got {format_value(device)}')
    for device_name in device.split(","):
        try:
            list_candidates(engine, device_name.strip())
        except EngineError as error:
            raise InvalidInput(f"engine and device do not match: {error}") from None
    return LocalBackend(bundle, cache_mb, engine, device, thread_count)
