"""Rejection of per-point fields that the caller did not declare.

Such a field would pass through unchanged while its points are replaced, and be silently wrong.
"""

from collections.abc import Mapping
from typing import Any

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

from ..arrays import is_sequence
from .records import FieldPath, format_path

_MAX_INSPECTED_ITEMS = 8  # of each nested sequence


def reject_undeclared_point_fields(
    undeclared_fields: dict[FieldPath, Any], sizes: Array, *, is_packed: bool, is_pyg: bool
) -> None:
    """Raise `InvalidInput` if a field has a per-point shape for clouds of (B,) `sizes`."""
    for path, value in undeclared_fields.items():
        if is_pyg and path == ("batch",):  # `update_pyg_metadata` rebuilds it
            continue
        if is_pyg and path in (("edge_index",), ("face",), ("adj",), ("adj_t",)):
            raise InvalidInput(
                f"the batch has {format_path(path)}, whose point indices mixing would invalidate; "
                "build it after mixing"
            )
        if _has_per_point_shape(value, sizes, is_packed):
            raise InvalidInput(
                f"field {format_path(path)} seems to hold a value for each point; to make it "
                "follow the points, list it in carry=[...] or pass it as point_labels=, "
                "instance_ids= or normals=; if it is derived from the coordinates, declare it in "
                "copies= or recompute=, or compute it after mixing; to leave it unchanged, list it "
                "in keep=[...]"
            )


def _has_per_point_shape(value: Any, sizes: Array, is_packed: bool) -> bool:
    """Return whether a batch's `value`, or anything nested in it, has an entry for each point."""
    if isinstance(value, Mapping):
        return any(_has_per_point_shape(item, sizes, is_packed) for item in value.values())
    cloud_count = len(sizes)
    shape = (len(value),) if is_sequence(value) else tuple(getattr(value, "shape", ()))
    if is_packed and sizes.sum() in shape and sizes.sum() != cloud_count:
        return True
    if not is_sequence(value):
        return shape[:1] == (cloud_count,) and sizes[0] in shape[1:] and sizes[-1] in shape[1:]
    if (
        len(value) == cloud_count
        and _has_axis_of_size(value[0], int(sizes[0]))
        and _has_axis_of_size(value[-1], int(sizes[-1]))
    ):
        return True
    return any(
        _has_per_point_shape(item, sizes, is_packed) for item in value[:_MAX_INSPECTED_ITEMS]
    )


def _has_axis_of_size(value: Any, size: int) -> bool:
    """Return whether one cloud's `value`, or anything nested in it, has an axis of `size`."""
    if isinstance(value, Mapping):
        return any(_has_axis_of_size(item, size) for item in value.values())
    if is_sequence(value):
        return len(value) == size or any(
            _has_axis_of_size(item, size) for item in value[:_MAX_INSPECTED_ITEMS]
        )
    return size in getattr(value, "shape", ())
