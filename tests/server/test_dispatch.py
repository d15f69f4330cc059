"""One-way dispatch: threads, compute slots, usage timings and cancellation."""

import gc
import threading
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from pointmix_proto.errors import EngineError
from pointmix_proto.wire import codec
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.system.cpu import get_thread_count
from pointmix_server import dispatch
from pointmix_server.compute_slots import ComputeSlots
from tests.server.harness import EmbeddedServer, RawClient, encode_request, make_clouds
from tests.support import TIMEOUT_SECONDS, wait_until

WARM_POINTS = make_clouds(0)
BLOCKING_KEY = 999


@pytest.fixture
def compute_slots(monkeypatch):
    """The compute slots of the next server: only one."""
    slots = ComputeSlots(1)
    monkeypatch.setattr(dispatch, "ComputeSlots", lambda _: slots)
    return slots


@pytest.fixture
def spy(monkeypatch):
    """Records each request's stages. The request with `BLOCKING_KEY` waits for `spy.resume`."""
    spy = SimpleNamespace(events=[], threads=[], request_refs=[], resume=threading.Event())
    decode, mix, encode = codec.decode_mix_request, Pipeline.mix, codec.encode_mix_response

    def record_event(*event):
        spy.events.append(event)
        spy.threads.append(threading.current_thread())

    def decode_and_record(request_bytes):
        request = decode(request_bytes)
        spy.request_refs.append(weakref.ref(request.clouds.points))
        record_event("decode", request.key)
        return request

    def mix_and_record(pipeline, request, *arguments):
        record_event("start mix", request.key)
        if request.key == BLOCKING_KEY:
            assert spy.resume.wait(TIMEOUT_SECONDS)
        response = mix(pipeline, request, *arguments)
        record_event("end mix", request.key)
        return response

    def encode_and_record(response):
        record_event("encode")
        return encode(response)

    monkeypatch.setattr(codec, "decode_mix_request", decode_and_record)
    monkeypatch.setattr(Pipeline, "mix", mix_and_record)
    monkeypatch.setattr(codec, "encode_mix_response", encode_and_record)
    yield spy
    spy.resume.set()


@contextmanager
def occupy_compute_slot(client, spy):
    """Keep a request in its compute slot for the duration of the block."""
    call = client.start_call(encode_request(WARM_POINTS, BLOCKING_KEY))
    wait_until(lambda: ("start mix", BLOCKING_KEY) in spy.events)
    yield
    spy.resume.set()
    assert call.code() == StatusCode.OK


def wait_for_gauges(server, request_count, cold_request_count):
    wait_until(
        lambda: (
            server.get_metric("queue_requests") == request_count
            and server.get_metric("queue_cold_requests") == cold_request_count
        )
    )


@pytest.mark.parametrize("method", ["Mix", "MixStream"])
def test_cold_and_warm_requests_run_once_on_one_pool_thread(spy, method):
    with EmbeddedServer() as server, RawClient(server.address) as client:
        for key, expected_miss_count in enumerate([4, 0, 0, 0]):
            spy.events.clear()
            spy.threads.clear()
            response_bytes = client.start_call(encode_request(WARM_POINTS, key), method).result()
            usage = codec.decode_mix_response(response_bytes).usage
            assert usage.cache_misses == expected_miss_count
            assert spy.events == [
                ("decode", key),
                ("start mix", key),
                ("end mix", key),
                ("encode",),
            ]
            [thread] = set(spy.threads)
            assert thread.name.startswith("pointmix-request")  # not the event loop's thread


def test_warm_request_does_not_wait_for_cold_requests(engine_stub, compute_slots):
    """All 96 cold reservations are taken, each with a blocked thread."""
    with EmbeddedServer(max_requests=128) as server, RawClient(server.address) as client:
        client.mix(encode_request(WARM_POINTS))
        engine_stub.block()
        cold_calls = [client.start_call(encode_request(make_clouds(1), key)) for key in range(96)]
        wait_until(lambda: server.get_metric("queue_cold_requests") == 96)
        with RawClient(server.address) as warm_client:
            assert warm_client.mix(encode_request(WARM_POINTS)).usage.cache_hits == 4
        engine_stub.unblock()
        assert {call.code() for call in cold_calls} == {StatusCode.OK}


def test_cold_request_resumes_before_later_requests(engine_stub, compute_slots, spy):
    with EmbeddedServer() as server, RawClient(server.address) as client:
        client.mix(encode_request(WARM_POINTS))
        engine_stub.block()
        cold_call = client.start_call(encode_request(make_clouds(1), key=1))
        wait_until(lambda: engine_stub.batch_sizes)
        with occupy_compute_slot(client, spy):
            engine_stub.unblock()
            wait_until(lambda: compute_slots.waiter_count == 1)
            later_call = client.start_call(encode_request(WARM_POINTS, key=2))
            wait_until(lambda: compute_slots.waiter_count == 2)
            spy.events.clear()
        assert cold_call.code() == later_call.code() == StatusCode.OK
        finished_keys = [event[1] for event in spy.events if event[0] == "end mix"]
        assert finished_keys == [BLOCKING_KEY, 1, 2]


def test_timings_add_up_and_count_slot_wait_as_queue_time(
    engine_stub, compute_slots, spy, monkeypatch
):
    clock = SimpleNamespace(seconds=0.0)
    with EmbeddedServer() as server, RawClient(server.address) as client:
        client.mix(encode_request(WARM_POINTS))
        monkeypatch.setattr("time.perf_counter", lambda: clock.seconds)
        engine_stub.block()
        cold_call = client.start_call(encode_request(make_clouds(1)))
        wait_until(lambda: engine_stub.batch_sizes)
        clock.seconds += 100
        with occupy_compute_slot(client, spy):
            engine_stub.unblock()
            wait_until(lambda: compute_slots.waiter_count == 1)
            clock.seconds += 10
        usage = codec.decode_mix_response(cold_call.result()).usage
        assert (usage.queue_seconds, usage.network_seconds, usage.mix_seconds) == (10, 100, 0)


def test_request_that_needs_both_networks_takes_one_cold_reservation():
    request = encode_request(WARM_POINTS)
    clouds = codec.decode_mix_request(request).clouds
    with EmbeddedServer(max_requests=1) as server, RawClient(server.address) as client:
        call = client.start_call(codec.encode_analyze_request(clouds), "Analyze")
        assert call.code() == StatusCode.OK
        wait_until(lambda: server.get_metric("cache_misses_total") == 2 * len(WARM_POINTS))


def test_request_cancelled_while_waiting_for_slot_is_never_decoded(compute_slots, spy):
    with EmbeddedServer() as server, RawClient(server.address) as client:
        with occupy_compute_slot(client, spy):
            call = client.start_call(encode_request(WARM_POINTS, key=1))
            wait_until(lambda: compute_slots.waiter_count == 1)
            call.cancel()
            wait_until(lambda: compute_slots.waiter_count == 0)
        client.mix(encode_request(WARM_POINTS, key=2))
        assert ("decode", 1) not in spy.events


def test_request_cancelled_in_thread_pool_queue_releases_both_reservations(
    engine_stub, compute_slots, spy, monkeypatch
):
    monkeypatch.setattr(dispatch, "get_thread_count", lambda: 1)  # 7 threads for 8 requests
    with (
        EmbeddedServer(max_requests=8) as server,
        RawClient(server.address) as cold_client,
        RawClient(server.address) as warm_client,
    ):
        warm_client.mix(encode_request(WARM_POINTS))
        engine_stub.block()
        calls = [cold_client.start_call(encode_request(make_clouds(1)))]
        wait_until(lambda: engine_stub.batch_sizes)
        with occupy_compute_slot(warm_client, spy):
            calls += [warm_client.start_call(encode_request(WARM_POINTS)) for _ in range(5)]
            wait_until(lambda: compute_slots.waiter_count == 5)
            queued_call = cold_client.start_call(encode_request(WARM_POINTS, key=1))
            wait_for_gauges(server, request_count=8, cold_request_count=2)
            assert compute_slots.waiter_count == 5
            queued_call.cancel()
            wait_for_gauges(server, request_count=7, cold_request_count=1)
        engine_stub.unblock()
        assert {call.code() for call in calls} == {StatusCode.OK}
        wait_for_gauges(server, request_count=0, cold_request_count=0)
        assert ("decode", 1) not in spy.events


@pytest.mark.parametrize("cause", ["cancelled", "expired"])
def test_abandoned_request_costs_no_further_analysis(engine_stub, cause):
    with EmbeddedServer() as server, RawClient(server.address) as client:
        client.check_health()
        engine_stub.block()
        timeout = 4 if cause == "expired" else TIMEOUT_SECONDS
        call = client.start_call(encode_request(make_clouds(1, 500)), timeout=timeout)
        if cause == "cancelled":
            wait_until(lambda: engine_stub.batch_sizes)
            call.cancel()
        wait_until(lambda: server.get_metric("requests_total", method="Mix", status="CANCELLED"))
        engine_stub.unblock()
        client.mix(encode_request(make_clouds(2, 100)))
        assert sum(engine_stub.batch_sizes) <= 100 + get_thread_count()
        wait_until(lambda: server.get_metric("queue_requests") == 0)
        wait_until(lambda: server.get_metric("queue_cold_requests") == 0)


@pytest.mark.parametrize("method", ["Mix", "MixStream"])
def test_rejected_and_cancelled_requests_are_freed_without_garbage_collection(
    engine_stub, spy, method, request
):
    request.addfinalizer(gc.enable)
    gc.disable()
    with EmbeddedServer(max_requests=4) as server, RawClient(server.address) as client:
        engine_stub.block()
        calls = [client.start_call(encode_request(make_clouds(seed)), method) for seed in (1, 2, 3)]
        wait_until(lambda: server.get_metric("queue_cold_requests") == 3)
        with RawClient(server.address) as other_client:  # its request is decoded, then rejected
            rejected_call = other_client.start_call(encode_request(make_clouds(4)), method)
            assert rejected_call.code() == StatusCode.UNAVAILABLE
        wait_until(lambda: spy.request_refs[3]() is None)
        for call in calls:
            call.cancel()
        wait_until(lambda: server.get_metric("queue_requests") == 0)
        engine_stub.unblock()
        wait_until(lambda: all(reference() is None for reference in spy.request_refs))


def test_request_whose_analysis_fails_is_freed_without_garbage_collection(
    spy, monkeypatch, request
):
    def raise_engine_error(*_):
        raise EngineError("the device failed")

    request.addfinalizer(gc.enable)
    gc.disable()
    with EmbeddedServer(device="cpu") as server, RawClient(server.address) as client:
        monkeypatch.setattr(OnnxRuntimeEngine, "run", raise_engine_error)
        assert client.start_call(encode_request(make_clouds(1))).details() == "the device failed"
        wait_until(lambda: spy.request_refs[0]() is None)


def test_released_slot_goes_to_longest_waiter_and_not_to_new_caller():
    slots = ComputeSlots(1)
    acquisition_order = []

    def use_slot(owner):
        slots.acquire(owner)
        acquisition_order.append(owner)
        slots.release(owner)

    slots.acquire("holder")
    for index in range(3):
        threading.Thread(target=use_slot, args=(index,), daemon=True).start()
        wait_until(lambda index=index: slots.waiter_count == index + 1)
    slots.release("not a holder")
    assert slots.waiter_count == 3
    slots.release("holder")
    use_slot("new caller")
    assert acquisition_order == [0, 1, 2, "new caller"]
