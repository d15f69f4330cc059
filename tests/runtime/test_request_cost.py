"""Requests are limited by their estimated work and memory, and the memory estimate is a bound."""

import tracemalloc

import numpy as np
import pytest

from pointmix import (
    RECOMMENDED,
    Dropout,
    InsetMix,
    InvalidInput,
    Jitter,
    LaserMix,
    Mix3D,
    MixSwap,
    Normalize,
    OneOf,
    PatchMix,
    PointCutMix,
    PointMixup,
    PointWOLF,
    PolarMix,
    RSMix,
    Scale,
)
from pointmix_proto import limits
from pointmix_proto.arrays import compute_offsets
from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_proto.recipe import build_recipe
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.request_cost import check_analyze_cost, check_mix_cost, measure_workload


def create_request(recipe, cloud_count, point_count, num_points=None):
    """Return a request whose points take no memory and cannot be mixed."""
    points = np.broadcast_to(np.float32(np.nan), (cloud_count * point_count, 3))
    clouds = Clouds(
        points, np.full(cloud_count, point_count), np.arange(cloud_count + 1) * point_count
    )
    settings = MixSettings(build_recipe(recipe), num_classes=1, num_points=num_points)
    return MixRequest(clouds, np.zeros(cloud_count, np.int32), settings, 0)


@pytest.mark.parametrize(
    ("recipe", "shape", "num_points", "pattern"),
    [
        ([PointWOLF(anchors=32)] * 16, (4, 2), 1 << 22, "work .* 8 input points.* PointWOLF"),
        (PointWOLF(anchors=32), (4, 2), 1 << 22, "work .* PointWOLF"),
        ([Jitter(), Dropout()] * 8, (4, 2), 1 << 22, "work"),
        ([*[PointWOLF(anchors=32)] * 15, RSMix()], (16_384, 2), None, "work .* PointWOLF"),
        (OneOf([RSMix(), PatchMix(matching="points")]), (500, 2), None, "work .* PatchMix"),
        (MixSwap(align="axes"), (9000, 8), None, "work .* MixSwap"),
        (PatchMix(), (16_384, 2), None, "work .* PatchMix"),
        (PointMixup(), (4, 1 << 22), None, "work .* limit of 120.0 .* PointMixup"),
        (MixSwap(align="up"), (4, 1 << 22), None, "memory .* MixSwap"),
    ],
)
def test_expensive_request_is_rejected_before_any_work(recipe, shape, num_points, pattern):
    pipeline = Pipeline(Bundle.open())
    with pytest.raises(InvalidInput, match=pattern):
        pipeline.mix(create_request(recipe, *shape, num_points))


@pytest.mark.parametrize(("num_points", "pattern"), [(None, "size of the result"), (8, "work")])
def test_many_small_rows_with_one_large_donor_are_rejected(num_points, pattern):
    sizes = np.array([1] * 16_000 + [1_000_000])
    clouds = Clouds.from_arrays(np.ones((sizes.sum(), 3), np.float32), sizes)
    request = MixRequest(clouds, None, MixSettings((Mix3D(),), num_points=num_points), 0, 1)
    with pytest.raises(InvalidInput, match=pattern):
        Pipeline(Bundle.open()).mix(request)


def test_many_small_scenes_with_one_large_scene_are_accepted():
    sizes = np.array([1_200_000] + [5000] * 63)
    points = np.broadcast_to(np.float32(0), (sizes.sum(), 4))
    clouds = Clouds(points, sizes, compute_offsets(sizes))
    request = MixRequest(clouds, None, MixSettings((Mix3D(),)), 0)
    assert check_mix_cost(request, Bundle.open().manifest, None) is None


@pytest.mark.parametrize("donor_count", [0, 1])
@pytest.mark.parametrize("large_index", [0, 4])
def test_output_point_count_is_an_upper_bound(donor_count, large_index):
    sizes = np.where(np.arange(5) == large_index, 100, 2)
    clouds = Clouds.from_arrays(np.random.default_rng(0).random((108, 3), np.float32), sizes)
    steps = [Mix3D(prob=1), PolarMix(instance_classes=(0,), swap_prob=0, rotations=0)]
    settings, labels = MixSettings((OneOf(steps),)), np.zeros(108, np.int32)
    pipeline = Pipeline(Bundle.open())
    for key in range(20):
        request = MixRequest(clouds, None, settings, key, donor_count, point_labels=labels)
        workload = measure_workload(request, pipeline.bundle.manifest, None)
        assert len(pipeline.mix(request).points) <= workload.output_point_count


def test_expensive_analysis_is_rejected():
    with pytest.raises(InvalidInput, match="estimated work"):
        Pipeline(Bundle.open()).analyze(create_request([], 16_384, 2).clouds)


@pytest.mark.parametrize(
    ("recipe", "shape", "num_points"),
    [
        (RECOMMENDED, (16_384, 1024), None),
        (RECOMMENDED, (4, 1 << 22), None),
        (RECOMMENDED, (32, 20), 100_000),
        ([Scale(), Mix3D()], (8, 1_200_000), None),
        (PointCutMix(), (32, 100_000), None),
        (PointCutMix(), (256, 256), 8192),
        (PointCutMix(), (8, 1 << 21), 1024),
        (PatchMix(matching="points"), (512, 1024), None),
        (MixSwap(align="axes"), (1024, 1024), None),
        ([PointWOLF(anchors=32, prob=0)] * 16, (4, 2), 1 << 22),
    ],
)
def test_ordinary_large_request_is_accepted(recipe, shape, num_points):
    request, manifest = create_request(recipe, *shape, num_points), Bundle.open().manifest
    assert check_mix_cost(request, manifest, num_points) is None
    assert check_analyze_cost(request.clouds, manifest) is None


@pytest.mark.parametrize(
    "recipe",
    [
        [Scale()],
        [PointWOLF(anchors=32)],
        [Dropout(), PatchMix(prob=1), Dropout()],
        [Scale(), MixSwap(prob=1, align="axes")],
        [MixSwap(prob=1, divisions="horizontal")],
        [Dropout(), RSMix(prob=1)],
        [InsetMix(prob=1, partners=16)],
        [Normalize()],
        [Dropout(), Mix3D(prob=1), Dropout()],
        [Scale(), LaserMix()],
        [PolarMix(instance_classes=(0,), rotations=8), Normalize()],
    ],
)
def test_memory_estimate_is_not_below_measured_peak(recipe, monkeypatch):
    points = np.random.default_rng(0).random((2, 100_000, 3), np.float32)
    points[:, -5:] = 0
    clouds = Clouds.from_arrays(np.concatenate(points), np.full(2, 100_000))
    settings = MixSettings(tuple(recipe), 1)
    zeros = np.zeros(200_000, np.int64) if settings.varies_row_sizes else None
    request = MixRequest(clouds, np.zeros(2, np.int32), settings, 0, 0, None, zeros, zeros)
    pipeline = Pipeline(Bundle.open())
    pipeline.mix(request)  # loads the kernels
    tracemalloc.start()
    pipeline.mix(request)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    pipeline.close()

    monkeypatch.setattr(limits, "MAX_MEMORY_BYTES", peak_bytes)
    with pytest.raises(InvalidInput, match="estimated memory"):
        pipeline.mix(request)
