"""The published PointPatchMix behind PyTriton, on loopback. `benchmarks.pytriton` runs this.

The published code computes each cloud's scores once and stores them. This server also caches the
patches and centers, so that a warm call only looks up, matches and gathers.
"""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import xxhash
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

from . import baselines


def main(graph_path, class_count, patch_count, patch_size):
    core_count = len(os.sched_getaffinity(0))
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1  # one cloud per core, as in pointmix
    teacher = onnxruntime.InferenceSession(graph_path, session_options, ["CPUExecutionProvider"])
    executor = ThreadPoolExecutor(core_count)
    cache = {}

    def analyze_cloud(cloud):
        """Return the (G, K, 3) patches, (G, 3) centers and (G,) scores of `cloud`."""
        [indices] = baselines.extract_patches_with_fpsample([cloud], patch_count, patch_size)
        patches = cloud[indices]
        centers = patches[:, 0].copy()
        inputs = {"patches": (patches - centers[:, None])[None], "centers": centers[None]}
        return patches, centers, teacher.run(None, inputs)[0][0]

    def mix_batch(request):
        points = request["points"]
        keys = [xxhash.xxh3_128_digest(cloud) for cloud in points]
        misses = {key: cloud for key, cloud in zip(keys, points, strict=True) if key not in cache}
        analyses = list(executor.map(analyze_cloud, misses.values()))
        cache.update(zip(misses, analyses, strict=True))
        patches, centers, scores = map(np.stack, zip(*map(cache.get, keys), strict=True))
        mixed_points, soft_labels = baselines.apply_published_patch_mix(
            patches, centers, scores, request["labels"], class_count, np.random.default_rng()
        )
        return {"mixed": mixed_points, "soft": soft_labels}

    def make_model_instance():
        return lambda requests: [mix_batch(request) for request in requests]

    with socket.create_server(("127.0.0.1", 0)) as probe_socket:  # finds a free port
        port = probe_socket.getsockname()[1]
    config = TritonConfig(
        grpc_address="127.0.0.1",
        grpc_port=port,
        http_address="127.0.0.1",
        metrics_address="127.0.0.1",
        allow_http=False,
        allow_metrics=False,
    )
    with Triton(config=config) as triton:
        triton.bind(
            "patch_mix",
            [make_model_instance() for _ in range(2 * core_count)],
            inputs=[Tensor((-1, -1, 3), np.float32, "points"), Tensor((-1,), np.int64, "labels")],
            outputs=[
                Tensor((-1, -1, 3), np.float32, "mixed"),
                Tensor((-1, -1), np.float32, "soft"),
            ],
            config=ModelConfig(batching=False),  # each request is already a batch
        )
        triton.run()
        print(f"listening on 127.0.0.1:{port}", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
