"""pointmix against PyTriton with the published procedure: `python -m benchmarks.pytriton [DATA]`.

Both servers run the same teacher on the same ONNX Runtime. The same load generator calls both, and
validates their responses. Each is reported at its best concurrency. PyTriton needs NumPy 1, so it
is installed in a separate virtual environment, with `python3.12`.

DATA must have clouds of equal size, in the unit sphere. Use an idle machine: PyTriton fails to
start unless its model instances connect to each other within one second.
"""

import os
import statistics
import subprocess
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from pointmix.backends.connection import Connection
from pointmix_cli.launch import launch_server
from pointmix_cli.loadtest.driver import LoadConfig, LoadLevel, run_load_level
from pointmix_cli.loadtest.responses import InvalidResponse
from pointmix_cli.loadtest.summary import summarize_load
from pointmix_cli.loadtest.traffic import TrafficGenerator
from pointmix_cli.loadtest.transport import UnaryTransport
from pointmix_proto.batch import Usage
from pointmix_runtime.bundle import Bundle

from .load import (
    BATCH_SIZE,
    build_argument_parser,
    build_patch_mix_traffic,
    get_bundle_flags,
    launch_baseline_server,
)

REPOSITORY_ROOT = Path(__file__).parent.parent
ROUND_COUNT = 3
CONCURRENCY_LEVELS = (1, 2, 4, 8)
LIBRARY_PATH_SCRIPT = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'), end='')"
DESCRIPTOR_SET_SCRIPT = """
import sys
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from tritonclient.grpc import model_config_pb2, service_pb2
descriptor_set = FileDescriptorSet()
for module in (model_config_pb2, service_pb2):
    module.DESCRIPTOR.CopyToProto(descriptor_set.file.add())
sys.stdout.buffer.write(descriptor_set.SerializeToString())
"""


def install_pytriton(venv_directory):
    """Install PyTriton in a virtual environment, and return the path of its interpreter."""
    pip_path = venv_directory / "bin/pip"
    if not pip_path.exists():
        subprocess.run(["python3.12", "-m", "venv", venv_directory], check=True)
    same_version_requirements = [
        f"{name}=={version(name).partition('+')[0]}"
        for name in ("onnxruntime", "fpsample", "xxhash", "torch")
    ]
    requirements = "nvidia-pytriton==0.7.0", "numpy<2", "scipy", *same_version_requirements
    subprocess.run([pip_path, "install", "--quiet", *requirements], check=True)
    return venv_directory / "bin/python"


def build_triton_generator_class(python_path, output_point_count):
    """Return a `TrafficGenerator` subclass for Triton's gRPC protocol.

    The message definitions come from the tritonclient package that `python_path` imports.
    """
    descriptor_set = descriptor_pb2.FileDescriptorSet.FromString(
        subprocess.check_output([python_path, "-c", DESCRIPTOR_SET_SCRIPT])
    )
    message_classes = message_factory.GetMessages(descriptor_set.file)

    class TritonTrafficGenerator(TrafficGenerator):
        method = "/inference.GRPCInferenceService/ModelInfer"

        def encode_request(self, batch):
            points = batch.clouds.points.reshape(BATCH_SIZE, -1, 3).astype(np.float32, copy=False)
            return message_classes["inference.ModelInferRequest"](
                model_name="patch_mix",
                inputs=[
                    {"name": "points", "datatype": "FP32", "shape": points.shape},
                    {"name": "labels", "datatype": "INT64", "shape": [BATCH_SIZE]},
                ],
                raw_input_contents=[points.tobytes(), batch.labels.astype(np.int64).tobytes()],
            ).SerializeToString()

        def validate_response(self, request, payload):
            response = message_classes["inference.ModelInferResponse"].FromString(payload)
            outputs = {
                output.name: np.frombuffer(data, np.float32).reshape(output.shape)
                for output, data in zip(response.outputs, response.raw_output_contents, strict=True)
            }
            if not (
                outputs["mixed"].shape == (BATCH_SIZE, output_point_count, 3)
                and np.isfinite(outputs["mixed"]).all()
                and outputs["soft"].sum(1).min() > 0
                and not np.delete(outputs["soft"], request.batch.labels, 1).any()
            ):
                raise InvalidResponse("the response's points or labels do not match the request")
            return Usage()

    return TritonTrafficGenerator


def measure_peak_throughputs(configs, duration_seconds):
    """Return, by server name, the best median clouds/s and the concurrency that reached it."""
    for config in configs.values():  # send the pool once, to warm the caches
        with config.connection.open_channels()[0] as channel:
            send_request = UnaryTransport(config.connection, channel, config.traffic.method)
            for request in config.traffic.pool:
                send_request(request.payload)
    levels = [LoadLevel(duration_seconds, concurrency) for concurrency in CONCURRENCY_LEVELS]
    throughputs = {name: defaultdict(list) for name in configs}
    for level in levels * ROUND_COUNT:
        for name, config in configs.items():
            summary = summarize_load(level, run_load_level(config, level))
            if summary.errors:
                raise SystemExit(f"{name} failed: {summary.error_messages}")
            throughputs[name][level.concurrency].append(summary.clouds_per_second)
    return {
        name: max(
            (statistics.median(samples), concurrency)
            for concurrency, samples in samples_by_concurrency.items()
        )
        for name, samples_by_concurrency in throughputs.items()
    }


def launch_pytriton_server(python_path, bundle, class_count):
    """Return a context manager that runs `benchmarks.pytriton_server` and yields its address."""
    library_path = subprocess.check_output([python_path, "-c", LIBRARY_PATH_SCRIPT], text=True)
    environment = os.environ | {
        "PATH": f"{python_path.parent}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": library_path,
        "ORT_DISABLE_TELEMETRY": "1",
    }
    input_config = bundle.manifest.teacher.view
    command = python_path, "-m", "benchmarks.pytriton_server", bundle.get_graph_path("teacher")
    sizes = map(str, (class_count, input_config.groups, input_config.group_size))
    return launch_baseline_server(*command, *sizes, cwd=REPOSITORY_ROOT, env=environment)


def main():
    parser = build_argument_parser(__doc__, default_seconds=2)
    parser.add_argument(
        "--env",
        type=Path,
        default=REPOSITORY_ROOT / "build/pytriton",
        help="the directory of PyTriton's virtual environment",
    )
    arguments = parser.parse_args()
    python_path = install_pytriton(arguments.env.absolute())
    bundle = Bundle.open(arguments.bundle)
    input_config = bundle.manifest.teacher.view
    output_point_count = input_config.groups * input_config.group_size
    generator_classes = {
        "PyTriton": build_triton_generator_class(python_path, output_point_count),
        "pointmix": TrafficGenerator,
    }
    first_batch = build_patch_mix_traffic(arguments, is_cold=False).pool[0].batch
    class_count = first_batch.settings.num_classes
    with (
        launch_pytriton_server(python_path, bundle, class_count) as triton_address,
        launch_server("--device", "cpu", *get_bundle_flags(arguments)) as server,
    ):
        addresses = {"PyTriton": triton_address, "pointmix": server.address}
        for cache_state in ("warm", "cold"):
            configs = {
                name: LoadConfig(
                    Connection(addresses[name]),
                    build_patch_mix_traffic(arguments, cache_state == "cold", generator_class),
                )
                for name, generator_class in generator_classes.items()
            }
            peaks = measure_peak_throughputs(configs, arguments.seconds)
            baseline_throughput, _ = peaks["PyTriton"]
            for name, (throughput, concurrency) in peaks.items():
                print(
                    f"{cache_state}, {name}: {throughput:8,.0f} clouds/s, "
                    f"{concurrency} in flight, {throughput / baseline_throughput:.1f}x"
                )


if __name__ == "__main__":
    main()
