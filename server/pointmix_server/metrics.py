"""The server's Prometheus metrics."""

import asyncio
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from pointmix_runtime.analysis.cache import AnalysisCache

from .dispatch import Dispatcher
from .jobs import Job

_BUCKETS_SECONDS = [base * 10.0**power for power in range(-4, 2) for base in (1, 2.5, 5)]
_GAUGE_INTERVAL_SECONDS = 0.1


class Metrics:
    """The counters, histograms and gauges of one serving process."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        options: dict[str, Any] = {"namespace": "pointmix", "registry": self.registry}
        self._requests = Counter("requests", "Finished requests.", ["method", "status"], **options)
        self._request_seconds = Histogram(
            "request_seconds", "Time by stage.", ["stage"], buckets=_BUCKETS_SECONDS, **options
        )
        self._clouds = Counter("clouds", "Clouds returned by mixing calls.", **options)
        self._clouds_mixed = Counter("clouds_mixed", "Returned clouds that were mixed.", **options)
        self._cache_hits = Counter("cache_hits", "Analyses found in the cache.", **options)
        self._cache_misses = Counter("cache_misses", "Analyses that needed a network.", **options)

        options["multiprocess_mode"] = "livesum"  # gauges add up over the running workers
        self._queue_requests = Gauge("queue_requests", "Admitted, unfinished requests.", **options)
        self._queue_cold_requests = Gauge(
            "queue_cold_requests", "Unfinished requests that count as cold.", **options
        )
        self._queue_bytes = Gauge(
            "queue_bytes", "Bytes of admitted and stalled calls, with their responses.", **options
        )
        self._stalled_calls = Gauge("stalled_calls", "Calls blocked on their client.", **options)
        self._cache_bytes = Gauge("cache_bytes", "Bytes in the analysis cache.", **options)

    def count_request(self, method: str, status: str) -> None:
        self._requests.labels(method, status).inc()

    def record_success(self, method: str, job: Job[Any], total_seconds: float) -> None:
        usage = job.context.usage
        self.count_request(method, "OK")
        self._request_seconds.labels("total").observe(total_seconds)
        self._request_seconds.labels("queue").observe(usage.queue_seconds)
        self._request_seconds.labels("network").observe(usage.network_seconds)
        self._request_seconds.labels("mix").observe(usage.mix_seconds)
        self._clouds.inc(job.output_cloud_count)
        self._clouds_mixed.inc(job.mixed_cloud_count)
        self._cache_hits.inc(usage.cache_hits)
        self._cache_misses.inc(usage.cache_misses)

    async def update_gauges_forever(self, dispatcher: Dispatcher, cache: AnalysisCache) -> None:
        """Set the gauges periodically, until cancelled.

        They cannot be read at scrape time: with `--workers`, another process handles the scrape.
        """
        while True:
            self._queue_requests.set(dispatcher.admission.request_count)
            self._queue_bytes.set(dispatcher.admission.used_bytes)
            self._stalled_calls.set(len(dispatcher.admission.stalled_calls))
            self._queue_cold_requests.set(dispatcher.cold_admission.request_count)
            self._cache_bytes.set(cache.used_bytes)
            await asyncio.sleep(_GAUGE_INTERVAL_SECONDS)
