"""MixSwap against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pointmix import Mixer, MixSwap
from pointmix_runtime.mixing.methods.mix_swap import assign_divisions


def get_source_divisions(result, divisions, row):
    """Return the set of (cloud, division) pairs from which a row has points."""
    source_cloud = result.source_cloud[row]
    return set(zip(source_cloud, divisions[source_cloud, result.source_point[row]], strict=True))


def test_three_same_class_clouds_use_every_division_once(batch):
    points, labels = batch
    mixer = Mixer(MixSwap(prob=1), num_classes=4)
    result = mixer(points, labels)
    divisions = mixer.analyze(points).divisions
    sources_by_row = [get_source_divisions(result, divisions, row) for row in range(12)]
    for row, sources in enumerate(sources_by_row):
        assert sorted(cloud for cloud, _ in sources) == list(np.flatnonzero(labels == labels[row]))
        assert sorted(division for _, division in sources) == [0, 1, 2]
    assert len(set().union(*sources_by_row)) == 36
    assert_array_equal(result.labels, np.eye(4)[labels])


def test_two_same_class_clouds_swap_and_a_single_cloud_is_unchanged(batch):
    points = batch[0][[0, 1, 4]]
    result = Mixer(MixSwap(prob=1), num_classes=2)(points, [0, 1, 0])
    assert result.mixed.tolist() == [True, False, True]
    assert set(result.source_cloud[0]) == set(result.source_cloud[2]) == {0, 2}
    assert_array_equal(result.points[1], points[1])


@pytest.mark.parametrize(
    ("divisions", "up", "axis"),
    [("horizontal", "z", 2), ("horizontal", "y", 1), ("vertical", "z", 0), ("vertical", "x", 1)],
)
def test_sliced_divisions_are_thirds_along_the_axis(divisions, up, axis):
    points = np.random.default_rng(0).normal(size=(3, 300, 3))
    result = Mixer(MixSwap(prob=1, divisions=divisions), num_classes=1, up=up)(points, [0, 0, 0])
    expected_divisions = points[:, :, axis].argsort().argsort() // 100
    for row in range(3):
        sources = get_source_divisions(result, expected_divisions, row)
        assert sorted(division for _, division in sources) == [0, 1, 2]


def test_random_divisions_are_equal_sized_scattered_and_redrawn_for_each_call():
    points = np.random.default_rng(0).normal(size=(3, 900, 3))
    mixer = Mixer(MixSwap(prob=1, divisions="random"), num_classes=1)
    results = [mixer(points, [0, 0, 0]) for _ in range(2)]
    assert np.bincount(results[0].source_cloud[0]).tolist() == [300, 300, 300]
    first_indices, second_indices = (
        result.source_point[0][result.source_cloud[0] == 0] for result in results
    )
    assert np.abs(points[0, first_indices].mean(0)).max() < 0.2
    assert 60 < len(np.intersect1d(first_indices, second_indices)) < 140


def test_division_order_is_shifted_to_avoid_empty_divisions():
    cells = np.uint16([2, 2, 0, 1, 2])  # cloud 0 has only division 2
    offsets = np.array([0, 2, 5])
    sources = np.array([[0, 1, 1]])
    [selection_mask] = assign_divisions(cells, offsets, sources, np.array([[0, 1, 2]]))
    assert selection_mask.argmax(1).tolist() == [2, 0, 1]
