"""Tests of the format readers, on real files with a manifest and on small generated files."""

import json
import struct
import sys

import laspy
import numpy as np
import pytest
import trimesh
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pypcd4 import Encoding, PointCloud

from pointmix_cli.commands.inspect import inspect
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import read_dataset
from tests.support import run_command

MAP_POINTS = np.array(
    [[665187.522, 5648349.895, -2.5], [665188.25, 5648350.001, 0.125], [665180, 5.5, 3]]
)
XYZ_TEXT = "".join(f"{x} {y} {z}\n" for x, y, z in MAP_POINTS)
CSV_TEXT = XYZ_TEXT.replace(" ", ",")
PLY_HEADER = (
    "ply\nformat ascii 1.0\ncomment café\nelement vertex 3\n"
    "property float x\nproperty float y\nproperty float z\nend_header\n"
)
PCD_HEADER = (
    "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
    "WIDTH 3\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 3\nDATA ascii\n"
)
TEXT_BY_SUFFIX = {
    "ply": PLY_HEADER + XYZ_TEXT,
    "pcd": PCD_HEADER + XYZ_TEXT,
    "off": "OFF3 0 0\n" + XYZ_TEXT,
    "obj": "".join(f"v {line}\n" for line in XYZ_TEXT.splitlines()),
}


def format_lines(template, text=CSV_TEXT):
    """Format each line of `text` with `template`: `{0}` is the line and `{1}` its index."""
    return "".join(template.format(line, index) for index, line in enumerate(text.splitlines()))


def write_and_read(directory, name, content, **options):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(directory / name, **options)


def test_real_files_match_manifest_counts_and_bounds(real_data_directory):
    manifest = json.loads((real_data_directory / "formats/manifest.json").read_text())
    assert len(manifest) >= 25
    for entry in manifest:
        name = entry["file"]
        statistics = read_dataset(real_data_directory / "formats" / name, columns=4).statistics
        assert statistics.point_count == entry["finite_vertices"], name
        assert statistics.dropped_point_count == entry["vertices"] - entry["finite_vertices"], name
        assert_allclose(statistics.bbox_min, entry["bbox_min"], rtol=0, atol=1e-5, err_msg=name)
        assert_allclose(statistics.bbox_max, entry["bbox_max"], rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("suffix", TEXT_BY_SUFFIX)
@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "   ").rstrip(),
    ],
)
def test_whitespace_and_byte_order_mark_do_not_change_values(tmp_path, suffix, reformat):
    dataset = write_and_read(tmp_path, f"a.{suffix.upper()}", reformat(TEXT_BY_SUFFIX[suffix]))
    assert_array_equal(dataset.clouds, [MAP_POINTS])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.off", "OFF\n3 1 0\n" + XYZ_TEXT, "declares 4 vertices and faces but contains 3"),
        ("a.off", "OFF\n3 1 0\n" + XYZ_TEXT + "3 0 1 7\n", "face"),
        ("a.off", "OFF\n3 1 0\n" + XYZ_TEXT + "3 0 1 1\n", "no area"),
        ("a.off", "OFF\n3 0 0\n" + XYZ_TEXT.replace(".", ","), "decimal points"),
        ("a.obj", "v 1 2 -1.#IND\n", "-1.#IND"),
        ("a.ply", PLY_HEADER.replace("float z", "float z oops") + XYZ_TEXT, "z oops"),
        ("a.ply", PLY_HEADER + XYZ_TEXT.removesuffix(" 3.0\n"), "does not have 3 values"),
        ("a.pcd", PCD_HEADER + "1 2 3\n", "declares 3 points but contains 1"),
        ("a.pcd", PCD_HEADER.replace("WIDTH", "WIDE") + XYZ_TEXT, "'WIDE 3' is not valid PCD"),
        ("a.bin", bytes(80), r"pass --columns .* \[4, 5\]"),
        ("a.fbx", "x", "must end in"),
    ],
)
def test_error_names_invalid_file_and_cause(tmp_path, name, content, cause):
    with pytest.raises(InvalidInput, match=f"{name}': .*{cause}"):
        write_and_read(tmp_path, name, content)


def write_sphere(directory, name):
    """Write a sphere to `directory / name` with the format's library, and return the path."""
    path = directory / name
    mesh = trimesh.creation.icosphere(1)
    if path.suffix in (".las", ".laz"):
        scan = laspy.create(point_format=3)
        scan.x, scan.y, scan.z = mesh.vertices.T * 100
        scan.write(path)
    elif path.suffix == ".pcd":
        PointCloud.from_xyz_points(np.array(mesh.vertices)).save(path, Encoding(path.stem))
    elif path.suffix == ".npy":
        np.save(path, mesh.vertices)
    elif name == "points.ply":
        trimesh.PointCloud(mesh.vertices).export(path)
    else:
        export_options = {"text.ply": {"encoding": "ascii"}, "text.stl": {"file_type": "stl_ascii"}}
        mesh.export(path, **export_options.get(name, {}))
    return path


@pytest.mark.parametrize(
    "name",
    [
        "a.off",
        "a.ply",
        "text.ply",
        "points.ply",
        "a.stl",
        "text.stl",
        "a.las",
        "a.laz",
        "a.npy",
        "ascii.pcd",
        "binary.pcd",
        "binary_compressed.pcd",
    ],
)
def test_truncated_file_is_rejected(tmp_path, name):
    content = write_sphere(tmp_path, name).read_bytes()
    assert write_and_read(tmp_path, name, content).statistics.point_count in (42, 240)
    for length in np.linspace(1, len(content) - 40, 60).astype(int):
        with pytest.raises(InvalidInput, match=name):
            write_and_read(tmp_path, name, content[:length])


def test_mesh_sampling_is_area_weighted_and_deterministic(tmp_path):
    text = "o small\nv 0 0 0\nv 1 0 0\nv 0 2 0\nf -3 -2 -1\n"
    text += "o large\nv 0 0 1\nv 3 0 1\nv 3 3 1\nv 0 3 1\nusemtl gone\nf -4/1 -3/1 -2/1 -1/1\n"
    (cloud,) = write_and_read(tmp_path, "a.obj", text, mesh_point_count=20_000).clouds
    assert cloud.shape == (20_000, 3)
    assert cloud[:, 2].mean() == pytest.approx(0.9, abs=0.01)
    assert_allclose(cloud[cloud[:, 2] > 0.5].mean(0), [1.5, 1.5, 1], atol=0.03)
    assert_array_equal(
        write_and_read(tmp_path, "b.obj", text, mesh_point_count=20_000).clouds, [cloud]
    )


def test_binary_ply_with_triangles_and_quads_is_read(tmp_path):
    header = PLY_HEADER.replace("ascii", "binary_big_endian").replace("vertex 3", "vertex 5")
    header = header.replace("end_", "element face 2\nproperty list uchar int vertex_indices\nend_")
    vertices = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [3, 0, 0]], ">f4")
    faces = struct.pack(">B4iB3i", 4, 0, 1, 2, 3, 3, 1, 4, 2)
    content = header.encode() + vertices.tobytes() + faces
    (cloud,) = write_and_read(tmp_path, "a.ply", content).clouds
    assert (cloud[:, 0] > 1).mean() == pytest.approx(0.5, abs=0.04)


def test_channels_are_named_and_normals_are_detected(tmp_path):
    header = (
        PCD_HEADER.replace("x y z", "rgb x y z")
        .replace("4 4 4", "4 4 4 4")
        .replace("1 1 1", "1 1 1 1")
    )
    color_as_float = np.uint32(0x102030).view(np.float32)
    for pcd_type, packed_color in (("F", f"{color_as_float:.9g}"), ("U", 0x102030)):
        text = header.replace("F F F", f"{pcd_type} F F F")
        text += format_lines(f"{packed_color} {{}}\n", XYZ_TEXT)
        dataset = write_and_read(tmp_path, "a.pcd", text)
        assert dataset.channel_names == ("x", "y", "z", "red", "green", "blue")
        assert_array_equal(dataset.clouds[0][0], [*MAP_POINTS[0], 16, 32, 48])
    with_normals = write_and_read(tmp_path, "a.txt", format_lines("{},0,-0.6,0.8\n"))
    assert with_normals.normal_channel_indices == (3, 4, 5)
    with_colors = write_and_read(tmp_path, "a.txt", format_lines("{},1,0,0\n"))
    assert with_colors.normal_channel_indices is None
    values = np.arange(10, dtype="<f4")
    dataset = write_and_read(tmp_path, "a.bin", values.tobytes(), columns=5)
    assert_array_equal(dataset.clouds, [values.reshape(2, 5)])


def test_inspect_counts_dropped_points_and_escapes_names(tmp_path):
    (tmp_path / "a\x1b[2J.csv").write_text("x,y,z,i\n1,2,3,\nnan,nan,nan,1\n4,5,6,7\n")
    summary = json.loads(CliRunner().invoke(inspect, [str(tmp_path), "--json"]).stdout)
    expected = {"clouds": 1, "points": 2, "classes": 1, "dropped": 1, "zeroed": 1}
    expected |= {"bbox_min": [1, 2, 3], "bbox_max": [4, 5, 6]}
    assert {name: summary[name] for name in expected} == expected
    assert r"a\x1b[2J.csv" in CliRunner().invoke(inspect, [*map(str, tmp_path.iterdir())]).stdout


def test_importing_commands_imports_no_format_library():
    heavy_modules = {"h5py", "trimesh", "laspy", "pye57", "mapbox_earcut", "lzf", "matplotlib"}
    probe = (
        f"import sys, pointmix_cli.commands.group; assert not {heavy_modules} & set(sys.modules)"
    )
    run_command(sys.executable, "-c", probe)
