"""A small batch, and helpers that the tests of the two-cloud methods share."""

import numpy as np
from scipy.spatial.distance import cdist

from pointmix import Mixer
from pointmix_runtime.shapes import generate_shapes

POINTS, LABELS = generate_shapes(7, 200)
POINTS = POINTS.astype(np.float64)


def mix_batch(recipe, points=POINTS, key=0, **options):
    return Mixer(recipe, num_classes=7, **options)(points, LABELS[: len(points)], key=key)


def iterate_replacements(result):
    """Yield each row's index, partner, removed base point indices and inserted partner indices."""
    sources = zip(result.source_cloud, result.source_point, strict=True)
    for row, (source_cloud, source_point) in enumerate(sources):
        [partner] = set(source_cloud) - {row}
        removed_indices = np.setdiff1d(range(200), source_point[source_cloud == row])
        yield row, partner, removed_indices, source_point[source_cloud != row]


def find_ball_centers(cloud, region_indices):
    """Return those of `region_indices` whose nearest neighbors in `cloud` are just the region."""
    distances = cdist(cloud[region_indices], cloud)
    max_inside = distances[:, region_indices].max(1)
    min_outside = np.delete(distances, region_indices, 1).min(1)
    return region_indices[max_inside <= min_outside]
