"""Fields in `copies` and `recompute` are correct after mixing, or the declaration is rejected."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pointmix import (
    Dropout,
    Flip,
    InvalidInput,
    LaserMix,
    Mix3D,
    Normalize,
    OneOf,
    PolarMix,
    Rotate,
    WithDonors,
    compute_voxel_indices,
)

RNG = np.random.default_rng(0)
POINTS = np.float32(RNG.normal(size=(3, 200, 3)) * [9, 9, 1])
COLORS = RNG.random(POINTS.shape, np.float32) / 2
NORMALS = (COLORS - 0.25) / np.linalg.norm(COLORS - 0.25, axis=2, keepdims=True)
SEGMENTS = RNG.integers(3, size=(3, 200))
POLAR_MIX = PolarMix(instance_classes=(2,))
VOXELIZE = partial(compute_voxel_indices, grid_size=0.5)


@pytest.fixture
def make_mixer(make_remote_mixer):
    return partial(make_remote_mixer, num_classes=None)


@pytest.mark.parametrize("recipe", [Rotate(), [Flip(), Mix3D()], POLAR_MIX])
@pytest.mark.parametrize("has_colors", [False, True])
def test_normals_that_exist_only_in_features_are_transformed(make_mixer, recipe, has_colors):
    features = np.dstack([COLORS if has_colors else POINTS, NORMALS])
    columns = {"normals": 3} if has_colors else {"xyz": 0, "normals": 3}
    mixed = make_mixer(recipe).on(copies={2: columns})((POINTS, SEGMENTS, features), key=0)
    expected = make_mixer(recipe, normals=(6, 7, 8))(
        np.dstack([POINTS, COLORS, NORMALS]), point_labels=SEGMENTS, key=0
    ).points
    expected = np.concatenate(expected)
    assert not np.isin(expected[:, 6:], NORMALS).all()
    assert_array_equal(np.concatenate(mixed[0]), expected[:, :3])
    expected_features = expected[:, 3:] if has_colors else expected[:, [0, 1, 2, 6, 7, 8]]
    assert_array_equal(np.concatenate(mixed[2]), expected_features)


@pytest.mark.parametrize(
    ("points_dtype", "copy_dtype"),
    [
        (torch.float32, torch.bfloat16),
        (torch.float32, torch.float64),
        (torch.float64, torch.float16),
    ],
)
def test_copy_in_another_dtype_is_updated(make_mixer, points_dtype, copy_dtype):
    exact_points = torch.tensor(POINTS).double() / 3
    normals = torch.tensor(NORMALS).to(points_dtype)
    copy = torch.dstack([normals, exact_points]).to(copy_dtype).mT
    batch = {"points": exact_points.to(points_dtype), "n": normals, "copy": copy}
    fields = {"normals": "n", "copies": {"copy": {"normals": 0, "xyz": 3}}, "carry_last": ["copy"]}
    mixed = make_mixer(Rotate()).on(**fields)(batch)
    assert mixed["copy"].dtype == copy_dtype
    assert torch.equal(mixed["copy"].mT, torch.dstack([mixed["n"], mixed["points"]]).to(copy_dtype))


def test_declared_normals_are_channels_of_points_if_mixer_has_those(make_mixer):
    batch = (np.dstack([POINTS, NORMALS]), NORMALS)
    points, normals = make_mixer(Rotate(), normals=(3, 4, 5)).on(copies={1: {"normals": 0}})(batch)
    assert_array_equal(normals, points[..., 3:])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"copies": {1: {"xyz": 3}}},
            "xyz in columns 3 to 5 of field 1, but at point 0 of cloud 0",
        ),
        ({"copies": {1: {"normals": 3}}}, "not unit vectors"),
        ({"copies": {1: {"normals": 7}}}, "needs at least 10 floating-point columns"),
        ({"copies": {1: {"xyz": 0}}}, r"copies=\{1: \{'normals': 6\}\}"),
        ({"copies": {1: {"xyz": 0, "normals": 2}}}, "must differ by at least 3"),
        ({"copies": {1: {"coord": 0}}}, "must be one of 'xyz', 'normals'"),
        ({"copies": {1: {"xyz": (0, 1, 2)}}}, "the first of three columns"),
        ({"copies": {1: "xyz"}}, "must give the first column"),
        ({"copies": [1]}, "must be a dictionary"),
        ({"copies": {2: {"xyz": 0}}}, "has no field 2"),
        ({"copies": {1: {"xyz": 0}}, "keep": [1]}, "separate field"),
        ({"recompute": {1: 0.02}}, "must be a function of one cloud"),
        ({"recompute": {1: VOXELIZE}}, r"must have shape \(200, 9\), like the field"),
    ],
)
def test_wrong_declaration_is_rejected(make_mixer, fields, message):
    with pytest.raises(InvalidInput, match=message):
        make_mixer(Rotate()).on(**fields)((POINTS, np.dstack([POINTS, COLORS, NORMALS])))


def test_declaration_is_compared_in_every_batch_and_cloud(make_mixer):
    mix_batch = make_mixer(Rotate()).on(copies={1: {"xyz": 0}})
    mix_batch((POINTS, POINTS))
    with pytest.raises(InvalidInput, match="of cloud 2 they are"):
        mix_batch((POINTS, POINTS + np.float32([0, 0, 1e-3])[:, None, None]))


def test_voxel_indices_are_recomputed_for_each_mixed_cloud(make_mixer):
    dataset = WithDonors([{"coord": xyz, "grid_coord": np.int32(VOXELIZE(xyz))} for xyz in POINTS])
    collate = make_mixer([Mix3D(prob=1), Rotate()]).collate(recompute={"grid_coord": VOXELIZE})
    mixed = collate([dataset[0], dataset[1]])
    for cloud, voxels in zip(mixed["coord"], mixed["grid_coord"], strict=True):
        expected = (cloud / 0.5).floor().int()
        assert_array_equal(voxels, expected - expected.amin(0), strict=True)


@pytest.mark.parametrize(
    ("points", "grid_size"), [(POINTS, 1), (POINTS[0], 0), (POINTS[0] * np.nan, 1)]
)
def test_invalid_voxel_arguments_are_rejected(points, grid_size):
    with pytest.raises(InvalidInput, match="must be"):
        compute_voxel_indices(points, grid_size)


@pytest.mark.parametrize(
    "recipe",
    [
        LaserMix(),
        [Dropout(), LaserMix()],
        PolarMix(),
        PolarMix(instance_classes=(2,), rotations=0),
        POLAR_MIX,
        Mix3D(frame="keep"),
        Mix3D(prob=1),
        OneOf([LaserMix(), PolarMix()]),
        Normalize(),
        Flip(),
    ],
)
def test_function_of_position_is_rejected_only_if_points_move(make_mixer, recipe):
    mixer = make_mixer(recipe)
    result = mixer(POINTS, point_labels=SEGMENTS, key=0)
    sources = np.concatenate(result.source_cloud), np.concatenate(result.source_point)
    mix_batch = partial(mixer.on(carry=[2]), (POINTS, SEGMENTS, np.int64(POINTS // 0.5)))
    if np.array_equal(np.concatenate(result.points), POINTS[sources]):
        points, _, voxels = mix_batch()
        assert_array_equal(np.concatenate(voxels), np.concatenate(points) // 0.5)
    else:
        with pytest.raises(InvalidInput, match="field 2 is derived"):
            mix_batch()
