"""Sampling of a row's points from the selected cells of its sources."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pointmix_runtime.kernels.compose import compose_rows
from pointmix_runtime.kernels.source_indices import unpack_source_indices
from tests.runtime.kernels.helpers import SEEDS


@given(st.integers(2, 200), st.integers(1, 200), SEEDS)
def test_compose_rows_samples_selected_points_evenly(base_size, partner_size, seed):
    rng = np.random.default_rng(seed)
    offsets = np.array([0, base_size, base_size + partner_size])
    point_indices = np.concatenate([np.arange(base_size), np.arange(partner_size)], dtype=np.int32)
    cells = rng.integers(4, size=base_size + partner_size, dtype=np.uint16)
    selection_mask = rng.random((1, 2, 4)) < 0.6
    candidates = [
        np.flatnonzero(selection_mask[0, s, cells[offsets[s] : offsets[s + 1]]]) for s in (0, 1)
    ]
    fractions = np.array([len(candidates[0]) / base_size, len(candidates[1]) / partner_size])
    sources = np.array([[0, 1]])
    densities = np.array([[1, rng.uniform(0.1, 1)]])
    fractions *= densities[0]

    packed, [point_counts] = compose_rows(
        point_indices,
        cells,
        offsets,
        sources,
        selection_mask,
        densities,
        offsets[:2],
        np.uint64([seed]),
    )

    slots, source_points = unpack_source_indices(packed)
    assert_array_equal(point_counts > 0, fractions > 0)
    for slot in np.flatnonzero(fractions):
        expected_count = base_size * fractions[slot] / fractions.sum()
        assert point_counts[slot] == pytest.approx(expected_count, abs=1)
        sampled_points = source_points[slots == slot]
        assert len(sampled_points) == point_counts[slot]
        assert set(sampled_points) <= set(candidates[slot])
        assert len(set(sampled_points)) == min(point_counts[slot], len(candidates[slot]))
