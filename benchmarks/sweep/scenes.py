"""The methods for scenes, on batches of 8 labeled scans."""

from functools import partial

import numpy as np

from pointmix import LaserMix, Mix3D, Mixer, PolarMix
from pointmix_cli.launch import launch_server

from .. import numpy_scenes
from ..timing import time_interleaved
from .measure import format_mib, format_ms, measure_peak_bytes

METHODS = {
    "Mix3D": (Mix3D(prob=1), numpy_scenes.apply_mix_3d),
    "PolarMix": (
        PolarMix(instance_classes=numpy_scenes.INSTANCE_CLASSES),
        numpy_scenes.apply_polar_mix,
    ),
    "LaserMix": (LaserMix(), numpy_scenes.apply_laser_mix),
}


def benchmark_scenes(batch_factory):
    """8 scans of 120,000 points with labels; and the factors for ten times the points."""
    rng = batch_factory.rng
    small, scans, large = (
        [numpy_scenes.generate_scan(point_count, rng) for _ in range(8)]
        for point_count in (12_000, 120_000, 1_200_000)
    )

    orders = [rng.permutation(120_000) for _ in scans]
    shuffled = [(scan[0][order], scan[1][order]) for scan, order in zip(scans, orders, strict=True)]

    def mix_with_numpy(apply_method, batch):
        partners = np.roll(range(8), rng.integers(1, 8))
        return [apply_method(*batch[row], *batch[partners[row]], rng) for row in range(8)]

    def bind_batch(mixer, batch, key=None):
        points, labels = zip(*batch, strict=True)
        return partial(mixer, points, point_labels=labels, key=key)

    with launch_server() as server:
        for name, (step, apply_method) in METHODS.items():
            with Mixer(step) as mixer, Mixer(step, address=server.address) as remote_mixer:
                calls = {
                    "pointmix": bind_batch(mixer, scans),
                    "NumPy": partial(mix_with_numpy, apply_method, scans),
                    "gRPC": bind_batch(remote_mixer, scans),
                }
                seconds = time_interleaved(calls, call_count=4)
                row = {"method": name} | {f"{key} ms": format_ms(seconds[key]) for key in calls}
                row["ratio"] = f"{seconds['NumPy'] / seconds['pointmix']:.1f}x"
                calls = {
                    "pointmix": bind_batch(mixer, shuffled),
                    "NumPy": partial(mix_with_numpy, apply_method, shuffled),
                }
                seconds = time_interleaved(calls, call_count=4)
                row["ratio, shuffled"] = f"{seconds['NumPy'] / seconds['pointmix']:.1f}x"
                # With one key, all sizes get the same draws.
                calls = dict(
                    enumerate(bind_batch(mixer, each, 0) for each in (small, scans, large))
                )
                seconds = time_interleaved(calls, round_count=3, call_count=2)
                sizes = [measure_peak_bytes(call) for call in calls.values()]
                row["MiB"] = format_mib(sizes[1])
                for index, title in ((1, "from 12,000"), (2, "to 1,200,000")):
                    time_factor = seconds[index] / seconds[index - 1]
                    row[title] = f"{time_factor:.1f}x ({sizes[index] / sizes[index - 1]:.1f}x)"
                yield row
