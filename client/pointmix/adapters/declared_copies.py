"""The `copies` argument: columns of a carried field that hold the coordinates or the normals."""

from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds
from pointmix_proto.errors import InvalidInput

from .flat_batch import FlatBatch
from .records import FieldPath, format_path

_PROBE_POSITIONS = np.linspace(0, 1, 64)  # relative positions in each cloud
_UNIT_LENGTH_TOLERANCE = 0.05
# The relative rounding error of each dtype. Wider dtypes may have been converted from float32.
_PRECISIONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10}
_FLOAT32_PRECISION = 2.0**-23
_MIN_NORMAL_FLOAT16 = 2.0**-14


def find_declared_normals(batch: FlatBatch) -> tuple[FieldPath, Array] | None:
    """Return the first field of `copies` that has normals, and a (P, 3) view of those."""
    for path, first_columns in batch.paths.copies.items():
        if "normals" not in first_columns:
            continue
        normals = _get_columns(batch, path, "normals")
        if path not in batch.paths.unchecked:
            lengths = np.linalg.norm(np.float64(normals[_select_probes(batch.clouds)]), axis=1)
            lengths = lengths[lengths != 0]  # zeros are padding or missing normals
            if (np.abs(lengths - 1) > _UNIT_LENGTH_TOLERANCE).sum() > len(lengths) / 2:
                raise InvalidInput(
                    f"{_describe_declaration(batch, path, 'normals')}, but those are not unit "
                    f"vectors: their lengths are {lengths.min():.3g} to {lengths.max():.3g}; "
                    f"correct the first column, or add unchecked=[{format_path(path)}]"
                )
        return path, normals
    return None


def resolve_declared_copies(
    batch: FlatBatch,
    path: FieldPath,
    clouds: Clouds,
    normal_channels: tuple[int, ...],
    normals_path: FieldPath,
) -> dict[int, int]:
    """Map each declared column of a field to its channel of `clouds`, after comparing a sample.

    `clouds` includes the normals, which come from the field at `normals_path`.
    """
    channels_by_column: dict[int, int] = {}
    for source, first_column in batch.paths.copies.get(path, {}).items():
        is_xyz = source == "xyz"
        channels = (0, 1, 2) if is_xyz else normal_channels
        source_path = batch.paths.points if is_xyz else normals_path
        values = _get_columns(batch, path, source)
        channels_by_column |= dict(enumerate(channels, int(first_column)))
        if path in batch.paths.unchecked:
            continue
        probes = _select_probes(clouds)
        actual, expected = values[probes], clouds.points[probes][:, channels]
        templates = [batch.containers[each].template for each in (path, source_path)]
        precision = max(map(_get_precision, templates))
        is_equal = np.isclose(actual, expected, precision, precision * _MIN_NORMAL_FLOAT16).all(1)
        if not is_equal.all():
            index = is_equal.argmin()
            cloud_index = index // len(_PROBE_POSITIONS)
            raise InvalidInput(
                f"{_describe_declaration(batch, path, source)}, but at point "
                f"{probes[index] - clouds.offsets[cloud_index]} of cloud {cloud_index} they are "
                f"{actual[index]}, and field {format_path(source_path)} has {expected[index]}; "
                "correct the first column, or copy the values after the dataset's last transform"
            )
    return channels_by_column


def _get_columns(batch: FlatBatch, path: FieldPath, source: str) -> Array:
    """Return a (P, 3) view of the columns of a field that are declared as `source`."""
    values, first_column = batch.point_fields[path], int(batch.paths.copies[path][source])
    if values.ndim != 2 or values.dtype.kind != "f" or values.shape[1] < first_column + 3:
        raise InvalidInput(
            f"{_describe_declaration(batch, path, source)}, so it needs at least "
            f"{first_column + 3} floating-point columns; got shape {values.shape[1:]} of "
            f"{values.dtype} for one point"
        )
    return values[:, first_column : first_column + 3]


def _describe_declaration(batch: FlatBatch, path: FieldPath, source: str) -> str:
    first_column = int(batch.paths.copies[path][source])
    return (
        f"copies declares {source} in columns {first_column} to {first_column + 2} of field "
        f"{format_path(path)}"
    )


def _select_probes(clouds: Clouds) -> Array:
    """Return the indices of the same number of evenly spaced points in each cloud."""
    indices: Array = clouds.offsets[:-1, None] + np.outer(clouds.sizes - 1, _PROBE_POSITIONS)
    return indices.astype(np.int64).ravel()


def _get_precision(template: Any) -> float:
    dtype_name = str(getattr(template, "dtype", ""))
    return next(
        (_PRECISIONS[name] for name in _PRECISIONS if name in dtype_name), _FLOAT32_PRECISION
    )
