"""Fields that are computed from the coordinates are updated or rejected; others are carried."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.spatial import cKDTree

from pointmix import InvalidInput, Mixer, PointCutMix, Rotate, RSMix, Scale, Translate

RNG = np.random.default_rng(0)
POINTS = (RNG.normal(size=(4, 300, 3)) * [1, 2, 0.5] + RNG.normal(size=(4, 1, 3))).astype("f4")
X, Y, Z = np.moveaxis(POINTS, 2, 0)
LABELS = np.arange(4)
COLORS = RNG.random(POINTS.shape, np.float32)
NORMALS = (COLORS - 0.5) / np.linalg.norm(COLORS - 0.5, axis=2, keepdims=True)
CENTERED = POINTS - POINTS.mean(1, keepdims=True)
NEIGHBORS = np.stack([cKDTree(cloud).query(cloud, 8)[1] for cloud in POINTS])
GLOBAL_NEIGHBORS = NEIGHBORS + 300 * LABELS[:, None, None]
EDGES = np.stack([np.arange(1200).repeat(7), GLOBAL_NEIGHBORS[..., 1:].ravel()])
PARTS = np.digitize(Z, [-1, -0.5, 0, 0.5, 1])

DERIVED_FIELDS = {
    "centered": CENTERED,
    "normalized": np.float16(CENTERED / np.abs(CENTERED).max((1, 2), keepdims=True)),
    "rotated": POINTS @ np.linalg.qr(RNG.normal(size=(3, 3)))[0],
    "height": Z - Z.min(1, keepdims=True),
    "height after colors": np.dstack([COLORS, np.log1p(Z - Z.min(1, keepdims=True))]),
    "range": np.linalg.norm(POINTS, axis=2),
    "fine grid": np.int64((POINTS - POINTS.min(1, keepdims=True)) // 0.02),
    "coarse grid": np.int32(POINTS // 1),
    "neighbors": NEIGHBORS,
    "global neighbors": GLOBAL_NEIGHBORS,
    "normals": NORMALS,
    "normals after colors": np.dstack([COLORS, NORMALS]),
}
VIEW_NAMES = ("centered", "normalized", "rotated")
INDEPENDENT_FIELDS = {
    "colors": COLORS,
    "uint8 colors": np.uint8(COLORS * 255),
    "intensity that correlates with z": Z + 0.05 * COLORS[..., 0],
    "parts stacked along z": PARTS,
    "one-hot parts": np.eye(6)[PARTS],
    "part colors": RNG.random((6, 3))[PARTS],
    "octants": np.int64(POINTS > 0) @ [1, 2, 4],
    "ignored labels": np.where(X > 0, -1, PARTS),
    "point index": np.tile(np.arange(300), (4, 1)),
    "constant": np.zeros((4, 300, 2)),
    "mask": Y > 0,
    "huge values": np.float64(COLORS - 0.5) * 1e300,
    "missing values": np.where(COLORS > 0.5, np.nan, COLORS),
}


def create_mixer(recipe=None, **options):
    return Mixer(recipe or [PointCutMix(prob=1), Scale(), Rotate()], num_classes=4, **options)


def mix_field(values, recipe=None, points=POINTS, **fields):
    batch = {"points": points, "label": LABELS, "extra": values}
    return create_mixer(recipe).on(**fields)(batch, key=0)


@pytest.mark.parametrize(
    ("name", "keyword"),
    [
        (name, keyword)
        for name in DERIVED_FIELDS
        for keyword in ("carry", "carry_last", "keep", None)
        if keyword != "keep" or name not in VIEW_NAMES
    ],
)
def test_derived_field_is_rejected(name, keyword):
    values = DERIVED_FIELDS[name]
    values = np.moveaxis(values, 1, -1) if keyword == "carry_last" else values
    with pytest.raises(InvalidInput, match=r"field 'extra' .* after mixing"):
        mix_field(values, **({keyword: ["extra"]} if keyword else {}))


@pytest.mark.parametrize("name", INDEPENDENT_FIELDS)
def test_independent_field_is_carried_or_kept(name):
    values = INDEPENDENT_FIELDS[name]
    result = create_mixer()(POINTS, LABELS, key=0)
    expected = values[result.source_cloud, result.source_point]
    assert_array_equal(mix_field(values, carry=["extra"])["extra"], expected)
    assert mix_field(values, keep=["extra"])["extra"] is values


@pytest.mark.parametrize("point_count", [1, 2, 3, 5, 13, 33])
def test_random_values_of_small_clouds_are_never_rejected(point_count):
    rng = np.random.default_rng(point_count)
    batch_mixer = create_mixer(Rotate()).on(carry=[2])
    for _ in range(10):
        points, features = rng.normal(size=(2, 1, point_count, 3))
        assert_array_equal(batch_mixer((points, [0], features))[2], features)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_copied_coordinates_and_normals_are_updated_at_any_column(dtype):
    features = np.dstack([COLORS, Z, NORMALS, POINTS]).astype(dtype)
    batch = {"points": POINTS, "label": LABELS, "n": NORMALS, "feat": features, "rgb": COLORS}
    mixed = create_mixer().on(normals="n", carry=["feat", "rgb"])(batch)
    expected = np.dstack([mixed["rgb"], mixed["points"][..., 2], mixed["n"], mixed["points"]])
    assert_array_equal(mixed["feat"], expected.astype(dtype), strict=True)


def test_copy_of_flat_clouds_is_updated_but_other_zeros_are_not():
    points = POINTS * np.float32([1, 1, 0])
    mixed = mix_field(np.dstack([points, points * 0]), Translate(), points, carry=["extra"])
    assert_array_equal(mixed["extra"], np.dstack([mixed["points"], points * 0]))


def test_collate_updates_copies_in_clouds_of_unequal_size():
    samples = [(torch.tensor(POINTS[i, i:]), i, POINTS[i, i:].T) for i in range(4)]
    clouds, _, copies = create_mixer().collate(carry_last=[2])(samples)
    assert all(torch.equal(cloud, copy.T) for cloud, copy in zip(clouds, copies, strict=True))


def test_column_that_stops_being_a_copy_is_rejected():
    batch_mixer = create_mixer().on(carry=[2])
    batch_mixer((POINTS, LABELS, POINTS))
    with pytest.raises(InvalidInput, match="field 2 is derived"):
        batch_mixer((POINTS, LABELS, POINTS * 2))


def test_field_that_passed_is_not_checked_again():
    batch_mixer = create_mixer(Translate()).on(carry=[2])
    batch_mixer((POINTS, LABELS, COLORS))
    assert_array_equal(batch_mixer((POINTS, LABELS, CENTERED))[2], CENTERED)


def test_derived_field_is_carried_if_recipe_leaves_it_correct():
    step = PointCutMix(prob=1, frame="keep")
    mixed = mix_field(np.int64(POINTS // 0.05), step, carry=["extra"])
    assert_array_equal(mixed["extra"], mixed["points"] // 0.05)
    assert_array_equal(mix_field(NORMALS, Translate(), carry=["extra"])["extra"], NORMALS)
    with pytest.raises(InvalidInput, match="'extra' is derived"):
        mix_field(CENTERED, step, carry=["extra"])


def test_rsmix_moves_points_even_if_it_keeps_frames():
    with pytest.raises(InvalidInput, match="'extra' is derived"):
        mix_field(np.int64(POINTS // 0.05), RSMix(frame="keep"), carry=["extra"])


def test_derived_field_of_mostly_padded_clouds_is_rejected():
    points = np.pad(POINTS, [(0, 0), (0, 9000), (0, 0)])
    with pytest.raises(InvalidInput, match="'extra' is derived"):
        mix_field(points[..., 2] + 1, points=points, carry=["extra"])


@pytest.mark.parametrize("values", [POINTS, *map(DERIVED_FIELDS.get, VIEW_NAMES)])
def test_second_view_is_kept(values):
    assert mix_field(values, keep=["extra"])["extra"] is values


def test_kept_features_with_copied_coordinates_are_rejected():
    with pytest.raises(InvalidInput, match="'extra' is derived"):
        mix_field(np.dstack([POINTS, COLORS]), keep=["extra"])


@pytest.mark.parametrize(
    ("name", "shape"), [("faces", (4, 90, 3)), ("face_box", (4, 4)), ("image_edges", (4, 9, 9))]
)
def test_integers_that_do_not_index_points_pass_through(name, shape):
    values = np.random.default_rng(0).integers(200, size=shape)
    assert create_mixer().on()({"points": POINTS, "label": LABELS, name: values})[name] is values


def test_carried_batch_index_is_rejected():
    batch = {"points": POINTS.reshape(-1, 3), "label": LABELS, "batch": LABELS.repeat(300)}
    with pytest.raises(InvalidInput, match="'batch' holds the batch index"):
        create_mixer().on(offset="end", carry=["batch"])(batch | {"end": 300 * (LABELS + 1)})


@pytest.mark.parametrize("num_points", [None, 64])
def test_fields_follow_padded_clouds_through_steps_before_mixing(num_points):
    mask = np.arange(300) < np.c_[[100, 150, 200, 300]]
    points, normals = POINTS * mask[..., None], NORMALS * mask[..., None]
    features = np.dstack([points, normals])
    recipe = [Rotate(), PointCutMix(prob=1), Translate()]
    mixer = create_mixer(recipe, num_points=num_points, normals=(3, 4, 5))
    expected = mixer(features, LABELS, key=0).points
    batch_mixer = create_mixer(recipe, num_points=num_points).on(normals=2, carry=[3, 4])
    mixed = batch_mixer((points, LABELS, normals, features, mask), key=0)
    assert_array_equal(np.dstack([mixed[0], mixed[2]]), expected)
    assert_array_equal(mixed[3], expected)
    assert_array_equal(mixed[4], expected.any(2))


def test_height_above_uneven_terrain_is_rejected_by_name():
    batch = {"points": POINTS, "label": LABELS, "height": Z - np.sin(3 * X)}
    with pytest.raises(InvalidInput, match="'height' is derived"):
        create_mixer().on(carry=["height"])(batch)


def test_normals_field_does_not_hide_undeclared_normal_channels():
    batch = (np.dstack([POINTS, NORMALS]), LABELS, NORMALS)
    with pytest.raises(InvalidInput, match=r"channels \(3, 4, 5\) of the points"):
        create_mixer(Rotate()).on(normals=2)(batch)
    points, _, normals = create_mixer(Rotate(), normals=()).on(normals=2)(batch)
    assert_array_equal(points[..., 3:], NORMALS)
    assert not np.allclose(normals, NORMALS)


def test_float16_copy_that_overflows_is_rejected():
    points = POINTS * np.float32(5000)
    with pytest.raises(InvalidInput, match=r"field 'extra'.*float16"):
        mix_field(np.float16(points), Scale(low=9, high=9), points, carry=["extra"])


def test_normals_of_unit_sphere_are_not_updated_as_coordinates():
    batch = {"points": NORMALS, "label": LABELS, "normal": NORMALS}
    assert_array_equal(create_mixer(Translate()).on(carry=["normal"])(batch)["normal"], NORMALS)


@pytest.mark.parametrize("keyword", ["carry", "keep"])
@pytest.mark.parametrize("values", [POINTS, CENTERED, NORMALS])
def test_unchecked_field_keeps_its_values(keyword, values):
    mixed = mix_field(values, Rotate(), unchecked=["extra"], **{keyword: ["extra"]})
    assert_array_equal(mixed["extra"], values)


@pytest.mark.parametrize("keep", [[], ["extra"]])
@pytest.mark.parametrize(
    "values", [EDGES, EDGES.T, {"edge_index": EDGES[:, :9]}, {"fps_idx": NEIGHBORS[:, :32, 1]}]
)
def test_edges_and_point_indices_are_rejected(values, keep):
    with pytest.raises(InvalidInput, match=r"'extra'.* holds indices.*after mixing"):
        mix_field(values, keep=keep)


def test_parts_of_real_objects_are_never_rejected(real_data_directory):
    with np.load(real_data_directory / "psb_parts.npz") as data:
        points, parts = np.float32(data["points"][::5]), data["parts"][::5]
    mixer = create_mixer(Rotate())
    for cloud, part in zip(points[:, None], parts[:, None], strict=True):
        colors = np.random.default_rng(0).random((parts.max() + 1, 3))[part]
        assert_array_equal(mixer.on(carry=[2, 3])((cloud, [0], part, colors))[2], part)
