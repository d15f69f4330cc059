"""Tests of the PLY reader."""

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
    assert_truncations_rejected,
    compute_area,
    format_rows,
    read_file,
    write_file,
)

ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
DTYPES = {"uchar": "u1", "short": "i2", "int": "i4", "uint": "u4", "float": "f4", "double": "f8"}
XYZ_PROPERTIES = ["float x", "float y", "float z"]
VERTEX_ELEMENT = ("vertex", XYZ_PROPERTIES, POINTS)
CAMERA_ELEMENT = ("camera", ["float view_px", "int viewportx"], [[0.5, 640]])
INDEX_LIST = "list uchar int vertex_indices"
RANGE_GRID_ELEMENT = ("range_grid", [INDEX_LIST], [[[0]], [[]], [[1]], [[2]], [[]], [[3]]])


def encode_ply(encoding, *elements):
    """Encode elements, each a name, its property declarations and its records."""
    header, body = f"ply\nformat {encoding} 1.0\ncomment PCL generated\n", b""
    byte_order = ">" if "big" in encoding else "<"
    for name, properties, records in elements:
        header += f"element {name} {len(records)}\n"
        header += "".join(f"property {declaration}\n" for declaration in properties)
        for record in records:
            items = []
            for declaration, value in zip(properties, record, strict=True):
                *types, _ = declaration.split()
                if types[0] == "list":
                    items += [(types[1], len(value)), *((types[2], item) for item in value)]
                else:
                    items.append((types[0], value))
            if encoding == "ascii":
                body += format_rows([[value for _, value in items]]).encode()
            else:
                body += b"".join(np.array(v, byte_order + DTYPES[t]).tobytes() for t, v in items)
    return f"{header}end_header\n".encode() + body


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.ply"


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "elements",
    [
        [VERTEX_ELEMENT, ("face", [], []), CAMERA_ELEMENT],
        [VERTEX_ELEMENT, ("face", [], []), RANGE_GRID_ELEMENT],
        [RANGE_GRID_ELEMENT, CAMERA_ELEMENT, ("face", [INDEX_LIST], []), VERTEX_ELEMENT],
    ],
    ids=["camera", "range_grid", "vertex_last"],
)
def test_other_elements_do_not_change_points(path, encoding, elements):
    cloud, names, faces = read_file(write_file(path, encode_ply(encoding, *elements)))
    assert (names, faces) == (XYZ, None)
    assert_array_equal(cloud, POINTS)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_equal_length_lists_are_channels_and_others_are_reported(path, encoding, caplog):
    properties = ["list short int views", *XYZ_PROPERTIES, "list uint float bins", "uchar label"]
    records = [[range(100 * i), *point, [i, -i], 7] for i, point in enumerate(POINTS)]
    cloud, names, _ = read_file(
        write_file(path, encode_ply(encoding, ("vertex", properties, records)))
    )
    assert names == (*XYZ, "label", "bins__0000", "bins__0001")
    assert_array_equal(cloud, [[*point, 7, i, -i] for i, point in enumerate(POINTS)])
    assert "skipped the property 'views'" in caplog.text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_mixed_faces_with_other_lists_may_precede_vertices(path, encoding):
    vertices = [[0, 0, 0], [2, 0, 0], [2, 2, 0], [0, 2, 0], [0, 0, 3]]
    properties = ["list uchar float texcoord", "uchar flags", INDEX_LIST, "uchar red"]
    records = [[[0.5] * 2 * len(face), 1, face, 9] for face in [(0, 1, 4), (3, 2, 1, 0), (0, 1)]]
    elements = [("face", properties, records), ("vertex", XYZ_PROPERTIES, vertices)]
    cloud, _, faces = read_file(write_file(path, encode_ply(encoding, *elements)))
    assert_array_equal(cloud, vertices)
    assert compute_area(cloud, faces) == 7


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("declaration", ["float rgb", "uint rgb", "uint rgba", "int rgba"])
def test_packed_color_is_split(path, encoding, declaration):
    packed_type = declaration.split()[0]
    alpha = 0 if packed_type == "float" else 255
    colors = (COLORS @ [1 << 16, 1 << 8, 1] + (alpha << 24)).astype("u4").view(DTYPES[packed_type])
    records = [[*point, color] for point, color in zip(POINTS, colors.tolist(), strict=True)]
    content = encode_ply(encoding, ("vertex", [*XYZ_PROPERTIES, declaration], records))
    cloud, names, _ = read_file(write_file(path, content))
    assert names == XYZ + RGB
    assert_array_equal(cloud, np.hstack([POINTS, COLORS]))


@pytest.mark.parametrize("has_values", [True, False])
def test_pcl_padding_list_is_skipped(path, has_values):
    declaration, padding = ("list uint uchar _", [0] * 4) if has_values else ("uint _", 4)
    element = ("vertex", [*XYZ_PROPERTIES, declaration], [[*point, padding] for point in POINTS])
    content = encode_ply(ENCODINGS[1], element, CAMERA_ELEMENT)
    cloud, _, _ = read_file(write_file(path, content.replace(b"y uint _", b"y list uint uchar _")))
    assert_array_equal(cloud, POINTS)


def test_all_properties_are_read_up_to_channel_limit(path):
    names = [*XYZ, *NORMAL, *(f"f_rest_{index}" for index in range(251))]
    values = np.arange(2 * 257).reshape(2, 257)
    properties = [f"float {name}" for name in names]
    content = encode_ply(ENCODINGS[1], ("vertex", properties[:256], values[:, :256]))
    cloud, channel_names, _ = read_file(write_file(path, content))
    assert channel_names == tuple(names[:256])
    assert_array_equal(cloud, values[:, :256])
    content = encode_ply(ENCODINGS[1], ("vertex", properties, values))
    assert_rejected(write_file(path, content), "257 values per point, but the limit is 256")


def test_binary_data_may_start_with_line_break_bytes(path):
    element = ("vertex", ["uchar x", "uchar y", "uchar z"], [[10, 13, 32]])
    assert_array_equal(
        read_file(write_file(path, encode_ply(ENCODINGS[1], element)))[0], element[2]
    )


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_each_truncation_is_rejected(path, encoding):
    content = encode_ply(encoding, VERTEX_ELEMENT, RANGE_GRID_ELEMENT)
    assert_truncations_rejected(write_file(path, content), range(100, len(content)))


@pytest.mark.parametrize("encoding", ENCODINGS[:2])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"vertex 4", b"vertex 99999999999999999", "declares [0-9,]{20}.*truncated"),
        (b"face 1", b"face 99999999999999999", "declares [0-9,]{20}.*truncated"),
        (b"face 1", b"face 0", "13 bytes follow|declares 4 vertices and faces but contains 5"),
        (b"float z", b"real z", "'property real z' is not valid PLY"),
        (b"float z", b"float X", "2 fields are named 'x'"),
        (b"list uchar int", b"list float int", "is not valid PLY"),
    ],
)
def test_invalid_header_is_rejected(path, encoding, old, new, cause):
    content = encode_ply(encoding, VERTEX_ELEMENT, ("face", [INDEX_LIST], [[[0, 1, 2]]]))
    assert_rejected(write_file(path, content.replace(old, new)), cause)


def test_text_vertex_with_undeclared_value_is_rejected(path):
    content = encode_ply("ascii", VERTEX_ELEMENT).replace(b"301\n", b"301 7\n")
    assert_rejected(write_file(path, content), "'2.25 21 301 7' does not have 3 values")
