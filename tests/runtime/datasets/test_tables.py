"""Tests of the reader of text tables, and of `--columns`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pointmix_cli.commands.group import pointmix as root_command
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import read_dataset

POINTS = np.array(
    [
        [665187.522, 5648349.895, -2.5],
        [665188.25, 5648350.001, 0.125],
        [665180, 5.5, 3],
        [665183.5, 5648341.75, 7.25],
    ]
)
XYZ = ("x", "y", "z")


def format_rows(template):
    """Format each of `POINTS` with `template`, which can use x, y, z and the row index i."""
    return "".join(template.format(x=x, y=y, z=z, i=i) + "\n" for i, (x, y, z) in enumerate(POINTS))


XYZ_TEXT = format_rows("{x} {y} {z}")
CSV_TEXT = format_rows("{x},{y},{z}")
ID_TEXT = format_rows("{i} {x} {y} {z}")
INTENSITY_TEXT = format_rows("{x} {y} {z} 0.{i}")


@pytest.fixture
def read_text(tmp_path):
    """A function that writes text to a file and reads the file as a dataset."""

    def write_and_read(text, suffix=".txt", **options):
        path = tmp_path / f"input{suffix}"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_dataset(path, **options)

    return write_and_read


@pytest.mark.parametrize("suffix", [".xyz", ".PTS", ".asc", ".txt", ".csv", ".tsv", ".xyzn"])
def test_each_suffix_is_read(read_text, suffix):
    assert_array_equal(read_text("4\n" + XYZ_TEXT, suffix).clouds, [POINTS])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + XYZ_TEXT,
        XYZ_TEXT.replace("\n", "\r\n"),
        XYZ_TEXT.replace("\n", "\r"),
        "\n" + XYZ_TEXT.replace("\n", " \n \n"),
        XYZ_TEXT.replace(" ", "   ").rstrip(),
        *(XYZ_TEXT.replace(" ", delimiter) for delimiter in ("\t", ",", ", ", ";", "|")),
        *(XYZ_TEXT.replace(" ", delimiter).replace(".", ",") for delimiter in " \t;"),
        format_rows('"{x}"; "{y}"; "{z}"').replace(".", ",").replace(";", ","),
        format_rows("{x} {y}\t{z}"),
        format_rows("{x}\t{y}\t{z}\t"),
        format_rows("{x},{y},{z},") + ",,,\n",
        CSV_TEXT.replace("\n", ",,\n", 1),
        format_rows("{x} {y} {z} # point {i}"),
        format_rows("{x} {y} {z} tree"),
        "2\n{}\n{}\n2\n{}\n{}\n".format(*XYZ_TEXT.splitlines()),
        # Titles and comments
        "Site survey 2\n\nEasting (m),Northing (m),Elevation (m)\n" + CSV_TEXT,
        "Exported by scanner\n" + XYZ_TEXT,
        "Export X Y Z\n" + XYZ_TEXT,
        "Points: 4\n" + XYZ_TEXT,
        "# scanner,site,2020\n" + CSV_TEXT,
        "sep=,\n" + CSV_TEXT,
        "# made by scanner\n" + XYZ_TEXT + "# the end\n",
        "# z is up, y is toward the north\n# x y z coordinates in meters\n" + XYZ_TEXT,
        "# 1 2 3\n% 4 5 6\n// 7 8 9\n" + XYZ_TEXT,
        "# z up\n# class id 3\n# point x y z\n" + XYZ_TEXT,
        # Headers
        "//X Y Z\n4\n" + XYZ_TEXT,
        "# x y z\n" + CSV_TEXT,
        "# columns: z y x\n" + format_rows("{z} {y} {x}"),
        "x,y,z\nm,m,m\n" + CSV_TEXT,
        "x y z\n[m] [m] [m]\n" + XYZ_TEXT,
        "Z (m) X (m) Y (m)\n" + format_rows("{z} {x} {y}"),
        "height,x,y\n" + format_rows("{z},{x},{y}"),
        "Northing,Easting,Ortho Height\n" + format_rows("{y},{x},{z}"),
        "N;E;H\n" + format_rows("{y};{x};{z}"),
        "name,x,y,z\n" + format_rows('"point, {i}",{x},{y},{z}'),
        "name\tx\ty\tz\n" + format_rows("point {i}\t{x}\t{y}\t{z}"),
        "x,y,z,note\n" + format_rows("{x},{y},{z},a").replace(",a", ",", 1),
        "NA,NA,NA\n" + CSV_TEXT,
        "V1,V2,V3\n" + CSV_TEXT,
        # pandas and R
        "0,1,2\n" + CSV_TEXT,
        "0 1 2\n" + XYZ_TEXT,
        " 0 1 2\n" + ID_TEXT,
        " x y z\n" + ID_TEXT,
        "0;1;2\n" + XYZ_TEXT.replace(" ", ";").replace(".", ","),
        "0,1,2,label\n" + format_rows("{x},{y},{z},tree"),
        ",x,y,z\n" + format_rows("{i},{x},{y},{z}"),
        ",0,1,2\n" + format_rows("{i},{x},{y},{z}"),
        ",Unnamed: 0,x,y,z\n" + format_rows("{i},{i},{x},{y},{z}"),
        '"","V1","V2","V3"\n' + format_rows('"{i}",{x},{y},{z}'),
    ],
)
def test_table_variants_give_same_points(read_text, text):
    assert_array_equal(read_text(text).clouds, [POINTS])


@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=1, max_size=5),
    st.sampled_from([" ", ",", ";", "\t", " , ", "|"]),
    st.sampled_from(["{!r}", "{:.17e}", "{:+.17E}"]),
    st.sampled_from(["", " # comment"]),
)
def test_floats_round_trip_exactly(tmp_path_factory, rows, delimiter, template, comment):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text("\n".join(delimiter.join(map(template.format, row)) + comment for row in rows))
    assert_array_equal(read_dataset(path).clouds, [rows])


@pytest.mark.parametrize(
    ("text", "extra_names"),
    [
        ("# id px py pz\n" + ID_TEXT, ["id"]),
        ("Station X Y Z\n" + ID_TEXT, ["station"]),
        ("time x y z\n" + format_rows("0.{i} {x} {y} {z}"), ["time"]),
        ("P,N,E,Z,D\n" + format_rows("{i},{y},{x},{z},tree"), ["p"]),
        ("Export X Y Z\nx y z intensity\n" + INTENSITY_TEXT, ["intensity"]),
        ("Export X Y Z\n# x y z intensity\n" + INTENSITY_TEXT, ["intensity"]),
        ("x y z intensity\n# sorted by z y x\n" + INTENSITY_TEXT, ["intensity"]),
        ("# x y z\n" + INTENSITY_TEXT, ["column_3"]),
        ("# columns: x y z\n" + INTENSITY_TEXT, ["column_3"]),
        ("height,x,y,z\n" + format_rows("1,{x},{y},{z}"), ["height"]),
        ("x,y,z,a,A\n" + format_rows("{x},{y},{z},1,2"), ["a", "column_4"]),
        ("x,y,z,0,1,2\n" + format_rows("{x},{y},{z},1,2,3"), ["0", "1", "2"]),
        ("%time,field.x,field.y,field.z\n" + format_rows("0.{i},{x},{y},{z}"), ["time"]),
        ("x,y,z,i,j,k\n" + format_rows("{x},{y},{z},{i},2,3"), ["i", "j", "k"]),
        ("0,1,2,3,4,5\n" + format_rows("{x},{y},{z},0,-0.6,0.8"), ["nx", "ny", "nz"]),
        ("//X,Y,Z,R,G,B\n" + format_rows("{x},{y},{z},1,2,3"), ["r", "g", "b"]),
        (
            "Normals:0,Normals:1,Normals:2,Points:0,Points:1,Points:2\n"
            + format_rows("0,0,1,{x},{y},{z}"),
            ["nx", "ny", "nz"],
        ),
    ],
)
def test_header_selects_coordinates_and_names_channels(read_text, text, extra_names):
    dataset = read_text(text)
    assert_array_equal(dataset.clouds[0][:, :3], POINTS)
    assert dataset.channel_names == (*XYZ, *extra_names)


@pytest.mark.parametrize(
    ("suffix", "extra_names"),
    [(".xyzn", ("nx", "ny", "nz")), (".xyzrgb", ("red", "green", "blue"))],
)
def test_suffix_names_channels(read_text, suffix, extra_names):
    dataset = read_text(format_rows("{x} {y} {z} 0 0.6 0.8"), suffix)
    assert dataset.channel_names == (*XYZ, *extra_names)
    assert_array_equal(dataset.clouds[0][0], [*POINTS[0], 0, 0.6, 0.8])


@pytest.mark.parametrize(
    "packed_text",
    [
        str(0x102030),
        str(0xFF102030),
        str(0xFF102030 - 2**32),
        f"{np.uint32(0x102030).view(np.float32):.9g}",
        f"{np.uint32(0xFF102030).view(np.float32):.9g}",
    ],
)
def test_packed_color_is_split(read_text, packed_text):
    dataset = read_text("x,y,z,RGB\n" + format_rows("{x},{y},{z}," + packed_text))
    assert dataset.channel_names == (*XYZ, "red", "green", "blue")
    assert_array_equal(dataset.clouds[0][:, 3:], [[16, 32, 48]] * len(POINTS))


def test_count_line_shows_that_first_row_is_a_point(read_text):
    assert_array_equal(read_text("5\n0 1 2\n" + XYZ_TEXT).clouds, [[[0, 1, 2], *POINTS]])


def test_missing_values_are_counted_and_text_columns_are_logged(read_text, caplog):
    dataset = read_text("x,y,z,i,note\n1,2,3,,\nNA,5,6,1,a\n4,5,6,7,b\n7,8,9,#N/A,c\n")
    assert_array_equal(dataset.clouds, [[[1, 2, 3, 0], [4, 5, 6, 7], [7, 8, 9, 0]]])
    assert (dataset.statistics.dropped_point_count, dataset.statistics.zeroed_value_count) == (1, 2)
    assert "ignoring the text columns ['note']" in caplog.text


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(24).reshape(8, 3),  # starts with `0 1 2`
        np.column_stack([np.zeros(4), POINTS[:, 1:], [[-1, 0, 0]] * 4]),  # a wall with normals
        np.arange(24).reshape(4, 6) / 4,  # a straight line
        np.indices((3, 3, 3, 1)).reshape(4, -1).T + np.array([0, 0.5, 0.5, 0]),  # a grid
        np.sort(np.random.default_rng(0).normal(size=(30, 4)), axis=0),
        np.random.default_rng(0).integers(0, 10**6, (30, 4)),
    ],
)
def test_regular_coordinates_are_not_mistaken_for_header_or_id(read_text, rows):
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    assert_array_equal(read_text(text).clouds, [rows])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("ID Easting Northing Ortho Height\n" + ID_TEXT, "_,x,y,z"),
        ("# ID Easting Northing Ortho Height\n" + format_rows("7 {x} {y} {z}"), "_,x,y,z"),
        ("# scan time x y z\n" + format_rows("7 {x} {y} {z}"), "_,x,y,z"),
        ("# id u v w\n" + ID_TEXT, "_,x,y,z"),
        ("id,a,b,c\n" + format_rows("7,{x},{y},{z}"), "_,x,y,z"),
        ("a,b,c,v1,v2,v3\n" + format_rows("{x},{y},{z},1,2,3"), "x,y,z,_,_,_"),
        (format_rows("7 {x} {y} {z}"), "_,x,y,z"),
        ("# hoehe,rechts,hoch\n" + format_rows("{z},{x},{y}"), "z,x,y"),
        ("id,x,y\n" + CSV_TEXT, "x,y,z"),
        ("lat lon alt\n" + format_rows("{y} {x} {z}"), "y,x,z"),
        ("Hoehe Rechtswert Hochwert\n" + format_rows("{z} {x} {y}"), "z,x,y"),
        ("x,y,z,X\n" + format_rows("{x},{y},{z},1"), "x,y,z,_"),
        ("x y z\n" + format_rows('"{i}" {x} {y} {z}'), "_,x,y,z"),
        ("Export X Y Z\n" + INTENSITY_TEXT, "x,y,z,_"),
        ("x y z data\nid u v w\n" + ID_TEXT, "_,x,y,z"),
        ("0,1,2,3\n" + format_rows("{i},{x},{y},{z}"), "_,x,y,z"),
        (ID_TEXT, "_,x,y,z"),
        (ID_TEXT.replace("\n2 ", "\n90 "), "_,x,y,z"),
        (format_rows("0.{i} {x} {y} {z}"), "_,x,y,z"),
        (format_rows("1700000000.5 {x} {y} {z}"), "_,x,y,z"),
        (format_rows("P{i} {y} {x} {z}"), "_,y,x,z"),
    ],
)
def test_ambiguous_columns_require_columns_option(read_text, text, columns):
    with pytest.raises(InvalidInput, match="--columns"):
        read_text(text)
    assert_array_equal(read_text(text, columns=tuple(columns.split(","))).clouds, [POINTS])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV_TEXT + "1,2\n", "line 5, '1,2', has 2 values, not 3"),
        ("# a\n\n" + CSV_TEXT + "\n1,2,3,4\n" + CSV_TEXT, "line 8, '1,2,3,4', has 4 values, not 3"),
        (CSV_TEXT + "1,,3\n", "line 5, column 2"),
        (CSV_TEXT + "\n1,2_0,3\n", "line 6, column 2: '2_0'"),
        (CSV_TEXT + "#DIV/0!,2,3\n", "line 5, column 1: '#DIV/0!'"),
        (INTENSITY_TEXT.replace(" 0.0\n", " 0.0x\n"), "line 1, column 4: '0.0x'"),
        ("1.5,abc,def\n" + CSV_TEXT, "line 1, .* neither a point nor a header"),
        ("−1.5,−2,−3\n" + CSV_TEXT, "line 1, .* neither a point nor a header"),
        ("name,x,y,z\na,1.5,,\nb,1,2,3\n", "line 2, .* neither a point nor a header"),
        ("1,234;5;6\n7;8,500;9\n", "line 1: the comma in '1,234'"),
        ("1,5, 2,5, 3,5\n", "line 1, .* decimal comma"),
        ("1,50,2,05,3,25\n", "line 1, .* decimal comma"),
        ("1,234.5, 2.5, 3.5\n", "line 1, .* thousands separator"),
        ("1\xa0234,5\t2,5\t3,5\n", "line 1, .* thousands separator"),
        ("1 234,5\t2,5\t3,5\n", "line 1, .* thousands separator"),
        ("x,y,z\n1,5,2,5,3,5\n", "one name for each of the 6 columns"),
        ("0,1,2\n10,20,30\n", "line 1, '0,1,2', may be a point or the default header"),
        ("0 1 2\n10 20 30\n", "line 1, '0 1 2', may be a point or the default header"),
        ('x,y,z,note\n1,2,3,"a\n4,5,6,b\n', "line 2, .* quote that is not closed"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3\n", "line 3, .* is a summary"),
        ("ncols 3\nnrows 4\ncellsize 1\n" + XYZ_TEXT, "Esri raster grid"),
        ("x,y,z\n", "no line has three plain numbers"),
        (XYZ_TEXT.replace("125", "125\0"), "line 2 has a NUL byte"),
        (XYZ_TEXT.encode("utf-16"), "UTF-16"),
        ("1 " * 300, "got 300"),
        ("5\n" + XYZ_TEXT, "declares 5 points"),
        ("nan nan nan\n", "no point with finite coordinates"),
        ("", "empty"),
    ],
)
def test_error_names_file_and_cause(read_text, text, cause):
    with pytest.raises(InvalidInput, match=f"input.txt': .*{cause}"):
        read_text(text)


def test_columns_option_names_columns_of_text_and_npy(tmp_path):
    rows = np.column_stack([np.arange(4), POINTS[:, ::-1], np.eye(4)])
    np.savetxt(tmp_path / "a.txt", rows, header="x y z a b c d e")
    np.save(tmp_path / "a.npy", rows)
    for name in ("a.txt", "a.npy"):
        arguments = ["inspect", str(tmp_path / name), "--json", "--columns"]
        result = CliRunner().invoke(root_command, [*arguments, "id, z,y,x,NormalX,ny,nz,_"])
        summary = json.loads(result.stdout)
        assert summary["channels"] == [*XYZ, "id", "nx", "ny", "nz"]
        assert summary["bbox_min"] == POINTS.min(0).tolist()
        with pytest.raises(InvalidInput, match=r"--columns has 3 names, but .* 8 "):
            read_dataset(tmp_path / name, columns=XYZ)


@pytest.mark.parametrize("value", ["2", "257", "x,y", "x,y,z,x", "x,,y,z", "x y z"])
def test_invalid_columns_option_is_a_usage_error(tmp_path, value):
    result = CliRunner().invoke(root_command, ["inspect", str(tmp_path), "--columns", value])
    assert result.exit_code == 2
    assert "columns must be" in result.stderr
