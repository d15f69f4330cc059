"""Tests of polygon faces, and of point clouds in OFF and OBJ files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime.datasets.formats.helpers import (
    COLORS,
    NORMAL,
    POINTS,
    RGB,
    XYZ,
    assert_rejected,
    compute_area,
    format_rows,
    read_file,
    write_file,
)

U_OUTLINE = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
DART_OUTLINE = [(0, 0), (2, 1), (4, 0), (2, 3)]
NORMALS = np.array([[0, 0, 1], [0, -1, 0], [0.6, 0.8, 0], [-1, 0, 0]])


def format_statements(keyword, rows):
    return "".join(f"{keyword} {line}\n" for line in format_rows(rows).splitlines())


def format_mesh(suffix, vertices, faces):
    if suffix == "obj":
        one_based_faces = [np.add(face, 1) for face in faces]
        return format_statements("v", vertices) + format_statements("f", one_based_faces)
    header = f"OFF\n{len(vertices)} {len(faces)} 0\n"
    if suffix == "ply":
        header = f"ply\nformat ascii 1.0\nelement vertex {len(vertices)}\n"
        header += "".join(f"property float {axis}\n" for axis in XYZ)
        header += f"element face {len(faces)}\nproperty list uchar int vertex_index\nend_header\n"
    return header + format_rows(vertices) + format_rows([len(face), *face] for face in faces)


@pytest.mark.parametrize("suffix", ["off", "obj", "ply"])
@pytest.mark.parametrize(("outline", "area"), [(U_OUTLINE, 7), (DART_OUTLINE, 4)])
@pytest.mark.parametrize("axes", [[[0, 1, 0], [0, 0, 1]], np.array([[1, 2, 2], [2, 1, -2]]) / 3])
def test_concave_face_has_its_area_from_any_first_vertex(tmp_path, suffix, outline, area, axes):
    vertices = np.array(outline) @ axes + [500, -40, 3]
    faces = [np.roll(range(len(outline)), shift) for shift in range(len(outline))]
    faces += [face[::-1] for face in faces]
    path = write_file(tmp_path / f"a.{suffix}", format_mesh(suffix, vertices, faces))
    cloud, _, triangles = read_file(path)
    assert compute_area(cloud, triangles) == pytest.approx(area * len(faces))


@pytest.mark.parametrize("suffix", ["off", "obj", "ply"])
def test_convex_faces_of_mixed_sizes_become_fans_in_fixed_order(tmp_path, suffix):
    vertices = [(0, 0, 0), (2, 0, 0), (2, 1, 0), (1, 2, 0), (0, 1, 0)]
    text = format_mesh(suffix, vertices, [range(5), range(4), (4, 3, 2)])
    _, _, triangles = read_file(write_file(tmp_path / f"a.{suffix}", text))
    expected = [(4, 3, 2), (0, 1, 2), (2, 3, 0), (0, 1, 2), (0, 2, 3), (0, 3, 4)]
    assert_array_equal(triangles, expected)


def test_off_face_colors_are_not_indices(tmp_path):
    text = f"OFF\n4 2 0\n{format_rows(POINTS)}3 0 1 2 255 0 0\n3 1 2 3 0.5 0.5 0.5 1\n"
    assert_array_equal(read_file(write_file(tmp_path / "a.off", text))[2], [(0, 1, 2), (1, 2, 3)])


@pytest.mark.parametrize(
    ("keyword", "attributes", "expected_names"),
    [
        ("COFF", [COLORS], XYZ + RGB),
        ("NOFF", [NORMALS], XYZ + NORMAL),
        ("STCNOFF", [NORMALS, COLORS, COLORS], (*XYZ, *NORMAL, *RGB, "alpha", "s", "t")),
        ("OFF", [COLORS], ()),
    ],
)
def test_off_cloud_keeps_vertex_values(tmp_path, keyword, attributes, expected_names):
    rows = np.hstack([POINTS, *attributes])
    text = f"{keyword}\n4 0 0\n{format_rows(rows)}"
    cloud, names, _ = read_file(write_file(tmp_path / "a.off", text))
    assert names == expected_names
    assert_array_equal(cloud, rows)


def test_obj_cloud_keeps_colors_and_normals(tmp_path):
    text = format_statements("vn", NORMALS) + format_statements("v", np.hstack([POINTS, COLORS]))
    cloud, names, _ = read_file(write_file(tmp_path / "a.obj", text))
    assert names == XYZ + RGB + NORMAL
    assert_array_equal(cloud, np.hstack([POINTS, COLORS, NORMALS]))


def test_obj_cloud_reports_unassigned_normals(tmp_path, caplog):
    text = format_statements("v", POINTS) + "vn 0 0 1\n"
    assert_array_equal(read_file(write_file(tmp_path / "a.obj", text))[0], POINTS)
    assert "skipped 1 `vn` lines for 4 vertices" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.off", "OFF\n99999999999999 0 0\n1 2 3\n", "declares 99,999,999,999,999"),
        ("a.off", f"OFF\n4 1 0\n{format_rows(POINTS)}4 0 1 2\n", "'4 0 1 2' is not a face"),
        ("a.off", f"OFF\n4 1 0\n{format_rows(POINTS)}3 0 1 1.5\n", "vertex index 1.5"),
        ("a.off", "OFF\n2 0 0\n1 2 3\n4 5-6\n", "'4 5-6' must contain only"),
        ("a.obj", "v 1 2 3\nf 0 1 1\n", "vertex index -1"),
        ("a.obj", "v 1 2 3\nf 1 1 a\n", "'1 1 a' must contain only"),
        ("a.obj", "v 1 2 3\nV 4 5 6\n", "'V 4 5 6' is not valid OBJ"),
        ("a.obj", "v 1 2 3\nv4 5 6\n", "'v4 5 6' is not valid OBJ"),
        ("a.stl", bytes(80) + b"\xff" * 4 + bytes(50), "declares 4,294,967,295 triangles"),
    ],
)
def test_invalid_mesh_is_rejected(tmp_path, name, text, cause):
    assert_rejected(write_file(tmp_path / name, text), cause)
