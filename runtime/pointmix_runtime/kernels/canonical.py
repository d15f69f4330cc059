"""The canonical order of a cloud's points, which depends only on their coordinates.

Points are sorted by a hash of their bits. A cloud that a loader has reshuffled therefore has the
same cache key, evenly spaced indices in the order are an unbiased sample of the cloud, and the
copies of a repeated point are adjacent.
"""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.limits import MAX_POINTS_PER_CLOUD

from .jit import inlined, kernel
from .strided import get_xyz, set_xyz

# A sort key has the point's index in these low bits, and the hash in the others.
INDEX_BITS = (MAX_POINTS_PER_CLOUD - 1).bit_length()
_INDEX_MASK = np.uint64((1 << INDEX_BITS) - 1)
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so the multiplication is invertible
HASH_SHIFT = np.uint64(29)
_MAX_DIGIT_BITS = 12
_MAX_MOVES_PER_KEY = 4  # of the insertion sort; random hashes need under 0.1


def sort_distinct_points(points: Array, starts: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Sort M clouds of the flat (P, D) `points`. Of equal points, only the first is kept.

    Cloud m begins at points[starts[m]], and has sizes[m] points. Returns the (M + 1,) boundaries of
    the clouds in the other two results, the int32 index of each sorted point within its cloud, and
    the sorted xyz coordinates.
    """
    return _sort_clouds(points, points.view(f"u{points.itemsize}"), starts, sizes)


def get_evenly_spaced_indices(point_count: int, sample_size: int) -> Array:
    """Return `sample_size` evenly spaced indices below `point_count`, with repeats if needed."""
    return np.arange(sample_size) * point_count // sample_size


@inlined
def _mix_hash(state: np.uint64, bits: int) -> np.uint64:
    state ^= np.uint64(bits)
    return (state ^ (state >> HASH_SHIFT)) * HASH_MULTIPLIER


@inlined
def _hash_cloud(flat_bits: Array, stride: int, keys: Array) -> None:
    for i in range(len(keys)):
        x, y, z = get_xyz(flat_bits, stride, i)
        point_hash = _mix_hash(_mix_hash(_mix_hash(np.uint64(0), x), y), z)
        keys[i] = point_hash & ~_INDEX_MASK | np.uint64(i)


@kernel
def _sort_by_digit(keys: Array, shift: int, digit_bits: int, out: Array) -> None:
    """Write `keys` to `out`, stably sorted by the `digit_bits` bits from `shift` upward."""
    mask = np.uint64((1 << digit_bits) - 1)
    positions = np.zeros(1 << digit_bits, np.uint32)
    for key in keys:
        positions[key >> np.uint64(shift) & mask] += 1
    total = np.uint32(0)
    for digit in range(len(positions)):
        positions[digit], total = total, np.uint32(total + positions[digit])
    for key in keys:
        digit = key >> np.uint64(shift) & mask
        position = positions[digit]
        out[position] = key
        positions[digit] = position + 1


@kernel
def _finish_sort(keys: Array) -> bool:
    """Sort nearly sorted `keys` by insertion. Return False if that would take too many moves."""
    move_budget = _MAX_MOVES_PER_KEY * len(keys)
    for i in range(1, len(keys)):
        key = keys[np.uint64(i)]
        if key < keys[np.uint64(i - 1)]:
            j = i
            while j and key < keys[j - 1]:
                keys[j] = keys[j - 1]
                j -= 1
            keys[j] = key
            move_budget -= i - j
            if move_budget < 0:
                return False
    return True


@kernel
def sort_keys(keys: Array, buffer: Array) -> None:
    """Sort uint64 `keys` whose high bits are random, in a third of the time of a comparison sort.

    A radix sort of the two highest digits leaves few keys out of order. If the hashes collide, as
    those of a constructed cloud could, all digits are sorted, so the time stays linear.
    """
    digit_bits = min(int(np.log2(len(keys))) // 2 + 2, _MAX_DIGIT_BITS)
    _sort_by_digit(keys, 64 - 2 * digit_bits, digit_bits, buffer)
    _sort_by_digit(buffer, 64 - digit_bits, digit_bits, keys)
    if not _finish_sort(keys):
        for shift in range(0, 64, 16):
            _sort_by_digit(keys, shift, 8, buffer)
            _sort_by_digit(buffer, shift + 8, 8, keys)


@kernel
def _copy_distinct_points(cloud: Array, keys: Array, point_indices: Array, xyz: Array) -> int:
    """Write the points of sorted `keys` and their indices, without repeats. Return their count."""
    count = np.uint64(0)
    previous_x = previous_y = previous_z = cloud.dtype.type(np.nan)
    for key in keys:
        index = key & _INDEX_MASK
        x, y, z = cloud[index, 0], cloud[index, 1], cloud[index, 2]
        if (x != previous_x) | (y != previous_y) | (z != previous_z):
            point_indices[count] = index
            set_xyz(xyz, 3, np.int64(count), x, y, z)  # type: ignore[arg-type]
            count += np.uint64(1)
        previous_x, previous_y, previous_z = x, y, z
    return np.int64(count)  # type: ignore[return-value]


@kernel
def _sort_clouds(
    points: Array, point_bits: Array, starts: Array, sizes: Array
) -> tuple[Array, Array, Array]:
    point_count = max_size = 0
    for size in sizes:
        point_count, max_size = point_count + size, max(max_size, size)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    point_indices = np.empty(point_count, np.int32)
    xyz = np.empty((point_count, 3), points.dtype)
    all_keys, buffer = np.empty(max_size, np.uint64), np.empty(max_size, np.uint64)
    for m in range(len(sizes)):
        flat_bits, keys = point_bits[starts[m] :].reshape(-1), all_keys[: sizes[m]]
        if points.shape[1] == 3:
            _hash_cloud(flat_bits, 3, keys)
        else:
            _hash_cloud(flat_bits, points.shape[1], keys)
        sort_keys(keys, buffer[: sizes[m]])
        offsets[m + 1] = offsets[m] + _copy_distinct_points(
            points[starts[m] :], keys, point_indices[offsets[m] :], xyz[offsets[m] :].reshape(-1)
        )
    return offsets, point_indices[: offsets[-1]], xyz[: offsets[-1]]
