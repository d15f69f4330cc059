"""PointWOLF's blend of transforms, and its Jacobian, against a naive implementation."""

import numpy as np
from numpy.testing import assert_allclose

from pointmix_runtime.kernels.deformation import blend_transforms
from pointmix_runtime.shapes import generate_shapes


def test_blended_points_and_normals_match_naive():
    rng = np.random.default_rng(0)
    anchors = rng.normal(size=(4, 3))
    shifts = rng.normal(size=(4, 3))
    matrices = np.eye(3) + rng.normal(0, 0.2, (4, 3, 3))
    inverse_variances = np.array([4.0, 0, 4])

    def blend_naively(points):
        differences = points[:, None] - anchors
        weights = np.exp(-0.5 * (inverse_variances * differences**2).sum(2))
        transformed = np.einsum("aij,naj->nai", matrices, differences) + anchors + shifts
        return (weights[..., None] * transformed).sum(1) / weights.sum(1, keepdims=True)

    xyz = generate_shapes(7, 200)[0][0].astype(np.float64)
    cloud = np.tile([0.0, 0, 0, 0, 0, 1], (200, 1))  # every normal points along z
    blended = blend_transforms(
        xyz.T.copy(), anchors, matrices, shifts, inverse_variances, cloud, np.arange(3, 6)
    )
    assert_allclose(blended.T, blend_naively(xyz))

    # The expected normal is the cross product of the central differences along x and y.
    tangents = [blend_naively(xyz + h) - blend_naively(xyz - h) for h in 1e-6 * np.eye(3)[:2]]
    normals = np.cross(*tangents)
    expected_normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    assert_allclose(cloud[:, 3:], expected_normals, atol=1e-5)
