"""Batches with a label for each point, in process and through a server."""

import asyncio

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import (
    PAPER_PATCH_MIX,
    Dropout,
    InsetMix,
    InvalidInput,
    Jitter,
    LaserMix,
    Mix3D,
    Mixer,
    MixSwap,
    OneOf,
    PatchMix,
    PolarMix,
    Rotate,
    Scale,
)
from tests.support import assert_same_bytes

RNG = np.random.default_rng(0)
SIZES = (300, 200, 260, 1, 150)
SCANS = [RNG.normal(0, [10, 10, 2, 1], (size, 4)).astype(np.float32) for size in SIZES]
LABELS = [RNG.choice([-1, 0, 1, 2, 3, 255], size) for size in SIZES]
IDS = [RNG.integers(-1, 6, size) for size in SIZES]
SCENE_STEPS = [Mix3D(prob=1), PolarMix(instance_classes=(0, 1)), LaserMix()]
RECIPES = [*SCENE_STEPS, [Rotate(), Dropout(), OneOf(SCENE_STEPS), Jitter(), Dropout()]]


def gather_sources(values, out):
    offsets = np.cumsum([0, *map(len, values)])
    flat_indices = offsets[np.concatenate(out.source_cloud)] + np.concatenate(out.source_point)
    return np.concatenate(values)[flat_indices]


@pytest.mark.parametrize("num_points", [None, 100, 1000])
@pytest.mark.parametrize("recipe", RECIPES)
def test_labels_follow_points_locally_and_remotely(recipe, num_points, server_address):
    arguments = {"point_labels": LABELS[:4], "instance_ids": IDS[:4], "key": 3}
    arguments["donors"] = SCANS[4:], LABELS[4:], IDS[4:]
    out = Mixer(recipe, num_points=num_points)(SCANS[:4], **arguments)
    with Mixer(recipe, num_points=num_points, address=server_address) as mixer:
        assert_same_bytes(out, mixer(SCANS[:4], **arguments))
    assert out.labels is out.label_a is out.valid is None
    assert out.mixed.any()
    assert_array_equal(np.concatenate(out.point_labels), gather_sources(LABELS, out))
    assert_array_equal(np.concatenate(out.points)[:, 3], gather_sources(SCANS, out)[:, 3])
    assert_array_equal(np.concatenate(out.instance_ids) < 0, gather_sources(IDS, out) < 0)
    for row, source_cloud in enumerate(out.source_cloud):
        assert row in source_cloud
        assert out.mixed[row] == (source_cloud != row).any()
        assert len(source_cloud) == num_points or num_points is None


@pytest.mark.parametrize("step", SCENE_STEPS)
def test_single_scene_mixes_only_with_a_donor(step):
    mixer = Mixer(step)
    assert_array_equal(mixer(SCANS[:1], point_labels=LABELS[:1]).points[0], SCANS[0])
    out = mixer(SCANS[:1], point_labels=LABELS[:1], donors=(SCANS[1:2], LABELS[1:2]))
    assert set(out.source_cloud[0]) == {0, 1}


@pytest.mark.parametrize("ignore_label", [None, 0, 7])
@pytest.mark.parametrize(
    "step",
    [*SCENE_STEPS, InsetMix(prob=1), MixSwap(prob=1, align="up"), PatchMix(), PAPER_PATCH_MIX],
)
def test_instance_ids_stay_distinct(step, ignore_label):
    # Each instance is at one position, so it is still one object if and only if that is so.
    clouds = RNG.normal(0, [10, 10, 2], (2, 200, 3))
    ids = np.tile(np.arange(200) - 3, (2, 1)).astype(np.int16)
    mixer = Mixer(step, num_classes=9, ignore_label=ignore_label)
    out = mixer(clouds, [1, 1], point_labels=ids % 3, instance_ids=ids, key=1)
    assert out.mixed.any() or step == PatchMix()
    for row in range(2):
        actual, source_ids = out.instance_ids[row], ids[0, out.source_point[row]]
        is_ignored = (source_ids < 0) | (source_ids == ignore_label)
        is_unchanged = is_ignored | (out.source_cloud[row] == row)
        assert actual.dtype == np.int64
        assert_array_equal(actual[is_unchanged], source_ids[is_unchanged])
        assert ignore_label not in actual[~is_ignored]
        positions = out.points[row][~is_ignored].round(6)
        pairs = np.column_stack([positions, actual[~is_ignored]])
        counts = {len(np.unique(each, axis=0)) for each in (positions, pairs, pairs[:, 3])}
        assert len(counts) == 1


def test_shifted_ids_skip_ignore_label():
    ids = np.array([[0, 1, 2, 4], [0, 1, 2, 4]], np.uint8)
    out = Mixer(Mix3D(prob=1), ignore_label=4)(RNG.random((2, 4, 3)), instance_ids=ids)
    assert out.instance_ids[0].tolist() == [0, 1, 2, 4, 5, 6, 7, 4]


def test_class_weights_are_the_fractions_of_the_points():
    out = Mixer(OneOf(SCENE_STEPS), num_classes=5)(SCANS, np.arange(5), point_labels=LABELS)
    fractions = [np.bincount(row, minlength=5) / len(row) for row in out.source_cloud]
    assert_allclose(out.labels, fractions, atol=1e-6)


@pytest.mark.parametrize("recipe", [Mix3D(prob=0.5), PatchMix(prob=1), Scale()])
def test_padding_keeps_its_labels_or_is_left_out(recipe):
    points, labels = RNG.random((6, 50, 3)), RNG.integers(5, size=(6, 50))
    points[:, 40:], labels[:, 40:] = 0, -1
    out = Mixer(recipe, num_classes=6)(points, range(6), point_labels=labels, instance_ids=labels)
    assert_array_equal(np.concatenate(out.point_labels), gather_sources(labels, out))
    padding_counts = {int((row == -1).sum()) for row in (*out.point_labels, *out.instance_ids)}
    assert padding_counts == ({0} if isinstance(recipe, Mix3D) else {10})


@pytest.mark.parametrize("prob", [0, 1])
@pytest.mark.parametrize("label_shape", [(2, 50), (2, 50, 1)])
def test_stacked_tensors_give_lists_unless_num_points_is_set(prob, label_shape):
    points, labels = torch.rand(2, 4, 50).half(), torch.full(label_shape, 255, dtype=torch.uint8)
    out = Mixer(Mix3D(prob=prob), channels_first=True)(points, point_labels=labels)
    assert type(out.points) is type(out.point_labels) is type(out.source_cloud) is list
    assert (out.points[1].shape, out.points[1].dtype) == ((4, 50 + 50 * prob), torch.half)
    assert out.point_labels[1].shape == (50 + 50 * prob, *label_shape[2:])
    assert out.point_labels[1].dtype == torch.uint8
    mixer = Mixer(Mix3D(prob=prob), channels_first=True, num_points=30)
    out = asyncio.run(mixer.acall(points, point_labels=labels))
    assert (out.points.shape, out.point_labels.shape[:2]) == ((2, 4, 30), (2, 30))


@pytest.mark.parametrize(
    ("labels", "pattern"),
    [
        (LABELS[:2], "has 2 rows, but the batch has 3 clouds"),
        ([LABELS[0], LABELS[1][:-1], LABELS[2]], "cloud 1 has 199 values, but 200 points"),
        ([LABELS[0], LABELS[1], LABELS[2] * 1.0], "cloud 2 must be integers, got float64"),
        ([each > 0 for each in LABELS[:3]], "must be integers, got bool"),
        ([each.astype(str) for each in LABELS[:3]], "must be integers"),
        ([np.eye(3, dtype=int)[each % 3] for each in LABELS[:3]], r"shape \(300, 3\).*argmax"),
        ([each.astype(np.uint64) for each in LABELS[:3]], "does not fit int64"),
        ([0, 1, 2], "a value for each point"),
        (np.concatenate(LABELS[:3]), r"a value for each point.*pass \(B, N"),
    ],
)
@pytest.mark.parametrize("name", ["point_labels", "instance_ids"])
def test_invalid_labels_are_rejected(name, labels, pattern):
    with pytest.raises(InvalidInput, match=f"{name}.*{pattern}"):
        Mixer(Mix3D())(SCANS[:3], **{name: labels})


@pytest.mark.parametrize("num_classes", [None, 20])
@pytest.mark.parametrize("recipe", [PatchMix(), OneOf([Mix3D(), MixSwap()])])
def test_object_method_without_classes_names_the_scene_methods(recipe, num_classes):
    with pytest.raises(InvalidInput, match="Mix3D, PolarMix or LaserMix"):
        Mixer(recipe, num_classes=num_classes)(SCANS, point_labels=LABELS)


@pytest.mark.parametrize(
    ("mixer", "arguments", "pattern"),
    [
        (Mixer(Mix3D()), {"labels": LABELS}, "num_classes is not set.*point_labels"),
        (Mixer(Mix3D(), num_classes=300), {"labels": LABELS}, "point_labels"),
        (Mixer(PatchMix(), num_classes=300), {"labels": LABELS}, "point_labels.*LaserMix"),
        (Mixer(Mix3D(), num_classes=3), {}, "neither labels nor point_labels"),
        (Mixer(SCENE_STEPS[1]), {}, "pass point_labels"),
        (Mixer(Mix3D()), {"instance_ids": [each << 60 for each in IDS]}, "largest instance id"),
        (Mixer(Mix3D()), {"point_labels": LABELS, "donors": (SCANS,)}, r"\(points, point_labels\)"),
        (Mixer(Mix3D()), {"point_labels": LABELS, "donors": (SCANS, IDS[::-1])}, "of donors"),
    ],
)
def test_missing_or_misplaced_labels_are_rejected(mixer, arguments, pattern):
    with pytest.raises(InvalidInput, match=pattern):
        mixer(SCANS, **arguments)


def test_usage_counts_cache_hits(batch, make_remote_mixer):
    points, labels = batch[0] * 1.0625, batch[1]  # no other test sends these to the server
    for mixer in (Mixer(PatchMix(prob=1), num_classes=4), make_remote_mixer(PatchMix(prob=1))):
        first, second = (mixer(points, labels).usage for _ in range(2))
        assert (first.cache_hits, first.cache_misses) == (0, 12)
        assert (second.cache_hits, second.cache_misses) == (12, 0)
