"""Batches with any number of clouds and points."""

import numpy as np

from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.shapes import generate_shapes

CLASS_COUNT = 40


class BatchFactory:
    """Draws batches from the dataset at `path`, or from generated shapes if that is None."""

    def __init__(self, path):
        self._clouds = read_dataset(path).clouds if path else generate_shapes(512)[0]
        self.rng = np.random.default_rng(0)

    def make_batch(self, cloud_count=32, point_count=1024, channel_count=3):
        """Return float32 clouds, and labels in which each three consecutive clouds share a class.

        The points of a cloud with fewer than `point_count` are repeated, with Gaussian noise.
        """
        points = self.rng.random((cloud_count, point_count, channel_count), np.float32)
        rows = np.resize(self.rng.permutation(len(self._clouds)), cloud_count)
        for output, row in zip(points, rows, strict=True):
            cloud = self._clouds[row][:, :3]
            output[:, :3] = cloud[np.resize(self.rng.permutation(len(cloud)), point_count)]
            if point_count > len(cloud):
                output[:, :3] += self.rng.normal(0, 0.005 * np.ptp(cloud), (point_count, 3))
        return points, np.arange(cloud_count) // 3 % CLASS_COUNT

    def make_ragged_batch(self, cloud_count=32, min_size=256, max_size=8192):
        """Return a list of clouds with geometrically spaced sizes, and their labels."""
        points, labels = self.make_batch(cloud_count, max_size)
        sizes = self.rng.permutation(np.geomspace(min_size, max_size, cloud_count).astype(int))
        return [cloud[:size] for cloud, size in zip(points, sizes, strict=True)], labels

    def make_degenerate_batches(self):
        """Return batches by name: ordinary shapes, then kinds that slow assignment solvers down."""
        points, labels = self.make_batch()
        lattice = np.indices((11, 11, 11), np.float32).reshape(3, -1).T
        batches = {
            "shapes": points,
            "repeated points": points[:, self.rng.integers(20, size=1024)],
            "flat": points * np.float32([1, 1, 0]),
            "lattice": np.stack([self.rng.permutation(lattice)[:1024] for _ in points]),
            "identical clouds": points[:1].repeat(len(points), 0),
        }
        return {name: (np.ascontiguousarray(clouds), labels) for name, clouds in batches.items()}
