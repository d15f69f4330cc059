"""Recognizing the same cloud in another file, despite its format, point order and precision."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pointmix_proto.arrays import Array

# Mixed files store fingerprints, so these constants and `compute_fingerprint` must not change.
FINGERPRINT_LENGTH = 32
_FREQUENCIES = (5 * np.sin(np.arange(3.0 * FINGERPRINT_LENGTH) ** 2)).astype("f4").reshape(-1, 3)
_PHASES = np.arange(FINGERPRINT_LENGTH, dtype=np.float32)[:, None]
_OUTLIER_RADII = 5
# A point that makes up more of a cloud counts once. With fewer copies, it can be an outlier.
_MAX_REPEAT_FRACTION = 1 / 32

# The root mean square difference is about 1 for two random samples of one surface, and about
# 0.001 for a cloud and its float16 copy.
_MAX_FINGERPRINT_DIFFERENCE = 0.05
_BLOCK_SIZE = 1 << 22  # the number of elements in a temporary array
_PROBE_POINT_COUNT = 16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_fingerprint(cloud: Array) -> Array:
    """Return (FINGERPRINT_LENGTH,) float32 Fourier features of an (N, D) cloud's coordinates.

    They do not depend on point order, position, scale or padding. Unlike a hash, they change
    only slightly if the coordinates are rounded.
    """
    xyz = np.array(cloud[:, :3].T, np.float64, order="C")
    is_inlier = xyz.any(0) & _mask_frequent_repeats(cloud)
    if not is_inlier.any():
        return np.zeros(FINGERPRINT_LENGTH, np.float32)
    # Without this, all clouds with the same distant point would normalize to the same two points.
    while True:
        xyz = xyz if is_inlier.all() else xyz[:, is_inlier]
        xyz -= xyz.mean(1, keepdims=True)
        squared_distances = np.einsum("ij,ij->j", xyz, xyz)
        radius = np.sqrt(squared_distances.mean()) or 1.0
        is_inlier = squared_distances <= (_OUTLIER_RADII * radius) ** 2
        if is_inlier.all():
            break
    unit_xyz = (xyz / radius).astype(np.float32)
    block_point_count = _BLOCK_SIZE // FINGERPRINT_LENGTH
    feature_sums = np.zeros(FINGERPRINT_LENGTH)
    for start in range(0, xyz.shape[1], block_point_count):
        angles = _FREQUENCIES @ unit_xyz[:, start : start + block_point_count] + _PHASES
        feature_sums += np.sin(angles, out=angles).sum(1)
    return np.asarray(feature_sums / xyz.shape[1] ** 0.5, np.float32)


def find_equal_fingerprints(fingerprints: Array) -> Iterator[Array]:
    """Yield arrays of two or more indices of equal rows. A row of NaN equals no other."""
    vectors = fingerprints.astype(np.float64)
    squared_norms = np.square(vectors).sum(1)
    max_squared_distance = FINGERPRINT_LENGTH * _MAX_FINGERPRINT_DIFFERENCE**2
    block_row_count = _BLOCK_SIZE // len(vectors) + 1
    for start in range(0, len(vectors), block_row_count):
        block = slice(start, start + block_row_count)
        distances = -2 * vectors[block] @ vectors[start:].T
        distances += squared_norms[start:]
        is_equal = distances < max_squared_distance - squared_norms[block, None]
        for row in np.flatnonzero(np.count_nonzero(is_equal, 1) > 1):
            yield start + np.flatnonzero(is_equal[row])


def find_subsampled_clouds(clouds: Sequence[Array]) -> Iterator[Array]:
    """Yield pairs of indices of clouds, one of which has exactly every point of the other.

    This finds subsamples, crops and padding by repetition. Clouds on a coarse grid, such as voxel
    centers, are skipped, because one may contain another by chance.
    """
    # A cloud's probe is its largest point hashes. Candidates are looked up by the last of them.
    probes_by_max_hash: dict[int, dict[tuple[int, ...], int]] = defaultdict(dict)
    for index, cloud in enumerate(clouds):
        hashes = _sort_distinct(_hash_points(cloud))
        is_on_grid = len(_sort_distinct(cloud[:, :3])) < len(hashes)
        if len(hashes) >= _PROBE_POINT_COUNT and not is_on_grid:
            probe = tuple(hashes[-_PROBE_POINT_COUNT:].tolist())
            probes = probes_by_max_hash[probe[-1]]
            if probe not in probes or len(cloud) < len(clouds[probes[probe]]):
                probes[probe] = index
    for index, cloud in enumerate(clouds):
        hash_set = set(_hash_points(cloud).tolist())
        for max_hash in filter(probes_by_max_hash.__contains__, hash_set):
            for probe, other_index in probes_by_max_hash[max_hash].items():
                is_candidate = other_index != index and hash_set.issuperset(probe)
                if is_candidate and hash_set.issuperset(_hash_points(clouds[other_index]).tolist()):
                    yield np.array([index, other_index])


def _mask_frequent_repeats(cloud: Array) -> Array:
    """Return an (N,) mask that is False at all but one copy of each frequent point."""
    _, first_indices, inverse, counts = np.unique(
        _hash_points(cloud), return_index=True, return_inverse=True, return_counts=True
    )
    mask: Array = counts[inverse] <= _MAX_REPEAT_FRACTION * len(cloud)
    mask[first_indices] = True
    return mask


def _sort_distinct(values: Array) -> Array:
    """Return `np.unique(values)` by sorting, which is faster than its hash table."""
    values = np.sort(values, axis=None)
    return np.append(values[:1], values[1:][values[1:] != values[:-1]])


def _hash_points(cloud: Array) -> Array:
    """Return the (N,) uint64 hash of each point's coordinates. That of zero padding is 0."""
    hashes = np.zeros(len(cloud), np.uint64)
    for bits in cloud[:, :3].T.astype(np.float64, order="C").view(np.uint64):
        hashes ^= bits
        hashes = (hashes ^ (hashes >> np.uint64(32))) * _HASH_MULTIPLIER
    return hashes
