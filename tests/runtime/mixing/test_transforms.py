"""The single-cloud steps against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from pointmix import Dropout, Jitter, Mixer, MixSwap, PatchMix, PointWOLF, Rotate, Scale, Translate
from pointmix_runtime.shapes import generate_shapes
from tests.support import assert_labels_match_sources, get_source_points

POINTS = np.random.default_rng(0).normal(size=(200, 50, 3)) * 30 + 1000
CENTROIDS = POINTS.mean(1, keepdims=True)
RADII = np.linalg.norm(POINTS - CENTROIDS, axis=2, keepdims=True).max(1, keepdims=True)


def apply_recipe(recipe, points=POINTS, key=None, **options):
    return Mixer(recipe, num_classes=1, **options)(points, np.zeros(len(points), int), key=key)


@pytest.mark.parametrize("per_axis", [True, False])
def test_scale_is_about_the_centroid(per_axis):
    result = apply_recipe(Scale(low=0.5, high=2, per_axis=per_axis))
    factors = (result.points - CENTROIDS) / (POINTS - CENTROIDS)
    assert np.ptp(factors, axis=1).max() < 1e-6
    assert 0.5 <= factors.min() < 0.55
    assert 1.95 < factors.max() <= 2
    assert (np.ptp(factors, axis=2).max() > 1e-6) == per_axis


def test_translate_limit_is_in_radii():
    shifts = (apply_recipe(Translate(limit=0.2)).points - POINTS) / RADII
    assert np.ptp(shifts, axis=1).max() < 1e-9
    assert (shifts.min(), shifts.max()) == pytest.approx((-0.2, 0.2), abs=0.005)


@pytest.mark.parametrize(
    ("axis", "up", "fixed_axis"), [("up", "z", 2), ("up", "y", 1), ("x", "z", 0)]
)
def test_rotate_is_about_the_axis_and_within_degrees(axis, up, fixed_axis):
    before = POINTS - CENTROIDS
    after = apply_recipe(Rotate(degrees=30, axis=axis), up=up).points - CENTROIDS
    assert_allclose(after[..., fixed_axis], before[..., fixed_axis], atol=1e-9)
    # In the complex plane of the other two axes, a rotation multiplies by a unit complex number.
    complex_before = np.delete(before, fixed_axis, 2) @ [1, 1j]
    complex_after = np.delete(after, fixed_axis, 2) @ [1, 1j]
    rotations = complex_after / complex_before
    assert_allclose(rotations, np.exp(1j * np.angle(rotations[:, :1])).repeat(50, 1), atol=1e-9)
    assert 29 < np.abs(np.angle(rotations, deg=True)).max() <= 30


def test_jitter_follows_sigma_and_clip():
    noise = (apply_recipe(Jitter(sigma=0.01)).points - POINTS) / RADII
    assert noise.std() == pytest.approx(0.01, rel=0.02)
    clipped_noise = (apply_recipe(Jitter(sigma=0.1, clip=0.05)).points - POINTS) / RADII
    assert np.abs(clipped_noise).max() == pytest.approx(0.05)


def test_dropout_keeps_row_sizes_and_source_indices_correct():
    result = apply_recipe(Dropout(limit=0.6))
    assert_array_equal(result.points, get_source_points(POINTS, result))
    kept_fractions = [len(set(row)) / 50 for row in result.source_point]
    assert np.mean(kept_fractions) == pytest.approx(0.7, abs=0.04)


def test_dropout_never_removes_a_labeled_class():
    points, labels = POINTS[:, :6], np.arange(200)
    result = Mixer([PatchMix(prob=1), Dropout(limit=1)], num_classes=200)(points, labels)
    assert_labels_match_sources(points, labels, result)


def test_point_wolf_deforms_smoothly_and_keeps_the_frame():
    unit_points = generate_shapes(7, 200)[0].astype(np.float64)
    map_points = unit_points * 100 + 5e6
    deformed = (apply_recipe(PointWOLF(), map_points, key=0).points - 5e6) / 100
    assert_allclose(deformed.mean(1), 0, atol=1e-6)
    assert_allclose(np.linalg.norm(deformed, axis=2).max(1), 1, atol=1e-6)
    assert 0.03 < np.linalg.norm(deformed - unit_points, axis=2).mean() < 0.5
    for before, after in zip(unit_points, deformed, strict=True):
        assert (pdist(after) / pdist(before)).max() < 5

    unchanged = apply_recipe(PointWOLF(degrees=0, scale=1, shift=0), map_points, key=0).points
    assert_allclose(unchanged, map_points, atol=1e-6, rtol=0)

    rotated = apply_recipe(PointWOLF(anchors=1, degrees=90, scale=1), unit_points, key=0).points
    for before, after in zip(unit_points, rotated, strict=True):
        assert_allclose(pdist(after), pdist(before), atol=1e-9)


def test_normals_stay_unit_length_and_perpendicular():
    rng = np.random.default_rng(0)
    normal = np.array([1, 2, 2]) / 3
    plane = np.cross(rng.normal(size=(4, 100, 3)), normal)
    points = np.dstack([plane, rng.random((4, 100)), np.broadcast_to(normal, plane.shape)])
    recipe = [MixSwap(prob=1, frame="keep"), Scale(low=0.3, high=3), Rotate(), Translate(), Scale()]
    result = apply_recipe(recipe, points, normals=(4, 5, 6))
    assert_allclose(np.linalg.norm(result.points[..., 4:], axis=2), 1)
    tangents = result.points[:, 1:, :3] - result.points[:, :1, :3]
    assert_allclose((tangents * result.points[:, 1:, 4:]).sum(2), 0, atol=1e-9)
    assert_array_equal(result.points[..., 3], np.array(get_source_points(points, result))[..., 3])


def test_negative_zero_limit_is_treated_as_zero():
    assert_allclose(apply_recipe([Rotate(degrees=-0.0), Translate(limit=-0.0)]).points, POINTS)
