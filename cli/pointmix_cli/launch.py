"""Running `pointmix serve` as a child process, on loopback."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pointmix_proto.errors import Unavailable

_READY_PREFIX = "listening on "
# These variables configure a server that other hosts connect to. A child that inherited them would
# reject this process's calls, or bind that server's ports.
_EXCLUDED_VARIABLE_PATTERN = re.compile(r"POINTMIX_(TLS_.*|TOKEN_FILE|.*_PORT)")


@dataclass(frozen=True)
class ServerProcess:
    """A running child server, and the HOST:PORT that it listens on."""

    address: str
    process: "subprocess.Popen[str]"


@contextmanager
def launch_server(*arguments: str, **popen_options: Any) -> Iterator[ServerProcess]:
    """Start `pointmix serve` with `arguments`, yield it when ready, and terminate it on exit.

    `popen_options` are passed to `subprocess.Popen`. By default, the server logs to this process's
    standard error. Raises `Unavailable` if the server does not report that it is listening.
    """
    command = [sys.executable, "-P", "-m", "pointmix_cli", "serve", "--listen", "127.0.0.1:0"]
    default_options = {"env": _build_child_environment(), "stdout": subprocess.PIPE, "text": True}
    options: dict[str, Any] = default_options | popen_options
    with subprocess.Popen([*command, *arguments], **options) as process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith(_READY_PREFIX):
                raise Unavailable("the server did not start; see its log above for the cause")
            yield ServerProcess(line.removeprefix(_READY_PREFIX).strip(), process)
        finally:
            process.terminate()


def _build_child_environment() -> dict[str, str]:
    """Return this process's environment without the excluded and the empty POINTMIX variables."""
    return {
        name: value
        for name, value in os.environ.items()
        if not _EXCLUDED_VARIABLE_PATTERN.fullmatch(name)
        and (value or not name.startswith("POINTMIX_"))
    }
