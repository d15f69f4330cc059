"""Synthetic multi-part objects for the starter bundle, demos and checks; no third-party data."""

import numpy as np

from pointmix_proto.arrays import Array

from .catalog import SHAPE_BUILDERS
from .surfaces import sample_parts

CLASS_NAMES = tuple(SHAPE_BUILDERS)


def generate_shapes(
    cloud_count: int, point_count: int = 1024, *, seed: int = 0, random_pose: bool = False
) -> tuple[Array, Array]:
    """Generate labeled clouds, centered and scaled into the unit sphere.

    Args:
        cloud_count: B, the number of clouds.
        point_count: N, the number of points in each cloud.
        seed: Seed of the random generator.
        posed: If false, all objects have z up and face −y. If true, each is rotated about its up
            axis, in 80% of cases by a multiple of 90 degrees, and about half have y up instead.

    Returns:
        (B, N, 3) float32 points, and (B,) int64 labels that cycle through `CLASS_NAMES`.
    """
    rng = np.random.default_rng(seed)
    labels = np.arange(cloud_count) % len(CLASS_NAMES)
    clouds = np.empty((cloud_count, point_count, 3), np.float32)
    for cloud_index, label in enumerate(labels):
        build_parts = SHAPE_BUILDERS[CLASS_NAMES[label]]
        cloud = sample_parts(list(build_parts(rng)), point_count, rng)
        if random_pose:
            cloud = _randomize_pose(cloud, rng)
        cloud -= cloud.mean(0)
        radius = np.linalg.norm(cloud, axis=1).max()
        clouds[cloud_index] = cloud / (radius or 1)
    return clouds, labels


def _randomize_pose(cloud: Array, rng: np.random.Generator) -> Array:
    """Return the (N, 3) `cloud` rotated about z and, with probability 0.5, converted to y up."""
    right_angle_count = rng.integers(4) if rng.random() < 0.8 else rng.uniform(0, 4)
    angle = np.pi / 2 * right_angle_count
    cos, sin = np.cos(angle), np.sin(angle)
    rotated: Array = cloud @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    if rng.random() < 0.5:
        return rotated[:, [1, 2, 0]]
    return rotated
