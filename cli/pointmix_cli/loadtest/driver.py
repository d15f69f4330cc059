"""Generation of one load level from one process, with one thread per call in flight."""

import itertools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from typing import Self

import grpc
import numpy as np

from pointmix.backends.connection import Connection
from pointmix_proto.arrays import Array

from .responses import InvalidResponse
from .traffic import EncodedRequest, TrafficGenerator
from .transport import StreamTransport, UnaryTransport

# Error statuses that are reported along with the gRPC status names.
WRONG_REPLY_STATUS = "WRONG_REPLY"
UNSENT_STATUS = "UNSENT"

# The record of one successful call. The three times are in seconds since the start of the level.
CALL_DTYPE = np.dtype(
    [
        ("scheduled_time", np.float64),
        ("send_time", np.float64),
        ("receive_time", np.float64),
        ("queue_seconds", np.float64),
        ("network_seconds", np.float64),
        ("mix_seconds", np.float64),
        ("cloud_count", np.int64),
        ("cache_hits", np.int64),
        ("cache_misses", np.int64),
        ("is_cold", np.bool_),
    ]
)
_MAX_CHANNEL_COUNT = 16  # per target and process; further threads share these channels
_CONNECT_TIMEOUT_SECONDS = 3.0
_BACKOFF_SECONDS = 0.01  # the pause of a closed-loop thread after a failed call
_GRACE_SECONDS = 0.5  # overdue calls are still sent for this long after the end of a level


@dataclass(frozen=True)
class LoadLevel:
    """One level of a load test.

    Without `calls_per_second`, `concurrency` calls are always in flight (closed loop). With it,
    calls are scheduled at that rate (open loop), and at most `concurrency` are in flight.
    """

    duration_seconds: float
    concurrency: int
    calls_per_second: float | None = None


@dataclass(frozen=True)
class LoadConfig:
    """The servers and the traffic, which all levels of a load test share."""

    connection: Connection
    traffic: TrafficGenerator
    use_stream: bool = False


@dataclass
class LoadResult:
    """The successful calls and the errors of one level."""

    calls: Array = field(default_factory=lambda: np.empty(0, CALL_DTYPE))
    error_counts: Counter[str] = field(default_factory=Counter)  # by status
    error_messages: dict[str, str] = field(default_factory=dict)  # one example per status
    client_cpu_cores: float = 0.0  # mean cores used by the busiest client process

    def record_error(self, status: str, message: str, call_count: int = 1) -> None:
        self.error_counts[status] += call_count
        self.error_messages.setdefault(status, message)

    @classmethod
    def merge_results(cls, results: Sequence["LoadResult"]) -> Self:
        """Combine the results of the threads or processes that ran one level."""
        return cls(
            np.concatenate([result.calls for result in results]),
            sum((result.error_counts for result in results), Counter()),
            {status: text for result in results for status, text in result.error_messages.items()},
            max(result.client_cpu_cores for result in results),
        )


class _CallScheduler:
    """The clock of a level, and the scheduled times of one process's calls. Thread-safe."""

    def __init__(self, level: LoadLevel, rank: int, process_count: int) -> None:
        self._level = level
        # In an open loop, call i is scheduled at i / calls_per_second. A closed loop has none.
        total_call_count = math.ceil(level.duration_seconds * (level.calls_per_second or 0))
        self.call_indices = range(rank, total_call_count, process_count)
        self._remaining_indices: Iterator[int] = iter(self.call_indices)
        self.stop_event = threading.Event()
        self._start_time = 0.0
        self._start_cpu_seconds = 0.0
        self._is_first_call = True

    def start_clock(self) -> None:
        self._start_time = time.perf_counter()
        self._start_cpu_seconds = time.process_time()

    def get_elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def measure_cpu_cores(self) -> float:
        """Return the mean number of cores that this process has used since `start_clock`."""
        return (time.process_time() - self._start_cpu_seconds) / self.get_elapsed_seconds()

    def wait_for_next_call(self) -> float | None:
        """Sleep until the next call's scheduled time and return it, or None if the level ended."""
        level = self._level
        now = self.get_elapsed_seconds()
        if level.calls_per_second is None:
            # Even the shortest level makes one call.
            is_running = self._is_first_call or now < level.duration_seconds
            self._is_first_call = False
            return now if is_running and not self.stop_event.is_set() else None
        call_index = next(self._remaining_indices, None)
        if call_index is None or now > level.duration_seconds + _GRACE_SECONDS:
            return None
        scheduled_time = call_index / level.calls_per_second
        is_stopped = self.stop_event.wait(scheduled_time - now)
        return None if is_stopped else scheduled_time


def run_load_level(
    config: LoadConfig,
    level: LoadLevel,
    rank: int = 0,
    process_count: int = 1,
    wait_at_barrier: Callable[[], object] = lambda: None,
) -> LoadResult:
    """Send the calls of `level` that belong to process `rank` of `process_count`.

    `wait_at_barrier` must block until all client processes are ready to start.
    """
    thread_count = len(range(rank, level.concurrency, process_count))
    scheduler = _CallScheduler(level, rank, process_count)

    def start_level() -> None:
        wait_at_barrier()
        scheduler.start_clock()

    start_barrier = threading.Barrier(thread_count, start_level)
    with ThreadPoolExecutor(thread_count, "pointmix-load") as executor, ExitStack() as stack:
        channel_sets = [
            _connect_channels(config.connection, stack)
            for _ in range(min(thread_count, _MAX_CHANNEL_COUNT))
        ]
        stack.callback(start_barrier.abort)
        stack.callback(scheduler.stop_event.set)
        futures = [
            executor.submit(_run_client_thread, config, level, channels, scheduler, start_barrier)
            for channels in itertools.islice(itertools.cycle(channel_sets), thread_count)
        ]
        result = LoadResult.merge_results([future.result() for future in as_completed(futures)])
        result.client_cpu_cores = scheduler.measure_cpu_cores()
    unsent_count = len(scheduler.call_indices) - len(result.calls) - result.error_counts.total()
    if unsent_count > 0:
        message = "the level ended before these scheduled calls were sent"
        result.record_error(UNSENT_STATUS, message, unsent_count)
    return result


def _connect_channels(connection: Connection, stack: ExitStack) -> list[grpc.Channel]:
    """Return one connected channel per target. A target that is down fails its calls later."""
    channels = [stack.enter_context(channel) for channel in connection.open_channels()]
    probe_connection = replace(connection, timeout=_CONNECT_TIMEOUT_SECONDS)
    for channel in channels:
        # Any response, even an error, completes the handshake before the timing starts.
        with suppress(grpc.RpcError):
            UnaryTransport(probe_connection, channel, "/grpc.health.v1.Health/Check")(b"")
    return channels


def _run_client_thread(
    config: LoadConfig,
    level: LoadLevel,
    channels: Sequence[grpc.Channel],
    scheduler: _CallScheduler,
    start_barrier: threading.Barrier,
) -> LoadResult:
    """Send one call at a time, round-robin over `channels`, until the level ends."""
    traffic = config.traffic
    result = LoadResult()
    calls = []
    # Unseeded: with a seed, a second run's cold clouds would be in the server's cache.
    rng = np.random.default_rng()
    with ExitStack() as stack:
        transports = [
            StreamTransport(config.connection, channel, traffic.method, level.duration_seconds)
            if config.use_stream
            else UnaryTransport(config.connection, channel, traffic.method)
            for channel in channels
        ]
        for transport in transports:
            stack.enter_context(closing(transport))
        first_index = int(rng.integers(len(transports)))
        round_robin = itertools.islice(itertools.cycle(transports), first_index, None)
        request = traffic.draw_request(rng)
        start_barrier.wait()
        while (scheduled_time := scheduler.wait_for_next_call()) is not None:
            transport = next(round_robin)
            try:
                calls.append(_time_call(traffic, request, transport, scheduler, scheduled_time))
            except InvalidResponse as error:
                result.record_error(WRONG_REPLY_STATUS, str(error))
            except grpc.RpcError as error:
                result.record_error(error.code().name, error.details() or "")
                if level.calls_per_second is None:
                    time.sleep(_BACKOFF_SECONDS)
            request = traffic.draw_request(rng)
    result.calls = np.array(calls, CALL_DTYPE)
    return result


def _time_call(
    traffic: TrafficGenerator,
    request: EncodedRequest,
    send_request: Callable[[bytes], bytes],
    scheduler: _CallScheduler,
    scheduled_time: float,
) -> tuple[float, ...]:
    """Send `request` and return a `CALL_DTYPE` record. Validation of the response is not timed."""
    send_time = scheduler.get_elapsed_seconds()
    response_payload = send_request(request.payload)
    receive_time = scheduler.get_elapsed_seconds()
    usage = traffic.validate_response(request, response_payload)
    return (
        scheduled_time,
        send_time,
        receive_time,
        usage.queue_seconds,
        usage.network_seconds,
        usage.mix_seconds,
        len(request.batch.clouds),
        usage.cache_hits,
        usage.cache_misses,
        request.is_cold,
    )
