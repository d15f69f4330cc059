"""Two hashes of a cloud's coordinates, both independent of point order: one exact, one tolerant."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds

HASH_LIMIT = 2**62  # hashes are from 1 to this, so that 0 can mark an empty entry

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_RESOLUTION = 1e-4  # relative to the longest edge of the bounding box
_MIN_EXTENT = 1e-30
_BIN_OFFSET = 0.382  # keeps round values, such as a centroid of 0, away from the edges of bins


def compute_fingerprints(clouds: Clouds) -> tuple[Array, Array]:
    """Return the (B,) int64 signatures and digests. The only per-point work is four reductions.

    A signature hashes the quantized bounding box and centroid, which rounding errors rarely change.
    A digest hashes the sums of the coordinates' bit patterns, which they nearly always change.
    """
    starts = clouds.offsets[:-1]
    xyz = np.ascontiguousarray(clouds.points[:, :3].T)  # NumPy reduces contiguous rows much faster
    lows, highs = np.minimum.reduceat(xyz, starts, 1), np.maximum.reduceat(xyz, starts, 1)
    centroids = np.add.reduceat(xyz, starts, 1, np.float64) / clouds.sizes
    bit_sums = np.add.reduceat(xyz.view(f"u{xyz.itemsize}"), starts, 1, f"u{xyz.itemsize}")

    extents = np.subtract(highs, lows, dtype=np.float64).max(0, initial=_MIN_EXTENT)
    features = np.vstack([np.vstack([lows, highs, centroids]) / extents, np.log(extents)])
    bins = np.floor(features / _RESOLUTION + _BIN_OFFSET)
    return _hash_columns(bins.view(np.uint64)), _hash_columns(bit_sums)


def _hash_columns(words: Array) -> Array:
    """Return an int64 hash of each column of unsigned integers, from 1 to `HASH_LIMIT`."""
    hashes = np.zeros(words.shape[1], np.uint64)
    for row in (*words, _MULTIPLIER):
        hashes ^= row
        hashes ^= hashes >> np.uint64(32)
        hashes *= _MULTIPLIER
    hashes ^= hashes >> np.uint64(32)
    return (hashes >> np.uint64(2)).astype(np.int64) + 1
