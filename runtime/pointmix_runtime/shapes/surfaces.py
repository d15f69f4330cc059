"""Primitive surfaces as (Q, 4, 3) arrays of Q quadrilaterals, and uniform sampling by area."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from pointmix_proto.arrays import Array

Point = Sequence[float]
_CIRCLE_SEGMENT_COUNT = 12
_CUBE_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_CUBE_FACES = [(0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5)]
_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, _CIRCLE_SEGMENT_COUNT + 1)
_UNIT_CIRCLE = np.stack(
    [np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES), np.zeros_like(_CIRCLE_ANGLES)], 1
)


def make_box(center: Point, size: Point, *, lean: float = 0, sweep: float = 0) -> Array:
    """Return a box, sheared so that y increases by `lean` per unit z and `sweep` per unit x."""
    corners = _CUBE_CORNERS * size
    corners[:, 1] += lean * corners[:, 2] + sweep * corners[:, 0]
    quads: Array = (corners + center)[_CUBE_FACES,]
    return quads


def revolve_profile(radii: Sequence[float] | Array, heights: Sequence[float] | Array) -> Array:
    """Return the surface of revolution about the z axis of the profile (`radii`, `heights`)."""
    rings = np.multiply.outer(radii, _UNIT_CIRCLE)
    rings[:, :, 2] = np.asarray(heights)[:, None]
    corners = rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]
    return np.stack(corners, 2).reshape(-1, 4, 3)


def make_ellipsoid(center: Point, radii: Point | float) -> Array:
    """Return an axis-aligned ellipsoid, or a sphere if `radii` is one number."""
    angles = np.linspace(0, np.pi, 7)
    quads: Array = revolve_profile(np.sin(angles), np.cos(angles)) * radii + center
    return quads


def make_cylinder(
    start: Point, end: Point, radius: float, end_radius: float | None = None
) -> Array:
    """Return a capped cylinder or cone between two points."""
    axis = np.subtract(end, start)
    length = float(np.linalg.norm(axis))
    perpendicular_axes = np.linalg.svd(axis[None])[2][1:]
    radii = [0, radius, radius if end_radius is None else end_radius, 0]
    basis = np.vstack([perpendicular_axes, axis / length])
    quads: Array = revolve_profile(radii, [0, 0, length, length]) @ basis + start
    return quads


def mirror_part(part: Array) -> Iterator[Array]:
    """Yield a part and its reflection in the plane x = 0."""
    yield part
    yield part * (-1, 1, 1)


def sample_parts(parts: list[Array], point_count: int, rng: np.random.Generator) -> Array:
    """Return (point_count, 3) float64 points, distributed uniformly over the area of `parts`."""
    quads = np.concatenate(parts)
    triangles = np.concatenate([quads[:, :3], quads[:, [0, 2, 3]]])
    edges = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    sampled_triangles = triangles[rng.choice(len(areas), point_count, p=areas / areas.sum())]
    barycentric_weights = rng.dirichlet(np.ones(3), point_count)
    points: Array = (sampled_triangles * barycentric_weights[:, :, None]).sum(1)
    return points
