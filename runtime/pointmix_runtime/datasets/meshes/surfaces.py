"""Triangulation of polygon faces, and sampling of triangle meshes."""

import numpy as np

from pointmix_proto.arrays import Array

from ..contents import XYZ_CHANNELS, FileContents
from ..records import RaggedArray, expand_ranges

# A reversed triangle below this fraction of its polygon's area is rounding of collinear vertices.
_REVERSED_AREA_TOLERANCE = 1e-6


def has_surface(faces: RaggedArray) -> bool:
    """Return whether any face has at least three vertices."""
    return bool((faces.lengths >= 3).any())


def build_mesh(vertices: Array, faces: RaggedArray) -> FileContents:
    """Triangulate `faces`, which index (V, 3) `vertices`. Points and edges are skipped."""
    vertices = np.asarray(vertices, np.float64)
    indices = validate_indices(faces.values, len(vertices))
    starts, lengths = faces.starts, faces.lengths
    triangles = [indices[starts[lengths == 3, None] + np.arange(3)]]
    if (lengths > 3).any():
        triangles += _triangulate(vertices, indices, starts[lengths > 3], lengths[lengths > 3])
    return FileContents([vertices], XYZ_CHANNELS, np.concatenate(triangles))


def validate_indices(indices: Array, vertex_count: int) -> Array:
    """Return `indices` as int64. Raises `ValueError` unless each is the index of a vertex."""
    is_valid = (indices >= 0) & (indices < vertex_count) & (indices == np.floor(indices))
    if not is_valid.all():
        raise ValueError(
            f"a face has the zero-based vertex index {indices[is_valid.argmin()]:.10g}, which is "
            f"out of range for {vertex_count:,} vertices"
        )
    return indices.astype(np.int64)


def _triangulate(vertices: Array, indices: Array, starts: Array, lengths: Array) -> list[Array]:
    """Return (F, 3) arrays of triangles for the polygons `indices[start : start + length]`.

    A polygon becomes a fan around its first vertex, unless a triangle of the fan is reversed
    and would therefore cover area outside the polygon.
    """
    fan_sizes = lengths - 2
    positions = expand_ranges(starts + 1, fan_sizes)
    fans = indices[np.stack([np.repeat(starts, fan_sizes), positions, positions + 1], 1)]
    fan_starts = np.cumsum(fan_sizes) - fan_sizes
    with np.errstate(invalid="ignore", over="ignore"):  # vertices may be non-finite
        edges = vertices[fans[:, 1:]] - vertices[fans[:, :1]]
        triangle_normals = np.cross(edges[:, 0], edges[:, 1])
        normals = np.add.reduceat(triangle_normals, fan_starts)
        signed_areas = (triangle_normals * np.repeat(normals, fan_sizes, 0)).sum(1)
        thresholds = -_REVERSED_AREA_TOLERANCE * (normals**2).sum(1)
        is_concave = np.minimum.reduceat(signed_areas, fan_starts) < thresholds

    # The order of the triangles and of their vertices determines the sampled points.
    quad_starts = fan_starts[~is_concave & (lengths == 4)]
    triangles = [
        fans[quad_starts],
        fans[quad_starts + 1][:, [1, 2, 0]],
        fans[np.repeat(~is_concave & (lengths > 4), fan_sizes)],
    ]
    for index in np.flatnonzero(is_concave):
        polygon = indices[starts[index] : starts[index] + lengths[index]]
        triangles.append(polygon[_clip_ears(vertices[polygon], normals[index])])
    return triangles


def _clip_ears(outline: Array, normal: Array) -> Array:
    """Return (F, 3) indices into the (K, 3) `outline` of a polygon with the given `normal`."""
    import mapbox_earcut

    projection = np.delete(outline - outline[0], np.abs(normal).argmax(), 1)
    ring_ends = np.array([len(outline)], np.uint32)
    triangles = mapbox_earcut.triangulate_float64(np.ascontiguousarray(projection), ring_ends)
    return np.reshape(triangles, (-1, 3))


def sample_surface(vertices: Array, faces: Array, point_count: int) -> Array:
    """Return (`point_count`, 3) float64 points, sampled uniformly by area with a fixed seed.

    Faces with a non-finite vertex are skipped.
    """
    import trimesh

    faces = faces[np.isfinite(vertices[faces]).all((1, 2))]
    mesh = trimesh.Trimesh(np.nan_to_num(vertices, posinf=0, neginf=0), faces, process=False)
    if not len(faces) or not mesh.area > 0:
        raise ValueError("the faces have no area, so there is no surface to sample")
    return np.asarray(trimesh.sample.sample_surface(mesh, point_count, seed=0)[0], np.float64)
