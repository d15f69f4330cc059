"""How the pipeline draws steps for each cloud."""

import numpy as np
import pytest

from pointmix import Jitter, Mixer, MixSwap, OneOf, PatchMix, Rotate, Scale, Translate

POINTS = np.random.default_rng(0).normal(size=(200, 50, 3)) * 30 + 1000
LABELS = np.zeros(200, int)


def test_one_of_selects_a_step_by_weight_for_each_cloud(batch):
    recipe = OneOf([PatchMix(prob=1), MixSwap(prob=1)], weights=[3, 1], prob=0.8)
    mixer = Mixer(recipe, num_classes=4)
    # An unmixed row has one source, a PatchMix row two and a MixSwap row three.
    source_counts = [len(set(row)) for _ in range(150) for row in mixer(*batch).source_cloud]
    frequencies = np.bincount(source_counts)[1:] / len(source_counts)
    assert frequencies == pytest.approx([0.2, 0.6, 0.2], abs=0.04)


@pytest.mark.parametrize("step_class", [Scale, Translate, Rotate, Jitter])
def test_prob_is_drawn_for_each_cloud(step_class):
    result = Mixer(step_class(prob=0.3), num_classes=1)(POINTS, LABELS)
    is_changed = (result.points != POINTS).any((1, 2))
    assert is_changed.mean() == pytest.approx(0.3, abs=0.08)
