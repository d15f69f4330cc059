"""Supervises several serving processes on one port. The kernel assigns each connection to one."""

import asyncio
import logging
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from prometheus_client import CollectorRegistry, multiprocess

from pointmix_proto.errors import InvalidInput, Unavailable
from pointmix_runtime.system.atomic_write import create_temporary_directory

from .config import ServerConfig, create_bind_error
from .connections import raise_descriptor_limit
from .health import HealthService
from .preload import share_clouds
from .server import install_stop_handlers, open_monitoring_ports
from .watchdog import WatchdogConfig
from .worker_process import WorkerExit, WorkerProcess

logger = logging.getLogger("pointmix.server")

# The delay before each consecutive restart. The last one repeats.
RESTART_DELAYS_SECONDS = (0, 1, 2, 4, 8, 16, 30)
_STABLE_SECONDS = 60  # a worker that was ready and ran this long resets the delay


async def supervise_workers(config: ServerConfig, on_ready: Callable[[str], None]) -> None:
    """Keep `config.workers` processes serving until SIGINT or SIGTERM. See `WorkerPool`."""
    if sys.platform != "linux":
        raise InvalidInput("--workers needs Linux; start several servers and list them all instead")
    raise_descriptor_limit()
    health = HealthService()
    registry = CollectorRegistry()
    stop_event = install_stop_handlers()
    async with AsyncExitStack() as stack:
        reserved_socket = stack.enter_context(_reserve_port(config))
        config = replace(config, port=reserved_socket.getsockname()[1])
        if config.metrics_port is not None:
            metrics_directory = stack.enter_context(
                create_temporary_directory(Path(tempfile.gettempdir()))
            )
            # Each worker writes its metrics to files there, and the collector adds them up.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(metrics_directory)
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        await open_monitoring_ports(stack, config, health, registry)
        if read_clouds := config.warm:  # once, so that no replacement depends on the files
            cache_bytes = config.cache_mb << 20
            clouds = await asyncio.to_thread(lambda: share_clouds(read_clouds(), cache_bytes))
            config = replace(config, warm=clouds.get_arrays)
        await WorkerPool(config, health, stop_event, on_ready).run()


def _reserve_port(config: ServerConfig) -> socket.socket:
    """Check that the port is free, and return a bound socket that reserves it for the workers."""
    host = config.host.strip("[]")
    try:
        with socket.create_server(
            (host, config.port), family=config.address_family
        ) as probe_socket:
            port = probe_socket.getsockname()[1]
    except OSError as error:
        raise create_bind_error(config.host, config.port) from error
    reserved_socket = socket.socket(config.address_family)
    reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    reserved_socket.bind((host, port))
    return reserved_socket


class WorkerPool:
    """Replaces each worker that exits or freezes, with exponential backoff.

    It reports ready once all workers have started, and from then on while any of them is ready.
    """

    def __init__(
        self,
        config: ServerConfig,
        health: HealthService,
        stop_event: asyncio.Event,
        on_ready: Callable[[str], None],
    ) -> None:
        self._config = config
        self._health = health
        self._stop_event = stop_event
        self._on_ready = on_ready
        self._workers: set[WorkerProcess] = set()
        self._has_started = False

    async def run(self) -> None:
        """Run the workers until `stop_event` is set, then wait until they have drained.

        Raises:
            Unavailable: A worker fails to start before the server has been ready. Or later, one
                still fails to start at the longest restart delay, and no other is ready.
        """
        tasks = [
            asyncio.create_task(self._run_with_restarts()) for _ in range(self._config.workers)
        ]
        await self._stop_event.wait()
        self._health.drain()
        for worker in self._workers:
            worker.stop()
        for error in await asyncio.gather(*tasks, return_exceptions=True):
            if error:
                raise error

    @property
    def _ready_count(self) -> int:
        return sum(worker.is_ready for worker in self._workers)

    async def _run_with_restarts(self) -> None:
        restart_count = 0
        try:
            while not self._stop_event.is_set():
                start_time = time.monotonic()
                worker_exit = await self._run_worker()
                if self._stop_event.is_set():
                    return
                if (
                    not worker_exit.startup_error
                    and time.monotonic() > start_time + _STABLE_SECONDS
                ):
                    restart_count = 0
                await self._wait_before_restart(worker_exit, restart_count)
                restart_count += 1
        finally:
            self._stop_event.set()

    async def _run_worker(self) -> WorkerExit:
        worker = WorkerProcess(self._config, WatchdogConfig(), is_replacement=self._has_started)
        self._workers.add(worker)
        try:
            worker_exit = await worker.run(self._update_readiness)
        except OSError as error:  # the system is out of memory or processes
            return WorkerExit(None, None, False, f"cannot start a worker: {error}")
        finally:
            self._workers.remove(worker)
        self._update_readiness()
        if self._config.metrics_port is not None:
            multiprocess.mark_process_dead(worker_exit.pid)  # type: ignore[no-untyped-call]
        return worker_exit

    async def _wait_before_restart(self, worker_exit: WorkerExit, restart_count: int) -> None:
        """Log the exit and back off. Raises `Unavailable` if the server must stop instead."""
        last_index = len(RESTART_DELAYS_SECONDS) - 1
        is_initial_failure = not self._has_started and not worker_exit.was_frozen
        is_unrecoverable = restart_count >= last_index and not self._ready_count
        if worker_exit.startup_error and (is_initial_failure or is_unrecoverable):
            raise Unavailable(worker_exit.startup_error)
        delay_seconds = RESTART_DELAYS_SECONDS[min(restart_count, last_index)]
        fields = {
            "worker": worker_exit.pid,
            "exit_code": worker_exit.exit_code,
            "frozen": worker_exit.was_frozen,
            "startup_error": worker_exit.startup_error,
            "delay_seconds": delay_seconds,
        }
        logger.error("a worker exited; starting a replacement", extra={"fields": fields})
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_event.wait(), delay_seconds)

    def _update_readiness(self) -> None:
        if self._has_started:
            self._health.set_status(ready=self._ready_count > 0)
        elif self._ready_count == self._config.workers and not self._stop_event.is_set():
            self._has_started = True
            self._health.set_status(ready=True)
            self._on_ready(f"{self._config.host}:{self._config.port}")
