"""Random numbers inside kernels, from a uint64 state that the caller's generator seeds."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import inlined, kernel

# Knuth's 64-bit linear congruential generator.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
_OUTPUT_BITS = np.uint64(32)  # only the high half of the state is used


@inlined
def draw_bounded_int(state: np.uint64, bound: int | np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the generator's next state, and a random integer below `bound` <= 2**32."""
    state = state * _MULTIPLIER + _INCREMENT
    return state, ((state >> _OUTPUT_BITS) * np.uint64(bound)) >> _OUTPUT_BITS


@kernel
def _shuffle_prefix(values: Array, prefix_length: int, state: np.uint64) -> np.uint64:
    """Move `prefix_length` random `values` to the front, in random order. Return the new state."""
    for i in range(prefix_length):
        state, offset = draw_bounded_int(state, len(values) - i)
        j = np.uint64(i) + offset
        values[i], values[j] = values[j], values[i]
    return state


@kernel
def sample_indices(population_size: int, sample_size: int, seed: np.uint64) -> Array:
    """Return `sample_size` uint32 indices below `population_size`, in random order.

    The numbers of occurrences of any two indices differ by at most 1.
    """
    indices = np.empty(max(population_size, sample_size), np.uint32)
    for i in range(population_size):
        indices[i] = i
    state = _shuffle_prefix(indices[:population_size], min(population_size, sample_size), seed)
    if sample_size > population_size:
        for i in range(population_size, sample_size):
            indices[i] = indices[i - population_size]
        _shuffle_prefix(indices, sample_size, state)
    return indices[:sample_size]


def draw_seeds(rng: np.random.Generator, count: int) -> Array:
    """Return `count` uint64 states for `draw_bounded_int`."""
    return rng.bit_generator.random_raw(count)
