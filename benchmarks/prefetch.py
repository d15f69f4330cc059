"""Whether `mixer.wrap` hides network latency: `python -m benchmarks.prefetch [DATA]`.

A relay on loopback adds 20 ms to every call. A training step is a 10 ms sleep, as on a GPU.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from pointmix import Mixer, PatchMix
from pointmix.backends.connection import Connection
from pointmix_cli.launch import launch_server

from .timing import load_clouds, print_timings, time_interleaved


class DelayingRelay(grpc.GenericRpcHandler):
    def __init__(self, address):
        [self.channel] = Connection(address).open_channels()

    def service(self, details):
        def forward_request(request, _):
            time.sleep(0.02)
            return self.channel.unary_unary(details.method)(request, timeout=60)

        return grpc.unary_unary_rpc_method_handler(forward_request)


def run_epoch(batches):
    for _ in batches:
        time.sleep(0.01)


def main():
    points, labels = load_clouds(320, *sys.argv[1:])
    batches = [(points[i : i + 32], labels[i : i + 32]) for i in range(0, len(points), 32)] * 20
    with launch_server() as server:
        relay = grpc.server(ThreadPoolExecutor(8), [DelayingRelay(server.address)])
        address = f"127.0.0.1:{relay.add_insecure_port('127.0.0.1:0')}"
        relay.start()
        mixer = Mixer(PatchMix(), num_classes=int(labels.max()) + 1, address=address)
        mixer.analyze(points[:160])
        mixer.analyze(points[160:])
        functions = {
            "one call, then one step": lambda: run_epoch(map(mixer.on(), batches)),
            "mixer.wrap": lambda: run_epoch(mixer.wrap(batches)),
            "no mixing": lambda: run_epoch(batches),
        }
        seconds = time_interleaved(functions, round_count=1, call_count=1)
        relay.stop(0)
    print_timings(
        "Time per training step",
        {name: epoch_seconds / len(batches) for name, epoch_seconds in seconds.items()},
        ["one call, then one step"],
    )


if __name__ == "__main__":
    main()
