"""Tests of the GLB reader."""

import json
import struct

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from tests.runtime.datasets.formats.helpers import (
    NORMAL,
    RGB,
    XYZ,
    assert_rejected,
    assert_truncations_rejected,
    compute_area,
    read_file,
    write_file,
)

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], "<f4")
COMPONENT_TYPES = {"uint8": 5121, "uint16": 5123, "float32": 5126}
POSITION = {"POSITION": 0}


def build_document(arrays, primitives, nodes=({"mesh": 0},)):
    """Return a document with an accessor for each (N, K) array, and its binary chunk."""
    document = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": []}
    chunk = b""
    for index, array in enumerate(arrays):
        view = {"buffer": 0, "byteOffset": len(chunk), "byteLength": array.nbytes}
        accessor = {"bufferView": index, "componentType": COMPONENT_TYPES[array.dtype.name]}
        accessor["count"], width = array.shape
        accessor["type"] = "SCALAR" if width == 1 else f"VEC{width}"
        document["bufferViews"].append(view)
        document["accessors"].append(accessor)
        chunk += array.tobytes() + bytes(-array.nbytes % 4)
    document |= {"buffers": [{"byteLength": len(chunk)}], "meshes": [{"primitives": primitives}]}
    return document | {"nodes": list(nodes), "scenes": [{"nodes": [0]}]}, chunk


def write_glb(directory, document, chunk):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text
    body += struct.pack("<I4s", len(chunk), b"BIN\0") + chunk
    return write_file(directory / "a.glb", struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)


def test_scene_exported_by_trimesh_has_same_triangles(tmp_path):
    scene = trimesh.Scene()
    transform = trimesh.transformations.rotation_matrix(1, [1, 2, 3], [4, 5, 6])
    scene.add_geometry(trimesh.creation.box(), node_name="a", transform=transform)
    scene.add_geometry(trimesh.creation.cone(1, 2), parent_node_name="a", transform=transform)
    scene.export(tmp_path / "a.glb")
    vertices, _, faces = read_file(tmp_path / "a.glb")
    assert_allclose(vertices[faces], scene.to_mesh().triangles, atol=1e-6)


def test_nested_transforms_and_instances_apply_to_points_and_normals(tmp_path):
    arrays = [
        np.array([[1, 1, 0]], "<f4"),
        np.array([[0.6, 0.8, 0]], "<f4"),
        np.array([[255, 51, 0]], "u1"),
        np.array([[7]], "<u2"),
        np.array([[0, 0, 1], [0, 0, 2]], "<f4"),
    ]
    attributes = {"COLOR_0": 2, "POSITION": 0, "NORMAL": 1, "_LABEL": 3}
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 4}}}
    nodes = [
        {"translation": [10, 20, 30], "children": [1, 2]},
        {"mesh": 0, "rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [3, 4, 1]},
        {"mesh": 0, "extensions": instancing},
        {"mesh": 0},  # not in the scene
    ]
    document, chunk = build_document(arrays, [{"attributes": attributes, "mode": 0}], nodes)
    document["accessors"][2]["normalized"] = True
    cloud, names, faces = read_file(write_glb(tmp_path, document, chunk))
    assert (names, faces) == ((*XYZ, *RGB, *NORMAL, "label"), None)
    expected = [
        [6, 23, 30, 1, 0.2, 0, -(0.5**0.5), 0.5**0.5, 0, 7],
        [11, 21, 31, 1, 0.2, 0, 0.6, 0.8, 0, 7],
        [11, 21, 32, 1, 0.2, 0, 0.6, 0.8, 0, 7],
    ]
    assert_allclose(cloud, expected, atol=1e-6)


def test_triangles_strips_and_fans_are_joined_and_points_are_reported(tmp_path, caplog):
    arrays = [SQUARE, np.array([[0], [1], [2]], "u1"), np.array([[0], [1], [3], [2]], "<u2")]
    primitives = [
        {"attributes": POSITION, "indices": 1},
        {"attributes": POSITION, "indices": 2, "mode": 5},
        {"attributes": POSITION, "mode": 6},
        {"attributes": POSITION, "mode": 0},
    ]
    vertices, _, faces = read_file(write_glb(tmp_path, *build_document(arrays, primitives)))
    assert_array_equal(faces, [[0, 1, 2], [4, 5, 7], [5, 7, 6], [8, 9, 10], [8, 10, 11]])
    assert compute_area(vertices, faces) == 2.5
    assert "skipped the points and lines" in caplog.text


def test_interleaved_sparse_accessor_is_read(tmp_path):
    arrays = [np.hstack([SQUARE[:, :1] + 9, SQUARE]), np.array([[2]], "u1"), SQUARE[:1] + 5]
    document, chunk = build_document(arrays, [{"attributes": POSITION, "mode": 0}])
    document["bufferViews"][0]["byteStride"] = 16
    sparse = {"count": 1, "indices": {"bufferView": 1, "componentType": 5121}}
    sparse["values"] = {"bufferView": 2}
    document["accessors"][0] |= {"type": "VEC3", "byteOffset": 4, "sparse": sparse}
    cloud, _, _ = read_file(write_glb(tmp_path, document, chunk))
    assert_array_equal(cloud, [[0, 0, 0], [1, 0, 0], [5, 5, 5], [0, 1, 0]])


@pytest.mark.parametrize(
    ("collection", "changes", "cause"),
    [
        ("buffers", {"uri": "data.bin"}, "external buffer 'data.bin', which is never opened"),
        ("accessors", {"bufferView": None}, "compressed, as with Draco"),
        ("bufferViews", {"extensions": {"EXT_meshopt_compression": {}}}, "compressed with meshopt"),
        ("accessors", {"count": 10**15}, "declares 1,000,000,000,000,000 items"),
        ("accessors", {"count": 5}, r"5 items do not fit in bufferViews\[0\]"),
        ("accessors", {"type": 3}, "not valid glTF"),
        ("nodes", {"children": [0]}, r"nodes\[0\] occurs twice"),
        ("nodes", {"mesh": -1}, r"meshes\[-1\] does not exist"),
        ("nodes", {"mesh": None}, "no meshes or points"),
    ],
)
def test_unreadable_scene_is_rejected(tmp_path, collection, changes, cause):
    document, chunk = build_document([SQUARE], [{"attributes": POSITION, "mode": 6}])
    (tmp_path / "data.bin").write_bytes(chunk)
    item = document[collection][0] | changes
    document[collection][0] = {key: value for key, value in item.items() if value is not None}
    assert_rejected(write_glb(tmp_path, document, chunk), cause)


def test_scene_with_too_many_instances_is_rejected(tmp_path):
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 0}}}
    nodes = [{"mesh": 0, "extensions": instancing}]
    scene = build_document([np.zeros((9000, 3), "<f4")], [{"attributes": POSITION}], nodes)
    assert_rejected(write_glb(tmp_path, *scene), "more than 67,108,864 vertices")


def test_truncated_file_is_rejected(tmp_path):
    path = write_glb(tmp_path, *build_document([SQUARE], [{"attributes": POSITION, "mode": 6}]))
    assert_truncations_rejected(path, range(1, path.stat().st_size, 5))
