"""The corruptions of ModelNet-C (Ren, Pan and Liu, ICML 2022), for clouds of any dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pointmix_proto.arrays import Array

LEVELS = range(1, 6)
_REFERENCE_POINT_COUNT = 1024  # the benchmark's point counts are for clouds of this size
_MAX_CLUSTER_COUNT = 7


@dataclass(frozen=True)
class Corruption:
    """A function from an (N, 3) cloud and a severity to a new cloud, and each level's severity."""

    apply: Callable[[Array, float, np.random.Generator], Array]
    severities: Sequence[float]


def _scale_cloud(cloud: Array, max_factor: float, rng: np.random.Generator) -> Array:
    scaled = cloud * rng.uniform(1 / max_factor, max_factor, 3)
    scaled -= scaled.mean(0)
    normalized: Array = scaled / (np.linalg.norm(scaled, axis=1).max() or 1)
    return normalized


def _jitter_cloud(cloud: Array, sigma: float, rng: np.random.Generator) -> Array:
    return cloud + rng.normal(0, sigma, cloud.shape)


def _rotate_cloud(cloud: Array, max_degrees: float, rng: np.random.Generator) -> Array:
    for axis, angle in enumerate(np.radians(rng.uniform(-max_degrees, max_degrees, 3))):
        i, j = (axis + 1) % 3, (axis + 2) % 3
        rotation = np.eye(3)
        rotation[i, i] = rotation[j, j] = np.cos(angle)
        rotation[i, j], rotation[j, i] = np.sin(angle), -np.sin(angle)
        cloud = cloud @ rotation
    return cloud


def _drop_random_points(cloud: Array, fraction: float, rng: np.random.Generator) -> Array:
    return cloud[rng.permutation(len(cloud))[: int(len(cloud) * (1 - fraction))]]


def _drop_clusters(cloud: Array, reference_count: float, rng: np.random.Generator) -> Array:
    for size in _draw_cluster_sizes(_scale_point_count(reference_count, cloud), rng):
        distances = np.square(cloud - rng.choice(cloud)).sum(1)
        cloud = cloud[np.sort(distances.argpartition(size)[size:])]
    return cloud


def _add_uniform_points(cloud: Array, reference_count: float, rng: np.random.Generator) -> Array:
    point_count = _scale_point_count(reference_count, cloud)
    directions = rng.normal(size=(point_count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.concatenate([cloud, directions * np.cbrt(rng.random((point_count, 1)))])


def _add_clusters(cloud: Array, reference_count: float, rng: np.random.Generator) -> Array:
    sizes = _draw_cluster_sizes(_scale_point_count(reference_count, cloud), rng)
    added = np.concatenate(
        [rng.normal(rng.choice(cloud), rng.uniform(0.075, 0.125), (size, 3)) for size in sizes]
    )
    return np.concatenate([cloud, added / np.maximum(np.square(added).sum(1, keepdims=True), 1)])


def _scale_point_count(reference_count: float, cloud: Array) -> int:
    """Return the count that is the same fraction of `cloud` as of 1,024 points, and at least 1."""
    return max(round(reference_count * len(cloud) / _REFERENCE_POINT_COUNT), 1)


def _draw_cluster_sizes(point_count: int, rng: np.random.Generator) -> Array:
    cluster_count = rng.integers(1, _MAX_CLUSTER_COUNT, endpoint=True)
    return rng.multinomial(point_count, np.full(cluster_count, 1 / cluster_count))


CORRUPTIONS = {
    "scale": Corruption(_scale_cloud, (1.6, 1.7, 1.8, 1.9, 2.0)),
    "jitter": Corruption(_jitter_cloud, (0.01, 0.02, 0.03, 0.04, 0.05)),
    "rotate": Corruption(_rotate_cloud, (6, 12, 18, 24, 30)),
    "dropout_global": Corruption(_drop_random_points, (0.25, 0.375, 0.5, 0.625, 0.75)),
    "dropout_local": Corruption(_drop_clusters, (100, 200, 300, 400, 500)),
    "add_global": Corruption(_add_uniform_points, (10, 20, 30, 40, 50)),
    "add_local": Corruption(_add_clusters, (100, 200, 300, 400, 500)),
}


def corrupt_clouds(points: Array, name: str, level: int) -> Array:
    """Return new (S, N', 3) float32 clouds: the (S, N, 3) `points`, corrupted at one of `LEVELS`.

    `points` must be in the unit sphere. The seed depends only on `name` and `level`, so every run
    is scored on the same clouds.
    """
    corruption = CORRUPTIONS[name]
    severity = corruption.severities[LEVELS.index(level)]
    rng = np.random.default_rng([level, *name.encode()])
    return np.array([corruption.apply(cloud, severity, rng) for cloud in points], np.float32)
