"""Startup and draining."""

import queue
import socket
import threading

import grpc
import pytest
from grpc import StatusCode

from pointmix_proto.wire import codec
from tests.server.harness import EmbeddedServer, RawClient, encode_request, make_clouds
from tests.support import TIMEOUT_SECONDS, wait_until


def test_server_is_live_but_not_ready_until_cache_is_preloaded():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    points = make_clouds(0).astype("float64")
    dataset_available = threading.Event()

    def read_dataset():
        assert dataset_available.wait(TIMEOUT_SECONDS)
        return points

    server = EmbeddedServer(port=port, warm=read_dataset)
    with RawClient(f"127.0.0.1:{port}") as client:
        assert client.start_call(b"", "Describe", wait_for_ready=True).code() == StatusCode.OK
        assert client.check_health() == "NOT_SERVING"
        assert client.check_health("liveness") == "SERVING"
        assert "starting" in client.start_call(encode_request(points)).details()
        dataset_available.set()
        with server:
            assert client.check_health() == client.check_health(codec.SERVICE_NAME) == "SERVING"
            for dtype in ("float32", "float64"):
                assert client.mix(encode_request(points.astype(dtype))).usage.cache_misses == 0


def test_drain_finishes_accepted_requests_and_ends_open_streams(engine_stub):
    with EmbeddedServer(drain_seconds=3600) as server, RawClient(server.address) as client:
        engine_stub.block()
        stream_requests = queue.Queue()
        stream_requests.put(encode_request(make_clouds(1)))
        call = client.start_call(encode_request(make_clouds(2)))
        stream = client.open_stream(iter(stream_requests.get, None))
        wait_until(lambda: server.get_metric("queue_cold_requests") == 2)
        server.stop()
        wait_until(lambda: client.start_call(b"").code() == StatusCode.UNAVAILABLE)
        engine_stub.unblock()
        assert call.code() == StatusCode.OK
        assert codec.decode_mix_response(next(stream)).mixed.all()
        with pytest.raises(grpc.RpcError, match="stopping"):
            next(stream)
        stream_requests.put(None)
