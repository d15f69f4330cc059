"""Undeclared normals are rejected if a step would leave them wrong. Colors are not."""

import numpy as np
import pytest

from pointmix_proto.batch import Clouds, Layout, MixRequest, MixSettings
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import build_recipe
from pointmix_proto.steps import (
    Dropout,
    InsetMix,
    Jitter,
    MixSwap,
    OneOf,
    PatchMix,
    PointCutMix,
    PointWOLF,
    Rotate,
    RSMix,
    Scale,
    Translate,
)
from pointmix_proto.v1 import pointmix_pb2 as pb
from pointmix_proto.wire import codec

RNG = np.random.default_rng(0)
SHAPE = (8, 512, 3)
AXES = np.eye(3)


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def replace_values(array, index, value):
    array = array.copy()
    array[index] = value
    return array


SPHERES = normalize(RNG.normal(size=SHAPE))
COLORS = RNG.random(SHAPE)
FLOORS = RNG.random(SHAPE) * (1, 1, 0.002)
UP = np.broadcast_to(AXES[2], SHAPE)
FACE_AXES = AXES[np.abs(SPHERES).argmax(2)]
BOXES = SPHERES / np.abs(SPHERES).max(2, keepdims=True)
ROOM_CORNERS = np.abs(BOXES) * (1 - FACE_AXES)
WITH_NORMALS = np.dstack([SPHERES, SPHERES])

# By name: the points, and the first channel of the normals.
NORMALS = {
    "spheres": (WITH_NORMALS, 3),
    "after colors": (np.dstack([SPHERES, COLORS, SPHERES]), 6),
    "after intensity": (np.dstack([SPHERES, COLORS[..., 0], SPHERES, COLORS]), 4),
    "after zeros": (np.dstack([SPHERES, 0 * COLORS, SPHERES, 0 * COLORS]), 6),
    "last of 256": (np.dstack([np.zeros((8, 512, 253)), SPHERES]), 253),
    "float16": (WITH_NORMALS.astype(np.float16), 3),
    "two decimals": (WITH_NORMALS.round(2), 3),
    "alternating zeros": (replace_values(WITH_NORMALS, np.s_[:, ::2, 3:], 0), 3),
    "padded with 0": (replace_values(WITH_NORMALS, np.s_[:, 20:], 0), 3),
    "padded with -1": (replace_values(WITH_NORMALS, np.s_[:, 200:], -1), 3),
    "one cloud among zeros": (replace_values(WITH_NORMALS, np.s_[:7, :, 3:], 0), 3),
    "one cloud among colors": (replace_values(WITH_NORMALS, np.s_[:7, :, 3:], COLORS[:7]), 3),
    "four points each": (WITH_NORMALS[:, :4], 3),
    "length 127": (np.dstack([SPHERES, COLORS, np.rint(127 * SPHERES)]), 6),
    "scaled with each cloud": (WITH_NORMALS * np.arange(2, 10)[:, None, None], 3),
    "length 1e19": (np.float32(1e19 * WITH_NORMALS), 3),
    "one octant": (np.abs(WITH_NORMALS), 3),
    "floor": (np.dstack([FLOORS, UP]), 3),
    "floor between zeros": (np.dstack([FLOORS + 5e6, 0 * UP, UP, 0 * UP]), 6),
    "noisy floor": (np.dstack([FLOORS, normalize(UP + 0.03 * SPHERES)]), 3),
    "box": (np.dstack([BOXES, FACE_AXES * np.sign(BOXES)]), 3),
    "box, unsigned": (np.dstack([BOXES, FACE_AXES]), 3),
    "room corner": (np.dstack([ROOM_CORNERS, FACE_AXES]), 3),
}
OTHER_CHANNELS = {
    "colors from 0 to 1": COLORS,
    "colors from 0 to 255": np.rint(255 * COLORS),
    "colors from -1 to 1": 2 * COLORS - 1,
    "red": np.broadcast_to(AXES[0], SHAPE),
    "primaries": AXES[RNG.integers(3, size=SHAPE[:2])],
    "a primary for each cloud": np.broadcast_to(AXES[np.arange(8) % 3, None], SHAPE),
    "gray": COLORS[..., :1].repeat(3, 2),
    "gray of unit length": np.full(SHAPE, 3**-0.5),
    "a noisy color of unit length": (0.6, 0.48, 0.64) + 0.004 * SPHERES,
    "one-hot": np.eye(13)[RNG.integers(13, size=SHAPE[:2])],
    "signs": np.sign(SPHERES),
    "a noisy color from -1 to 1": 2 * COLORS[:, :1] - 1 + 0.004 * SPHERES,
    "flow": SPHERES * COLORS[..., :1],
    "zeros": np.zeros(SHAPE),
    "large features": 1e19 * RNG.normal(size=(8, 512, 59)).astype(np.float32),
}


def make_request(points, recipe=None, normals=None):
    flat_points = np.concatenate(points).astype(np.result_type(points, np.float32))
    clouds = Clouds.from_arrays(flat_points, np.full(len(points), points.shape[1]))
    settings = MixSettings(build_recipe(recipe or Rotate()), 1, layout=Layout(normals=normals))
    return MixRequest(clouds, np.zeros(len(points), int), settings, key=0, progress=0.9)


@pytest.mark.parametrize("name", NORMALS)
def test_undeclared_normals_are_rejected_with_both_remedies(name):
    points, first = NORMALS[name]
    channels = (first, first + 1, first + 2)
    with pytest.raises(InvalidInput, match="Rotate") as error_info:
        make_request(points)
    assert f"normals={channels}" in str(error_info.value)
    assert "normals=()" in str(error_info.value)
    for normals in (channels, ()):
        assert make_request(points, normals=normals).settings.layout.normals == normals


@pytest.mark.parametrize("name", OTHER_CHANNELS)
@pytest.mark.parametrize("coordinates", [SPHERES, COLORS, BOXES], ids=["spheres", "blobs", "boxes"])
def test_other_channels_are_accepted(name, coordinates):
    points = np.dstack([coordinates, OTHER_CHANNELS[name]]).astype(np.float32)
    assert len(make_request(points).clouds) == 8


def test_normals_in_separated_channels_are_rejected():
    points = np.dstack([SPHERES, SPHERES[..., 0], 2 * COLORS - 1, SPHERES[..., 1:]])
    with pytest.raises(InvalidInput, match=r"normals=\(3, 7, 8\)"):
        make_request(points)


def test_one_hot_class_of_floor_is_accepted():
    classes = np.where(FACE_AXES[..., 2], 2, 5)  # the floor has (0, 0, 1) in channels 3 to 5
    assert len(make_request(np.dstack([ROOM_CORNERS, np.eye(8)[classes]])).clouds) == 8


def test_large_batch_of_uniformly_colored_clouds_is_accepted():
    colors = np.random.default_rng(1).random((2048, 1, 3)).repeat(16, 1)
    assert len(make_request(np.dstack([SPHERES[:1, :16].repeat(2048, 0), colors])).clouds) == 2048


@pytest.mark.parametrize(
    ("recipe", "step_name"),
    [
        (Scale(), "Scale"),
        (PointWOLF(prob=0.001), "PointWOLF"),
        (Rotate(until=0.5), "Rotate"),
        ([PatchMix(), Translate(), Rotate()], "Rotate"),
        (MixSwap(align="up"), "MixSwap"),
        ([Jitter(), OneOf([PatchMix(), MixSwap(align="axes")])], "MixSwap"),
    ],
)
def test_every_step_that_changes_directions_is_named(recipe, step_name):
    with pytest.raises(InvalidInput, match=f"and {step_name} would"):
        make_request(WITH_NORMALS, recipe)


def test_steps_that_keep_directions_need_no_declaration():
    mixing_step = OneOf([PatchMix(), MixSwap(), PointCutMix(), RSMix(), InsetMix()])
    scales = Scale(per_axis=False), Scale(low=2, high=2)
    recipe = [mixing_step, scales, Rotate(degrees=0), Translate(), Jitter(), Dropout()]
    assert make_request(WITH_NORMALS, recipe).settings.layout.normals is None


@pytest.mark.parametrize("normals", [None, (), (3, 4, 5)])
def test_declaration_survives_round_trip(normals):
    request = make_request(np.dstack([SPHERES, COLORS]), normals=normals)
    assert codec.decode_mix_request(codec.encode_mix_request(request)).settings == request.settings


def test_decoder_rejects_missing_and_contradictory_declarations():
    request = make_request(WITH_NORMALS, normals=(3, 4, 5))
    message = pb.MixRequest.FromString(codec.encode_mix_request(request))
    message.layout.no_normals = True
    with pytest.raises(InvalidInput, match="both no_normals and normals"):
        codec.decode_mix_request(message.SerializeToString())
    message.ClearField("layout")
    with pytest.raises(InvalidInput, match=r"layout\.normals or layout\.no_normals"):
        codec.decode_mix_request(message.SerializeToString())
