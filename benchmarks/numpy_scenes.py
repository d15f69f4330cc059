"""Mix3D, PolarMix and LaserMix in plain NumPy, and the synthetic scans that they are timed on.

Each function mixes one (N, 4) scan and its (N,) labels with a partner, by the default settings.
Unlike pointmix, none validates its input or reports the source of each point.
"""

import numpy as np

INSTANCE_CLASSES = tuple(range(8))  # SemanticKITTI's vehicles and people
_BEAM_COUNT = 64


def generate_scan(point_count, rng, instance_fraction=0.08):
    """Return float32 (x, y, z, intensity) points and int64 labels from 0 to 18, in beam order.

    A rotating sensor 1.7 m above the ground sees the ground, and walls at random distances.
    """
    positions = np.arange(point_count) * _BEAM_COUNT / point_count
    pitches = np.radians(2.5 - 27 * np.floor(positions) / _BEAM_COUNT)
    pitches += rng.normal(0, 1e-3, point_count)
    azimuths = 2 * np.pi * (positions % 1)
    wall_indices = (positions % 1 * 200).astype(int)
    wall_distances = np.minimum(4 + rng.exponential(12, 200), 80)[wall_indices]
    distances = np.minimum(wall_distances, 1.7 / np.tan(-pitches).clip(1e-9))
    distances += rng.normal(0, 0.02, point_count)
    xyz = distances * [np.cos(azimuths), np.sin(azimuths), np.tan(pitches)]
    points = np.column_stack([*xyz, rng.random(point_count)]).astype(np.float32)
    is_instance = rng.permutation(200) < 200 * instance_fraction
    labels = np.where(is_instance, rng.integers(8, size=200), rng.integers(8, 19, 200))
    return points, labels[wall_indices]


def apply_mix_3d(points, labels, partner_points, partner_labels, rng):
    mixed_points = np.concatenate([points, partner_points])
    mixed_points[len(points) :, :3] += points[:, :3].mean(0) - partner_points[:, :3].mean(0)
    return mixed_points, np.concatenate([labels, partner_labels])


def apply_polar_mix(points, labels, partner_points, partner_labels, rng):
    point_parts, label_parts = [points], [labels]
    if rng.random() < 0.5:
        start = rng.uniform(-np.pi, 0)
        azimuths = np.arctan2(points[:, 1], points[:, 0])
        partner_azimuths = np.arctan2(partner_points[:, 1], partner_points[:, 0])
        is_kept = (azimuths <= start) | (azimuths >= start + np.pi)
        is_added = (partner_azimuths > start) & (partner_azimuths < start + np.pi)
        point_parts = [points[is_kept], partner_points[is_added]]
        label_parts = [labels[is_kept], partner_labels[is_added]]
    is_instance = np.isin(partner_labels, INSTANCE_CLASSES)
    instances = partner_points[is_instance]
    point_parts.append(instances)
    for angle in (rng.random(2) + np.arange(2)) * 2 * np.pi / 3:
        cosine, sine = np.cos(angle), np.sin(angle)
        rotated = instances.copy()
        rotated[:, :2] = instances[:, :2] @ np.array([[cosine, sine], [-sine, cosine]], np.float32)
        point_parts.append(rotated)
    label_parts += [partner_labels[is_instance]] * 3
    return np.concatenate(point_parts), np.concatenate(label_parts)


def apply_laser_mix(points, labels, partner_points, partner_labels, rng):
    scans = [(points, labels), (partner_points, partner_labels)]
    low, high = np.radians([-25, 3]).tolist()
    pitches = [
        np.arctan2(xyz[:, 2], np.sqrt(xyz[:, 0] ** 2 + xyz[:, 1] ** 2)).clip(
            low + 1e-5, high - 1e-5
        )
        for xyz, _ in scans
    ]
    boundaries = np.linspace(high, low, rng.integers(3, 7) + 1).tolist()
    point_parts, label_parts = [], []
    for band in range(len(boundaries) - 1):
        (scan, scan_labels), pitch = scans[band % 2], pitches[band % 2]
        is_in_band = (pitch <= boundaries[band]) & (pitch > boundaries[band + 1])
        point_parts.append(scan[is_in_band])
        label_parts.append(scan_labels[is_in_band])
    return np.concatenate(point_parts), np.concatenate(label_parts)
