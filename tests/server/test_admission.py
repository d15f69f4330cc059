"""Admission control: the limits on requests and bytes, and the cold fraction of both."""

import queue
import threading
from dataclasses import replace

import pytest
from grpc import StatusCode

from pointmix import InvalidInput, PointWOLF, Unavailable
from pointmix_proto.batch import MixSettings
from pointmix_proto.wire import codec
from pointmix_proto.wire.metadata import REQUEST_SIZE_KEY
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.pipeline import Pipeline
from pointmix_server.admission import AdmissionController
from pointmix_server.jobs import AnalyzeJob, MixJob
from tests.server.harness import (
    EmbeddedServer,
    RawClient,
    encode_request,
    make_clouds,
    make_mixer,
    make_request,
)
from tests.support import TIMEOUT_SECONDS, wait_until


def test_admission_limits_requests_and_bytes():
    admission = AdmissionController(max_requests=2, max_bytes=100)
    first = admission.reserve(60)
    with pytest.raises(Unavailable, match="at capacity: 1 of 2 requests"):
        admission.reserve(41)
    second = admission.reserve(0)
    with pytest.raises(Unavailable, match="at capacity: 2 of 2 requests"):
        admission.reserve(0)
    with pytest.raises(Unavailable, match="at capacity"):
        second.resize(41)
    for reservation in (first, second, first):
        reservation.release()
    first.resize(50)
    assert (admission.request_count, admission.reserved_bytes) == (0, 0)


@pytest.mark.parametrize("job_class", [MixJob, AnalyzeJob])
def test_request_past_work_limit_is_invalid_even_without_capacity(job_class):
    if job_class is MixJob:
        settings = MixSettings((PointWOLF(anchors=32),) * 16, 2, num_points=1 << 20)
        request = replace(make_request(make_clouds(0, 4, 2)), settings=settings)
        request_bytes = codec.encode_mix_request(request)
    else:
        request_bytes = codec.encode_analyze_request(make_request(make_clouds(0, 16_000, 2)).clouds)
    admission = AdmissionController(max_requests=2, max_bytes=4 << 20)
    admission.reserve(2 << 20)
    job = job_class(Pipeline(Bundle.open()), "", request_bytes, admission.reserve(0))
    with pytest.raises(InvalidInput, match="estimated work"):
        job.run()
    assert admission.reserved_bytes == (2 << 20) + len(request_bytes)


def test_oversized_request_is_admitted_between_small_ones():
    admission = AdmissionController(max_requests=9, max_bytes=100)
    for size_bytes in (10, 1000, 10):
        admission.reserve(size_bytes)
    with pytest.raises(Unavailable, match="at capacity"):
        admission.reserve(1000)


def test_warm_requests_and_health_checks_succeed_at_cold_limit(engine_stub):
    warm_request = encode_request(make_clouds(0))
    with EmbeddedServer(max_requests=4) as server, RawClient(server.address) as client:
        client.mix(warm_request)
        engine_stub.block()
        cold_calls = [client.start_call(encode_request(make_clouds(seed))) for seed in (1, 2, 3)]
        wait_until(lambda: server.get_metric("queue_cold_requests") == 3)
        for seed in range(4, 10):
            rejected_call = client.start_call(encode_request(make_clouds(seed)))
            assert rejected_call.code() == StatusCode.UNAVAILABLE
            assert "at capacity for cold requests" in rejected_call.details()
        with RawClient(server.address) as warm_client:
            assert warm_client.mix(warm_request).usage.cache_hits == 4
        assert client.check_health() == "SERVING"
        engine_stub.unblock()
        for call in cold_calls:
            assert codec.decode_mix_response(call.result()).usage.network_seconds > 0
        wait_until(lambda: server.get_metric("queue_cold_requests") == 0)


def test_connection_with_waiting_cold_request_reserves_cold_capacity_unread(engine_stub):
    warm_request = encode_request(make_clouds(0))
    with EmbeddedServer(max_requests=4) as server, RawClient(server.address) as client:
        client.mix(warm_request)
        engine_stub.block()
        cold_calls = [client.start_call(encode_request(make_clouds(1)))]
        wait_until(lambda: engine_stub.batch_sizes)
        for _ in range(5):  # each warm request returns its cold reservation
            assert client.mix(warm_request).usage.cache_hits == 4
        cold_calls += [client.start_call(encode_request(make_clouds(seed))) for seed in (2, 3)]
        wait_until(lambda: server.get_metric("queue_cold_requests") == 3)

        messages = queue.Queue()  # empty, so the call sends only its metadata
        stub = client.channel.stream_unary(f"/{codec.SERVICE_NAME}/Mix")
        unread_call = stub.future(iter(messages.get, None), TIMEOUT_SECONDS)
        assert "at capacity for cold requests" in unread_call.details()
        messages.put(None)

        engine_stub.unblock()
        assert {call.code() for call in cold_calls} == {StatusCode.OK}
        wait_until(lambda: server.get_metric("queue_cold_requests") == 0)


def test_full_server_rejects_before_receiving_and_mixer_retries(engine_stub):
    with EmbeddedServer(max_requests=1) as server, RawClient(server.address) as client:
        engine_stub.block()
        blocked_call = client.start_call(encode_request(make_clouds(1)))
        wait_until(lambda: engine_stub.batch_sizes)
        messages = queue.Queue()  # empty, so the call sends only its metadata
        stub = client.channel.stream_unary(f"/{codec.SERVICE_NAME}/Mix")
        call = stub.future(iter(messages.get, None), TIMEOUT_SECONDS)
        assert call.code() == StatusCode.UNAVAILABLE
        messages.put(None)
        assert client.check_health() == "SERVING"

        def unblock_after_retries():
            labels = {"method": "Mix", "status": "UNAVAILABLE"}
            wait_until(lambda: server.get_metric("requests_total", **labels) >= 3)
            engine_stub.unblock()

        threading.Thread(target=unblock_after_retries).start()
        with make_mixer(server.address) as mixer:  # the batch far exceeds gRPC's retry buffer
            assert mixer(make_clouds(2, 2, 100_000), [0, 1]).mixed.all()
        assert blocked_call.code() == StatusCode.OK


def test_reservation_includes_response_size_and_declared_size(engine_stub):
    small_request = encode_request(make_clouds(0))
    with EmbeddedServer(max_mb=4) as server, RawClient(server.address) as client:
        client.mix(small_request)
        engine_stub.block()
        blocked_call = client.start_call(encode_request(make_clouds(1, 7), class_count=100_000))
        wait_until(lambda: server.get_metric("queue_bytes") > 2_800_000)
        many_classes_request = encode_request(make_clouds(0), class_count=100_000)
        assert client.start_call(many_classes_request).code() == StatusCode.UNAVAILABLE
        metadata = [(REQUEST_SIZE_KEY, "2000000")]
        assert client.start_call(small_request, metadata=metadata).code() == StatusCode.UNAVAILABLE
        assert client.start_call(small_request).code() == StatusCode.OK
        engine_stub.unblock()
        assert blocked_call.code() == StatusCode.OK
        wait_until(lambda: server.get_metric("queue_bytes") == 0)
