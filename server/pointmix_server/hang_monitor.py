"""Detects an engine run or a computation that never returns, while the event loop still runs."""

import asyncio
from collections.abc import Hashable

from pointmix_proto import limits
from pointmix_runtime.engines.base import Engine
from pointmix_runtime.network_spec import Tensors

from .compute_slots import ComputeSlots

CHECK_SECONDS = 1.0
# Numbers of checks, not clock times, so that a pause of the whole process does not count.
MAX_ENGINE_CHECKS = 40
MAX_COMPUTE_CHECKS = 5 * limits.MAX_WORK_SECONDS


class HangMonitor:
    """Samples the active engine runs and compute slots, so that a request needs no timer."""

    def __init__(self) -> None:
        self._active_runs: set[object] = set()

    def wrap_engine(self, engine: Engine) -> Engine:
        return _MonitoredEngine(engine, self._active_runs)

    async def wait_for_hang(self, compute_slots: ComputeSlots) -> str:
        """Return a description of the first run or computation that exceeds its limit."""
        run_counts: dict[Hashable, int] = {}  # the consecutive checks that found each one active
        job_counts: dict[Hashable, int] = {}
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            run_counts = {run: run_counts.get(run, 0) + 1 for run in self._active_runs.copy()}
            job_counts = {job: job_counts.get(job, 0) + 1 for job in compute_slots.get_holders()}
            if MAX_ENGINE_CHECKS in run_counts.values():
                return f"an engine run took {MAX_ENGINE_CHECKS * CHECK_SECONDS:g} s"
            if MAX_COMPUTE_CHECKS in job_counts.values():
                return f"a request computed for {MAX_COMPUTE_CHECKS * CHECK_SECONDS:g} s"


class _MonitoredEngine:
    """An `Engine` that keeps a token in `active_runs` during each run."""

    def __init__(self, engine: Engine, active_runs: set[object]) -> None:
        self.name = engine.name
        self.max_batch_size = engine.max_batch_size
        self._engine = engine
        self._active_runs = active_runs

    def run(self, inputs: Tensors) -> Tensors:
        token = object()
        self._active_runs.add(token)
        try:
            return self._engine.run(inputs)
        finally:
            self._active_runs.remove(token)
