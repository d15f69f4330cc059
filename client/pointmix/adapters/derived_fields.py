"""Fields that are computed from the coordinates, and would be stale after mixing.

Exact copies of the coordinates or the normals are updated. Other derived fields are rejected.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.batch import Clouds, MixSettings
from pointmix_proto.errors import InvalidInput
from pointmix_proto.normals import find_normal_channels
from pointmix_proto.recipe import get_mixing_steps
from pointmix_proto.steps import Dropout, InsetMix, MixingStep, OneOf, PointMixup, RSMix, Step

from ..arrays import is_sequence, to_numpy
from ..containers import PointContainer
from .position_dependence import are_neighbor_pairs, find_position_columns
from .records import FieldPath, format_path, has_name

_SAMPLED_CLOUD_COUNT = 4
_SAMPLED_POINT_COUNT = 256
_COPY_PROBE_COUNT = 16
_MIN_CONCLUSIVE_POINT_COUNT = 64
# Names that identify a derived integer field even where its values are too few to test.
_INDEX_NAME_PATTERN = re.compile(
    r"(^|_)(edge_?index|adj|knn|neigh(bou?rs?)?|nbrs?|fps|(grid|voxel)_coords?)(_|\d|$)"
)
# By its values, each point's row index cannot be told from an ID of its source cloud.
_ROW_INDEX_NAME_PATTERN = re.compile(r"^batch(_?(idx|ids?|index|indices))?$")
# Neither a height above uneven terrain nor an instance's centroid is a function of one point.
_POSITION_NAME_PATTERN = re.compile(r"(^|_)(heights?|hag|heightaboveground|centroids?)(_|$)")
# Labels may follow position exactly, as those of stacked parts or of floors do.
_LABEL_NAME_PATTERN = re.compile(r"(^|_)(seg(ments?)?|semantics?|labels?|parts?|class)(_|\d|$)")
_NORMALS_NAME_PATTERN = re.compile(r"(^|_)norm(als?)?(_|$)")


def find_copied_columns(
    path: FieldPath,
    values: Array,
    points: Array,
    normal_channels: tuple[int, ...],
    declared_copies: dict[int, int],
) -> dict[int, int]:
    """Map each column of (P, F) `values` that equals a coordinate or a normal to that channel.

    The columns in `declared_copies` are not compared.
    """
    if values.dtype.kind != "f":
        return {}
    # On a unit sphere, the normals equal the coordinates.
    channels = [*(() if has_name(path, _NORMALS_NAME_PATTERN) else range(3)), *normal_channels]

    def is_copy(column: int, channel: int) -> bool:
        return np.array_equal(
            values[:, column], points[:, channel].astype(values.dtype, copy=False)
        )

    probes = _select_indices(len(points), _COPY_PROBE_COUNT)
    probe_values = values[probes]
    copies: dict[int, int] = {}
    constant_copies = []
    with np.errstate(over="ignore"):
        probe_points = points[probes][:, None, channels].astype(values.dtype)
        for column, index in np.argwhere((probe_values[:, :, None] == probe_points).all(0)):
            column, channel = int(column), channels[index]
            if column in declared_copies or not is_copy(column, channel):
                continue
            if all((rows[:, column] == values[0, column]).all() for rows in (probe_values, values)):
                constant_copies.append((column, channel))
            elif column not in copies or list(copies.values()).count(copies[column]) > 1:
                copies[column] = channel
    # A constant column may equal the z of flat clouds by chance, unless it adjoins x or y.
    return (
        declared_copies
        | copies
        | {
            column: channel
            for column, channel in constant_copies
            if any(copies.get(column + step) == channel + step for step in (-1, 1))
        }
    )


def can_check_fields(clouds: Clouds) -> bool:
    """Return whether a batch is large enough that a field which passes needs no further check."""
    return bool(clouds.sizes.max() >= _MIN_CONCLUSIVE_POINT_COUNT)


def check_carried_field(
    path: FieldPath, values: Array, clouds: Clouds, copies: dict[int, int], settings: MixSettings
) -> None:
    """Raise `InvalidInput` if gathering the (P, F) `values` would leave them stale."""
    if values.dtype.kind in "iu" and has_name(path, _ROW_INDEX_NAME_PATTERN):
        _raise_stale_field(path, "holds the batch index of each point")
    columns = np.setdiff1d(np.arange(values.shape[1]), list(copies))
    if not len(columns) or (values.dtype.kind in "iu" and has_name(path, _LABEL_NAME_PATTERN)):
        return
    _reject_point_indices(path, values, clouds)
    samples = _sample_clouds(values, clouds, columns)
    pooled_xyz, pooled_values = map(np.concatenate, zip(*samples, strict=True))
    is_normal = _find_normal_columns(samples)
    if is_normal.any() and (step_name := settings.direction_changing_step_name):
        raise InvalidInput(
            f"field {format_path(path)} has directions in columns {columns[is_normal].tolist()}, "
            f"which would be stale after {step_name} rotates or stretches the points; pass them as "
            f"a separate field in normals=, declare them with copies={{{format_path(path)}: "
            f"{{'normals': {columns[is_normal][0]}}}}}, or compute them after mixing; if they are "
            f"not directions, add unchecked=[{format_path(path)}]"
        )
    is_derived = _find_derived_columns(samples)
    if has_name(path, _NORMALS_NAME_PATTERN):
        is_derived &= ~is_normal
    moves_points = _moves_points(settings)
    if is_derived.any() and not moves_points:
        # A point that keeps its coordinates keeps its value, if all clouds use the same function.
        is_derived &= ~find_position_columns(pooled_xyz, pooled_values, is_strict=True)
    elif moves_points:
        has_index_columns = values.dtype.kind in "iu" and values.shape[1] > 1
        is_derived |= has_index_columns and has_name(path, _INDEX_NAME_PATTERN)
        is_derived |= has_name(path, _POSITION_NAME_PATTERN)
    if is_derived.any():
        _raise_stale_field(
            path, f"is derived from the coordinates in columns {columns[is_derived].tolist()}"
        )


def check_kept_field(path: FieldPath, value: Any, clouds: Clouds, is_packed: bool) -> None:
    """Raise `InvalidInput` if a field in `keep` describes the geometry of the unmixed `clouds`."""
    channel_count = clouds.points.shape[1]
    for inner_path, inner_value in _walk_mappings(path, value):
        values = _flatten_any_layout(inner_value, clouds, is_packed)
        if values is None:
            check_index_field(inner_path, inner_value, clouds)
            continue
        _reject_point_indices(inner_path, values, clouds)
        samples = _sample_clouds(values, clouds, np.arange(values.shape[1]))
        is_derived = _find_derived_columns(samples)
        # A second view of the clouds, such as the unmixed original, is complete in itself.
        has_cloud_layout = values.dtype.kind == "f" and len(is_derived) in (3, channel_count)
        if has_cloud_layout and is_derived[:3].any():
            continue
        if (is_derived | _find_normal_columns(samples)).any():
            _raise_stale_field(inner_path, "is derived from the coordinates", path)


def check_index_field(path: FieldPath, value: Any, clouds: Clouds) -> None:
    """Raise `InvalidInput` if a field without a per-point shape holds edges or point indices."""
    for inner_path, inner_value in _walk_mappings(path, value):
        is_list = is_sequence(inner_value) and len(inner_value) > 0
        array = _convert_to_numbers(inner_value[0] if is_list else inner_value)
        if array is None or array.dtype.kind not in "iu" or array.size <= len(clouds):
            continue
        if has_name(inner_path, _INDEX_NAME_PATTERN) or _is_edge_list(array, clouds):
            _raise_stale_field(inner_path, "holds indices derived from the points", path)


def check_size_field(path: FieldPath, value: Any, clouds: Clouds) -> None:
    """Raise `InvalidInput` if a field holds the sizes or the offsets of the unmixed `clouds`."""
    for inner_path, inner_value in _walk_mappings(path, value):
        array = _convert_to_numbers(inner_value)
        if array is None or array.dtype.kind not in "iu":
            continue
        candidates = (clouds.sizes, clouds.offsets, clouds.offsets[1:])
        if any(np.array_equal(array.reshape(-1), counts) for counts in candidates):
            _raise_stale_field(inner_path, "holds the sizes or offsets of the unmixed clouds", path)


def _raise_stale_field(path: FieldPath, cause: str, argument: FieldPath | None = None) -> NoReturn:
    raise InvalidInput(
        f"field {format_path(path)} {cause}, so it would be stale; compute it after mixing, in "
        "your code or, if it has a value for each point, with recompute={field: function}; if its "
        f"values from before mixing are intended, add unchecked=[{format_path(argument or path)}]"
    )


def _moves_points(settings: MixSettings) -> bool:
    """Return whether an output point can have other coordinates than its source point."""
    return any(map(_moves_any_point, (*settings.recipe, *get_mixing_steps(settings.recipe))))


def _moves_any_point(step: Step) -> bool:
    if not isinstance(step, MixingStep):
        return not isinstance(step, Dropout | OneOf)
    # A step without a `frame`, such as LaserMix, leaves the partner in its own frame.
    moves_partner = getattr(step, "frame", "keep") != "keep" or step.changes_directions
    return moves_partner or isinstance(step, InsetMix | PointMixup | RSMix)


def _select_indices(size: int, count: int) -> Array:
    """Return up to `count` evenly spaced indices below `size`."""
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)


def _select_clouds(clouds: Clouds) -> list[slice]:
    """Return the point ranges of the largest few clouds."""
    indices = np.argsort(-clouds.sizes, kind="stable")[:_SAMPLED_CLOUD_COUNT]
    return [slice(clouds.offsets[index], clouds.offsets[index + 1]) for index in indices]


def _sample_clouds(values: Array, clouds: Clouds, columns: Array) -> list[tuple[Array, Array]]:
    """Return float64 `(xyz, values)` for some distinct points of each of a few clouds."""
    samples = []
    for cloud in _select_clouds(clouds):
        # The values of zero padding need not follow the field's function.
        is_nonzero = clouds.points[cloud, :3].any(1)
        indices = cloud.start + np.flatnonzero(is_nonzero | ~is_nonzero.any())
        indices = indices[_select_indices(len(indices), _SAMPLED_POINT_COUNT)]
        xyz = clouds.points[indices, :3].astype(np.float64)
        distinct = np.sort(np.unique(xyz, axis=0, return_index=True)[1])
        sample_values = values[indices[distinct]][:, columns].astype(np.float64)
        sample_values[~(np.abs(sample_values) <= limits.MAX_MAGNITUDE)] = 0  # NaN included
        samples.append((xyz[distinct], sample_values))
    return samples


def _find_derived_columns(samples: list[tuple[Array, Array]]) -> Array:
    """Return an (F,) mask of the columns that are a function of position in most large samples."""
    min_size = max(len(xyz) for xyz, _ in samples) / 2
    masks = [find_position_columns(xyz, values) for xyz, values in samples if len(xyz) > min_size]
    mask: Array = np.mean(masks, 0) >= 0.5
    return mask


def _find_normal_columns(samples: list[tuple[Array, Array]]) -> Array:
    """Return an (F,) mask of three columns that look like normals, if there are any."""
    points = np.concatenate([np.hstack(sample) for sample in samples])
    offsets = compute_offsets(np.array([len(xyz) for xyz, _ in samples]))
    return np.isin(np.arange(3, points.shape[1]), find_normal_channels(points, offsets) or ())


def _reject_point_indices(path: FieldPath, values: Array, clouds: Clouds) -> None:
    """Raise `InvalidInput` if (P, F) `values` index neighbors, within the cloud or the batch."""
    if values.dtype.kind not in "iu":
        return
    cloud = _select_clouds(clouds)[0]
    sources = _select_indices(cloud.stop - cloud.start, _SAMPLED_POINT_COUNT)
    # The first neighbor is usually the point itself.
    for targets in values[cloud][sources, :2].T.astype(np.int64):
        for first_index in (0, cloud.start):
            if are_neighbor_pairs(clouds.points[cloud, :3], sources, targets - first_index):
                _raise_stale_field(path, "holds neighbor indices derived from the coordinates")


def _is_edge_list(array: Array, clouds: Clouds) -> bool:
    """Return whether `array` is (2, E) edges, or (E, 2 or 3) edges or faces, of nearby points."""
    edges = array[0] if array.ndim == 3 else array  # the first cloud's indices need no offset
    if edges.ndim != 2 or min(edges.shape) not in (2, 3):
        return False
    edges = edges if len(edges) <= 3 else edges.T
    sources, targets = edges[:2, _select_indices(edges.shape[1], _SAMPLED_POINT_COUNT)]
    return are_neighbor_pairs(clouds.points[:, :3], sources, targets)


def _walk_mappings(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the fields inside nested mappings, or inside a list with one mapping for each cloud."""
    if is_sequence(value) and len(value) and all(isinstance(item, Mapping) for item in value):
        value = {name: [item.get(name) for item in value] for name in value[0]}
    if isinstance(value, Mapping):
        for name, inner_value in value.items():
            yield from _walk_mappings((*path, name), inner_value)
    else:
        yield path, value


def _convert_to_numbers(value: Any) -> Array | None:
    with suppress(InvalidInput):
        array = to_numpy("field", value)
        return array if array.dtype.kind in "fiu" else None
    return None


def _flatten_any_layout(value: Any, clouds: Clouds, is_packed: bool) -> Array | None:
    """Return a numeric per-point field as (P, F), whichever its point axis is; otherwise None."""
    for points_last in (False, True):
        container = PointContainer("field", value, points_last, clouds.sizes if is_packed else None)
        with suppress(ValueError, TypeError):  # not an array, or arrays that do not concatenate
            arrays, sizes = container.to_arrays()
            if np.array_equal(sizes, clouds.sizes):
                values = container.flatten(arrays)
                if len(values) == len(clouds.points) and values.dtype.kind in "fiu":
                    return values.reshape(len(values), -1)
    return None
