"""The headline figures: `python -m benchmarks.mixing [DATA]`.

Batches are 32 clouds of 1,024 points, and the points of each cloud are shuffled for every call.
Every cloud is mixed (prob=1), as in the published procedure.
"""

import sys
import time

import numpy as np
import psutil

from pointmix import Mixer, PatchMix
from pointmix_cli.launch import launch_server
from pointmix_runtime.kernels.sampling import sample_patches

from . import baselines
from .timing import load_clouds, print_timings, time_interleaved

BATCH_SIZE = 32


def draw_batch(points, rng):
    """Return random row indices, and their clouds with shuffled points."""
    rows = rng.choice(len(points), BATCH_SIZE, replace=False)
    return rows, np.stack([rng.permutation(points[row]) for row in rows])


def benchmark_patch_extraction(points, rng):
    baseline_functions = {
        "plain PyTorch": baselines.extract_patches_with_torch,
        "fpsample and SciPy's k-d tree": baselines.extract_patches_with_fpsample,
    }
    seconds = time_interleaved(
        baseline_functions | {"pointmix, one core": lambda batch: sample_patches(batch, 64, 32)},
        lambda: [draw_batch(points, rng)[1]],
    )
    print_timings("Sampling and neighbors", seconds, baseline_functions)


def benchmark_patch_mix(points, labels, rng):
    class_count = int(labels.max()) + 1
    local_mixer = Mixer(PatchMix(prob=1), num_classes=class_count)
    analysis = local_mixer.analyze(points)
    all_rows = np.arange(len(points))[:, None]
    stored_analysis = (
        points[all_rows[..., None], analysis.patches],
        points[all_rows, analysis.centers],
        analysis.scores,
    )

    def make_arguments():
        rows, clouds = draw_batch(points, rng)
        return clouds, labels[rows], [values[rows] for values in stored_analysis]

    with launch_server():
        pass  # the first start after an installation compiles the kernels
    start_time = time.perf_counter()
    with launch_server() as server:
        startup_seconds = time.perf_counter() - start_time
        remote_mixer = Mixer(PatchMix(prob=1), num_classes=class_count, address=server.address)
        remote_mixer.describe()
        start_time = time.perf_counter()
        for start in range(0, len(points), BATCH_SIZE):
            remote_mixer(points[start : start + BATCH_SIZE], labels[start : start + BATCH_SIZE])
        cold_rate = len(points) / (time.perf_counter() - start_time)
        functions = {
            "published procedure": lambda _, classes, stored: baselines.apply_published_patch_mix(
                *stored, classes, class_count, rng
            ),
            "pointmix, in process": lambda clouds, classes, _: local_mixer(clouds, classes),
            "pointmix, over gRPC": lambda clouds, classes, _: remote_mixer(clouds, classes),
        }
        seconds = time_interleaved(functions, make_arguments, call_count=30)
        print_timings("Warm PatchMix", seconds, ["published procedure"])
        resident_mb = psutil.Process(server.process.pid).memory_info().rss / 1e6
    print(f"\nCold PatchMix over gRPC, starter bundle: {cold_rate:,.0f} clouds/s")
    print(f"Server: ready in {startup_seconds:.1f} s; {resident_mb:.0f} MB resident with its cache")


def main():
    points, labels = load_clouds(40 * BATCH_SIZE, *sys.argv[1:])
    rng = np.random.default_rng(0)
    benchmark_patch_extraction(points, rng)
    benchmark_patch_mix(points, labels, rng)


if __name__ == "__main__":
    main()
