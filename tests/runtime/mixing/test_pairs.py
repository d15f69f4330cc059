"""Behavior that PointCutMix, PointMixup and RSMix share through `plan_pairs`."""

from concurrent.futures import CancelledError

import numpy as np
import pytest

from pointmix import PointCutMix, PointMixup, RSMix
from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.kernels.assignment import match_points
from pointmix_runtime.mixing.methods import pairs
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.request_context import RequestContext
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.mixing.helpers import LABELS, POINTS, mix_batch


@pytest.mark.parametrize(
    ("step", "expected_mean"),
    [
        (PointCutMix(prob=1), 0.5),
        (PointMixup(prob=1), 0.25),
        (RSMix(prob=1, region="nearest"), 0.26),
    ],
)
def test_partner_weight_has_the_mean_of_a_uniform_distribution_at_beta_1(step, expected_mean):
    partner_weights = [1 - mix_batch(step, POINTS[:, :50], key).weight for key in range(80)]
    assert np.mean(partner_weights) == pytest.approx(expected_mean, abs=0.03)


@pytest.mark.parametrize("step", [PointCutMix(prob=1), PointMixup(prob=1), RSMix(prob=1)])
def test_clouds_are_resampled_to_num_points_before_matching(step):
    clouds = [generate_shapes(1, size, seed=size)[0][0] for size in (50_000, 30, 700)]
    result = mix_batch(step, clouds, num_points=256)
    assert [len(cloud) for cloud in result.points] == [256] * 3
    assert result.mixed.all()


def test_cancelled_request_matches_no_further_pair(monkeypatch):
    request_context = RequestContext()
    matched_pair_counts = []

    def cancel_and_match(points_a, points_b):
        request_context.cancel()
        matched_pair_counts.append(len(points_a))
        return match_points(points_a, points_b)

    monkeypatch.setattr(pairs, "match_points", cancel_and_match)
    clouds = Clouds.from_arrays(POINTS.reshape(-1, 3), np.full(7, 200))
    request = MixRequest(clouds, LABELS, MixSettings((PointMixup(prob=1),), 7), 0)
    with pytest.raises(CancelledError):
        Pipeline(Bundle.open()).mix(request, request_context)
    assert matched_pair_counts == [1]


def test_clouds_of_nearly_equal_size_share_one_matching(monkeypatch):
    matched_sizes = []

    def record_and_match(points_a, points_b):
        matched_sizes.append(points_a.shape[1])
        return match_points(points_a, points_b)

    monkeypatch.setattr(pairs, "match_points", record_and_match)
    result = mix_batch(PointCutMix(prob=1), [POINTS[0], POINTS[1, :195]])
    assert matched_sizes == [195]
    assert [len(np.unique(row, axis=0)) for row in result.points] == [195, 195]
