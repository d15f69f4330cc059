"""Looking clouds up in the analysis cache, and waiting for the networks on a miss."""

import time
from functools import partial
from itertools import pairwise

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.process_local import ProcessLocal

from ..bundle import Bundle
from ..engines.base import EngineOptions
from ..engines.selection import open_engine
from ..network_spec import ROLES, Role
from ..request_context import RequestContext
from ..system.cpu import get_thread_count
from .cache import AnalysisCache
from .inference import create_analysis
from .scheduler import Scheduler
from .types import CanonicalClouds, Partition


class Analyzer:
    """Returns the analyses of clouds, and opens each network's engines on first use.

    It is thread-safe. A forked child keeps the cache, and opens its own engines and threads.
    `device` may name several devices, separated by commas.
    """

    def __init__(
        self,
        bundle: Bundle,
        cache: AnalysisCache,
        thread_count: int | None,
        engine: str,
        device: str,
        options: EngineOptions,
    ) -> None:
        self._cache = cache
        analyses = {role: create_analysis(role, bundle.get_network(role).view) for role in ROLES}

        def create_scheduler(role: Role) -> Scheduler:
            devices = [name.strip() for name in device.split(",")]
            engines = [open_engine(bundle, role, engine, name, options) for name in devices]
            core_count = thread_count or get_thread_count()
            return Scheduler(analyses[role].prepare_clouds, engines, cache, core_count)

        self._analyses = analyses
        self._schedulers = {role: ProcessLocal(partial(create_scheduler, role)) for role in ROLES}

    def analyze(
        self, role: Role, clouds: CanonicalClouds, context: RequestContext
    ) -> tuple[Partition, Array]:
        """Return the cells of M `clouds` by the network `role`, and their (M,) records."""
        context.check_cancelled()
        cloud_xyz = [clouds.xyz[start:end] for start, end in pairwise(clouds.offsets.tolist())]
        keys = self._cache.compute_keys(role.encode(), cloud_xyz)
        entries = self._cache.get_entries(keys)
        context.usage.cache_hits += len(entries)
        if len(entries) < len(set(keys)):
            misses = {
                key: xyz for key, xyz in zip(keys, cloud_xyz, strict=True) if key not in entries
            }
            context.usage.cache_misses += len(misses)
            with context.on_cache_miss():
                start_time = time.perf_counter()
                entries |= self._schedulers[role].get().analyze(misses, context)
                context.usage.network_seconds += time.perf_counter() - start_time
        analysis = self._analyses[role]
        record_parts, cell_parts = zip(*map(entries.__getitem__, keys), strict=True)
        records = np.ndarray(len(keys), analysis.record_dtype, b"".join(record_parts))
        cells = np.frombuffer(b"".join(cell_parts), np.uint16)
        return Partition(clouds, cells, analysis.cell_count), records

    def get_engine_name(self, role: Role) -> str:
        """Return the name of the engine that runs `role`, after opening it if necessary."""
        return ", ".join(engine.name for engine in self._schedulers[role].get().engines)

    def close(self) -> None:
        """Stop this process's threads and release its engines. A later call opens new ones."""
        for process_scheduler in self._schedulers.values():
            if scheduler := process_scheduler.pop():
                scheduler.close()
