"""Fills the analysis cache from a dataset before the first request (`--warm`)."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.request_context import RequestContext
from pointmix_runtime.system.shared_arrays import SharedArrays

logger = logging.getLogger("pointmix.server")

_MAX_BATCH_CLOUDS = 256
_MAX_BATCH_POINTS = 1 << 20
_CACHE_BYTES_PER_POINT = 4  # at least: a uint16 cell index for each network


def share_clouds(clouds: Sequence[Array], cache_bytes: int) -> SharedArrays:
    """Copy the coordinates of `clouds` for the workers, up to the first that overflows a cache."""
    coordinates = []
    for cloud in clouds:
        coordinates.append(cloud[:, :3])
        cache_bytes -= _CACHE_BYTES_PER_POINT * len(cloud)
        if cache_bytes < 0:
            break
    return SharedArrays(coordinates)


def preload_cache(pipeline: Pipeline, clouds: Sequence[Array], context: RequestContext) -> None:
    """Analyze the (N, D) `clouds` with both networks, stopping early if the cache is full.

    Cache keys differ between float32 and float64. Clients send narrower floats as float32, and
    data loaders often convert to it, so float64 data is analyzed in both dtypes.
    """
    cache = pipeline.cache
    initial_eviction_count = cache.eviction_count
    analyzed_count = 0
    for batch in _split_into_batches(clouds):
        points = np.concatenate(batch)
        sizes = np.array([len(cloud) for cloud in batch])
        for dtype in {np.dtype(np.float32), np.result_type(points, np.float32)}:
            pipeline.analyze(Clouds.from_arrays(points.astype(dtype), sizes), context)
        analyzed_count += len(batch)
        if cache.eviction_count > initial_eviction_count:
            logger.warning(
                "the cache is too small for --warm; raise --cache-mb",
                extra={"fields": {"clouds": len(clouds), "full_after": analyzed_count}},
            )
            return
    fields = {"clouds": analyzed_count, "mb": cache.used_bytes >> 20}
    logger.info("filled the cache", extra={"fields": fields})


def _split_into_batches(clouds: Sequence[Array]) -> Iterator[list[Array]]:
    """Yield lists of (N, 3) coordinates. A cloud past `_MAX_BATCH_POINTS` is a batch by itself."""
    batch: list[Array] = []
    for cloud in clouds:
        point_count = sum(map(len, batch)) + len(cloud)
        if batch and (len(batch) == _MAX_BATCH_CLOUDS or point_count > _MAX_BATCH_POINTS):
            yield batch
            batch = []
        batch.append(cloud[:, :3])
    if batch:
        yield batch
