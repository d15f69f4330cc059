"""Steps with `until` stop once the training `progress` reaches it."""

from copy import copy, deepcopy

import numpy as np
import pytest
from torch.utils.data import DataLoader

from pointmix import InvalidInput, Mixer, MixSwap, OneOf, PatchMix, Scale
from tests.support import assert_same_bytes

RECIPE = [PatchMix(prob=1, until=0.8), Scale(until=0.9)]


@pytest.mark.parametrize(
    ("progress", "is_mixed", "is_scaled"),
    [
        (0, True, True),
        (0.79, True, True),
        (0.8, False, True),
        (0.9, False, False),
        (1, False, False),
    ],
)
def test_each_step_stops_at_its_until(make_remote_mixer, batch, progress, is_mixed, is_scaled):
    result = Mixer(RECIPE, num_classes=40)(*batch, key=0, progress=progress)
    assert result.mixed.all() == result.mixed.any() == is_mixed
    assert (result.points != batch[0]).any() == is_scaled
    assert_same_bytes(result, make_remote_mixer(RECIPE)(*batch, key=0, progress=progress))


def test_progress_has_no_effect_without_until(batch):
    mixer = Mixer([PatchMix(), Scale()], num_classes=40)
    assert_same_bytes(mixer(*batch, key=0), mixer(*batch, key=0, progress=1))


def test_until_inside_one_of_stops_only_that_step(batch):
    mixer = Mixer(OneOf([PatchMix(prob=1, until=0.5), MixSwap(prob=1)]), num_classes=40)
    result = mixer(*batch, key=0, progress=0.5)
    assert 0 < result.mixed.sum() < 12
    assert (result.labels.max(1) == 1).all()


@pytest.mark.parametrize("recipe", [RECIPE, OneOf([MixSwap(until=0.5)]), Scale(until=0)])
def test_until_without_progress_is_rejected(batch, recipe):
    with pytest.raises(InvalidInput, match=r"`until`.*progress=step / steps"):
        Mixer(recipe, num_classes=40)(*batch)


@pytest.mark.parametrize("progress", [-0.1, 100, float("nan"), "half"])
def test_progress_outside_unit_interval_is_rejected(batch, progress):
    with pytest.raises(InvalidInput, match="progress"):
        Mixer(RECIPE, num_classes=40)(*batch, progress=progress)


def test_wrap_accepts_constant_progress(batch):
    mixer = Mixer(RECIPE, num_classes=40)
    [(_, early_labels)] = mixer.wrap([batch], progress=0)
    [(_, late_labels)] = mixer.wrap([batch], progress=0.8)
    assert (early_labels.max(1) < 1).any()
    assert (late_labels.max(1) == 1).all()


def test_wrap_calls_progress_function_for_each_batch(batch):
    progress_values = iter([0, 0.5, 0.8, 1])
    wrapped = Mixer(RECIPE, num_classes=40).wrap(
        [batch] * 4, progress=lambda: next(progress_values)
    )
    assert [(labels.max(1) < 1).any() for _, labels in wrapped] == [True, True, False, False]


@pytest.mark.parametrize(
    ("start_method", "copy_collate"), [("fork", copy), ("fork", deepcopy), ("spawn", copy)]
)
def test_set_progress_reaches_persistent_workers(
    make_remote_mixer, batch, start_method, copy_collate
):
    loader = DataLoader(
        list(zip(*batch, strict=True)),
        6,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context=start_method,
        collate_fn=copy_collate(make_remote_mixer(RECIPE).collate()),
    )
    is_mixed_by_epoch = []
    for epoch in range(5):
        loader.collate_fn.set_progress(epoch / 5)
        is_mixed_by_epoch.append([bool(np.any(labels.numpy().max(1) < 1)) for _, labels in loader])
    assert is_mixed_by_epoch == [[True, True]] * 4 + [[False, False]]
