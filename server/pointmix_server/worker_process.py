"""One process of `--workers`: its handle in the supervisor, and its entry point."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import uvloop

from pointmix_proto.errors import MixError
from pointmix_runtime.system.allocator import configure_allocator

from . import logs
from .config import ServerConfig
from .health import HealthService
from .metrics import Metrics
from .server import install_stop_handlers, run_service
from .watchdog import Heartbeat, Watchdog, WatchdogConfig, read_cpu_ticks

_EXIT_SECONDS = 5  # after --drain-seconds; a worker that still runs then is killed
_PR_SET_PDEATHSIG = 1  # an option of prctl(2)


@dataclass(frozen=True)
class WorkerExit:
    """How a worker process ended."""

    pid: int | None
    exit_code: int | None
    was_frozen: bool
    startup_error: str | None  # None if it became ready


class WorkerProcess:
    """Runs one process, and kills it if it freezes or does not stop in time."""

    def __init__(
        self, config: ServerConfig, watchdog_config: WatchdogConfig, is_replacement: bool
    ) -> None:
        self.is_ready = False
        self._drain_seconds = config.drain_seconds
        self._watchdog_config = watchdog_config
        self._heartbeat = Heartbeat()
        context = multiprocessing.get_context("spawn")  # gRPC and CUDA do not survive a fork
        self._receiver, self._sender = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_run_worker, args=(config, self._sender, self._heartbeat, is_replacement)
        )

    async def run(self, on_ready: Callable[[], None]) -> WorkerExit:
        """Start the process, and wait until it exits."""
        with self._receiver:
            with self._sender:
                self._process.start()
            watchdog_task = asyncio.create_task(self._kill_when_frozen())
            await _wait_until_readable(self._receiver.fileno())
            try:
                startup_error = self._receiver.recv()
            except EOFError:
                startup_error = "a worker exited during startup; see its log above for the cause"
        if not startup_error:
            self.is_ready = True
            on_ready()
        await _wait_until_readable(self._process.sentinel)
        self.is_ready = False
        was_frozen = not watchdog_task.cancel()
        self._process.join()
        return WorkerExit(self._process.pid, self._process.exitcode, was_frozen, startup_error)

    def stop(self) -> None:
        """Make the process drain and exit. Does nothing unless it is running."""
        if self._process.is_alive():
            self._process.terminate()
            timeout_seconds = self._drain_seconds + _EXIT_SECONDS
            asyncio.get_running_loop().call_later(timeout_seconds, self._process.kill)

    async def _kill_when_frozen(self) -> None:
        assert self._process.pid
        watchdog = Watchdog(self._watchdog_config)
        while not watchdog.check_frozen(
            self._heartbeat.receive(), read_cpu_ticks(self._process.pid), self.is_ready
        ):
            await asyncio.sleep(self._watchdog_config.check_seconds)
        self._process.kill()


async def _wait_until_readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    readable_event = asyncio.Event()
    loop.add_reader(descriptor, readable_event.set)
    try:
        await readable_event.wait()
    finally:
        loop.remove_reader(descriptor)


def _run_worker(
    config: ServerConfig, sender: Connection, heartbeat: Heartbeat, is_replacement: bool
) -> None:
    """The entry point of a worker process. Sends None when ready, or else the error message."""

    def report_ready(_address: str) -> None:
        with suppress(BrokenPipeError):  # the supervisor has exited
            sender.send(None)

    async def serve_until_stopped() -> None:
        stop_event = install_stop_handlers()
        heartbeat_task = asyncio.create_task(heartbeat.send_forever())
        # Until a replacement is warm, new connections must go to the other workers.
        await run_service(
            config,
            HealthService(),
            Metrics(),
            stop_event,
            report_ready,
            warm_up_before_bind=is_replacement,
        )
        heartbeat_task.cancel()

    logs.configure_logging(config.log_format)
    configure_allocator()
    # If the supervisor dies while this process is stopped, SIGCONT lets the thread below run.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGCONT))
    threading.Thread(
        target=_exit_with_supervisor, args=(config.drain_seconds,), daemon=True
    ).start()
    try:
        uvloop.run(serve_until_stopped())
    except (MixError, OSError) as error:
        sender.send(str(error))


def _exit_with_supervisor(drain_seconds: float) -> None:
    """Wait until the supervisor exits. Then drain, and exit even if the event loop is blocked."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(drain_seconds + _EXIT_SECONDS)
    os._exit(1)
