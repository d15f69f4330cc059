"""The distribution of randomly sampled indices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pointmix_runtime.kernels.random import sample_indices
from tests.runtime.kernels.helpers import SEEDS


@given(st.integers(1, 40), st.integers(1, 100), SEEDS)
def test_sampled_index_counts_differ_by_at_most_one(population_size, sample_size, seed):
    indices = sample_indices(population_size, sample_size, np.uint64(seed))
    counts = np.bincount(indices, minlength=population_size)
    assert (len(counts), counts.sum()) == (population_size, sample_size)
    assert np.ptp(counts) <= 1


@pytest.mark.parametrize("sample_size", [3, 12])
def test_sampled_indices_are_uniform_at_every_position(sample_size):
    seeds = np.random.default_rng(0).bit_generator.random_raw(4000)
    samples = np.array([sample_indices(5, sample_size, seed) for seed in seeds])
    assert_allclose((samples[..., None] == np.arange(5)).mean(0), 0.2, atol=0.03)
