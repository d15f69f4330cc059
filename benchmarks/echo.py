"""One warm client against a bare gRPC echo of the same bytes: `python -m benchmarks.echo [DATA]`.

The echo server receives the same request, and returns a stored copy of pointmix's response. It uses
the same allocator settings and event loop as pointmix. It runs on both of gRPC's Python servers
(threads and asyncio), and the faster one is the baseline.
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import uvloop

from pointmix import Mixer, PatchMix
from pointmix.backends.connection import Connection
from pointmix_cli.launch import launch_server
from pointmix_cli.loadtest.transport import UnaryTransport
from pointmix_proto import limits
from pointmix_proto.wire import codec
from pointmix_runtime.system.allocator import configure_allocator

from .load import (
    build_argument_parser,
    build_patch_mix_traffic,
    get_bundle_flags,
    launch_baseline_server,
)
from .timing import time_interleaved

SERVER_OPTIONS = [("grpc.max_receive_message_length", limits.MAX_REQUEST_BYTES)]
STEPS = {"PatchMix()": PatchMix(), "PatchMix(prob=1)": PatchMix(prob=1)}


def build_handlers(handle_mix):
    handler = grpc.unary_unary_rpc_method_handler(handle_mix)
    return [grpc.method_handlers_generic_handler(codec.SERVICE_NAME, {"Mix": handler})]


def bind_and_print_address(server):
    port = server.add_insecure_port("127.0.0.1:0")
    print(f"listening on 127.0.0.1:{port}", flush=True)


def serve_on_threads(response):
    handlers = build_handlers(lambda *_: response)
    server = grpc.server(ThreadPoolExecutor(2), handlers, options=SERVER_OPTIONS)
    bind_and_print_address(server)
    server.start()
    sys.stdin.read()
    server.stop(0).wait()


async def serve_on_asyncio(response):
    async def handle_mix(*_):
        return response

    server = grpc.aio.server(handlers=build_handlers(handle_mix), options=SERVER_OPTIONS)
    bind_and_print_address(server)
    await server.start()
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(0)


def run_echo_server(server_type, response_path):
    """Respond to every call with the bytes of `response_path`, until standard input closes."""
    configure_allocator()
    response = Path(response_path).read_bytes()
    if server_type == "threads":
        serve_on_threads(response)
    else:
        uvloop.run(serve_on_asyncio(response))


def main():
    arguments = build_argument_parser(__doc__, default_seconds=10).parse_args()
    traffic = build_patch_mix_traffic(arguments, is_cold=False)
    request = traffic.pool[0]
    batch = request.batch
    clouds = np.split(batch.clouds.points, batch.clouds.offsets[1:-1])
    points = np.stack(clouds) if len(set(batch.clouds.sizes)) == 1 else clouds
    with ExitStack() as stack:

        def open_transport(address):
            connection = Connection(address)
            channel = stack.enter_context(connection.open_channels()[0])
            return UnaryTransport(connection, channel, traffic.method)

        address = stack.enter_context(launch_server(*get_bundle_flags(arguments))).address
        send_request = open_transport(address)
        response = send_request(request.payload)
        traffic.validate_response(request, response)
        response_path = Path(stack.enter_context(TemporaryDirectory())) / "response"
        response_path.write_bytes(response)

        echo_transports = {}
        for server_type in ("threads", "asyncio"):
            command = sys.executable, "-m", __spec__.name, "--serve", server_type, response_path
            echo_address = stack.enter_context(launch_baseline_server(*command))
            echo_transports[f"echo on {server_type}"] = open_transport(echo_address)

        cases = dict(echo_transports)
        for name, step in STEPS.items():
            settings = replace(batch.settings, recipe=(step,))
            keyed_batches = [replace(batch, settings=settings, key=key) for key in range(16)]
            payloads = cycle(list(map(codec.encode_mix_request, keyed_batches)))
            mixer = stack.enter_context(
                Mixer(step, num_classes=settings.num_classes, address=address)
            )
            cases |= {
                f"{name}, bytes to bytes": lambda _, data=payloads: send_request(next(data)),
                f"{name}, through a Mixer": lambda _, mixer=mixer: mixer(points, batch.labels),
            }
        round_count = max(1, round(2 * arguments.seconds))
        seconds_by_case = time_interleaved(cases, lambda: [request.payload], round_count, 100)
    baseline_seconds = min(seconds_by_case[name] for name in echo_transports)
    print(f"request: {len(request.payload):,} bytes; response: {len(response):,} bytes")
    for name, seconds in seconds_by_case.items():
        print(f"  {name:<42}{1 / seconds:8,.0f} calls/s {baseline_seconds / seconds:6.0%}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        run_echo_server(*sys.argv[2:])
    else:
        main()
