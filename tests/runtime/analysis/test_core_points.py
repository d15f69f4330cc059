"""Outliers, padding and duplicates change neither frames, nor analyses, nor labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import (
    Dropout,
    InsetMix,
    Jitter,
    Mixer,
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
from pointmix_runtime.analysis.core_points import measure_core_frames
from pointmix_runtime.analysis.inference import sample_network_input
from pointmix_runtime.kernels.frames import measure_frame
from pointmix_runtime.network_spec import InputConfig
from pointmix_runtime.shapes import generate_shapes
from tests.support import assert_labels_match_sources, get_source_points

POINT_COUNT = 300
POINTS = generate_shapes(4, POINT_COUNT)[0].astype(np.float64)
LABELS = np.array([0, 0, 1, 1])
MIXING_STEPS = [
    PatchMix(prob=1),
    MixSwap(prob=1),
    MixSwap(prob=1, align="up"),
    PointCutMix(prob=1),
    PointMixup(prob=1),
    RSMix(prob=1),
    InsetMix(prob=1),
]
TRANSFORMS = [PointWOLF(), Scale(), Rotate(), Translate(), Jitter()]
# Each function returns the rows to append to a cloud in the unit sphere.
EXTRA_POINTS = {
    "one outlier": lambda cloud: [[20.0, 0, 0]],
    "outliers at several distances": lambda cloud: np.diag([3, -1e3, 1e9]),
    "distant cluster": lambda cloud: 0.1 * cloud[:25] + 4,
    "zeros": lambda cloud: np.zeros((500, 3)),
    "two zeros": lambda cloud: np.zeros((2, 3)),
    "sentinel": lambda cloud: np.full((500, 3), -999.0),
    "repeated point": lambda cloud: cloud[[7] * 5000],
    "repeated cloud": lambda cloud: np.tile(cloud, (3, 1)),
}
parametrize_extra_points = pytest.mark.parametrize(
    "create_extra_points", EXTRA_POINTS.values(), ids=EXTRA_POINTS
)


def append_points(create_extra_points):
    return np.stack([np.vstack([cloud, create_extra_points(cloud)]) for cloud in POINTS])


@pytest.fixture(scope="module")
def mix_batch():
    """Return a function that mixes with one mixer for each recipe, so that its cache is reused."""
    mixers = {}

    def mix(recipe, points, labels=LABELS, key=0):
        if recipe not in mixers:
            mixers[recipe] = Mixer(recipe, num_classes=2)
        return mixers[recipe](points, labels, key=key)

    return mix


@parametrize_extra_points
@pytest.mark.parametrize("step", MIXING_STEPS)
def test_extra_points_do_not_change_a_mix(mix_batch, step, create_extra_points):
    expected = mix_batch(step, POINTS)
    points = append_points(create_extra_points)
    actual = mix_batch(step, points)
    assert actual.mixed.all()
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(actual.source_point[:, :POINT_COUNT], expected.source_point)
    assert_allclose(actual.points[:, :POINT_COUNT], expected.points, atol=1e-12)
    # The other positions hold padding, or repeat the row from its start.
    repeats = actual.points[:, np.arange(POINT_COUNT, points.shape[1]) % POINT_COUNT]
    is_padded = not points[:, POINT_COUNT:].any()
    assert_array_equal(actual.points[:, POINT_COUNT:], 0 if is_padded else repeats)


@parametrize_extra_points
def test_extra_points_do_not_change_analysis_or_training_sample(create_extra_points):
    points = append_points(create_extra_points)
    with Mixer([], num_classes=2) as mixer:
        expected, actual = mixer.analyze(POINTS[:1]), mixer.analyze(points[:1])
    assert_array_equal(actual.patches, expected.patches)
    assert_array_equal(actual.scores, expected.scores)
    assert_array_equal(actual.divisions[:, :POINT_COUNT], expected.divisions)
    _, first_indices, inverse = np.unique(points[0], axis=0, return_index=True, return_inverse=True)
    assert_array_equal(actual.divisions[0], actual.divisions[0, first_indices[inverse]])
    assert actual.divisions.min() >= 0
    samples = [sample_network_input(cloud, InputConfig()) for cloud in (points[0], POINTS[0])]
    assert_array_equal(*samples)


@parametrize_extra_points
@pytest.mark.parametrize("step", TRANSFORMS[1:])
def test_extra_points_do_not_change_a_transform(mix_batch, step, create_extra_points):
    actual = mix_batch(step, append_points(create_extra_points))
    assert_allclose(actual.points[:, :POINT_COUNT], mix_batch(step, POINTS).points, atol=1e-9)


@pytest.mark.parametrize("name", ["one outlier", "distant cluster", "zeros", "sentinel"])
def test_extra_points_do_not_change_a_deformation(mix_batch, name):
    actual = mix_batch(PointWOLF(), append_points(EXTRA_POINTS[name]))
    expected = mix_batch(PointWOLF(), POINTS)
    assert_allclose(actual.points[:, :POINT_COUNT], expected.points, atol=1e-9)


def test_outlier_of_an_unmixed_cloud_is_transformed(mix_batch):
    points = append_points(EXTRA_POINTS["one outlier"])
    actual = mix_batch(Scale(low=2, high=2), points)
    assert_allclose(actual.points[:, -1], 2 * points[:, -1], atol=1e-5)


@pytest.mark.parametrize("distance", [1.1, 1.3, 1.5, 2, 3, 20, 1e12])
@pytest.mark.parametrize("outlier_count", [1, 2, 10, 50])
def test_radius_of_sphere_with_scattered_outliers(distance, outlier_count):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(1024, 3))
    points = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    points[:outlier_count] *= distance * rng.uniform(1, 2, (outlier_count, 1))
    [frame], _ = measure_core_frames(points, np.array([0, 1024]))
    is_separated = outlier_count <= 2 or distance >= 2
    assert frame[3] == pytest.approx(1, abs=0.33) or not is_separated
    assert frame[3] <= measure_frame(points)[3]


def test_shuffled_sentinel_padding_does_not_change_the_frame():
    for padding_count in (2, 15, 30, 40, 300, 30_000):
        points = np.vstack([POINTS[0], np.full((padding_count, 3), -999.0)])
        points = np.random.default_rng(0).permutation(points)
        [frame], _ = measure_core_frames(points, np.array([0, len(points)]))
        assert_allclose(frame, measure_frame(POINTS[0]), atol=1e-12)


@pytest.mark.parametrize("period", [2, 3, 5])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_periodic_sentinel_padding_does_not_change_the_frame(period, is_inverted):
    is_padding = (np.arange(POINT_COUNT) % period == 0) ^ is_inverted
    points = np.where(is_padding[:, None], -999, POINTS[0])
    [frame], _ = measure_core_frames(points, np.array([0, POINT_COUNT]))
    assert_allclose(frame, measure_frame(points[~is_padding]), atol=1e-12)


def test_deformation_keeps_the_frame_of_a_row_with_a_distant_partner(mix_batch):
    points = POINTS + 10 * np.arange(4)[:, None, None]
    step = PointCutMix(prob=1, frame="keep", beta=0.001)  # a source has one point
    rows, deformed_rows = (mix_batch(x, points).points for x in (step, (step, PointWOLF())))
    for row, deformed_row in zip(rows, deformed_rows, strict=True):
        assert_allclose(measure_frame(deformed_row), measure_frame(row), atol=1e-9)


def test_real_clouds_have_no_outliers(modelnet):
    points = np.ascontiguousarray(modelnet[0], np.float32)
    frames, _ = measure_core_frames(
        np.concatenate(points), np.arange(len(points) + 1) * points.shape[1]
    )
    assert_allclose(frames, [measure_frame(cloud) for cloud in points])


@pytest.mark.parametrize("step", MIXING_STEPS)
def test_scattered_zero_padding_keeps_its_positions_and_channels(mix_batch, step):
    rng = np.random.default_rng(0)
    points = np.dstack([POINTS + 5e6, rng.random((4, POINT_COUNT, 2))])
    is_padding = rng.random((4, POINT_COUNT)) < 0.3
    points[is_padding, :3] = 0
    result = mix_batch((Dropout(), step, *TRANSFORMS, Dropout()), points)
    assert_labels_match_sources(points, LABELS, result)
    assert_array_equal(result.points[is_padding], points[is_padding])
    assert np.abs(result.points[~is_padding, :3] - 5e6).max() < 5
    assert_array_equal(result.points[..., 3:], np.stack(get_source_points(points, result))[..., 3:])


def test_resampled_rows_have_no_padding():
    mixer = Mixer(PatchMix(prob=0.5), num_classes=2, num_points=200)
    result = mixer(append_points(EXTRA_POINTS["zeros"])[:, ::-1], LABELS, key=1)
    assert 0 < result.mixed.sum() < 4
    assert result.source_point.min() >= 500


def test_resampled_point_at_the_origin_is_not_padding(mix_batch):
    points = np.tile(POINTS - POINTS[:, :1], (1, 3, 1))
    shifts = mix_batch(Translate(), points).points - points
    assert_allclose(shifts, shifts[:, 1:2].repeat(points.shape[1], 1), atol=1e-12)


@pytest.mark.parametrize("partner_size", [30, 300, 1000])
@pytest.mark.parametrize(
    "step", [PatchMix(prob=1, labels="linear"), PointCutMix(prob=1), RSMix(prob=1), MixSwap(prob=1)]
)
def test_sparse_partner_is_not_repeated_and_has_its_true_weight(mix_batch, step, partner_size):
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=(size, 3)) for size in (2500, partner_size)]
    clouds = [cloud / np.linalg.norm(cloud, axis=1, keepdims=True) for cloud in directions]
    labels = np.array([[0.6, 0.4], [1, 0]] if isinstance(step, MixSwap) else np.eye(2))
    for key in range(2):
        result = mix_batch(step, clouds, labels, key)
        row, is_partner = result.points[0], result.source_cloud[0] == 1
        distinct_count = len(np.unique(row, axis=0))
        partner_fraction = len(np.unique(row[is_partner], axis=0)) / distinct_count
        assert len(row) == 2500
        assert distinct_count > 0.9 * 2500
        assert partner_fraction > 0
        expected_label = (1 - partner_fraction) * labels[0] + partner_fraction * labels[1]
        assert_allclose(result.labels[0], expected_label, atol=0.03)


def test_sparse_partner_has_its_true_weight_in_whole_patches(mix_batch):
    clouds = [generate_shapes(1, size)[0][0] for size in (2500, 100)]
    step = PatchMix(prob=1, labels="linear", output="patches", beta=100)
    result = mix_batch(step, clouds, np.arange(2))
    for row in range(2):
        sources = np.unique([result.source_cloud[row], result.source_point[row]], axis=1)
        assert result.labels[row, 1] == pytest.approx(sources[0].mean(), abs=0.06)


def test_dropout_before_whole_patches_inserts_no_sentinel(mix_batch):
    recipe = (Dropout(limit=1), PatchMix(prob=1, output="patches"))
    result = mix_batch(recipe, append_points(EXTRA_POINTS["sentinel"]))
    assert result.source_point.max() < POINT_COUNT


@pytest.mark.parametrize("step", [PatchMix(prob=1), MixSwap(prob=1), PointCutMix(prob=1)])
def test_upsampled_row_repeats_all_its_points_evenly(step):
    result = Mixer(step, num_classes=2, num_points=100)(POINTS[:, :50], LABELS, key=0)
    assert result.mixed.all()
    assert_array_equal(result.points[:, :50], result.points[:, 50:])
