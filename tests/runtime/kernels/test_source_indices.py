"""Packing and unpacking of source indices."""

import numpy as np
import pytest

from pointmix_proto.limits import MAX_POINTS_PER_CLOUD
from pointmix_runtime.kernels.source_indices import (
    pack_source_index,
    pack_source_indices,
    unpack_source_indices,
)


@pytest.mark.parametrize("slot", [0, 1, 255])
def test_source_indices_round_trip_up_to_the_cloud_size_limit(slot):
    point_indices = [0, 1, MAX_POINTS_PER_CLOUD - 1]
    packed = pack_source_indices(slot, np.uint32(point_indices))
    assert packed.dtype == np.uint32
    assert packed.tolist() == [pack_source_index(slot, index) for index in point_indices]
    actual_slots, actual_point_indices = unpack_source_indices(packed)
    assert actual_slots.tolist() == [slot] * 3
    assert actual_point_indices.tolist() == point_indices
