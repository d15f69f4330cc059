"""Results fit the caller's dtype, and transposed batches are rejected."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pointmix import InvalidInput, Mixer, Scale
from pointmix.arrays import convert_like
from pointmix.containers import PointContainer

SPHERES = np.random.default_rng(0).normal(size=(2, 64, 3))
SPHERES /= np.linalg.norm(SPHERES, axis=2, keepdims=True)


@pytest.mark.parametrize(
    "convert", [np.asarray, list, torch.from_numpy, lambda array: list(torch.from_numpy(array))]
)
def test_float16_result_is_finite_or_rejected(convert):
    mixer = Mixer(Scale(low=2, high=2), num_classes=2)
    with pytest.raises(InvalidInput, match=r"points: .* float16; convert the input to float32"):
        mixer(convert(np.float16(SPHERES * 60_000)), [0, 1])
    for cloud in mixer(convert(np.float16(SPHERES * 20_000)), [0, 1]).points:
        assert np.asarray(cloud).dtype == np.float16
        assert np.isfinite(np.asarray(cloud)).all()


@pytest.mark.parametrize(
    ("template", "values"),
    [
        (np.zeros(1, np.float16), np.float32([np.nan, -65_520])),
        (np.zeros(1, np.float32), np.float64([1e39])),
        (np.zeros(1, ml_dtypes.bfloat16), np.float64([1e39])),
        (torch.zeros(1, dtype=torch.bfloat16), np.float64([1e39])),
        (np.zeros(1, np.uint8), np.int64([256])),
        (np.zeros(1, np.uint64), np.int64([-1])),
        (torch.zeros(1, dtype=torch.int16), np.int64([40_000])),
        (np.zeros(1, np.int8), np.float32([0.7])),
        (np.zeros(1, bool), np.int64([2])),
    ],
)
def test_value_outside_dtype_is_rejected(template, values):
    with pytest.raises(InvalidInput, match="does not fit the input's dtype"):
        convert_like(template, values, same_dtype=True)


def test_values_within_dtype_and_non_finite_inputs_are_kept():
    values = np.float32([65_519, np.nan, -np.inf])
    actual = convert_like(np.zeros(1, np.float16), values, same_dtype=True)
    assert_array_equal(actual, np.float16([65_504, np.nan, -np.inf]), strict=True)
    actual = convert_like(np.zeros(1, np.uint8), np.int64([0, 255]), same_dtype=True)
    assert_array_equal(actual, np.uint8([0, 255]), strict=True)


@pytest.mark.parametrize("point_count", [33, 256, 1024])
@pytest.mark.parametrize("channel_count", [3, 6, 32])
@pytest.mark.parametrize("channels_first", [False, True])
def test_transposed_batch_is_rejected(point_count, channel_count, channels_first):
    points = np.zeros((2, channel_count, point_count), np.float32)
    points = points.swapaxes(1, 2) if channels_first else points
    for data in (points, list(points)):
        with pytest.raises(InvalidInput, match=f"pass channels_first={not channels_first}"):
            PointContainer("points", data, channels_first).to_clouds()


@pytest.mark.parametrize("sizes", [[48], [48, 48], [20, 30], [1, 1]])
def test_clouds_with_many_channels_are_accepted(sizes):
    clouds = [np.zeros((size, 62), np.float32) for size in sizes]
    for data in [clouds, np.stack(clouds)] if len(set(sizes)) == 1 else [clouds]:
        assert PointContainer("points", data).to_clouds().points.shape == (sum(sizes), 62)
