"""MixSwap's `align` option."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from scipy.spatial.transform import Rotation

from pointmix import Mixer, MixSwap
from pointmix_runtime.shapes import CLASS_NAMES, generate_shapes
from pointmix_runtime.shapes.surfaces import make_box, sample_parts

SHAPES = dict(
    zip(CLASS_NAMES, generate_shapes(len(CLASS_NAMES), 3 * 1024)[0].astype(np.float64), strict=True)
)
RNG = np.random.default_rng(0)
# These shapes have two and three equal principal variances.
SHAPES["square post"] = sample_parts([make_box((0, 0, 0), (0.5, 0.5, 1.6))], 3 * 1024, RNG)
SHAPES["cube"] = sample_parts([make_box((0, 0, 0), (1.1, 1.1, 1.1))], 3 * 1024, RNG)


def compute_surface_error(result, shape_points, rotations):
    """Return the largest mean distance from a row's points to the shape in that row's pose."""
    return max(
        cdist(row_points, shape_points @ rotation.T).min(1).mean()
        for row_points, rotation in zip(result.points, rotations, strict=True)
    )


@pytest.mark.parametrize(
    "name", ["airplane", "chair", "guitar", "laptop", "animal", "square post", "cube"]
)
@pytest.mark.parametrize("align", ["axes", "up"])
def test_rotated_samples_of_one_shape_mix_into_that_shape(name, align):
    if align == "axes":
        rotations = Rotation.random(3, random_state=1).as_matrix()
    else:
        rotations = Rotation.from_euler("z", [[20], [133], [251]], degrees=True).as_matrix()
    points = SHAPES[name].reshape(3, 1024, 3) @ rotations.swapaxes(1, 2)
    aligned = Mixer(MixSwap(prob=1, align=align), num_classes=1)(points, [0] * 3)
    unaligned = Mixer(MixSwap(prob=1, align="none"), num_classes=1)(points, [0] * 3)
    assert aligned.mixed.all()
    aligned_error = compute_surface_error(aligned, SHAPES[name], rotations)
    unaligned_error = compute_surface_error(unaligned, SHAPES[name], rotations)
    assert aligned_error < min(0.03, 0.75 * unaligned_error)


@pytest.mark.parametrize(("align", "up"), [("axes", "z"), ("up", "z"), ("up", "y")])
def test_partner_points_and_normals_rotate_rigidly_without_reflection(make_remote_mixer, align, up):
    cloud = RNG.exponential(size=(400, 3)) * (3, 2, 1)
    xyz = np.stack([cloud, cloud * (-1, 1, 1)]) + np.array([5e6, 0, 0])
    normals = Rotation.random(800, random_state=0).apply([1, 0, 0]).reshape(2, 400, 3)
    points = np.dstack([xyz, normals])
    mixer = make_remote_mixer(MixSwap(prob=1, align=align, frame="keep"), up=up, normals=(3, 4, 5))
    result = mixer(points, [0, 0], key=0)

    is_partner = result.source_cloud[0] == 1
    before = points[1, result.source_point[0, is_partner]]
    after = result.points[0, is_partner]
    assert_allclose(pdist(after[:, :3]), pdist(before[:, :3]), atol=1e-7)
    rotation, *_ = np.linalg.lstsq(
        before[:, :3] - before[0, :3], after[:, :3] - after[0, :3], rcond=None
    )
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert_allclose(after[:, 3:], before[:, 3:] @ rotation, atol=1e-7)
    if align == "up":
        up_axis = "xyz".index(up)
        assert np.allclose(after[:, up_axis], before[:, up_axis])
    base_points = points[0, result.source_point[0, ~is_partner]]
    assert_allclose(result.points[0, ~is_partner], base_points, atol=1e-8, rtol=0)


def test_aligned_clouds_hit_the_cache_when_reshuffled(batch):
    points, labels = batch
    mixer = Mixer(MixSwap(prob=1, align="axes"), num_classes=4)
    mixer(points, labels)
    lookup_count, hit_count, _ = mixer._session.counters[1]
    mixer(points[:, ::-1], labels)
    assert (
        mixer._session.counters[1, 0] - lookup_count
        == mixer._session.counters[1, 1] - hit_count
        > 0
    )
