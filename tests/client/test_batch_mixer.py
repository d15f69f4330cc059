"""`Mixer.on`: named fields, packed clouds, and per-point fields that follow their points."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree

from pointmix import Dropout, InvalidInput, MixSwap, PatchMix, PointWOLF, Rotate, Scale, Translate

STEP = PatchMix(prob=1, frame="keep")


def test_pickled_batch_mixer_accepts_read_only_arrays(make_remote_mixer, batch):
    inputs = {"xyz": batch[0], "y": batch[1], "id": np.array(list("abcdefghijkl"))}
    for array in inputs.values():
        array.flags.writeable = False
    mixer = make_remote_mixer(STEP)
    outputs = pickle.loads(pickle.dumps(mixer.on(points="xyz", label="y")))(inputs, key=3)
    expected = mixer(*batch, key=3)
    assert_array_equal(outputs["xyz"], expected.points)
    assert_array_equal(outputs["y"], expected.labels)
    assert outputs["id"] is inputs["id"]
    assert inputs["y"] is batch[1]


@pytest.mark.parametrize("num_points", [None, 100])
def test_packed_clouds_with_offsets(make_remote_mixer, batch, num_points):
    clouds = [torch.tensor(batch[0][i, :size]) for i, size in enumerate((500, 30, 1024))]
    coord = torch.cat(clouds)
    offset = torch.tensor([500, 530, 1554], dtype=torch.int32)
    inputs = {"coord": coord, "offset": offset, "category": torch.arange(3), "feat": -coord}
    mixer = make_remote_mixer(STEP, num_points=num_points)
    batch_mixer = mixer.on(
        points="coord", label="category", offset="offset", carry=["feat"], target="pair"
    )
    outputs = batch_mixer(inputs, key=0)
    expected = mixer(clouds, [0, 1, 2], key=0)
    assert torch.equal(outputs["coord"], torch.cat(expected.points))
    assert torch.equal(outputs["feat"], -outputs["coord"])
    assert outputs["offset"].dtype == torch.int32
    assert outputs["offset"].tolist() == ([100, 200, 300] if num_points else offset.tolist())
    expected_label = (expected.label_a, expected.label_b, expected.weight)
    assert all(map(torch.equal, outputs["category"], expected_label))


def test_carry_last_field_follows_points(make_remote_mixer, batch):
    points, _, features = make_remote_mixer(STEP).on(carry_last=[2])(
        (*batch, batch[0].swapaxes(1, 2))
    )
    assert_array_equal(features, points.swapaxes(1, 2))


@pytest.mark.parametrize(
    "make_field",
    [
        np.asarray,
        list,
        np.ndarray.tolist,
        lambda array: np.fromiter(array, object),
        lambda array: {"inner": array},
        lambda array: array.swapaxes(1, 2),
    ],
)
def test_undeclared_per_point_field_is_rejected(make_remote_mixer, batch, make_field):
    inputs = {"points": batch[0], "label": batch[1], "rgb": make_field(batch[0])}
    with pytest.raises(
        InvalidInput, match=r"field 'rgb' seems to hold a value for each point.*carry"
    ):
        make_remote_mixer(STEP).on()(inputs)
    assert make_remote_mixer(STEP).on(keep=["rgb"])(inputs)["rgb"] is inputs["rgb"]


@pytest.mark.parametrize("field", [[7] * 1024, np.zeros(1024), {"inner": np.zeros((2, 1024))}])
def test_undeclared_per_point_field_is_rejected_by_collate(make_remote_mixer, batch, field):
    with pytest.raises(InvalidInput, match="field 2 seems to hold a value for each point"):
        make_remote_mixer(STEP).collate()([(cloud, 0, field) for cloud in batch[0]])


def test_object_array_of_clouds_is_returned_as_object_array(make_remote_mixer, batch):
    clouds = [batch[0][0, :99], batch[0][1]]
    inputs = {"points": np.fromiter(clouds, object), "label": [0, 1]}
    mixed_clouds = make_remote_mixer(STEP).on()(inputs, key=0)["points"]
    assert (mixed_clouds.dtype, mixed_clouds.shape) == (object, (2,))
    assert_array_equal(mixed_clouds[0], make_remote_mixer(STEP)(clouds, [0, 1], key=0).points[0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": "y"}, r"no field 'y'; the fields are 'points': shape \[12, 1024, 3\], 'label'"),
        ({"carry": ["short"]}, "'short' must have a value for each point"),
        ({"carry": "short"}, "must be a list of field names"),
        ({"normals": "points"}, "must name a separate field"),
        ({"lable": "y"}, "must be one of 'points', 'label'"),
        ({"target": "onehot"}, "target must be one of"),
    ],
)
def test_invalid_fields_are_rejected(make_remote_mixer, batch, fields, message):
    with pytest.raises(InvalidInput, match=message):
        make_remote_mixer(STEP).on(**fields)(
            {"points": batch[0], "label": batch[1], "short": batch[0][:, :5]}
        )


def test_parts_colors_and_normals_follow_points_of_real_objects(
    make_remote_mixer, real_data_directory
):
    with np.load(real_data_directory / "psb_parts.npz") as data:
        points, parts, labels = (data[name][:60:4] for name in ("points", "parts", "labels"))
    points = points.astype(np.float32)
    neighborhoods = np.stack([cloud[cKDTree(cloud).query(cloud, 8)[1]] for cloud in points])
    principal_axes = np.linalg.svd(neighborhoods - neighborhoods.mean(2, keepdims=True))[2]
    tangents, normals = principal_axes[:, :, 0], principal_axes[:, :, 2]
    inputs = {
        "points": points,
        "label": labels,
        "normal": normals,
        "part": parts,
        "rgb": np.uint8(parts[..., None] * [9, 5, 3]),
        "index": np.arange(15 * 1024).reshape(15, 1024),
    }
    mixer = make_remote_mixer(
        [MixSwap(prob=1, align="axes"), Scale(), Rotate(), PointWOLF(), Dropout()]
    )
    outputs = mixer.on(normals="normal", carry=["part", "rgb", "index"])(inputs)
    assert (outputs["index"] // 1024 != np.arange(15)[:, None]).any(1).all()
    assert_array_equal(outputs["part"], parts.ravel()[outputs["index"]])
    assert_array_equal(outputs["rgb"], np.uint8(outputs["part"][..., None] * [9, 5, 3]))
    assert_allclose(np.linalg.norm(outputs["normal"], axis=2), 1, atol=1e-4)

    # Add a copy of each point, shifted slightly along its tangent. The difference between the two
    # after the transforms is the transformed tangent.
    shifted_points = points + 1e-6 * np.float64(tangents)
    point_pairs = np.dstack([np.hstack([points, shifted_points]), np.hstack([normals] * 2)])
    mixer = make_remote_mixer([Scale(), Rotate(), PointWOLF(), Translate()], normals=(3, 4, 5))
    transformed = mixer(point_pairs, labels, key=0).points
    output_tangents = transformed[:, 1024:, :3] - transformed[:, :1024, :3]
    output_normals = transformed[:, :1024, 3:]
    cosines = (output_tangents * output_normals).sum(2) / np.linalg.norm(output_tangents, axis=2)
    assert np.abs(cosines).max() < 1e-3
