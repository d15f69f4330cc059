"""The canonical order of `pointmix_runtime.kernels.canonical`: by a hash of the points' bits.

TensorRT has no bit cast and no bitwise operator, so the 64-bit hash is computed on float32 vectors
of zeros and ones, least significant bit first. Every operation is exact, in TF32 too.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pointmix_runtime.kernels.canonical import HASH_MULTIPLIER, HASH_SHIFT, INDEX_BITS

from .loops import run_blocks

_HALF_HASH_BITS = (64 - INDEX_BITS) // 2  # float32 holds an integer of this width exactly
_BLOCK_SIZE = 1024  # of the sort: TensorRT's TopK returns at most 3,840 values
_SEARCH_STEPS = (512, 256, 128, 64, 32, 16, 8, 4, 2, 1, 1)  # their sum is _BLOCK_SIZE
_MIN_EXPONENT, _MAX_EXPONENT, _FRACTION_BITS = -126, 126, 23


def find_canonical_order(points: Tensor) -> Tensor:
    """Return the (B, N) indices that sort finite (B, 3, N) float32 clouds. N is at most 2²²."""
    point_indices = torch.arange(points.shape[2], device=points.device)
    keys = _hash_points(points) * 2**INDEX_BITS + point_indices
    return torch.zeros_like(keys).scatter(1, _rank_keys(keys), point_indices.expand_as(keys))


def _hash_points(points: Tensor) -> Tensor:
    """Return the high 42 bits of each point's hash, as (B, N) int64, minus 2⁴¹ for a signed key."""
    x_bits, y_bits, z_bits = F.pad(_get_float_bits(points), (0, 32)).unbind(1)
    state = _mix_bits(_xor_bits(_mix_bits(_xor_bits(_mix_bits(x_bits), y_bits)), z_bits))
    bit_values = points.new_tensor([2**bit for bit in range(_HALF_HASH_BITS)])
    fields = torch.unflatten(state[:, :, -2 * _HALF_HASH_BITS :], 2, (2, _HALF_HASH_BITS))
    low_field, high_field = (fields * bit_values).sum(3).long().unbind(2)
    return (high_field - (1 << (_HALF_HASH_BITS - 1))) * (1 << _HALF_HASH_BITS) + low_field


def _get_float_bits(values: Tensor) -> Tensor:
    """Return the (..., 32) bits of the IEEE 754 encoding of float32 `values` below 2¹²⁷."""
    exponents = range(_MIN_EXPONENT, _MAX_EXPONENT + 1)
    inverse_powers = values.new_tensor([2.0**-exponent for exponent in exponents])
    magnitudes = values.abs()
    # The rounded logarithm is the exponent, or exceeds it by 1.
    estimates = (magnitudes.clamp(min=2.0**_MIN_EXPONENT).log() / math.log(2)).round()
    estimate_indices = estimates.clamp(_MIN_EXPONENT, _MAX_EXPONENT).long() - _MIN_EXPONENT
    is_too_high = magnitudes * inverse_powers[estimate_indices] < 1
    exponent_indices = (estimate_indices - is_too_high.long()).clamp(min=0)
    significands = magnitudes * inverse_powers[exponent_indices]  # below 1 for a subnormal value
    leading_bits = significands.floor()
    fractions = (significands - leading_bits) * 2**_FRACTION_BITS
    is_negative = (values < 0) | (values.reciprocal() < 0)  # the reciprocal detects -0.0
    biased_exponents = exponent_indices.float() + leading_bits
    low_bytes = [fractions, _drop_byte(fractions)]
    high_halves = is_negative.float() * 2**15 + biased_exponents * 2**7 + _drop_byte(low_bytes[1])
    return _unpack_bytes(torch.stack([*low_bytes, high_halves, _drop_byte(high_halves)], -1))


def _unpack_bytes(values: Tensor) -> Tensor:
    """Return the (..., 8 × M) bits of the lowest byte of each of (..., M) float32 integers."""
    byte_bits = values.new_tensor([[byte >> bit & 1 for bit in range(8)] for byte in range(256)])
    return F.embedding((values - _drop_byte(values) * 256).long(), byte_bits).flatten(-2)


def _drop_byte(values: Tensor) -> Tensor:
    return (values * (1 / 256)).floor()


def _xor_bits(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs()


def _mix_bits(state: Tensor) -> Tensor:
    """Return the bits of (state ^ state >> HASH_SHIFT) × HASH_MULTIPLIER, for (B, N, 64) bits."""
    shift, multiplier = int(HASH_SHIFT), int(HASH_MULTIPLIER)
    state = _xor_bits(state, F.pad(state[:, :, shift:], (0, shift)))
    multiplier_bytes = state.new_tensor(
        [[multiplier << bit >> 8 * byte & 255 for byte in range(8)] for bit in range(64)]
    )
    byte_sums = list((state @ multiplier_bytes).unbind(2))
    for byte in range(1, 8):
        byte_sums[byte] = byte_sums[byte] + _drop_byte(byte_sums[byte - 1])  # the carry
    return _unpack_bytes(torch.stack(byte_sums, 2))


def _rank_keys(keys: Tensor) -> Tensor:
    """Return, for each of (B, N) distinct int64 `keys`, the number of smaller ones in its row."""
    padding = keys.new_full((keys.shape[0], _BLOCK_SIZE), torch.iinfo(torch.int64).max)
    padded_keys = torch.cat([keys, padding], 1)

    def count_smaller_keys(block_indices: Tensor, ranks: Tensor) -> Tensor:
        block = padded_keys.index_select(1, block_indices).topk(_BLOCK_SIZE, largest=False).values
        counts = torch.zeros_like(keys)
        for step in _SEARCH_STEPS:  # a binary search for every key
            counts = counts + (block.gather(1, counts + (step - 1)) < keys).long() * step
        return ranks + counts

    key_count = torch.ones_like(keys[0]).sum()
    return run_blocks(key_count, _BLOCK_SIZE, count_smaller_keys, torch.zeros_like(keys))
