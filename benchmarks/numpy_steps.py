"""RSMix, InsetMix and the single-cloud steps in plain NumPy, on float32 (B, N, 3) batches.

Each uses its step's default settings, and like the step works about the centroid and in radii.
Unlike pointmix, none validates its input, builds labels or reports the source of each point.
"""

import numpy as np
from scipy.spatial.transform import Rotation


def _draw_uniform(rng, low, high, *shape):
    return rng.uniform(low, high, shape).astype(np.float32)


def _measure_frames(points):
    centers = points.mean(1, keepdims=True)
    return centers, np.sqrt(np.square(points - centers).sum(2, keepdims=True).max(1, keepdims=True))


def apply_normalize(points, rng):
    centers, radii = _measure_frames(points)
    return (points - centers) / radii


def apply_flip(points, rng):
    signs = np.where(rng.random((len(points), 1, 3)) < [0.5, 0.5, 0], -1, 1).astype(np.float32)
    centers = points.mean(1, keepdims=True)
    return (points - centers) * signs + centers


def apply_scale(points, rng):
    centers = points.mean(1, keepdims=True)
    return (points - centers) * _draw_uniform(rng, 0.8, 1.25, len(points), 1, 3) + centers


def apply_translate(points, rng):
    return points + _draw_uniform(rng, -0.1, 0.1, len(points), 1, 3) * _measure_frames(points)[1]


def apply_rotate(points, rng):
    rotations = Rotation.from_euler("z", rng.uniform(-np.pi, np.pi, (len(points), 1))).as_matrix()
    centers = points.mean(1, keepdims=True)
    return (points - centers) @ rotations.astype(np.float32) + centers


def apply_jitter(points, rng):
    noise = (0.01 * rng.standard_normal(points.shape, np.float32)).clip(-0.05, 0.05)
    return points + noise * _measure_frames(points)[1]


def apply_dropout(points, rng):
    cloud_count, point_count = points.shape[:2]
    is_dropped = rng.random((cloud_count, point_count)) < rng.uniform(0, 0.5, (cloud_count, 1))
    kept_first = is_dropped.argsort(1, kind="stable")
    replacements = rng.integers(
        point_count - is_dropped.sum(1, keepdims=True), size=(cloud_count, point_count)
    )
    rows = np.arange(cloud_count)[:, None]
    return points[
        rows, np.where(is_dropped, kept_first[rows, replacements], np.arange(point_count))
    ]


def apply_point_wolf(points, rng, anchor_count=4):
    centers, radii = _measure_frames(points)
    unit_points = (points - centers) / radii
    rows = np.arange(len(points))
    shape = (len(points), anchor_count)
    anchors = [unit_points[rows, rng.integers(points.shape[1], size=len(points))]]
    min_distances = np.inf
    for _ in range(anchor_count - 1):
        min_distances = np.minimum(
            min_distances, np.square(unit_points - anchors[-1][:, None]).sum(2)
        )
        anchors.append(unit_points[rows, min_distances.argmax(1)])
    anchors = np.stack(anchors, 1)[:, :, None]
    is_rotated, is_scaled, is_shifted = rng.random((3, *shape, 1)) < 0.5
    axis_masks = rng.random((3, *shape, 3)) < 0.5
    angles = rng.uniform(-10, 10, (*shape, 3)) * is_rotated
    rotations = Rotation.from_euler("xyz", angles.reshape(-1, 3), degrees=True).as_matrix()
    factors = 1 + _draw_uniform(rng, 0, 2, *shape, 3) * axis_masks[0] * is_scaled
    linear = rotations.reshape(*shape, 3, 3).astype(np.float32) * factors[:, :, None]
    shifts = _draw_uniform(rng, -0.25, 0.25, *shape, 3) * axis_masks[1] * is_shifted
    offsets = unit_points[:, None] - anchors
    weights = np.exp(-2 * np.square(offsets * axis_masks[2][:, :1, None]).sum(3, keepdims=True))
    deformed = (weights * (offsets @ linear + anchors + shifts[:, :, None])).sum(1) / weights.sum(1)
    new_centers, new_radii = _measure_frames(deformed)
    return (deformed - new_centers) * (radii / new_radii) + centers


def apply_rs_mix(points, rng):
    cloud_count, point_count = points.shape[:2]
    centers, radii = _measure_frames(points)
    rows, partners = np.arange(cloud_count)[:, None], rng.permutation(cloud_count)
    unit_points = (points - centers) / radii
    pairs = np.stack([unit_points, unit_points[partners]])
    queries = np.take_along_axis(pairs, rng.integers(point_count, size=(2, cloud_count, 1, 1)), 2)
    squared_distances = np.square(pairs - queries).sum(3)
    nearest = squared_distances.argsort(2)[:, :, : point_count // 2]
    ball_sizes = (squared_distances <= rng.random((cloud_count, 1)) ** 2).sum(2, keepdims=True)
    removed_counts, candidate_counts = np.minimum(ball_sizes, point_count // 2)
    inserted_indices = nearest[1][
        rows, rng.integers(candidate_counts, size=(cloud_count, point_count // 2))
    ]
    is_replaced = (np.arange(point_count // 2) < removed_counts)[..., None]
    inserted = pairs[1][rows, inserted_indices] + (queries[0] - queries[1])
    unit_points[rows, nearest[0]] = np.where(is_replaced, inserted, unit_points[rows, nearest[0]])
    return unit_points * radii + centers


def apply_inset_mix(points, rng, max_partner_count=7):
    cloud_count, point_count = points.shape[:2]
    centers, radii = _measure_frames(points)
    unit_points = (points - centers) / radii
    output = unit_points.copy()
    for base, row in zip(unit_points, output, strict=True):
        partners = rng.integers(cloud_count, size=rng.integers(max_partner_count) + 1)
        count = max(int(rng.uniform(0, 0.55) * point_count / len(partners)), 1)
        remaining = np.arange(point_count)
        for partner in partners:
            anchor = base[remaining[rng.integers(len(remaining))]]
            order = np.square(base[remaining] - anchor).sum(1).argpartition(count)
            sample = unit_points[partner, rng.choice(point_count, count, replace=False)]
            factor = np.exp(rng.uniform(np.log(0.04), np.log(0.3)))
            row[remaining[order[:count]]] = anchor + (sample - anchor) * factor
            remaining = remaining[order[count:]]
    return output * radii + centers
