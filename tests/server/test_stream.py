"""`MixStream`: order, errors, read-ahead and cancellation."""

import asyncio

import grpc
import pytest

from pointmix_proto.wire import codec
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.pipeline import Pipeline
from pointmix_server.admission import AdmissionController
from pointmix_server.stream import MAX_PENDING_REQUESTS, Stream
from pointmix_server.transfers import TransferMonitor
from tests.server.harness import (
    EmbeddedServer,
    RawClient,
    encode_request,
    make_clouds,
    make_request,
)
from tests.support import TIMEOUT_SECONDS, wait_until


def test_stream_preserves_order_and_ends_at_invalid_request(server_address):
    batches = [make_clouds(100, 40), make_clouds(101), make_clouds(101), make_clouds(102)] * 3
    requests = [encode_request(points, key) for key, points in enumerate(batches)]
    local_pipeline = Pipeline(Bundle.open())
    with RawClient(server_address) as client:
        call = client.open_stream([*requests, b"\xff", requests[0]])
        for key, points in enumerate(batches):
            actual = codec.decode_mix_response(next(call))
            expected = local_pipeline.mix(make_request(points, key))
            assert actual.points.tobytes() == expected.points.tobytes()
        with pytest.raises(grpc.RpcError, match="not a pointmix"):
            next(call)
        assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert list(client.open_stream([])) == []


def test_stream_stops_reading_while_client_takes_no_response():
    class StalledRpcContext:
        read_count = 0

        async def read(self):
            self.read_count += 1
            return b"request"

        async def write(self, response_bytes):
            await asyncio.Event().wait()

    async def echo_request(request_bytes, reservation):
        return request_bytes

    async def run_stalled_stream():
        context = StalledRpcContext()
        admission = AdmissionController(max_requests=100, max_bytes=1000)
        monitor = TransferMonitor(admission.stalled_calls, TIMEOUT_SECONDS)
        stream = Stream(context, "peer", admission, monitor, echo_request)
        stream_task = asyncio.create_task(stream.run())
        for _ in range(100):
            await asyncio.sleep(0)
        assert context.read_count == MAX_PENDING_REQUESTS
        assert admission.request_count == 1
        stream_task.cancel()
        await asyncio.wait([stream_task])
        assert admission.request_count == 0

    asyncio.run(run_stalled_stream())


def test_stream_runs_one_request_at_a_time_and_releases_it_when_cancelled(engine_stub):
    warm_request = encode_request(make_clouds(0))
    with EmbeddedServer() as server, RawClient(server.address) as client:
        client.mix(warm_request)
        engine_stub.block()
        call = client.open_stream([encode_request(make_clouds(1))] + [warm_request] * 50)
        wait_until(lambda: engine_stub.batch_sizes)
        for _ in range(20):
            client.mix(warm_request)
        assert not server.get_metric("requests_total", method="MixStream", status="OK")
        wait_until(lambda: server.get_metric("queue_requests") == 1)
        call.cancel()
        wait_until(lambda: server.get_metric("queue_requests") == 0)
        engine_stub.unblock()


@pytest.mark.parametrize("max_requests", [1, 4])
def test_stream_is_not_rejected_because_of_its_read_ahead(max_requests):
    server = EmbeddedServer(max_requests=max_requests, max_mb=1)
    with server, RawClient(server.address) as client:
        for batch_shape in [(2, 8000), (20, 64)]:
            requests = [encode_request(make_clouds(seed, *batch_shape)) for seed in range(12)]
            assert len(list(client.open_stream(requests))) == 12
