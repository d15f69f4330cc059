"""ModelNet-C's corruptions and errors against the benchmark's definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pointmix_cli.evaluation.modelnet_c import CORRUPTIONS, LEVELS, corrupt_clouds
from pointmix_cli.evaluation.summary import summarize_scores
from pointmix_runtime.shapes import generate_shapes

CLOUDS = generate_shapes(24, 1024)[0]
POINT_COUNTS = {
    "dropout_global": [768, 640, 512, 384, 256],
    "dropout_local": [924, 824, 724, 624, 524],
    "add_global": [1034, 1044, 1054, 1064, 1074],
    "add_local": [1124, 1224, 1324, 1424, 1524],
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_point_counts_follow_levels_and_scale_with_cloud_size(name):
    clouds = CLOUDS[:2].copy()
    expected_counts = POINT_COUNTS.get(name, [1024] * 5)
    assert [corrupt_clouds(clouds, name, level).shape[1] for level in LEVELS] == expected_counts
    assert corrupt_clouds(clouds[:, :512], name, 5).shape[1] == expected_counts[-1] // 2
    assert_array_equal(corrupt_clouds(clouds, name, 3), corrupt_clouds(clouds, name, 3))
    assert_array_equal(clouds, CLOUDS[:2])


def test_scale_is_per_axis_and_normalized_again():
    scaled = corrupt_clouds(CLOUDS, "scale", 5)
    assert_allclose(scaled.mean(1), 0, atol=1e-5)
    assert_allclose(np.linalg.norm(scaled, axis=2).max(1), 1, rtol=1e-5)
    factors = scaled.std(1) / CLOUDS.std(1)
    assert 2.5 < (factors.max(1) / factors.min(1)).max() <= 4


def test_jitter_is_not_clipped():
    noise = corrupt_clouds(CLOUDS, "jitter", 3) - CLOUDS
    assert noise.std() == pytest.approx(0.03, rel=0.02)
    assert noise.max() > 0.1


def test_rotation_has_three_bounded_euler_angles():
    matrices = np.linalg.pinv(CLOUDS.astype(float)) @ corrupt_clouds(CLOUDS, "rotate", 2)
    assert_allclose(matrices @ matrices.mT - np.eye(3), 0, atol=1e-4)
    angles = Rotation.from_matrix(matrices.mT).as_euler("xyz", degrees=True)
    assert_allclose(np.abs(angles).max(0), 11, atol=1)


def test_local_dropout_leaves_holes_and_global_dropout_does_not():
    def measure_mean_gap(name, level):
        gaps = cdist(CLOUDS[0], corrupt_clouds(CLOUDS[:1], name, level)[0]).min(1)
        return np.count_nonzero(gaps), gaps[gaps > 0].mean()

    local_count, local_gap = measure_mean_gap("dropout_local", 5)
    global_count, global_gap = measure_mean_gap("dropout_global", 3)
    assert (local_count, global_count) == (500, 512)
    assert local_gap > 2 * global_gap


def test_global_points_fill_the_unit_ball_uniformly():
    corrupted = corrupt_clouds(CLOUDS, "add_global", 5)
    assert_array_equal(corrupted[:, :1024], CLOUDS)
    volumes = np.linalg.norm(corrupted[:, 1024:], axis=2) ** 3
    assert_allclose(np.quantile(volumes, [0.25, 0.5, 1]), [0.25, 0.5, 1], atol=0.04)


def test_local_points_are_gaussian_about_the_cloud_and_inside_the_unit_ball():
    assert np.linalg.norm(corrupt_clouds(CLOUDS, "add_local", 5), axis=2).max() <= 1 + 1e-6
    added = corrupt_clouds(np.zeros_like(CLOUDS), "add_local", 5)[:, 1024:]
    assert_allclose(added.std((1, 2)), 0.1, atol=0.028)


def build_scores(default_accuracy, **accuracies):
    scores = {f"accuracy {name}": accuracies.get(name, default_accuracy) for name in CORRUPTIONS}
    return scores | {"corrupted accuracy": 0}


def test_errors_are_relative_to_the_baseline_mean():
    runs = [[build_scores(0.7), build_scores(0.9)], [build_scores(0.9, jitter=0.2)] * 2]
    baseline, mixed = summarize_scores(runs)
    assert baseline["mCE"]["by_seed"] == pytest.approx([1.5, 0.5])
    assert mixed["CE scale"]["mean"] == pytest.approx(0.5)
    assert mixed["CE jitter"]["mean"] == pytest.approx(4)
    assert mixed["mCE"]["mean"] == pytest.approx((6 * 0.5 + 4) / 7)
    assert mixed["accuracy jitter"]["mean"] == pytest.approx(20)


def test_errors_are_omitted_where_the_baseline_has_none():
    _, mixed = summarize_scores([[build_scores(1, jitter=0.5)], [build_scores(0.9)]])
    assert [key for key in mixed if "CE" in key] == ["mCE", "CE jitter"]
    assert mixed["mCE"]["mean"] == pytest.approx(0.2)
    assert "mCE" not in summarize_scores([[build_scores(1)], [build_scores(0.9)]])[1]
