"""The lifecycle of a serving process: bind, warm up, serve and drain."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack

from prometheus_client import CollectorRegistry, ProcessCollector

from pointmix_runtime.analysis.cache import AnalysisCache
from pointmix_runtime.engines.base import EngineOptions
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.request_context import RequestContext
from pointmix_runtime.system.allocator import configure_allocator
from pointmix_runtime.warm_up import warm_up

from .admission import AdmissionController
from .compute_slots import ComputeSlots
from .config import ServerConfig
from .connections import raise_descriptor_limit
from .dispatch import Dispatcher
from .grpc_server import create_grpc_server, serve_health
from .hang_monitor import HangMonitor
from .health import HealthService
from .metrics import Metrics
from .metrics_server import serve_metrics
from .preload import preload_cache
from .service import MixService
from .transfers import TransferMonitor

logger = logging.getLogger("pointmix.server")


def install_stop_handlers() -> asyncio.Event:
    """Handle SIGINT and SIGTERM on the running event loop. Return the event that they set."""
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    return stop_event


async def open_monitoring_ports(
    stack: AsyncExitStack, config: ServerConfig, health: HealthService, registry: CollectorRegistry
) -> None:
    """Serve `--metrics-port` and `--health-port`, where configured, until `stack` closes."""
    if config.metrics_port is not None:
        stack.enter_context(serve_metrics(registry, config, config.metrics_port))
    if config.health_port is not None:
        await stack.enter_async_context(serve_health(config.host, config.health_port, health))


async def serve(config: ServerConfig, on_ready: Callable[[str], None]) -> None:
    """Serve in this process until SIGINT or SIGTERM. `on_ready` gets HOST:PORT after warm-up."""
    configure_allocator()
    raise_descriptor_limit()
    health = HealthService()
    metrics = Metrics()
    stop_event = install_stop_handlers()
    ProcessCollector(registry=metrics.registry)
    async with AsyncExitStack() as stack:
        await open_monitoring_ports(stack, config, health, metrics.registry)
        await run_service(config, health, metrics, stop_event, on_ready)


async def run_service(
    config: ServerConfig,
    health: HealthService,
    metrics: Metrics,
    stop_event: asyncio.Event,
    on_ready: Callable[[str], None],
    *,
    warm_up_before_bind: bool = False,
) -> None:
    """Serve `MixService` until `stop_event` is set, then drain.

    By default the port opens before the warm-up, so that clients find a starting server and retry.
    """
    hang_monitor = HangMonitor()
    pipeline = _create_pipeline(config, hang_monitor)
    description = await asyncio.to_thread(pipeline.describe)  # opening an engine can take minutes
    dispatcher = Dispatcher(AdmissionController(config.max_requests, config.max_mb << 20))
    metrics_enabled = config.metrics_port is not None
    transfer_monitor = TransferMonitor(dispatcher.admission.stalled_calls, config.transfer_seconds)
    service = MixService(
        pipeline,
        dispatcher,
        transfer_monitor,
        config.security,
        metrics if metrics_enabled else None,
    )
    if warm_up_before_bind:
        await _warm_up_until_stopped(pipeline, config, stop_event)
    handler = service.create_rpc_handler()
    server, port = create_grpc_server(config, handler, health, transfer_monitor)
    address = f"{config.host}:{port}"
    await server.start()
    async with AsyncExitStack() as stack:
        stack.callback(asyncio.create_task(transfer_monitor.check_transfers_forever(port)).cancel)
        stack.push_async_callback(server.stop, config.drain_seconds)
        if metrics_enabled:
            gauge_task = asyncio.create_task(
                metrics.update_gauges_forever(dispatcher, pipeline.cache)
            )
            stack.callback(gauge_task.cancel)
        if not warm_up_before_bind:
            await _warm_up_until_stopped(pipeline, config, stop_event)
        if not stop_event.is_set():
            # The libraries' objects are never freed, and scanning them would stall requests.
            gc.freeze()
            hang_task = asyncio.create_task(_exit_on_hang(hang_monitor, dispatcher.compute_slots))
            stack.callback(hang_task.cancel)
            service.start_accepting()
            health.set_status(ready=True)
            fields = {
                "address": address,
                "version": description.version,
                "engine": description.engine,
                "bundle": description.bundle,
                "path": pipeline.bundle.path,
            }
            logger.info("ready", extra={"fields": fields})
            on_ready(address)
        await stop_event.wait()
        service.drain()
        health.drain()
        logger.info("draining", extra={"fields": {"requests": dispatcher.admission.request_count}})
    logger.info("stopped")


async def _exit_on_hang(hang_monitor: HangMonitor, compute_slots: ComputeSlots) -> None:
    """End the process if a thread hangs, so that clients fail over and the process is replaced."""
    reason = await hang_monitor.wait_for_hang(compute_slots)
    logger.error("a thread hangs; exiting", extra={"fields": {"reason": reason}})
    os._exit(1)  # a normal exit would wait for that thread


def _create_pipeline(config: ServerConfig, hang_monitor: HangMonitor) -> Pipeline:
    if notice := config.bundle.starter_notice:
        logger.info(notice)
    return Pipeline(
        config.bundle,
        cache=AnalysisCache(config.cache_mb << 20),
        engine=config.engine,
        device=config.device,
        engine_options=EngineOptions(exclusive_process=True, wrap_engine=hang_monitor.wrap_engine),
    )


async def _warm_up_until_stopped(
    pipeline: Pipeline, config: ServerConfig, stop_event: asyncio.Event
) -> None:
    """Compile the kernels and preload the cache. Return early if `stop_event` is set."""
    context = RequestContext()

    def warm_up_and_preload() -> None:
        clouds = config.warm() if config.warm else None
        logger.info("warming up; the first start after an install also compiles the kernels")
        warm_up(pipeline)
        if clouds is not None:
            preload_cache(pipeline, clouds, context)

    warm_up_task = asyncio.create_task(asyncio.to_thread(warm_up_and_preload))
    stop_task = asyncio.create_task(stop_event.wait())
    await asyncio.wait([warm_up_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
    context.cancel()
    stop_task.cancel()
    if warm_up_task.done():
        warm_up_task.result()  # raises the warm-up's exception, if any
    else:
        warm_up_task.cancel()
