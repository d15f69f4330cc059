"""Packed source indices: one uint32 that identifies the source of a point in a mixed row.

The high 8 bits hold the slot, which is the index of the cloud among the row's S sources. The low
24 bits hold the index of the point in that cloud. For slot 0, the packed index therefore equals the
point index. Code outside `kernels` uses the functions below, never the constants.
"""

from collections.abc import Sequence

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined

SLOT_SHIFT = 24
POINT_MASK = np.uint32((1 << SLOT_SHIFT) - 1)


def pack_source_indices(slot: int, point_indices: Array) -> Array:
    """Return new packed source indices for the uint32 `point_indices` of the source in `slot`."""
    packed_source_indices: Array = point_indices | np.uint32(slot << SLOT_SHIFT)
    return packed_source_indices


def pack_slots(point_indices_by_slot: Sequence[Array]) -> Array:
    """Return the packed source indices of the given points of slot 0, then of slot 1, and so on."""
    packed_indices: Array = np.concatenate(point_indices_by_slot, dtype=np.uint32, casting="unsafe")
    start = 0
    for point_indices in point_indices_by_slot[:-1]:
        start += len(point_indices)
        packed_indices[start:] += np.uint32(1 << SLOT_SHIFT)
    return packed_indices


def unpack_source_indices(packed_source_indices: Array) -> tuple[Array, Array]:
    """Return the uint32 slots and point indices, each in the shape of the argument."""
    return packed_source_indices >> SLOT_SHIFT, packed_source_indices & POINT_MASK


@inlined
def pack_source_index(slot: int, point_index: int) -> int:
    """Return one packed source index. This is `pack_source_indices` for use inside a kernel."""
    return slot << SLOT_SHIFT | point_index
