"""Detects a frozen worker process from its supervisor."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from pointmix_proto.shared_memory import SharedMemory

_HEARTBEAT_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class WatchdogConfig:
    """How long a worker may send no heartbeat, as numbers of consecutive checks.

    They are not clock times. If the whole container is paused, the checks pause too, and so the
    pause does not count against any worker.
    """

    check_seconds: float = 1.0
    max_idle_checks: int = 10  # while it uses no CPU time: it is stopped or deadlocked
    max_busy_checks: int = 40  # while it does: a call holds the GIL or blocks the event loop
    max_startup_checks: int = 600  # likewise before it is ready, when it loads the engines


class Heartbeat:
    """A flag in shared memory. Unlike a pipe, it cannot fill up while the supervisor is stopped."""

    def __init__(self) -> None:
        self._memory = SharedMemory(1)

    async def send_forever(self) -> None:
        """Set the flag periodically from the worker's event loop, until cancelled."""
        while True:
            self._memory.buffer[0] = 1
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    def receive(self) -> bool:
        """Clear the flag, and return whether it was set."""
        was_set = bool(self._memory.buffer[0])
        self._memory.buffer[0] = 0
        return was_set


class Watchdog:
    """Counts the checks since a worker's last heartbeat."""

    def __init__(self, config: WatchdogConfig) -> None:
        self._config = config
        self._missed_count = 0
        self._idle_count = 0
        self._cpu_ticks = 0

    def check_frozen(self, has_heartbeat: bool, cpu_ticks: int, is_ready: bool) -> bool:
        """Record one check, and return whether the worker is frozen."""
        is_idle = not has_heartbeat and cpu_ticks == self._cpu_ticks
        self._cpu_ticks = cpu_ticks
        self._missed_count = 0 if has_heartbeat else self._missed_count + 1
        self._idle_count = self._idle_count + 1 if is_idle else 0
        config = self._config
        max_missed_count = config.max_busy_checks if is_ready else config.max_startup_checks
        return self._idle_count >= config.max_idle_checks or self._missed_count >= max_missed_count


def read_cpu_ticks(pid: int) -> int:
    """Return the user and system time of all threads of a process, or 0 if it has been reaped."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    user_ticks, system_ticks = stat.rpartition(b")")[2].split()[11:13]  # see proc_pid_stat(5)
    return int(user_ticks) + int(system_ticks)
