"""The backend that mixes in the caller's process."""

import logging
import os
from functools import partial
from typing import Any

from pointmix_proto.batch import AnalyzeResponse, Clouds, Description, MixRequest, MixResponse
from pointmix_proto.errors import require_extra
from pointmix_proto.process_local import ProcessLocal
from pointmix_proto.shared_memory import is_starting_process

from ..torch_context import get_loader_worker_info

with require_extra("cpu", "Mixing in process"):
    from pointmix_runtime.analysis.cache import AnalysisCache
    from pointmix_runtime.analysis.cache_snapshot import CacheSnapshot
    from pointmix_runtime.engines.devices import CPU
    from pointmix_runtime.engines.selection import list_candidates
    from pointmix_runtime.pipeline import Pipeline

    from .pinned_bundle import PinnedBundle


class LocalBackend:
    """Runs one `Pipeline` per process, created on first use.

    It pickles as its settings. A pickle that starts a child process also carries the cache.
    """

    def __init__(
        self,
        bundle: PinnedBundle | str | os.PathLike[str] | None,
        cache_mb: int,
        engine: str,
        device: str,
        thread_count: int | None,
    ) -> None:
        if not isinstance(bundle, PinnedBundle):
            bundle = PinnedBundle(bundle)
            if notice := bundle.get().starter_notice:
                logging.getLogger("pointmix").info(notice)
        self._bundle = bundle
        self._cache = AnalysisCache(cache_mb << 20)
        self._settings = cache_mb, engine, device, thread_count
        # A bound method would form a reference cycle, which keeps a deleted mixer's engines alive.
        self._pipeline = ProcessLocal(
            partial(_create_pipeline, self._bundle, self._cache, engine, device, thread_count)
        )

    def mix(self, request: MixRequest) -> MixResponse:
        return self._pipeline.get().mix(request)

    def analyze(self, clouds: Clouds) -> AnalyzeResponse:
        return self._pipeline.get().analyze(clouds)

    def describe(self) -> Description:
        return self._pipeline.get().describe()

    def close(self) -> None:
        if pipeline := self._pipeline.pop():
            pipeline.close()

    def __reduce__(self) -> tuple[Any, ...]:
        cache_snapshot = self._cache.take_snapshot() if is_starting_process() else None
        return type(self), (self._bundle, *self._settings), cache_snapshot

    def __setstate__(self, snapshot: CacheSnapshot) -> None:
        self._cache.restore_snapshot(snapshot)


def _create_pipeline(
    bundle: PinnedBundle, cache: AnalysisCache, engine: str, device: str, thread_count: int | None
) -> Pipeline:
    """Return a pipeline for this process, with other defaults in a torch DataLoader worker."""
    if get_loader_worker_info():
        thread_count = thread_count or 1  # DataLoader workers share the cores
        # A forked worker may be unable to use CUDA, and each worker would allocate a CUDA context.
        if device == "auto" and any(each.device == CPU for each in list_candidates(engine)):
            device = "cpu"
    return Pipeline(
        bundle.get(), cache=cache, thread_count=thread_count, engine=engine, device=device
    )
