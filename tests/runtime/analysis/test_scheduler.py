"""Concurrent cache misses. An engine with large batches is simulated by wrapping the CPU engine."""

import gc
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from pointmix import InvalidInput
from pointmix_runtime.analysis.cache import AnalysisCache
from pointmix_runtime.analysis.inference import PreparedClouds
from pointmix_runtime.analysis.scheduler import ROUND_ROBIN_QUANTUM, Scheduler
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.request_context import RequestContext
from tests.engine_stub import BlockingEngineStub
from tests.server.harness import make_clouds, make_request
from tests.support import TIMEOUT_SECONDS, wait_until


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as executor:
        yield executor


def submit_mix(pool, pipeline, points, context=None):
    """Start a mixing call, and return its future once it waits for the teacher."""
    scheduler = pipeline.analyzer._schedulers["teacher"].get()

    def get_waiting_requests():
        with scheduler._lock:
            return {request for task in scheduler._tasks.values() for request in task.requests}

    earlier_requests = get_waiting_requests()
    future = pool.submit(pipeline.mix, make_request(points), context)
    wait_until(lambda: get_waiting_requests() - earlier_requests)
    return future


def test_cloud_in_flight_is_analyzed_once_without_cache(monkeypatch, pool):
    engine_stub = BlockingEngineStub(monkeypatch)
    pipeline = Pipeline(Bundle.open(), cache=AnalysisCache(0), thread_count=2)
    engine_stub.block()
    contexts = [RequestContext(), None, None]
    futures = [submit_mix(pool, pipeline, make_clouds(0, 10), context) for context in contexts]
    contexts[0].cancel()  # the other two still wait for its clouds
    engine_stub.unblock()
    with pytest.raises(CancelledError):
        futures[0].result()
    assert futures[1].result().points.tobytes() == futures[2].result().points.tobytes()
    assert sum(engine_stub.batch_sizes) == 10


def test_cancelled_request_returns_while_engine_is_blocked(monkeypatch, pool):
    engine_stub, context = BlockingEngineStub(monkeypatch), RequestContext()
    pipeline = Pipeline(Bundle.open(), thread_count=1)
    engine_stub.block()
    first_future = submit_mix(pool, pipeline, make_clouds(0, 10))
    cancelled_future = submit_mix(pool, pipeline, make_clouds(1, 10), context)
    context.cancel()
    with pytest.raises(CancelledError):
        cancelled_future.result(TIMEOUT_SECONDS / 2)
    engine_stub.unblock()
    assert first_future.result().mixed.all()
    assert sum(engine_stub.batch_sizes) == 10


def test_misses_of_several_calls_share_a_run_and_give_the_same_bytes(monkeypatch, pool):
    batches = [make_clouds(seed, 2) for seed in range(4)]
    expected_responses = [Pipeline(Bundle.open()).mix(make_request(batch)) for batch in batches]
    engine_stub = BlockingEngineStub(monkeypatch, max_batch_size=64)
    pipeline = Pipeline(Bundle.open(), thread_count=4)
    engine_stub.block()
    futures = [submit_mix(pool, pipeline, batch) for batch in batches]
    batcher = pipeline.analyzer._schedulers["teacher"].get()._batcher
    sizes = engine_stub.batch_sizes
    wait_until(lambda: sizes and sizes[0] + batcher._queued_cloud_count == 8)
    engine_stub.unblock()
    for future, expected in zip(futures, expected_responses, strict=True):
        assert future.result().labels.tobytes() == expected.labels.tobytes()
    assert len(sizes) <= 2
    assert sum(sizes) == 8


def test_devices_run_concurrently_within_max_batch_size(monkeypatch, pool):
    engine_stub = BlockingEngineStub(monkeypatch, max_batch_size=8)
    pipeline = Pipeline(Bundle.open(), thread_count=2, device="cuda:0, cuda:1")
    engine_stub.block()
    future = submit_mix(pool, pipeline, make_clouds(0, 100))
    wait_until(lambda: set(engine_stub.devices) == {"cuda:0", "cuda:1"})
    engine_stub.unblock()
    assert future.result().mixed.all()
    assert sum(engine_stub.batch_sizes) == 100
    assert max(engine_stub.batch_sizes) <= 8
    assert pipeline.describe().engine == "stub on cuda:0, stub on cuda:1"


class DoublingEngine:
    """Doubles its input, and fails on the value 13."""

    name = "doubling"

    def __init__(self, max_batch_size=256):
        self.max_batch_size = max_batch_size

    def run(self, inputs):
        if (inputs["values"] == 13).any():
            raise RuntimeError("device failure")
        return {"doubled": 2 * inputs["values"]}


class BlockedDoublingEngine(DoublingEngine):
    """Records the size of each run, and waits for `unblocked`."""

    def __init__(self, max_batch_size):
        super().__init__(max_batch_size)
        self.batch_sizes, self.unblocked = [], threading.Event()

    def run(self, inputs):
        self.batch_sizes.append(len(inputs["values"]))
        assert self.unblocked.wait(TIMEOUT_SECONDS)
        return super().run(inputs)


def make_scalar_clouds(*values):
    """Return one-element arrays by cache key, which the scheduler treats as clouds."""
    return {str(value).encode(): np.array([value]) for value in values}


def make_entry(value):
    return np.int64(value).tobytes(), b""


def prepare_scalars(clouds):
    """A negative value stands for a cloud whose output is not finite."""

    def build_entries(outputs):
        return [make_entry(value) if value >= 0 else None for value in outputs["doubled"]]

    return PreparedClouds({"values": np.array([cloud[0] for cloud in clouds])}, build_entries)


@pytest.mark.parametrize(
    ("max_batch_size", "core_count", "cloud_count", "point_count", "expected_sizes"),
    [
        (1, 2, 2, 1024, [1, 1]),
        (1, 2, 20, 1024, [5] * 4),
        (1, 16, 32, 1024, [2] * 16),
        (64, 1, 32, 1024, [32]),
        (64, 16, 32, 1024, [16, 16]),  # more cores do not make tiny tasks
        (64, 16, 3, 100_000, [1, 1, 1]),
        (4, 1, 12, 1024, [4, 4, 4]),
    ],
)
def test_task_sizes(max_batch_size, core_count, cloud_count, point_count, expected_sizes):
    task_sizes = []

    def record_size(clouds):
        task_sizes.append(len(clouds))
        return prepare_scalars(clouds)

    clouds = {bytes([i]): np.full(point_count, 100 + i) for i in range(cloud_count)}
    engines = [DoublingEngine(max_batch_size)]
    scheduler = Scheduler(record_size, engines, AnalysisCache(0), core_count)
    entries = scheduler.analyze(clouds, RequestContext())
    assert entries == {key: make_entry(2 * cloud[0]) for key, cloud in clouds.items()}
    assert task_sizes == expected_sizes


def test_preprocessing_uses_all_cores_even_if_one_run_fits_every_cloud():
    barrier = threading.Barrier(4)

    def prepare_after_barrier(clouds):
        barrier.wait(TIMEOUT_SECONDS)
        return prepare_scalars(clouds)

    scheduler = Scheduler(prepare_after_barrier, [DoublingEngine()], AnalysisCache(0), core_count=4)
    assert len(scheduler.analyze(make_scalar_clouds(*range(100, 164)), RequestContext())) == 64


def test_one_core_prepares_the_next_batches_during_a_run(pool):
    engine = BlockedDoublingEngine(max_batch_size=256)
    scheduler = Scheduler(prepare_scalars, [engine], AnalysisCache(0), core_count=1)
    future = pool.submit(scheduler.analyze, make_scalar_clouds(*range(100, 2148)), RequestContext())
    # Two runs are in progress, and the queue stops at one more batch.
    wait_until(
        lambda: len(engine.batch_sizes) == 2 and scheduler._batcher._queued_cloud_count == 256
    )
    assert max(engine.batch_sizes) >= 128
    assert sum(task.is_started for task in set(scheduler._tasks.values())) <= (3 * 256 + 32) / 32
    engine.unblocked.set()
    assert len(future.result()) == 2048
    assert max(engine.batch_sizes) == 256


def enqueue_while_blocked(pool, *requests, max_batch_size):
    """Queue `requests` while the only thread is blocked. Return futures, and the analysis order."""
    unblocked, analyzed_values = threading.Event(), []

    def prepare_when_unblocked(clouds):
        analyzed_values.extend(int(value[0]) for value in clouds)
        assert unblocked.wait(TIMEOUT_SECONDS)
        return prepare_scalars(clouds)

    engines = [DoublingEngine(max_batch_size)]
    scheduler = Scheduler(prepare_when_unblocked, engines, AnalysisCache(0), core_count=1)
    pool.submit(scheduler.analyze, make_scalar_clouds(0), RequestContext())
    wait_until(lambda: analyzed_values)
    futures = []
    for clouds in requests:
        futures.append(pool.submit(scheduler.analyze, clouds, RequestContext()))
        wait_until(lambda clouds=clouds: set(clouds) <= set(scheduler._tasks))
    unblocked.set()
    return futures, analyzed_values


def test_large_request_is_interleaved_with_small_ones(pool):
    large, small = make_scalar_clouds(*range(1000, 3000)), make_scalar_clouds(50, 51)
    futures, analyzed_values = enqueue_while_blocked(pool, large, small, max_batch_size=1)
    assert [len(future.result()) for future in futures] == [2000, 2]
    assert analyzed_values.index(51) <= ROUND_ROBIN_QUANTUM + 2


def test_invalid_cloud_fails_only_its_request(pool):
    requests = make_scalar_clouds(-1, 5), make_scalar_clouds(5, 6)
    (invalid, valid), _ = enqueue_while_blocked(pool, *requests, max_batch_size=9)
    with pytest.raises(InvalidInput, match="NaN or infinity"):
        invalid.result()
    assert valid.result() == {b"5": make_entry(10), b"6": make_entry(12)}


@pytest.mark.parametrize("max_batch_size", [1, 256])
def test_engine_failure_reaches_caller_and_leaves_no_task(max_batch_size):
    engines = [DoublingEngine(max_batch_size)]
    scheduler = Scheduler(prepare_scalars, engines, AnalysisCache(0), core_count=2)
    with pytest.raises(RuntimeError, match="device failure"):
        scheduler.analyze(make_scalar_clouds(*range(500)), RequestContext())
    wait_until(lambda: not scheduler._tasks)
    assert scheduler.analyze(make_scalar_clouds(4), RequestContext()) == {b"4": make_entry(8)}


@pytest.mark.parametrize("max_batch_size", [1, 256])
def test_engine_failure_frees_clouds_without_garbage_collection(max_batch_size, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    scheduler = Scheduler(prepare_scalars, [DoublingEngine(max_batch_size)], AnalysisCache(0), 1)
    clouds = make_scalar_clouds(13)
    cloud_reference = weakref.ref(clouds[b"13"])
    with pytest.raises(RuntimeError, match="device failure"):
        scheduler.analyze(clouds, RequestContext())
    scheduler.close()
    del clouds
    assert cloud_reference() is None
