"""PatchMix against the paper's equations."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pointmix import PAPER_PATCH_MIX, InvalidInput, Mixer, OneOf, PatchMix, RSMix
from pointmix_runtime.mixing.methods import patch_mix
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.kernels.helpers import compute_optimal_cost
from tests.support import assert_labels_match_sources

LABELS = np.arange(12)


@pytest.fixture
def patch_selections(monkeypatch):
    """A list that receives ((base, partner), (base mask, partner mask)) for each planned row."""
    selections = []
    patch_masks = []
    select_patches = patch_mix._select_patches
    plan_from_cells = patch_mix.plan_from_cells

    def record_patch_mask(*arguments):
        patch_mask, matchings = select_patches(*arguments)
        patch_masks.append(patch_mask)
        return patch_mask, matchings

    def record_sources(step, row_sizes, partition, sources, *arguments, **options):
        cloud_indices = partition.clouds.cloud_indices[sources]
        selections.extend(zip(cloud_indices, patch_masks.pop(), strict=True))
        return plan_from_cells(step, row_sizes, partition, sources, *arguments, **options)

    monkeypatch.setattr(patch_mix, "_select_patches", record_patch_mask)
    monkeypatch.setattr(patch_mix, "plan_from_cells", record_sources)
    return selections


@pytest.mark.parametrize("labels", ["score", "linear"])
@pytest.mark.parametrize("level", ["patch", "block"])
def test_points_matching_and_labels_follow_the_paper(batch, patch_selections, level, labels):
    points = batch[0][:11]
    step = replace(PAPER_PATCH_MIX, level=level, labels=labels, output="points")
    mixer = Mixer(step, num_classes=12)
    result = mixer(points, LABELS[:11], key=5)
    analysis = mixer.analyze(points)
    assert len(patch_selections) == 11
    for (base, partner), (base_mask, partner_mask) in patch_selections:
        assert base != partner
        assert base_mask.sum() + partner_mask.sum() == 64
        selected_points = {
            (cloud, point)
            for cloud, mask in ((base, base_mask), (partner, partner_mask))
            for point in analysis.patches[cloud][mask].flat
        }
        actual_points = set(zip(result.source_cloud[base], result.source_point[base], strict=True))
        assert actual_points <= selected_points
        assert len(actual_points) == min(len(selected_points), 1024)

        # Eq. 7: a near-optimal matching exists that maps the replaced patches to the inserted ones.
        base_centers = points[base][analysis.centers[base]]
        costs = cdist(base_centers, points[partner][analysis.centers[partner]])
        is_forbidden = base_mask[:, None] == partner_mask
        constrained_cost = compute_optimal_cost(costs + 100 * is_forbidden)
        assert constrained_cost <= 1.005 * compute_optimal_cost(costs)

        scores = analysis.scores if labels == "score" else np.ones_like(analysis.scores)
        weights = np.array([scores[base][base_mask].sum(), scores[partner][partner_mask].sum()])
        assert_allclose(result.labels[base, [base, partner]], weights / weights.sum(), atol=1e-6)


def test_defaults_give_each_point_one_patch_and_apply_the_temperature(batch, patch_selections):
    points = batch[0]
    mixer = Mixer(PatchMix(prob=1), num_classes=12)
    result = mixer(points, LABELS, key=5)
    analysis = mixer.analyze(points)
    assert patch_selections
    for (base, partner), (base_mask, partner_mask) in patch_selections:
        fractions = []
        for cloud, mask in ((base, base_mask), (partner, partner_mask)):
            owners = cdist(points[cloud], points[cloud][analysis.centers[cloud]]).argmin(1)
            point_indices = result.source_point[base][result.source_cloud[base] == cloud]
            assert mask[owners[point_indices]].all()
            assert len(set(point_indices)) == min(len(point_indices), mask[owners].sum())
            occupancy = np.minimum(np.bincount(owners) / 8, 1)
            weights = np.cbrt(analysis.scores[cloud]) * occupancy
            fractions.append(weights[mask].sum() / weights.sum())
        assert result.labels[base, base] == pytest.approx(fractions[0] / sum(fractions), abs=1e-6)


def test_outliers_do_not_bias_label_weights(batch):
    points = batch[0].copy()
    points[:, :50] = np.random.default_rng(0).uniform(-1, 1, (12, 50, 3))
    mixer = Mixer(PatchMix(prob=1), num_classes=12)
    results = [mixer(points, LABELS, key=key) for key in range(20)]
    errors = [
        result.weight - (result.source_cloud == LABELS[:, None]).mean(1) for result in results
    ]
    assert np.abs(errors).mean() < 0.07


def test_top_level_replaces_the_patches_with_the_highest_scores(batch, patch_selections):
    points = batch[0][:6]
    mixer = Mixer(PatchMix(prob=1, level="top"), num_classes=12)
    mixer(points, LABELS[:6], key=0)
    scores = mixer.analyze(points).scores
    assert len(patch_selections) == 6
    for (base, _), (is_kept, _) in patch_selections:
        assert scores[base, is_kept].max() <= scores[base, ~is_kept].min()


def test_block_level_replaces_the_patches_nearest_one_center(batch, patch_selections):
    points = batch[0]
    mixer = Mixer(PatchMix(prob=1, level="block"), num_classes=12)
    mixer(points, LABELS)
    center_indices = mixer.analyze(points).centers
    assert patch_selections
    for (base, _), (is_kept, _) in patch_selections:
        centers = points[base][center_indices[base]]
        distances = cdist(centers, centers)
        assert (distances[:, ~is_kept].max(1) <= distances[:, is_kept].min(1)).any()


@pytest.mark.parametrize("beta", [0.3, 1.5, 20])
def test_kept_fraction_follows_the_beta_distribution(batch, beta):
    mixer = Mixer(PatchMix(prob=1, beta=beta, labels="linear"), num_classes=12)
    fractions = np.concatenate([mixer(batch[0], LABELS).labels.diagonal() for _ in range(100)])
    assert fractions.mean() == pytest.approx(0.5, abs=0.04)
    assert fractions.var() == pytest.approx(1 / (8 * beta + 4), rel=0.15)


def test_partners_are_uniform_and_a_quarter_of_rows_mix_by_default(batch):
    mixer = Mixer(PatchMix(), num_classes=5)
    frequencies = np.mean([mixer(batch[0][:5], LABELS[:5]).labels > 0 for _ in range(1500)], 0)
    assert_allclose(frequencies[~np.eye(5, dtype=bool)], 0.25 / 4, atol=0.02)


def test_prefix_of_a_row_is_an_unbiased_sample(batch):
    result = Mixer(PatchMix(prob=1), num_classes=12)(batch[0], LABELS)
    is_base = result.source_cloud == LABELS[:, None]
    assert_allclose(is_base[:, :256].mean(1), is_base.mean(1), atol=0.1)


def test_analysis_has_normalized_scores_and_nearest_neighbor_patches(batch):
    analysis = Mixer([], num_classes=1).analyze(batch[0])
    assert_allclose(analysis.scores.sum(1), 1, atol=1e-5)
    for cloud, centers, patches in zip(batch[0], analysis.centers, analysis.patches, strict=True):
        expected_patches = cdist(cloud[centers], cloud).argsort()[:, :32]
        assert_array_equal(np.sort(patches), np.sort(expected_patches))


@pytest.mark.parametrize("matching", ["centers", "points"])
def test_patches_output_has_each_patch_or_its_match(make_remote_mixer, matching):
    points = generate_shapes(2)[0]
    mixer = make_remote_mixer(
        PatchMix(prob=1, output="patches", matching=matching, labels="linear")
    )
    result = mixer(points, [0, 1], key=0)
    analysis = mixer.analyze(points)
    assert result.points.shape == (2, 2048, 3)
    base_patches, partner_patches = analysis.patches
    members = result.source_point[0].reshape(64, 32)
    is_kept = result.source_cloud[0].reshape(64, 32)[:, 0] == 0
    assert_array_equal(members[is_kept], base_patches[is_kept])
    assert result.labels[0, 0] == is_kept.mean()
    inserted_indices = (members[~is_kept, None] == partner_patches).all(2).argmax(1)
    assert_array_equal(members[~is_kept], partner_patches[inserted_indices])
    if matching == "centers":
        costs = cdist(points[0][analysis.centers[0]], points[1][analysis.centers[1]])
    else:
        costs = np.array(
            [
                [compute_optimal_cost(cdist(a, b)) for b in points[1][partner_patches]]
                for a in points[0][base_patches]
            ]
        )
    replaced_cost = costs[~is_kept, inserted_indices].sum()
    kept_cost = compute_optimal_cost(np.delete(costs[is_kept], inserted_indices, 1))
    assert replaced_cost + kept_cost <= 1.01 * compute_optimal_cost(costs)


def test_patches_output_sets_every_row_size_and_unmixed_rows_keep_all_points(make_remote_mixer):
    points, labels = generate_shapes(7, 200)
    mixer = make_remote_mixer(OneOf([PatchMix(output="patches"), RSMix()]))
    result = mixer(points.astype(np.float64), labels, key=1)
    assert result.points.shape == (7, 2048, 3)
    assert {len(set(row)) for row in result.source_point[~result.mixed]} == {200}


def test_matching_by_points_accepts_any_cloud_size_and_limits_the_batch_size(make_remote_mixer):
    mixer = make_remote_mixer(PatchMix(prob=1, matching="points"))
    small_cloud = generate_shapes(7, 200)[0][0, :20].astype(np.float64)
    large_cloud = generate_shapes(1, 5000)[0][0].astype(np.float64) * 50
    clouds = [small_cloud, large_cloud]
    assert_labels_match_sources(clouds, [0, 1], mixer(clouds, [0, 1]))
    with pytest.raises(InvalidInput, match=r"over the limit.*centers"):
        mixer(np.tile(large_cloud[:1024], (600, 1, 1)), [0] * 600)
