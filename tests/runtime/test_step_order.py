"""Transforms that are listed before the mixing step run before it, and the cache still hits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pointmix import (
    Dropout,
    Jitter,
    Mixer,
    MixSwap,
    PatchMix,
    PointCutMix,
    PointWOLF,
    Rotate,
    RSMix,
    Scale,
    Translate,
)
from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.shapes import generate_shapes
from tests.support import assert_labels_match_sources, assert_same_bytes, get_source_points

POINTS = generate_shapes(6, 300)[0].astype(np.float64)
LABELS = np.arange(6) % 2
MIXING_STEPS = [
    PatchMix(prob=0.8, frame="keep"),
    PatchMix(prob=0.8, frame="keep", output="patches"),
    MixSwap(prob=0.8, frame="keep"),
    MixSwap(prob=0.8, frame="keep", divisions="horizontal"),
    PointCutMix(prob=0.8, frame="keep"),
]


@pytest.fixture(scope="module")
def pipeline():
    pipeline = Pipeline(Bundle.open())
    yield pipeline
    pipeline.close()


def run_recipe(pipeline, recipe, points=POINTS, key=0):
    clouds = Clouds.from_arrays(np.concatenate(points), np.full(len(points), points.shape[1]))
    settings = MixSettings(tuple(recipe), num_classes=2)
    return pipeline.mix(MixRequest(clouds, LABELS[: len(points)], settings, key))


@pytest.mark.parametrize("step", MIXING_STEPS)
def test_mixing_step_gathers_from_separately_transformed_clouds(pipeline, step):
    transforms = [PointWOLF(), Scale(), Rotate(), Translate(), Jitter()]
    transformed_points = run_recipe(pipeline, transforms).points.reshape(POINTS.shape)
    response = run_recipe(pipeline, [*transforms, step])
    assert response.mixed.any()
    expected = transformed_points[response.source_cloud, response.source_point]
    assert_array_equal(response.points, expected)


@pytest.mark.parametrize("step", [PatchMix(prob=1), MixSwap(prob=1), MixSwap(prob=1, align="up")])
def test_cache_hits_after_random_transforms(pipeline, step):
    for key in range(4):
        run_recipe(pipeline, [step], key=key)
    usage = run_recipe(pipeline, [PointWOLF(), Jitter(), Dropout(), step], key=9).usage
    assert usage.cache_misses == 0
    assert usage.cache_hits >= len(POINTS)


@pytest.mark.parametrize("step", [PatchMix(prob=1), MixSwap(prob=1), PointCutMix(prob=1)])
def test_partner_is_moved_into_transformed_frame_of_base_cloud(pipeline, step):
    transforms = [Scale(low=0.1, high=10, per_axis=False), Translate(limit=50)]
    moved_points = run_recipe(pipeline, transforms).points.reshape(POINTS.shape)
    response = run_recipe(pipeline, [*transforms, step])
    centroids = moved_points.mean(1, keepdims=True)
    radii = np.linalg.norm(moved_points - centroids, axis=2, keepdims=True).max(1, keepdims=True)
    unit_points = (response.points.reshape(POINTS.shape) - centroids) / radii
    expected = POINTS[response.source_cloud, response.source_point].reshape(POINTS.shape)
    assert_allclose(unit_points, expected, atol=1e-5)


def test_patches_are_matched_at_their_rotated_positions(pipeline):
    directions = np.random.default_rng(0).normal(size=(2, 1024, 3))
    spheres = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    for key in range(4):
        response = run_recipe(pipeline, [Rotate(), PatchMix(prob=1, beta=1000)], spheres, key)
        # If the partner's half does not fill the hole, the centroid moves by up to 0.5.
        assert np.linalg.norm(response.points.reshape(spheres.shape).mean(1), axis=1).max() < 0.15


@pytest.mark.parametrize("align", ["up", "axes"])
def test_alignment_undoes_a_preceding_rotation(pipeline, align):
    copies = np.stack([POINTS[0] * (1, 2, 4)] * 3)
    rotated_points = run_recipe(pipeline, [Rotate()], copies).points.reshape(copies.shape)
    response = run_recipe(pipeline, [Rotate(), MixSwap(prob=1, align=align)], copies)
    assert response.mixed[0]
    assert cdist(response.points[:300], rotated_points[0]).min(1).max() < 1e-6


@pytest.mark.parametrize("step", [*MIXING_STEPS, MixSwap(prob=1, align="up")])
def test_dropped_points_are_not_mixed(pipeline, step):
    dropout = Dropout(limit=0.9)
    kept = run_recipe(pipeline, [dropout])
    response = run_recipe(pipeline, [dropout, step])
    assert response.mixed.any()
    kept_points = set(zip(kept.source_cloud, kept.source_point, strict=True))
    assert len(kept_points) < 0.8 * len(kept.points)
    assert set(zip(response.source_cloud, response.source_point, strict=True)) <= kept_points


def test_channels_and_donors_follow_preceding_transforms(make_remote_mixer):
    directions = np.random.default_rng(0).normal(size=(3, 200, 3))
    normals = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    normals = np.concatenate([normals, -normals], 1)
    points = np.dstack([normals, normals, np.random.default_rng(1).random((3, 400, 1))])
    recipe = [Rotate(), Dropout(), MixSwap(prob=1, frame="keep")]
    local, remote = (
        make_remote_mixer(recipe, normals=(3, 4, 5), **options)(
            points[:1], [0], donors=(points[1:], [0, 0]), key=0
        )
        for options in ({"address": None}, {})
    )
    assert_same_bytes(local, remote)
    [source_points] = get_source_points(points, local)
    assert set(local.source_cloud[0]) == {0, 1, 2}
    assert not np.isclose(local.points[0, :, :2], source_points[:, :2]).all(1).any()
    assert_allclose(local.points[0, :, 3:6], local.points[0, :, :3], atol=1e-9)
    assert_array_equal(local.points[0, :, 6], source_points[:, 6])


def test_labels_are_true_after_transforms_on_both_sides():
    mixer = Mixer([Dropout(limit=1), PointWOLF(), RSMix(prob=1), Dropout()], num_classes=2)
    for key in range(20):
        assert_labels_match_sources(POINTS, LABELS, mixer(POINTS, LABELS, key=key))
