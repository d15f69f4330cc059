"""Mixing is independent of units, origin, dtype and layout, and never modifies its inputs."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import (
    InsetMix,
    Jitter,
    MixSwap,
    PatchMix,
    PointCutMix,
    PointMixup,
    PointWOLF,
    Rotate,
    RSMix,
    Scale,
    Translate,
)
from tests.support import get_source_points

STEP_FACTORIES = [PatchMix, MixSwap, PointCutMix, partial(PatchMix, output="patches")]


@pytest.mark.parametrize("make_step", STEP_FACTORIES)
def test_partners_are_mapped_into_frame_of_base_cloud(make_remote_mixer, batch, make_step):
    unit_points, labels = batch[0].astype(np.float64), batch[1]
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(-1, 3, (12, 1, 1))
    origins = rng.uniform(4e5, 6e6, (12, 1, 3))
    result = make_remote_mixer(make_step(prob=1))(unit_points * scales + origins, labels)
    assert result.mixed.all()
    assert result.points.dtype == np.float64
    expected = get_source_points(unit_points, result)
    assert_allclose((result.points - origins) / scales, expected, atol=1e-5)


@pytest.mark.parametrize(("scale", "origin"), [(1000, 0), (1e-6, 0), (20, [5e5, 5e6, 100])])
def test_analysis_is_invariant_to_scale_and_origin(make_remote_mixer, batch, scale, origin):
    mixer = make_remote_mixer([])
    expected = mixer.analyze(batch[0])
    actual = mixer.analyze(batch[0].astype(np.float64) * scale + origin)
    assert_array_equal(actual.centers, expected.centers)
    assert_allclose(actual.scores, expected.scores, atol=1e-4)
    assert (actual.divisions == expected.divisions).mean() > 0.999


@pytest.mark.parametrize(
    "recipe",
    [
        [Translate(), Scale(), Rotate(), Jitter()],
        PointWOLF(),
        RSMix(prob=1),
        InsetMix(prob=1),
        PointMixup(prob=1),
    ],
)
def test_steps_are_equivariant_to_scale_and_origin(make_remote_mixer, batch, recipe):
    mixer = make_remote_mixer(recipe)
    unit_points, labels = batch[0].astype(np.float64), batch[1]
    actual = mixer(unit_points * 1000 + 5e6, labels, key=0).points
    expected = mixer(unit_points, labels, key=0).points
    assert_allclose((actual - 5e6) / 1000, expected, atol=1e-8)


@pytest.mark.parametrize("make_step", STEP_FACTORIES)
def test_frame_keep_copies_every_channel_unchanged(make_remote_mixer, batch, make_step):
    points = np.dstack([batch[0] + np.arange(12, dtype=np.float32)[:, None, None], batch[0]])
    result = make_remote_mixer(make_step(prob=1, frame="keep"))(points, batch[1])
    assert result.mixed.all()
    assert_array_equal(result.points, get_source_points(points, result))


@pytest.mark.parametrize("backend_options", [{}, {"address": None}], ids=["remote", "in process"])
def test_inputs_are_neither_modified_nor_aliased(make_remote_mixer, batch, backend_options):
    points, labels = batch[0].copy(), batch[1].copy()
    for recipe in ([], [PatchMix(), Scale(), Jitter()]):
        make_remote_mixer(recipe, **backend_options)(points, labels).points[:] = 0
    assert_array_equal(points, batch[0])
    assert_array_equal(labels, batch[1])
    assert points.flags.writeable


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensor_input_gives_tensors_of_same_dtype(make_remote_mixer, batch, dtype):
    points = torch.tensor(batch[0], dtype=dtype, requires_grad=True)
    result = make_remote_mixer(PatchMix(prob=1, frame="keep"))(
        points, torch.tensor(batch[1])[:, None]
    )
    assert result.points.dtype == dtype
    assert result.labels.dtype == torch.float32
    assert result.mixed.dtype == torch.bool
    assert torch.equal(result.points, points[result.source_cloud, result.source_point])


def test_layouts_and_containers_give_same_result(make_remote_mixer, batch):
    points, labels = batch[0].astype(np.float16), batch[1]
    mixer = make_remote_mixer(PatchMix())
    channels_first_mixer = make_remote_mixer(PatchMix(), channels_first=True)
    expected = mixer(points, labels, key=0).points
    assert expected.dtype == np.float16

    transposed = channels_first_mixer(points.swapaxes(1, 2), labels, key=0).points
    assert_array_equal(transposed, expected.swapaxes(1, 2))
    big_endian_points = points.astype(">f2", order="F")
    assert_array_equal(mixer(big_endian_points, labels.tolist(), key=0).points, expected)
    clouds = [cloud.T for cloud in points]
    mixed_clouds = channels_first_mixer(clouds, labels.astype(np.uint8), key=0).points
    assert isinstance(mixed_clouds, list)
    assert_array_equal(mixed_clouds, expected.swapaxes(1, 2))
