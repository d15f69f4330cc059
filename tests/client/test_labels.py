"""Soft input labels, ignored labels, and the hard-label fields of a result."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import InsetMix, InvalidInput, MixSwap, PatchMix, PointMixup, RSMix
from tests.support import assert_same_bytes

STEPS = [PatchMix(prob=1, frame="keep"), MixSwap(prob=1, frame="keep")]


@pytest.mark.parametrize("step", [*STEPS, RSMix(prob=1), InsetMix(prob=1)])
def test_soft_and_hard_labels_are_mixed_with_same_weights(make_remote_mixer, batch, step):
    points, labels = batch
    smoothing = np.eye(40) * 0.9 + 0.1 / 40
    hard_result = make_remote_mixer(step)(points, labels, key=0)
    soft_result = make_remote_mixer(step)(points, smoothing[labels], key=0)
    assert_array_equal(soft_result.points, hard_result.points)
    assert_allclose(soft_result.labels, hard_result.labels @ smoothing, atol=1e-6)
    assert_same_bytes(
        soft_result, make_remote_mixer(step, address=None)(points, smoothing[labels], key=0)
    )


@pytest.mark.parametrize("weights", [[0.5, 0.2], [2, -1], [np.nan, 1], [np.inf, -np.inf]])
def test_invalid_soft_labels_are_rejected(make_remote_mixer, batch, weights):
    with pytest.raises(InvalidInput, match="cloud 1 has weights"):
        make_remote_mixer([], num_classes=2)(batch[0][:2], np.array([[1, 0], weights]))


@pytest.mark.parametrize("step", [*STEPS, PointMixup(prob=1)])
@pytest.mark.parametrize("ignore_label", [-1, 255, 2])
def test_ignored_clouds_are_neither_mixed_nor_partners(
    make_remote_mixer, batch, step, ignore_label
):
    is_ignored = batch[1] == 2
    points = batch[0][:, :200]
    labels = np.where(is_ignored, ignore_label, batch[1])
    result = make_remote_mixer(step, ignore_label=ignore_label)(points, labels)
    assert_array_equal(result.valid, ~is_ignored)
    assert_array_equal(result.mixed, ~is_ignored)
    assert_array_equal(result.labels.sum(1).round(5), ~is_ignored)
    assert_array_equal(result.points[is_ignored], points[is_ignored])
    assert not is_ignored[result.source_cloud[~is_ignored]].any()
    assert (result.label_a[is_ignored] == ignore_label).all()
    assert (result.label_b[is_ignored] == ignore_label).all()


def test_soft_label_is_ignored_if_its_argmax_is_ignore_label(make_remote_mixer, batch):
    result = make_remote_mixer(PatchMix(prob=1), ignore_label=0)(batch[0], np.eye(40)[batch[1]])
    assert_array_equal(result.mixed, batch[1] != 0)
    assert_array_equal(result.valid, batch[1] != 0)


def test_labels_and_settings_accept_narrow_numpy_integers(make_remote_mixer):
    mixer = make_remote_mixer(
        [], num_classes=np.uint8(40), num_points=np.uint8(200), seed=np.int8(1)
    )
    assert mixer(np.zeros((256, 5, 3)), np.zeros(256, np.uint8)).points.shape == (256, 200, 3)


def test_hard_label_loss_equals_soft_label_loss(make_remote_mixer, batch):
    result = make_remote_mixer(PatchMix())(torch.tensor(batch[0]), torch.tensor(batch[1]), key=0)
    logits = torch.randn(12, 40)
    criterion = torch.nn.CrossEntropyLoss(reduction="none")
    loss_a, loss_b = criterion(logits, result.label_a), criterion(logits, result.label_b)
    hard_label_loss = result.weight * loss_a + (1 - result.weight) * loss_b
    assert (result.label_a != result.label_b).any()
    assert_array_equal(result.label_a, batch[1])
    assert_allclose(hard_label_loss, criterion(logits, result.labels), atol=1e-5)
