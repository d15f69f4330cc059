"""A writer of a small SemanticKITTI directory."""

import numpy as np


def write_semantic_kitti(root, sizes=(500, 400, 600)):
    """Write scans under `root`. Return their points, semantic labels and instance ids."""
    rng = np.random.default_rng(0)
    scans = [np.float32(rng.normal((0, 0, -3, 0), (15, 15, 2, 1), (size, 4))) for size in sizes]
    labels = [rng.choice([0, 10, 30, 40, 255], size) for size in sizes]
    instances = [np.isin(values, (10, 30)) * rng.integers(1, 4, len(values)) for values in labels]
    directory = root / "sequences/00"
    (directory / "velodyne").mkdir(parents=True)
    (directory / "labels").mkdir()
    for index, scan in enumerate(scans):
        scan.tofile(directory / f"velodyne/{index:06}.bin")
        packed_labels = (instances[index] << 16 | labels[index]).astype("<u4")
        packed_labels.tofile(directory / f"labels/{index:06}.label")
    return scans, labels, instances
