"""Tests of the aliases of coordinates and normals, which all formats have in common."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.datasets.channel_names import find_axis_indices, map_channels_to_indices


@pytest.mark.parametrize(
    "header",
    [
        "Nx,Ny,Nz",
        "n_x,n_y,n_z",
        "NormalX,NormalY,NormalZ",
        "normal_x,normal_y,normal_z",
        "Normal X,Normal Y,Normal Z",
        "normal.x,normal.y,normal.z",
        "x_normal,y_normal,z_normal",
        "norm_x,norm_y,norm_z",
        "vnx,vny,vnz",
        "nor:normalX,nor:normalY,nor:normalZ",
        "Normals:0,Normals:1,Normals:2",
        "normal[0],normal[1],normal[2]",
        "normal__0000,normal__0001,normal__0002",
        "Normal_1,Normal_2,Normal_3",
    ],
)
def test_normal_aliases_are_normalized(header):
    indices_by_channel = map_channels_to_indices(["x", "y", "z", *header.split(",")])
    assert list(indices_by_channel) == ["x", "y", "z", "nx", "ny", "nz"]


@pytest.mark.parametrize(
    ("header", "expected_indices"),
    [
        ("X [m],Y [m],Z [m]", [0, 1, 2]),
        ("Coord. Z,Coord. Y,Coord. X", [2, 1, 0]),
        ("x_mm,y_mm,z_mm", [0, 1, 2]),
        ("Location_1,Location_2,Location_3", [0, 1, 2]),
        ("northing_m,easting_m,altitude", [1, 0, 2]),
        ("px,py,pz,x,y,z", [3, 4, 5]),
        ("height,easting,northing,elevation", [1, 2, 3]),
        ("x,northing,easting,z", [2, 1, 3]),
        ("x,y,z,X", []),
        ("x,y,height,altitude", []),
        ("x,y,intensity", []),
        ("nx,ny,nz", []),
    ],
)
def test_most_specific_aliases_select_axes(header, expected_indices):
    assert find_axis_indices(header.split(",")) == expected_indices


@pytest.mark.parametrize(
    ("header", "expected_indices"),
    [("", (4, 5, 6)), ("x y z a i j k", (4, 5, 6)), ("x y z a red green blue", None)],
)
def test_unit_vectors_are_normals_in_any_column(tmp_path, header, expected_indices):
    rows = np.random.default_rng(0).normal(size=(30, 7))
    rows[:, 4:] /= np.linalg.norm(rows[:, 4:], axis=1, keepdims=True)
    np.savetxt(tmp_path / "a.txt", rows, header=header)
    dataset = read_dataset(tmp_path / "a.txt")
    assert dataset.normal_channel_indices == expected_indices
    assert_array_equal(dataset.clouds, [rows])


def test_second_alias_keeps_its_name():
    assert list(map_channels_to_indices(["x", "y", "z", "nx", "normal_x"]))[3:] == [
        "nx",
        "normal_x",
    ]


def test_aliases_apply_to_mesh_vertices(tmp_path):
    properties = "".join(f"property float p{axis}\n" for axis in "zyx")
    (tmp_path / "a.ply").write_text(
        f"ply\nformat ascii 1.0\nelement vertex 3\n{properties}element face 1\n"
        "property list uchar int vertex_indices\nend_header\n0 0 0\n1 0 0\n0 2 3\n3 0 1 2\n"
    )
    assert read_dataset(tmp_path / "a.ply").statistics.bbox_max.tolist() == [3, 2, 1]


def test_structured_array_may_have_vectors_colors_and_text(tmp_path):
    dtype = [*((axis, "f4") for axis in "xyz"), ("normal", "f4", 3), ("rgb", "u4"), ("tag", "U1")]
    np.save(tmp_path / "a.npy", np.array([(1, 2, 3, [0, 0, 1], 0x102030, "a")], dtype))
    dataset = read_dataset(tmp_path / "a.npy")
    assert dataset.channel_names[3:] == ("nx", "ny", "nz", "red", "green", "blue")
    assert_array_equal(dataset.clouds, [[[1, 2, 3, 0, 0, 1, 16, 32, 48]]])
    assert dataset.statistics.ignored_arrays == {"tag"}


def test_aliases_apply_to_binary_formats(tmp_path):
    names = ["NormalX", "NormalY", "NormalZ", "Z", "Y", "X"]
    np.save(tmp_path / "a.npy", np.array([tuple(range(6))], [(name, "f4") for name in names]))
    dataset = read_dataset(tmp_path / "a.npy")
    assert dataset.normal_channel_indices == (3, 4, 5)
    assert_array_equal(dataset.clouds, [[[5, 4, 3, 0, 1, 2]]])
