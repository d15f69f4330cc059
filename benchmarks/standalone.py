"""Raw points to the teacher's scores: geometry in torch on a device, against Numba on the host.

    python -m benchmarks.standalone [cpu | cuda | cuda:N] [--data DATASET] [--small]

Both sides run the same eager network, at the published size with random weights, and map host
arrays to host arrays. The host uses one core, where a server uses all and overlaps them with the
network. The benchmark needs neither ONNX Runtime nor TensorRT, and does not show what their fused
kernels would gain. The exit status is 1 if the two sides disagree.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.published import build_network
from benchmarks.timing import time_interleaved
from pointmix_export.inference_module import InferenceModule
from pointmix_export.standalone_networks import StandaloneTeacher
from pointmix_proto.batch import Clouds
from pointmix_runtime.analysis.core_points import find_core_points
from pointmix_runtime.analysis.inference import create_analysis
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.shapes import generate_shapes

MIN_EQUAL_FRACTION = 0.9  # of the clouds; rounding decides near ties in the others
RELATIVE_SCORE_TOLERANCE = 0.02


@torch.inference_mode()
def score_with_host_geometry(network, config, device, points):
    sizes = np.full(len(points), points.shape[1])
    clouds = find_core_points(
        Clouds.from_arrays(points.reshape(-1, 3), sizes), np.arange(len(sizes))
    )
    core_points = np.split(clouds.xyz, clouds.offsets[1:-1])
    inputs = create_analysis("teacher", config).prepare_clouds(core_points).inputs
    tensors = {name: torch.from_numpy(values).to(device) for name, values in inputs.items()}
    return network(**tensors)["scores"].cpu().numpy()


@torch.inference_mode()
def score_with_torch_geometry(standalone, device, points):
    return standalone(torch.from_numpy(points).to(device))["scores"].cpu().numpy()


def load_points(data_path, cloud_count):
    """Return (cloud_count, N, 3) float32 clouds: evenly spaced in the dataset, or generated."""
    if data_path is None:
        return generate_shapes(cloud_count)[0]
    clouds = read_dataset(data_path).clouds
    rows = np.arange(cloud_count) * len(clouds) // cloud_count
    return np.stack([clouds[row][:, :3] for row in rows]).astype(np.float32)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", nargs="?", default="cpu")
    parser.add_argument("--data", type=Path, help="equally sized clouds; default: generated shapes")
    parser.add_argument("--small", action="store_true", help="2 clouds, timed once")
    arguments = parser.parse_args(argv)
    device, on_gpu = arguments.device, arguments.device != "cpu"
    if arguments.small:
        cloud_counts, round_count, call_count = (2,), 1, 1
    else:
        cloud_counts, round_count, call_count = ((32, 256, 1024), 5, 4) if on_gpu else ((32,), 3, 1)

    trained = build_network("teacher")
    network = InferenceModule(trained.network).to(device)
    if on_gpu:
        network.convert_to_half()
    standalone = StandaloneTeacher(network, trained.input_config)
    runners = {
        "host": partial(score_with_host_geometry, network, trained.input_config, device),
        "torch": partial(score_with_torch_geometry, standalone, device),
    }
    hardware = f"{torch.cuda.get_device_name(device)}, fp16" if on_gpu else "CPU, fp32"
    print(f"{hardware}, torch {torch.__version__}")
    print("clouds  host geometry, ms  torch geometry, ms  speed-up  equal clouds")
    equal_fractions = []
    for cloud_count in cloud_counts:
        points = load_points(arguments.data, cloud_count)
        calls = {name: partial(runner, points) for name, runner in runners.items()}
        is_close = np.isclose(calls["torch"](), calls["host"](), rtol=RELATIVE_SCORE_TOLERANCE)
        equal_fractions.append(is_close.all(1).mean())
        seconds = time_interleaved(calls, list, round_count, call_count)
        print(
            f"{cloud_count:6}{1e3 * seconds['host']:19.2f}{1e3 * seconds['torch']:20.2f}"
            f"{seconds['host'] / seconds['torch']:9.2f}x{equal_fractions[-1]:14.1%}",
            flush=True,
        )
    if min(equal_fractions) < MIN_EQUAL_FRACTION:
        sys.exit("error: the scores differ between the two geometries; see the last column")


if __name__ == "__main__":
    main()
