"""`Normalize`, `Flip`, `Rotate(axis="any")` and `frame="center"`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.stats import kstest

from pointmix import (
    Flip,
    InvalidInput,
    Mixer,
    MixSwap,
    Normalize,
    PatchMix,
    PointCutMix,
    Rotate,
    Translate,
)
from tests.runtime.mixing.helpers import POINTS, mix_batch

RNG = np.random.default_rng(0)
RADII = np.arange(1, 8)[:, None, None]
MAP_POINTS = POINTS * RADII + RNG.uniform(4e5, 5e6, (7, 1, 3))


def normalize(points, scale=True):
    centered = points - points.mean(1, keepdims=True)
    return centered / np.linalg.norm(centered, axis=2).max(1)[:, None, None] ** scale


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("points", [MAP_POINTS, RNG.normal(3, 1, (200, 100, 3))])
def test_normalize_centers_and_scales_all_points(points, scale):
    assert_allclose(
        Mixer(Normalize(scale=scale))(points).points, normalize(points, scale), atol=1e-7
    )


def test_normalize_ignores_outliers_repeats_and_padding():
    extra_points = np.stack([MAP_POINTS[0, :1] + 50, MAP_POINTS[1, :1], np.zeros((1, 3))])
    clouds = [
        np.vstack([cloud, np.repeat(extra, count, 0)])
        for cloud, extra, count in zip(MAP_POINTS, extra_points, (2, 100, 30), strict=False)
    ]
    out = Mixer(Normalize())(clouds)
    assert_allclose([row[:200] for row in out.points], normalize(POINTS[:3]), atol=1e-7)
    assert not out.points[2][200:].any()


def test_normalize_moves_a_single_point_to_the_origin():
    assert not Mixer(Normalize())(np.full((1, 1, 3), 5.0)).points.any()


def test_normalize_does_not_overflow_an_extreme_outlier():
    points = (POINTS * 1e-21).astype(np.float32)
    points[:, 0] = 1e19
    assert np.isfinite(Mixer(Normalize())(points).points).all()


def test_later_steps_use_the_normalized_frame():
    recipe = [Normalize(), PatchMix(prob=1, frame="keep"), Normalize(), Rotate()]
    points = mix_batch(recipe, MAP_POINTS).points
    assert_allclose(points, normalize(points), atol=1e-9)
    shifts = mix_batch([Normalize(), Translate()], MAP_POINTS).points.mean(1)
    assert 0.05 < abs(shifts).max() <= 0.1


@pytest.mark.parametrize("up_axis", range(3))
def test_flip_mirrors_horizontal_axes_and_normals(up_axis):
    half_normals = RNG.normal(size=(2000, 10, 3))
    half_normals /= np.linalg.norm(half_normals, axis=2, keepdims=True)
    normals = np.hstack([half_normals, -half_normals])
    points = np.dstack([normals * 2 + 7, normals])
    out = Mixer(Flip(), up="xyz"[up_axis], normals=(3, 4, 5))(points).points
    signs = np.sign(out[:, :1, 3:] / normals[:, :1])
    assert_allclose(out, np.dstack([signs * normals * 2 + 7, signs * normals]), atol=1e-9)
    assert (signs[..., up_axis] == 1).all()
    assert_allclose(np.unique(signs, axis=0, return_counts=True)[1], [500] * 4, rtol=0.15)
    with pytest.raises(InvalidInput, match="look like normals, and Flip"):
        Mixer(Flip())(points[:8])


@pytest.mark.parametrize("degrees", [180, 60])
def test_rotation_about_any_axis_is_uniform(degrees):
    points = np.tile(np.vstack([np.eye(3), -np.eye(3)]), (2000, 1, 1))
    matrices = Mixer(Rotate(axis="any", degrees=degrees))(points).points[:, :3]
    assert_allclose(np.linalg.det(matrices), 1)
    actual, expected = Rotation.from_matrix(matrices), Rotation.random(20_000, rng=0)
    expected = expected[expected.magnitude() <= np.radians(degrees)]
    assert kstest(actual.magnitude(), expected.magnitude()).pvalue > 0.01
    assert kstest(actual.as_rotvec()[:, 2], expected.as_rotvec()[:, 2]).pvalue > 0.01


@pytest.mark.parametrize(
    "step",
    [
        PatchMix(prob=1, frame="center"),
        PatchMix(prob=1, frame="center", matching="points", output="patches"),
        MixSwap(prob=1, frame="center"),
        PointCutMix(prob=1, frame="center"),
    ],
)
def test_centered_partners_keep_their_size_and_normals(step):
    points = np.dstack([MAP_POINTS, POINTS])[:4]
    out = Mixer(step, num_classes=1, normals=(3, 4, 5))(points, [0] * 4)
    assert out.mixed.all()
    expected = points[out.source_cloud, out.source_point]
    centroids = points[..., :3].mean(1)
    expected[..., :3] += centroids[:, None] - centroids[out.source_cloud]
    assert_allclose(out.points, expected, rtol=0, atol=1e-7)
