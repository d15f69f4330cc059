"""Clients that do not send their request, do not read their response, or only hold a call open."""

import asyncio
import queue
import socket
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from types import SimpleNamespace

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from prometheus_client import CollectorRegistry

from pointmix import Unavailable
from pointmix_proto.batch import MixSettings
from pointmix_proto.wire import codec
from pointmix_proto.wire.metadata import REQUEST_SIZE_KEY
from pointmix_server import connections, metrics, metrics_server, transfers
from pointmix_server.admission import AdmissionController
from pointmix_server.health import HealthService
from pointmix_server.security import SecurityConfig
from tests.server.harness import (
    EmbeddedServer,
    RawClient,
    encode_request,
    make_clouds,
    make_request,
)
from tests.support import TIMEOUT_SECONDS, wait_until

MIB = 1 << 20
SMALL_REQUEST = encode_request(make_clouds(0))
# A request of under 300 bytes, whose response has 1,000,000.
EXPANDING_REQUEST = codec.encode_mix_request(
    replace(make_request(make_clouds(0, 1, 16)), settings=MixSettings((), 1, num_points=50_000))
)


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(transfers, "STALL_SECONDS", 0.03)
    monkeypatch.setattr(transfers, "CHECK_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(metrics, "_GAUGE_INTERVAL_SECONDS", 0.01)


class SlowClient(ExitStack):
    """Has one connection, whose flow-control window stays smaller than a large response."""

    def __init__(self, address):
        super().__init__()
        options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1, "http2.bdp_probe": 0}
        options = [(f"grpc.{name}", value) for name, value in options.items()]
        self._channel = self.enter_context(grpc.insecure_channel(address, options))

    def start_call(self, method, messages=(), metadata=()):
        """Send `messages` and leave the call open. `call.requests` takes more; None ends them."""
        requests = queue.Queue()
        for message in messages:
            requests.put(message)
        path = method if "/" in method else f"/{codec.SERVICE_NAME}/{method}"
        stub = self._channel.stream_stream(path)
        call = stub(iter(requests.get, None), TIMEOUT_SECONDS, metadata)
        call.requests = requests
        self.callback(call.cancel)
        self.callback(requests.put, None)
        return call


def wait_for_stalled_calls(server, call_count):
    wait_until(
        lambda: (
            server.get_metric("stalled_calls") == call_count
            and server.get_metric("queue_requests") == 0
        )
    )


@contextmanager
def advance_transfer_clock(monkeypatch, seconds):
    with monkeypatch.context() as patch:
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + seconds)
        patch.setattr(transfers, "time", clock)
        yield


def test_stalled_calls_hold_no_slot_and_lose_nothing():
    with (
        EmbeddedServer(max_requests=1) as server,
        RawClient(server.address) as client,
        SlowClient(server.address) as slow_client,
    ):
        idle_stream = slow_client.start_call("MixStream")
        unread_stream = slow_client.start_call("MixStream", [EXPANDING_REQUEST])
        wait_for_stalled_calls(server, 1)
        wait_until(lambda: server.get_metric("queue_bytes") > 1_000_000)
        unread_call = slow_client.start_call("Mix", [EXPANDING_REQUEST, None])
        wait_until(lambda: server.get_metric("requests_total", method="Mix", status="OK"))
        wait_for_stalled_calls(server, 2)
        unsent_call = slow_client.start_call("Mix")
        wait_for_stalled_calls(server, 3)
        assert client.mix(SMALL_REQUEST).mixed.all()
        wait_for_stalled_calls(server, 3)

        unread_stream.requests.put(None)
        responses = [*unread_call, *unread_stream]
        for call in (unsent_call, idle_stream):
            call.requests.put(EXPANDING_REQUEST)
            call.requests.put(None)
            responses += call
            wait_until(lambda: server.get_metric("queue_bytes") == 0)
        sizes = [codec.decode_mix_response(response).sizes.tolist() for response in responses]
        assert sizes == [[50_000]] * 4


def test_stalled_stream_counts_its_read_ahead():
    large_request = encode_request(make_clouds(0, 2, 50_000))
    with EmbeddedServer() as server, SlowClient(server.address) as slow_client:
        stream = slow_client.start_call("MixStream", [EXPANDING_REQUEST])
        wait_for_stalled_calls(server, 1)
        for _ in range(5):
            stream.requests.put(large_request)
        wait_until(lambda: server.get_metric("queue_bytes") // 100_000 == 10 + 3 * 12)


@pytest.mark.parametrize(
    ("method", "messages", "metadata"),
    [
        ("MixStream", [EXPANDING_REQUEST], ()),
        ("Mix", [EXPANDING_REQUEST, None], ()),
        ("Analyze", [], [(REQUEST_SIZE_KEY, "1000000")]),
    ],
    ids=["unread stream", "unread response", "unsent request"],
)
def test_request_evicts_connection_with_most_stalled_bytes(method, messages, metadata):
    with (
        EmbeddedServer(max_mb=5) as server,
        RawClient(server.address) as client,
        SlowClient(server.address) as trainer,
        SlowClient(server.address) as stalled_client,
    ):
        trainer_stream = trainer.start_call("MixStream", [EXPANDING_REQUEST] * 2 + [None])
        stalled_calls = []
        for index in range(3):
            wait_until(lambda index=index: server.get_metric("queue_bytes") // 10**6 == index + 1)
            wait_for_stalled_calls(server, index + 1)
            stalled_calls.append(stalled_client.start_call(method, messages, metadata))
        wait_until(lambda: server.get_metric("queue_bytes") // 10**6 == 4)
        wait_for_stalled_calls(server, 4)

        assert client.mix(EXPANDING_REQUEST).sizes.tolist() == [50_000]
        assert {call.code() for call in stalled_calls} == {StatusCode.UNAVAILABLE}
        assert len(list(trainer_stream)) == 2
        wait_until(lambda: server.get_metric("queue_bytes") == 0)


def test_transfer_past_its_timeout_closes_the_connection(monkeypatch):
    reflection_method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    # The response repeats the request.
    reflection_request = reflection_pb2.ServerReflectionRequest(host="x" * MIB, list_services="")
    with EmbeddedServer() as server, RawClient(server.address) as client, ExitStack() as stack:
        client.check_health()
        calls = [
            stack.enter_context(SlowClient(server.address)).start_call(method, messages)
            for method, messages in [
                ("MixStream", [EXPANDING_REQUEST]),
                ("Mix", []),
                ("Describe", []),
                (reflection_method, [reflection_request.SerializeToString()]),
            ]
        ]
        wait_for_stalled_calls(server, 4)
        with advance_transfer_clock(monkeypatch, 3600):
            assert {call.code() for call in calls} == {StatusCode.UNAVAILABLE}
        wait_until(lambda: server.get_metric("queue_bytes") == 0)
        assert client.check_health() == "SERVING"


def test_small_requests_reserve_their_output_size(engine_stub):
    request = make_request(make_clouds(1, 2, 16))
    request = replace(request, settings=replace(request.settings, num_points=20_000))
    with EmbeddedServer(max_mb=4) as server, RawClient(server.address) as client:
        engine_stub.block()
        calls = [client.start_call(codec.encode_mix_request(request)) for _ in range(8)]
        # Each reserves 1.1 MB, and cold requests may use 3 MiB.
        wait_until(lambda: sum(call.done() for call in calls) == 6)
        engine_stub.unblock()
        assert [call.code() for call in calls].count(StatusCode.OK) == 2


@dataclass(eq=False)
class CallStub:
    connection: str
    size_bytes: int
    start_time: float


@pytest.mark.parametrize(
    ("stalled_mb", "stalled_seconds", "running_mb", "request_mb", "expected"),
    [
        ([400, 400], 10_000, 0, 200, set()),  # there is capacity
        ([450, 450], 0, 0, 200, {"1"}),  # beyond the protected bytes, the newest is evicted
        ([500, 400], 0, 0, 200, {"0"}),
        ([700], 10_000, 0, 700, {"0"}),
        ([700], 0, 0, 700, Unavailable),  # it may be a transfer on a slow network
        ([100], 10_000, 750, 200, Unavailable),  # running requests cause the shortage
    ],
)
def test_eviction_policy(stalled_mb, stalled_seconds, running_mb, request_mb, expected):
    admission = AdmissionController(max_requests=2, max_bytes=1000 * MIB)
    start_time = time.monotonic() - stalled_seconds
    for index, size_mb in enumerate(stalled_mb):
        admission.stalled_calls.update(CallStub(str(index), size_mb * MIB, start_time))
    admission.reserve(running_mb * MIB)
    if expected is Unavailable:
        with pytest.raises(Unavailable, match="at capacity"):
            admission.reserve(request_mb * MIB)
        expected = set()
    else:
        admission.reserve(request_mb * MIB)
    assert admission.stalled_calls.pop_evicted_connections() == expected
    assert admission.used_bytes <= admission.max_bytes


@pytest.mark.parametrize(
    ("peer", "socket_host"),
    [
        ("ipv4:127.0.0.1:7", "127.0.0.1"),
        ("ipv4:127.0.0.1:7", "::ffff:127.0.0.1"),
        ("ipv6:%5B::1%5D:7", "::1"),
        ("ipv6:%5Bfe80::1%252%5D:7", "fe80::1%eth0"),
    ],
)
def test_grpc_peer_matches_socket_address(peer, socket_host):
    assert connections._parse_peer(peer) == (connections._parse_host(socket_host), 7)


def test_health_watch_reports_drain_and_does_not_delay_exit():
    with EmbeddedServer(drain_seconds=3600) as server, RawClient(server.address) as client:
        watch = health_pb2_grpc.HealthStub(client.channel).Watch
        call = watch(health_pb2.HealthCheckRequest(), TIMEOUT_SECONDS)
        assert next(call).status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            client.check_health("unknown")
        server.stop()
        assert next(call).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert call.code() == StatusCode.UNAVAILABLE


def test_blocked_health_watcher_does_not_block_others():
    async def collect_statuses():
        health, responses = HealthService(), asyncio.Queue()
        request = health_pb2.HealthCheckRequest()
        tasks = [
            asyncio.create_task(health.Watch(request, SimpleNamespace(write=write)))
            for write in (lambda _: asyncio.Event().wait(), responses.put)
        ]
        statuses = [(await responses.get()).status]
        health.set_status(ready=True)
        statuses.append((await responses.get()).status)
        assert not any(task.done() for task in tasks)
        return list(map(health_pb2.HealthCheckResponse.ServingStatus.Name, statuses))

    assert asyncio.run(collect_statuses()) == ["NOT_SERVING", "SERVING"]


@pytest.mark.parametrize(
    ("name", "value"), [("_MAX_CONNECTIONS", 1), ("_SCRAPE_TIMEOUT_SECONDS", 0)]
)
def test_metrics_port_closes_incomplete_scrapes(monkeypatch, caplog, name, value):
    monkeypatch.setattr(metrics_server, "_SCRAPE_TIMEOUT_SECONDS", 3600)
    monkeypatch.setattr(metrics_server, name, value)
    monkeypatch.setattr(metrics_server, "_POLL_SECONDS", 0.01)
    config = SimpleNamespace(
        host="127.0.0.1", address_family=socket.AF_INET, security=SecurityConfig()
    )
    with caplog.at_level("INFO"), metrics_server.serve_metrics(CollectorRegistry(), config, 0):
        scraper = HTTPConnection(caplog.records[-1].fields["address"], timeout=TIMEOUT_SECONDS)
        with socket.create_connection((scraper.host, scraper.port), TIMEOUT_SECONDS) as idle_socket:
            if name == "_MAX_CONNECTIONS":
                scraper.request("GET", "/metrics")
                with scraper.getresponse() as response:
                    assert response.status == 200
            assert idle_socket.recv(1) == b""
