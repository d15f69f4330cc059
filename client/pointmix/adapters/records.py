"""Access to the fields of a record: a sample or a batch of nested tuples, lists and mappings."""

import copy
import dataclasses
import re
from collections.abc import Collection, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from ..arrays import convert_like, is_torch_tensor

# The keys and indices that lead from a record to one of its fields.
FieldPath = tuple[Any, ...]


def format_path(path: FieldPath) -> str:
    """Return `path` as a user would pass it: `'xyz'`, `0` or `(2, 0)`."""
    return repr(path[0] if len(path) == 1 else path)


def has_name(path: FieldPath, pattern: re.Pattern[str]) -> bool:
    """Return whether the last name of `path`, in lowercase, contains a match of `pattern`."""
    return bool(pattern.search(str(path[-1]).lower()))


def is_pyg_record(record: object) -> bool:
    """Return whether `record` is a PyTorch Geometric `Data` or `Batch`."""
    if isinstance(record, Mapping):  # some mappings create any attribute on access
        return False
    return hasattr(record, "node_attrs") and hasattr(record, "to_dict")


def is_record(value: object) -> bool:
    return isinstance(value, tuple | list | Mapping) or is_pyg_record(value)


def get_children(record: Any) -> dict[Any, Any]:
    """Return a new dictionary of the top-level fields. A tuple's field names are its indices."""
    if not is_record(record):
        raise InvalidInput(
            "a sample or batch must be a tuple such as (points, label), or a dictionary; "
            f"got {format_value(record)}"
        )
    if isinstance(record, tuple | list):
        return dict(enumerate(record))
    return dict(record if isinstance(record, Mapping) else record.to_dict())


def get_field(record: Any, path: FieldPath) -> Any:
    """Return the field of `record` at `path`, or None if there is none."""
    value = get_children(record).get(path[0])
    if len(path) == 1:
        return value
    return get_field(value, path[1:]) if is_record(value) else None


def get_fields(record: Any, paths: Collection[FieldPath]) -> dict[FieldPath, Any]:
    """Return the fields of `record` by path. Only the records that `paths` enter are expanded."""
    fields = {}
    for name, value in get_children(record).items():
        inner_paths = [path[1:] for path in paths if len(path) > 1 and path[0] == name]
        if inner_paths and is_record(value):
            for path, inner_value in get_fields(value, inner_paths).items():
                fields[name, *path] = inner_value
        else:
            fields[(name,)] = value
    return fields


def replace_fields(record: Any, fields: dict[FieldPath, Any], prefix: FieldPath = ()) -> Any:
    """Return a record with the structure of `record`, from new values for all its `get_fields`."""
    if prefix in fields:
        return fields[prefix]
    children = get_children(record)
    return _replace_children(
        record, {name: replace_fields(children[name], fields, (*prefix, name)) for name in children}
    )


def _replace_children(record: Any, children: dict[Any, Any]) -> Any:
    """Return a new record of the same type. If it cannot be built, return a dict or a tuple."""
    if is_pyg_record(record) or isinstance(record, MutableMapping):
        if isinstance(record, Mapping) and not isinstance(record, dict):
            # A shallow copy may share its storage with `record`. The memo exempts the values.
            record = copy.deepcopy(record, {id(value): value for value in record.values()})
        else:
            record = copy.copy(record)
        for name, value in children.items():
            record[name] = value
        return record
    if isinstance(record, Mapping):
        return children
    from_iterable = getattr(record, "_make", type(record))  # a named tuple has `_make`
    try:
        return from_iterable(children.values())
    except TypeError:  # a subclass whose constructor has other parameters
        return tuple(children.values())


def copy_buffers(value: Any) -> Any:
    """Return `value` with its arrays, tensors and containers copied, at any depth.

    `copy.deepcopy` does not fit: it copies the whole storage of a tensor slice, which may be the
    dataset, and it fails on a tensor that is part of an autograd graph.
    """
    if is_torch_tensor(value):
        return value.clone()
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        items = np.fromiter(map(copy_buffers, value.flat), object, value.size)
        return items.reshape(value.shape)
    if isinstance(value, np.ndarray | bytearray | set):
        return value.copy()
    if is_record(value):
        children = get_children(value)
        return _replace_children(value, {name: copy_buffers(children[name]) for name in children})
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**copy_buffers(vars(value)))
    if dataclasses.is_dataclass(type(value)):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, copy_buffers(getattr(value, field.name, None)))
    return value


def contains_tensor(value: Any) -> bool:
    """Return whether `value` is a torch tensor, or a record with one at any depth."""
    if is_record(value):
        return any(map(contains_tensor, get_children(value).values()))
    return is_torch_tensor(value)


def update_pyg_metadata(batch: Any, per_point_paths: Collection[FieldPath], sizes: Array) -> None:
    """Update a PyG `Batch` in place for clouds of (B,) `sizes`, so that it can still be split."""
    cloud_indices = np.repeat(np.arange(len(sizes)), sizes)
    batch.batch = convert_like(batch.batch, cloud_indices, same_dtype=True)
    if "num_nodes" in batch:
        batch.num_nodes = int(sizes.sum())
        batch._num_nodes = sizes.tolist()
    if hasattr(batch, "_slice_dict"):
        slices = get_fields(batch._slice_dict, per_point_paths)
        slices |= dict.fromkeys(per_point_paths, batch.ptr.cpu())
        batch._slice_dict = replace_fields(batch._slice_dict, slices)
