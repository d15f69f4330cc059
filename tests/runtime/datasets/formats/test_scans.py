"""Tests of the readers of LAS, LAZ, E57 and raw float32 files."""

import struct
from contextlib import closing

import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pye57 import E57, libe57

from tests.runtime.datasets.formats.helpers import (
    COLORS,
    NORMAL,
    POINTS,
    RGB,
    XYZ,
    assert_rejected,
    assert_truncations_rejected,
    read_file,
    write_file,
)

CARTESIAN_FIELDS = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), POINTS.T, strict=True))


def write_las(path, point_format=3, extra_dimensions=(), **dimensions):
    scan = laspy.create(point_format=point_format)
    scan.add_extra_dims([laspy.ExtraBytesParams(*dimension) for dimension in extra_dimensions])
    scan.x, scan.y, scan.z = POINTS.T
    for name, values in dimensions.items():
        scan[name] = values
    scan.write(path)
    return path


def write_e57(path, *scans):
    """Write scans, each its float fields by name and its pose components by name."""
    with E57(str(path), "w") as archive:
        file = archive.image_file
        file.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")
        for fields, pose in scans:
            scan, pose_node, prototype = (libe57.StructureNode(file) for _ in range(3))
            for component, values in pose.items():
                node = libe57.StructureNode(file)
                for name, value in values.items():
                    node.set(name, libe57.FloatNode(file, float(value)))
                pose_node.set(component, node)
            scan.set("pose", pose_node)
            arrays = [np.array(values, float) for values in fields.values()]
            buffers = libe57.VectorSourceDestBuffer()
            for name, array in zip(fields, arrays, strict=True):
                prototype.set(name, libe57.FloatNode(file, 0.0))
                buffers.append(libe57.SourceDestBuffer(file, name, array, len(array), True, True))
            points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
            scan.set("points", points)
            archive.data3d.append(scan)
            with closing(points.writer(buffers)) as writer:
                writer.write(len(arrays[0]))
    return path


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_las_appends_used_and_extra_dimensions(tmp_path, suffix):
    path = write_las(tmp_path / f"a.{suffix}")
    assert read_file(path)[1] == (*XYZ, "intensity", "classification", *RGB)

    times, returns = 3e8 + np.arange(4) / 1024, [1, 2, 1, 1]
    extra_dimensions = [("Height", "f4"), ("normal", "3f8")]
    write_las(path, 8, extra_dimensions, gps_time=times, return_number=returns, normal=-POINTS)
    cloud, names, _ = read_file(path)
    assert names[3:9] == ("intensity", "classification", *RGB, "nir")
    assert names[9:] == ("return_number", "gps_time", "height", *NORMAL)
    assert_allclose(cloud[:, :3], POINTS)
    assert_array_equal(cloud[:, 9:], np.column_stack([returns, times, np.zeros(4), -POINTS]))


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_truncated_las_is_rejected(tmp_path, suffix):
    path = write_las(tmp_path / f"a.{suffix}")
    assert_truncations_rejected(path, range(1, path.stat().st_size - 16, 7))


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("offset", [96, 100, 107], ids=["data_offset", "vlrs", "points"])
def test_huge_count_in_las_header_is_rejected(tmp_path, suffix, offset):
    path = write_las(tmp_path / f"a.{suffix}")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, offset, 4_000_000_000)
    assert_rejected(write_file(path, content), "4,000,000,000 .*truncated or corrupt")


def test_huge_laz_chunk_count_is_rejected(tmp_path):
    path = write_las(tmp_path / "a.laz")
    content = bytearray(path.read_bytes())
    (table_offset,) = struct.unpack_from("<Q", content, *struct.unpack_from("<I", content, 96))
    struct.pack_into("<I", content, table_offset + 4, 4_000_000_000)
    assert_rejected(write_file(path, content), "4,000,000,000 compressed chunks")


def test_huge_laz_chunk_size_is_not_allocated(tmp_path):
    path = write_las(tmp_path / "a.laz")
    content = path.read_bytes().replace(struct.pack("<I", 50_000), struct.pack("<I", 4_000_000_000))
    assert content != path.read_bytes()
    assert_allclose(read_file(write_file(path, content))[0][:, :3], POINTS)


def test_e57_scans_are_merged_with_their_poses(tmp_path):
    normal_fields = {"nor:normalX": [1] * 4, "nor:normalY": [0] * 4, "nor:normalZ": [0] * 4}
    pose = {
        "translation": {"z": 3, "y": 5e6, "x": 1},
        "rotation": {"x": 0, "y": 0, "z": 0.5**0.5, "w": 0.5**0.5},  # 90 degrees about z
    }
    spherical_fields = {
        "sphericalRange": [2, 3],
        "sphericalAzimuth": [np.pi / 2, 0],
        "sphericalElevation": [0, np.pi / 2],
    }
    scans = [(CARTESIAN_FIELDS | normal_fields, pose), (spherical_fields, {})]
    cloud, names, _ = read_file(write_e57(tmp_path / "a.e57", *scans))
    assert names == XYZ + NORMAL
    expected = [[1 - y, 5e6 + x, 3 + z, 0, 1, 0] for x, y, z in POINTS]
    expected += [[0, 2, 0, *[np.nan] * 3], [0, 0, 3, *[np.nan] * 3]]
    assert_allclose(cloud, expected, rtol=0, atol=1e-8)


def test_e57_keeps_attributes_and_marks_invalid_values(tmp_path):
    fields = dict(zip(("colorRed", "colorGreen", "colorBlue"), 257 * COLORS.T, strict=True))
    fields |= {"intensity": [0.25] * 4, "isIntensityInvalid": [0, 0, 0, 1], "rowIndex": range(4)}
    fields |= CARTESIAN_FIELDS | {"cartesianInvalidState": [0, 1, 2, 0]}
    cloud, names, _ = read_file(write_e57(tmp_path / "a.e57", (fields, {})))
    assert names == (*XYZ, *RGB, "intensity", "row_index")
    expected = np.column_stack([POINTS, 257 * COLORS, [0.25, 0.25, 0.25, np.nan], range(4)])
    expected[1:3, :3] = np.nan
    assert_array_equal(cloud, expected)


def test_e57_larger_than_one_read_is_complete(tmp_path):
    points = np.arange(3 * 70_000).reshape(-1, 3)
    fields = dict(zip(CARTESIAN_FIELDS, points.T, strict=True))
    assert_array_equal(read_file(write_e57(tmp_path / "a.e57", (fields, {})))[0], points)


def test_damaged_e57_is_rejected(tmp_path):
    path = write_e57(tmp_path / "a.e57", (CARTESIAN_FIELDS, {}))
    content = bytearray(path.read_bytes())
    assert_truncations_rejected(path, [1, 47, 1024, len(content) - 1])
    content[100] ^= 1
    assert_rejected(write_file(path, content), "checksum")


@pytest.mark.parametrize("columns", [None, 11])
def test_scanobjectnn_object_is_read_without_its_count(tmp_path, columns):
    rows = np.arange(44, dtype="<f4").reshape(4, 11)
    path = write_file(tmp_path / "a.bin", struct.pack("<f", 4) + rows.tobytes())
    cloud, names, _ = read_file(path, columns)
    assert names == (*XYZ, *NORMAL, *RGB, "instance_label", "semantic_label")
    assert_array_equal(cloud, rows)
    assert_rejected(write_file(path, path.read_bytes()[:-8]), "count, 4, it is truncated", columns)


def test_raw_columns_are_named_reordered_and_skipped(tmp_path):
    path = write_file(tmp_path / "a.bin", np.arange(1, 13, dtype="<f4").tobytes())
    cloud, names, _ = read_file(path, ("_", "intensity", "z", "y", "x", "_"))
    assert names == (*XYZ, "intensity")
    assert_array_equal(cloud, [[5, 4, 3, 2], [11, 10, 9, 8]])
    assert read_file(path, 4)[0].shape == (3, 4)
    assert_rejected(path, "pass --columns")
