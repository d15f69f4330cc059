"""Runs each admitted request once, on one pool thread, and keeps cold ones from blocking others."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from pointmix_runtime.system.cpu import get_thread_count

from .admission import AdmissionController, Reservation
from .compute_slots import ComputeSlots
from .jobs import Job


class Dispatcher:
    """Runs jobs on a thread pool. A job computes only while it holds one of the compute slots.

    A request becomes cold at its first cache miss. It then needs a reservation in
    `cold_admission`, and frees its compute slot while it waits for the network. Warm requests
    therefore do not queue behind that wait. The cold limits apply to a warm request only if it
    shares a connection with a waiting one; see `reserve_cold_early`.
    """

    def __init__(self, admission: AdmissionController) -> None:
        self.admission = admission
        self.cold_admission = admission.create_cold_controller()
        slot_count = get_thread_count()
        self.compute_slots = ComputeSlots(slot_count)
        # Threads start on demand. With every cold request waiting, one remains for each slot.
        max_thread_count = self.cold_admission.max_requests + slot_count
        self._thread_pool = ThreadPoolExecutor(max_thread_count, "pointmix-request")
        self._waiting_connections: list[str] = []  # of each job that now waits for a network

    def reserve_cold_early(self, connection: str, size_bytes: int) -> Reservation | None:
        """Reserve cold capacity for an unread request, if its connection has a cold one waiting.

        Receiving a request and looking up its clouds costs three times as much as rejecting it
        unread, which would halve an overloaded server's throughput. Raises `Unavailable` past the
        cold limits.
        """
        if connection in self._waiting_connections:
            return self.cold_admission.reserve(size_bytes)
        return None

    async def run_job(self, job: Job[Any]) -> bytes:
        """Return the job's encoded response. Cancelling this coroutine cancels the job."""
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread_pool, self._run_on_thread, job)
        except asyncio.CancelledError:
            job.cancel()
            self.compute_slots.cancel_wait(job)
            raise

    def _run_on_thread(self, job: Job[Any]) -> bytes:
        job.context.on_cache_miss = partial(self._wait_as_cold_request, job)
        try:
            self._acquire_compute_slot(job, wait_start_time=job.start_time)
            return job.run()
        finally:
            job.context.on_cache_miss = nullcontext  # breaks the reference cycle with `job`
            # `cancel` does not release it, because it also accounts for this thread. One from
            # `reserve_cold_early` also ends with its call, since the job may never start.
            if job.cold_reservation:
                job.cold_reservation.release()
            self.compute_slots.release(job)

    @contextmanager
    def _wait_as_cold_request(self, job: Job[Any]) -> Iterator[None]:
        """Free the job's compute slot for the block. Raises `Unavailable` past the cold limits."""
        # Kept until the job ends, so that a job that needs both networks is not rejected halfway.
        if job.cold_reservation is None:
            job.cold_reservation = self.cold_admission.reserve(job.size_bytes)
        else:
            job.cold_reservation.resize(job.size_bytes)
        self.compute_slots.release(job)
        self._waiting_connections.append(job.connection)
        try:
            yield  # an exception ends the job, which needs no slot for that
        finally:
            self._waiting_connections.remove(job.connection)
        self._acquire_compute_slot(job, wait_start_time=time.perf_counter())

    def _acquire_compute_slot(self, job: Job[Any], wait_start_time: float) -> None:
        """Wait for a slot, and add the wait to `queue_seconds`. Raises if the job is cancelled."""
        job.context.check_cancelled()
        self.compute_slots.acquire(job)
        job.context.check_cancelled()
        job.context.usage.queue_seconds += time.perf_counter() - wait_start_time
