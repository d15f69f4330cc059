"""Every mixing step accepts clouds of any size, and its labels match the sources of its points."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pointmix import (
    Dropout,
    InsetMix,
    InvalidInput,
    MixSwap,
    PatchMix,
    PointCutMix,
    PointMixup,
    PointWOLF,
    Rotate,
    RSMix,
)
from pointmix.monitor import CACHE_CHECK
from pointmix_runtime.shapes import generate_shapes
from tests.support import assert_labels_match_sources, get_source_points, make_degenerate_clouds

STEPS = {
    "patch": PatchMix(prob=1, level="patch"),
    "block": PatchMix(prob=1, level="block"),
    "block-linear": PatchMix(prob=1, level="block", labels="linear", frame="keep", beta=0.01),
    "mixswap": MixSwap(prob=1),
    "mixswap-horizontal": MixSwap(prob=1, divisions="horizontal"),
    "mixswap-align-axes": MixSwap(prob=1, align="axes"),
    "mixswap-align-up": MixSwap(prob=1, align="up", frame="keep"),
    "cutmix": PointCutMix(prob=1),
    "mixup": PointMixup(prob=1),
    "rsmix": RSMix(prob=1),
    "insetmix": InsetMix(prob=1),
}
parametrize_steps = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


@parametrize_steps
@pytest.mark.parametrize("point_count", [1, 2, 20, 1000, 2500])
def test_degenerate_clouds(make_remote_mixer, step, point_count):
    clouds = make_degenerate_clouds(point_count)
    points = np.stack(list(clouds.values()))
    labels = np.arange(len(clouds)) % 2
    result = make_remote_mixer(step)(points, labels)
    assert_labels_match_sources(points, labels, result)
    assert not result.mixed[list(clouds).index("one point")]
    assert_array_equal(result.points[~result.mixed], points[~result.mixed])
    assert result.mixed.any() or point_count < 20


@parametrize_steps
def test_unequal_sizes_from_20_to_100_000(make_remote_mixer, step):
    points = [generate_shapes(1, size, seed=size)[0][0] for size in (20, 100_000, 1024, 777)]
    result = make_remote_mixer(step)(points, [0] * 4)
    assert_labels_match_sources(points, [0] * 4, result)
    assert result.mixed.all()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(1, 1500), st.sampled_from(list(make_degenerate_clouds(1)))),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(list(STEPS.values())),
    st.integers(0, 2**64 - 1),
)
def test_labels_match_source_classes(make_remote_mixer, cloud_specs, step, key):
    points = [
        make_degenerate_clouds(point_count, seed)[shape_name]
        for seed, (point_count, shape_name) in enumerate(cloud_specs)
    ]
    labels = np.arange(len(points)) % 2
    result = make_remote_mixer([step, PointWOLF(), Rotate(), Dropout()])(points, labels, key=key)
    assert_labels_match_sources(points, labels, result)


@parametrize_steps
def test_single_cloud_is_returned_unchanged(make_remote_mixer, batch, step):
    result = make_remote_mixer(step)(batch[0][:1], [7])
    assert_array_equal(result.points, batch[0][:1])
    assert result.mixed.tolist() == [False]
    assert result.labels[0, 7] == 1


@parametrize_steps
def test_large_clouds_keep_their_density(make_remote_mixer, step):
    points = generate_shapes(49, 8192)[0][::24]
    result = make_remote_mixer(step)(points, [0, 0, 0], key=1)
    assert min(len(np.unique(cloud, axis=0)) for cloud in result.points) > 0.6 * 8192


def test_dense_partner_is_thinned_and_sparse_partner_is_not_repeated(make_remote_mixer):
    points = [generate_shapes(1, point_count)[0][0] for point_count in (1024, 50_000)]
    result = make_remote_mixer(PatchMix(prob=1, beta=1000))(points, [0, 1])
    sparse_fractions = [np.mean(row == 0) for row in result.source_cloud]
    assert sparse_fractions == pytest.approx([0.5, 0.5 * 1024 / 50_000], rel=0.2)


@pytest.mark.parametrize("point_count", [20, 700, 20_000])
def test_analysis_indices_refer_to_input_points(make_remote_mixer, point_count):
    [cloud], _ = generate_shapes(1, point_count)
    analysis = make_remote_mixer([]).analyze(cloud[None])
    assert analysis.patches.shape == (1, 64, 32)
    assert analysis.divisions.shape == (1, point_count)
    assert len(set(analysis.centers[0])) == min(point_count, 64)
    assert_allclose(analysis.scores.sum(), 1, atol=1e-5)

    centers = cloud[analysis.centers[0]]
    patch_radii = np.linalg.norm(cloud[analysis.patches[0]] - centers[:, None], axis=2).max(1)
    is_within_radius = cdist(centers, cloud) < patch_radii[:, None] - 1e-6
    assert is_within_radius.mean(1).max() < 0.08

    divisions = analysis.divisions[0]
    neighbor_indices = cdist(cloud[:200], cloud).argsort()[:, 1]
    assert point_count == 20 or (divisions[:200] == divisions[neighbor_indices]).mean() > 0.9


def test_modelnet_batches(make_remote_mixer, modelnet):
    points, labels = modelnet[0][::3], modelnet[1][::3]
    for step in STEPS.values():
        result = make_remote_mixer(step)(points, labels)
        assert_labels_match_sources(points, labels, result)
        assert result.mixed.mean() > 0.9


@pytest.mark.parametrize(
    "step", [PatchMix(prob=1, frame="keep"), MixSwap(prob=1, frame="keep"), PatchMix(prob=0)]
)
def test_num_points_resamples_cached_clouds_on_every_call(make_remote_mixer, step):
    points = generate_shapes(49, 8192, seed=5)[0][::24]
    mixer = make_remote_mixer(step, num_points=1024)
    results = [mixer(points, [0, 0, 0]) for _ in range(40)]
    assert results[0].points.shape == (3, 1024, 3)
    assert_array_equal(results[0].points, get_source_points(points, results[0]))
    assert len(np.unique(results[0].points[0], axis=0)) == 1024 or isinstance(step, PatchMix)
    base_index_sets = {
        frozenset(result.source_point[0][result.source_cloud[0] == 0]) for result in results
    }
    assert len(base_index_sets) == 40
    lookup_count, hit_count, _ = CACHE_CHECK.read_counts(mixer._session.counters)
    assert lookup_count - hit_count <= 3


def test_small_request_with_oversized_response_is_rejected(make_remote_mixer, batch):
    with pytest.raises(InvalidInput, match="over the limit"):
        make_remote_mixer([], num_points=4_000_000)(*batch)
