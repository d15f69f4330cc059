"""The reader of ASTM E57 files.

It uses pye57's binding of libE57Format, since `pye57.E57` reads only some fields, and colors only
as 8 bits.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from ..contents import NORMAL_CHANNELS, XYZ_CHANNELS, FileContents, check_declared_count
from ..point_fields import (
    build_cloud,
    check_channel_count,
    concatenate_fields,
    log_skipped_data,
)
from ..records import check_available_bytes

_CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_NORMAL_FIELDS = ("nor:normalX", "nor:normalY", "nor:normalZ")
_COLOR_FIELDS = ("colorRed", "colorGreen", "colorBlue")
# By flag: the fields that have no valid value where the flag is not 0.
_INVALID_FLAGS = {
    "cartesianInvalidState": _CARTESIAN_FIELDS,
    "sphericalInvalidState": _SPHERICAL_FIELDS,
    "isColorInvalid": _COLOR_FIELDS,
    "isIntensityInvalid": ("intensity",),
    "isTimeStampInvalid": ("timeStamp",),
}
_POINTS_PER_READ = 1 << 16


def read_e57(path: Path) -> FileContents:
    """Read all scans as one cloud, in the file's coordinate system."""
    from pye57 import libe57  # type: ignore[import-untyped]

    try:
        with closing(libe57.ImageFile(str(path), "r")) as file:
            scans = file.root()["data3D"]
            parts = [
                _convert_scan(scan, _read_fields(path, file, scan["points"]))
                for scan in (scans[index] for index in range(len(scans)))
                if scan["points"].childCount()
            ]
    except libe57.E57Exception as error:
        if "ErrorBadChecksum" in str(error):
            raise ValueError("a page has the wrong checksum: the file is corrupt") from error
        raise ValueError("the file is truncated or corrupt, or is not E57") from error
    if not parts:
        raise ValueError("the file contains no scan with points")
    return build_cloud(concatenate_fields(parts))


def _read_fields(path: Path, file: Any, points: Any) -> dict[str, Array]:
    """Return the numeric fields of the compressed vector `points`, as (N,) float64 arrays."""
    from pye57 import libe57

    point_count = points.childCount()
    check_available_bytes(f"{point_count:,} points", point_count // 8, path.stat().st_size)
    names = list(_list_numeric_fields(path, libe57.StructureNode(points.prototype())))
    check_channel_count(len(set(names) - set(_INVALID_FLAGS)))
    block = np.empty((len(names), _POINTS_PER_READ))
    buffers = libe57.VectorSourceDestBuffer()
    for name, row in zip(names, block, strict=True):
        buffers.append(libe57.SourceDestBuffer(file, name, row, len(row), True, True))
    blocks = [block[:, :0]]
    with closing(points.reader(buffers)) as reader:
        while read_count := reader.read():
            blocks.append(block[:, :read_count].copy())
    values = np.concatenate(blocks, 1)
    check_declared_count("points", point_count, values.shape[1])
    return dict(zip(names, values, strict=True))


def _list_numeric_fields(path: Path, parent: Any) -> Iterator[str]:
    """Yield the path names of the numeric fields in a point prototype."""
    from pye57 import libe57

    for node in (parent[index] for index in range(len(parent))):
        if isinstance(node, libe57.StructureNode | libe57.VectorNode):
            yield from _list_numeric_fields(path, node)
        elif isinstance(node, libe57.StringNode):
            log_skipped_data(path, f"the text field {format_value(node.elementName())}")
        else:
            yield node.pathName().lstrip("/")


def _convert_scan(scan: Any, fields: dict[str, Array]) -> dict[str, Array]:
    """Return the channels of a scan, with its pose applied and with NaN for invalid values."""
    from pye57 import E57
    from pye57.utils import convert_spherical_to_cartesian  # type: ignore[import-untyped]

    for flag_name, names in _INVALID_FLAGS.items():
        if flag_name in fields:
            is_invalid = fields.pop(flag_name) != 0
            for name in fields.keys() & names:
                fields[name][is_invalid] = np.nan
    points = _pop_vectors(fields, _CARTESIAN_FIELDS)
    spherical_points = _pop_vectors(fields, _SPHERICAL_FIELDS)
    if points is None and spherical_points is None:
        raise ValueError(
            f"expected Cartesian or spherical coordinates, got the fields {list(fields)}"
        )
    if points is None:
        points = convert_spherical_to_cartesian(spherical_points)

    rotation = _read_pose_component(scan, "rotation", {"w": 1, "x": 0, "y": 0, "z": 0})
    translation = _read_pose_component(scan, "translation", {"x": 0, "y": 0, "z": 0})
    if not rotation.any():  # some writers store zeros for a scan without a pose
        rotation[0] = 1
    channels = dict(zip(XYZ_CHANNELS, E57.to_global(points, rotation, translation).T, strict=True))
    if (normals := _pop_vectors(fields, _NORMAL_FIELDS)) is not None:
        normals = E57.to_global(normals, rotation, np.zeros(3))
        channels |= zip(NORMAL_CHANNELS, normals.T, strict=True)
    for name, values in fields.items():
        name = name.removeprefix("color") if name in _COLOR_FIELDS else name
        channels[re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()] = values
    return channels


def _pop_vectors(fields: dict[str, Array], names: tuple[str, ...]) -> Array | None:
    """Remove `names` from `fields` and return them as (N, 3), or None if one is missing."""
    if not fields.keys() >= set(names):
        return None
    return np.stack([fields.pop(name) for name in names], 1)


def _read_pose_component(scan: Any, component: str, defaults: dict[str, int]) -> Array:
    """Return the values of the scan's `rotation` or `translation`, in the order of `defaults`."""
    if not (scan.isDefined("pose") and scan["pose"].isDefined(component)):
        return np.array(list(defaults.values()), np.float64)
    return np.array([scan["pose"][component][name].value() for name in defaults], np.float64)
