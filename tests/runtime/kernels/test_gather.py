"""The gather kernel against NumPy indexing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pointmix_proto.arrays import compute_offsets
from pointmix_runtime.kernels.gather import gather_rows
from pointmix_runtime.kernels.source_indices import pack_source_indices
from tests.runtime.kernels.helpers import SEEDS


@given(st.lists(st.integers(1, 50), min_size=2, max_size=5), st.integers(3, 8), SEEDS)
def test_gather_rows_matches_numpy_indexing(sizes, channel_count, seed):
    rng = np.random.default_rng(seed)
    sizes = np.array(sizes)
    offsets = compute_offsets(sizes)
    row_count = len(sizes)
    row_indices = np.arange(row_count)
    points = rng.normal(size=(offsets[-1], channel_count))
    sources = rng.integers(row_count, size=(row_count, 3))
    transforms = rng.normal(size=(row_count, 3, 4))
    point_rows = np.repeat(row_indices, sizes)
    slots = rng.integers(3, size=len(points))
    source_cloud = sources[point_rows, slots]
    source_point = rng.integers(sizes[source_cloud])
    packed_by_slot = [pack_source_indices(s, source_point.astype(np.uint32)) for s in range(3)]
    packed = np.choose(slots, packed_by_slot)

    outputs = np.empty_like(points), *np.empty((2, len(points)), np.int32)
    gather_rows(
        points, offsets, row_indices, sources, transforms, packed, offsets[:-1], offsets, *outputs
    )

    point_transforms = transforms[point_rows, slots]
    expected_points = points[offsets[source_cloud] + source_point]
    expected_points[:, :3] *= point_transforms[:, 3:]
    expected_points[:, :3] += point_transforms[:, :3]
    expected_outputs = expected_points, source_cloud, source_point
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        assert_allclose(actual, expected, atol=1e-12)
