"""The reader of binary glTF 2.0 scenes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pointmix_proto.arrays import Array

from ..contents import COLOR_CHANNELS, NORMAL_CHANNELS, XYZ_CHANNELS, FileContents
from ..point_fields import build_cloud, concatenate_fields, log_skipped_data
from .glb_file import GlbError, GlbFile, JsonObject
from .surfaces import validate_indices

_TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = 4, 5, 6  # lower modes are points and lines
_ATTRIBUTE_CHANNELS = {"COLOR_0": COLOR_CHANNELS, "TEXCOORD_0": ("s", "t")}
# Instances let a small file describe a scene of any size. A larger file may have one per byte.
_MAX_INSTANCED_VERTEX_COUNT = 1 << 26

_Instances = tuple[JsonObject, Array]  # a primitive, and its (I, 4, 4) transforms to the scene


def read_glb(path: Path) -> FileContents:
    """Read the default scene as one mesh or, if it has no triangles, as one cloud."""
    file = GlbFile(path)
    try:
        primitives = list(_list_primitives(file))
        _check_scene_size(file, primitives)
        surfaces = [item for item in primitives if item[0].get("mode", _TRIANGLES) >= _TRIANGLES]
        if not surfaces:
            parts = [_read_points(file, *instances) for instances in primitives]
        else:
            vertices, faces = _read_surfaces(file, surfaces)
    except GlbError as error:
        raise ValueError(str(error)) from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError("the scene description is not valid glTF: the file is corrupt") from error
    if not surfaces:
        return build_cloud(concatenate_fields(parts))
    if len(surfaces) < len(primitives):
        log_skipped_data(path, "the points and lines of a scene that also has triangles")
    return FileContents([vertices], XYZ_CHANNELS, faces)


def _list_primitives(file: GlbFile) -> Iterator[_Instances]:
    for mesh, transforms in _list_meshes(file):
        for primitive in mesh["primitives"]:
            if "POSITION" in primitive["attributes"]:
                yield primitive, transforms


def _list_meshes(file: GlbFile) -> Iterator[tuple[JsonObject, Array]]:
    """Yield the mesh of each node in the scene, with the (I, 4, 4) transforms of its instances."""
    nodes = file.document.get("nodes")
    if not nodes:
        yield from ((mesh, np.eye(4)[None]) for mesh in file.document.get("meshes", []))
        return
    if file.document.get("scenes"):
        roots = file.get_item("scenes", file.document.get("scene", 0)).get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    pending_nodes = [(index, np.eye(4)) for index in reversed(roots)]
    visited_indices = set()
    while pending_nodes:
        index, parent_transform = pending_nodes.pop()
        if index in visited_indices:
            raise GlbError(f"nodes[{index}] occurs twice in the scene: the file is corrupt")
        visited_indices.add(index)
        node = file.get_item("nodes", index)
        if "matrix" in node:
            transform = parent_transform @ np.reshape(node["matrix"], (4, 4)).T
        else:
            transform = parent_transform @ _compose_transforms(node)[0]
        pending_nodes += [(child, transform) for child in reversed(node.get("children", []))]
        if "mesh" in node:
            instancing = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {})
            accessors = instancing.get("attributes", {})
            components = {name.lower(): file.read_accessor(accessors[name]) for name in accessors}
            yield file.get_item("meshes", node["mesh"]), transform @ _compose_transforms(components)


def _compose_transforms(components: JsonObject) -> Array:
    """Return (I, 4, 4) matrices from an optional `translation`, `rotation` and `scale`."""
    from trimesh.transformations import quaternion_matrix

    translations = np.reshape(components.get("translation", (0, 0, 0)), (-1, 3))
    quaternions = np.reshape(components.get("rotation", (0, 0, 0, 1)), (-1, 4))
    scales = np.reshape(components.get("scale", (1, 1, 1)), (-1, 1, 3))
    rotations = quaternion_matrix(quaternions[:, [3, 0, 1, 2]]).reshape(-1, 4, 4)  # type: ignore[no-untyped-call]
    transforms = np.tile(np.eye(4), (max(len(translations), len(rotations), len(scales)), 1, 1))
    transforms[:, :3, :3] = rotations[:, :3, :3] * scales
    transforms[:, :3, 3] = translations
    return transforms


def _check_scene_size(file: GlbFile, primitives: list[_Instances]) -> None:
    if not primitives:
        raise GlbError("the scene contains no meshes or points")
    vertex_count = 0
    for primitive, transforms in primitives:
        position_index = primitive["attributes"]["POSITION"]
        accessor_indices = (position_index, primitive.get("indices", position_index))
        counts = [len(file.read_accessor(index)) for index in accessor_indices]
        vertex_count += len(transforms) * max(counts)
        if vertex_count > (limit := max(_MAX_INSTANCED_VERTEX_COUNT, file.size_bytes)):
            raise GlbError(
                f"with all instances, the scene has more than {limit:,} vertices; export fewer "
                "objects per file"
            )


def _read_surfaces(file: GlbFile, surfaces: list[_Instances]) -> tuple[Array, Array]:
    """Return the (V, 3) vertices and (F, 3) faces of all instances of all `surfaces`."""
    vertex_blocks, face_blocks = [], []
    vertex_count = 0
    for primitive, transforms in surfaces:
        positions = file.read_accessor(primitive["attributes"]["POSITION"])
        indices = _read_indices(file, primitive, len(positions))
        mode = primitive.get("mode", _TRIANGLES)
        if mode == _TRIANGLES:
            faces = indices.reshape(-1, 3)
        else:
            first_indices = {_TRIANGLE_STRIP: indices[:-2], _TRIANGLE_FAN: indices[:1]}[mode]
            faces = np.stack(np.broadcast_arrays(first_indices, indices[1:-1], indices[2:]), 1)
        offsets = vertex_count + len(positions) * np.arange(len(transforms))
        face_blocks.append((faces + offsets[:, None, None]).reshape(-1, 3))
        vertex_blocks.append(_transform_positions(positions, transforms))
        vertex_count += len(vertex_blocks[-1])
    return np.concatenate(vertex_blocks), np.concatenate(face_blocks)


def _read_points(file: GlbFile, primitive: JsonObject, transforms: Array) -> dict[str, Array]:
    """Return the (I * N,) channels of all instances of a primitive with N points."""
    attributes = {name: file.read_accessor(i) for name, i in primitive["attributes"].items()}
    indices = _read_indices(file, primitive, len(attributes["POSITION"]))
    channels: dict[str, Array] = {}
    for name, all_values in attributes.items():
        values = all_values[indices]
        names: tuple[str, ...]
        if name == "POSITION":
            names, values = XYZ_CHANNELS, _transform_positions(values, transforms)
        elif name == "NORMAL":
            values = (values @ np.linalg.pinv(transforms[:, :3, :3])).reshape(-1, 3)
            lengths = np.linalg.norm(values, axis=1, keepdims=True)
            names, values = NORMAL_CHANNELS, values / np.where(lengths > 0, lengths, 1)
        else:
            stem = name.lstrip("_").lower()  # custom attributes start with an underscore
            indexed_names = tuple(f"{stem}__{index:04d}" for index in range(values.shape[1]))
            names = _ATTRIBUTE_CHANNELS.get(name, indexed_names if values.shape[1] > 1 else (stem,))
            values = np.tile(values, (len(transforms), 1))
        channels |= zip(names[: values.shape[1]], values.T, strict=True)
    return channels


def _read_indices(file: GlbFile, primitive: JsonObject, vertex_count: int) -> Array:
    if "indices" not in primitive:
        return np.arange(vertex_count)
    indices = file.read_accessor(primitive["indices"]).ravel()
    try:
        return validate_indices(indices, vertex_count)
    except ValueError as error:
        raise GlbError(str(error)) from None


def _transform_positions(positions: Array, transforms: Array) -> Array:
    """Return (I * N, 3) float64 points for (N, 3) `positions` and (I, 4, 4) `transforms`."""
    points = positions @ transforms[:, :3, :3].mT + transforms[:, None, :3, 3]
    return np.reshape(points, (-1, 3))
