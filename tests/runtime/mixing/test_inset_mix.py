"""InsetMix against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pointmix import (
    ROBUST,
    WOLFMIX,
    InsetMix,
    InvalidInput,
    Mixer,
    OneOf,
    PointWOLF,
    RSMix,
    Scale,
    Translate,
)
from pointmix_runtime.mixing.batch_context import BatchContext
from tests.runtime.mixing.helpers import POINTS, find_ball_centers, iterate_replacements, mix_batch


@pytest.mark.parametrize("region", ["nearest", "random"])
def test_partner_is_scaled_about_a_base_point_and_weighted_by_area(region):
    result = mix_batch(InsetMix(prob=1, partners=1, low=0.3, high=0.3, region=region, frame="keep"))
    radii = np.linalg.norm(POINTS - POINTS.mean(1, keepdims=True), axis=2).max(1)
    ball_count = 0
    for row, partner, removed, inserted in iterate_replacements(result):
        assert len(removed) == len(set(inserted)) == len(inserted) <= 110
        is_inserted = result.source_cloud[row] == partner
        kept_indices = result.source_point[row, ~is_inserted]
        assert_array_equal(result.points[row, ~is_inserted], POINTS[row, kept_indices])
        anchors = (result.points[row, is_inserted] - 0.3 * POINTS[partner, inserted]) / 0.7
        assert np.ptp(anchors, axis=0).max() < 1e-12
        anchor_distances = cdist(anchors[:1], POINTS[row])[0]
        assert anchor_distances.min() < 1e-12
        ball_count += anchor_distances.argmin() in find_ball_centers(POINTS[row], removed)
        fraction = len(inserted) / 200
        partner_area = min((0.3 * radii[partner] / radii[row]) ** 2, fraction)
        base_area = 1 - fraction if region == "nearest" else 1
        expected_weight = partner_area / (partner_area + base_area)
        assert result.labels[row, partner] == pytest.approx(expected_weight, rel=1e-5)
    assert ball_count == (7 if region == "nearest" else 0)


def test_shrunken_partners_stay_within_the_base_cloud_radius():
    points = POINTS * np.arange(1, 8)[:, None, None] ** 3 + 100 * np.arange(7)[:, None, None]
    result = mix_batch(InsetMix(prob=1, low=0.5, high=1), points)
    centroids = points.mean(1, keepdims=True)
    radii = np.linalg.norm(points - centroids, axis=2).max(1)
    assert result.mixed.all()
    assert (np.linalg.norm(result.points - centroids, axis=2).max(1) <= radii * (1 + 1e-9)).all()


def test_partner_counts_and_replaced_fractions_cover_their_ranges():
    results = [mix_batch(InsetMix(prob=1, partners=3, limit=0.5), key=key) for key in range(40)]
    source_clouds = np.stack([result.source_cloud for result in results])
    fractions = (source_clouds != np.arange(7)[:, None]).mean(2)
    assert 0 < fractions.min() < 0.02
    assert 0.48 < fractions.max() <= 0.5
    assert fractions.mean() == pytest.approx(0.25, abs=0.03)
    assert {len(set(row)) - 1 for row in source_clouds.reshape(-1, 200)} == {1, 2, 3}


def test_full_limit_keeps_a_base_point_and_small_partners_are_not_repeated():
    clouds = [POINTS[0, :2], POINTS[1, :5], POINTS[2]]
    for key in range(20):
        result = mix_batch(InsetMix(prob=1, partners=1, limit=1), clouds, key)
        for row, cloud in enumerate(clouds):
            sources = set(zip(result.source_cloud[row], result.source_point[row], strict=True))
            assert len(sources) == len(cloud)
            assert_array_equal(result.labels[row].nonzero()[0], np.unique(result.source_cloud[row]))
            assert result.labels[row, row] > 0
        assert_allclose(result.labels.sum(1), 1, rtol=1e-6)


def test_ignored_clouds_and_single_points_are_never_partners():
    points = np.stack([*POINTS[:3], np.ones((200, 3))])
    mixer = Mixer(InsetMix(prob=1, partners=8), num_classes=4, ignore_label=-1)
    result = mixer(points, np.array([0, 1, -1, 3]), key=0)
    assert [set(row) for row in result.source_cloud] == [{0, 1}, {0, 1}, {2}, {3}]


def test_reversed_factors_are_rejected():
    with pytest.raises(InvalidInput, match=r"InsetMix.low \(0.5\) must not exceed InsetMix.high"):
        InsetMix(low=0.5)


@pytest.mark.parametrize("preset", [ROBUST, WOLFMIX])
def test_robustness_presets_follow_the_benchmark_rules_and_run_no_network(preset, monkeypatch):
    assert preset[-2:] == (Scale(), Translate())
    assert all(isinstance(step, PointWOLF | OneOf | RSMix) for step in preset[:-2])
    monkeypatch.delattr(BatchContext, "analyze_patches")
    monkeypatch.delattr(BatchContext, "analyze_divisions")
    assert mix_batch(preset).mixed.any()
