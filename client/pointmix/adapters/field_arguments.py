"""The keyword arguments of the adapters, and the checks of them that need no batch."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from itertools import combinations
from numbers import Integral
from typing import Any, Literal, TypedDict, get_args

from pointmix_proto.arrays import Array
from pointmix_proto.batch import MixSettings
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value, validate_choice, validate_float, validate_int

from .records import FieldPath, format_path

FieldName = str | int | tuple[str | int, ...]
Target = Literal["soft", "pair", "hard"]
# The paths that each field keyword names.
PathsByKeyword = dict[str, list[FieldPath]]

_SINGLE_KEYWORDS = ("points", "label", "point_labels", "instance_ids", "normals", "offset")
_LIST_KEYWORDS = ("carry", "carry_last", "keep", "unchecked")
_MAPPING_EXAMPLES = {
    "copies": '{"feat": {"xyz": 0, "normals": 3}}',
    "recompute": '{"grid_coord": partial(compute_voxel_indices, grid_size=0.02)}',
}


class Fields(TypedDict, total=False):
    """The keyword arguments of `Mixer.on`, `Mixer.wrap`, `Mixer.collate` and `Mixer.tf`.

    All are optional. A field name is a key of a mapping, an attribute of a PyG (PyTorch Geometric)
    batch, or an index into a tuple or a list. A tuple of names, such as `(2, 0)`, is a path into
    nested records.

    Fields that are not named pass through unchanged. If such a field has a per-point shape, the
    call raises `InvalidInput`, because the field would no longer match the mixed points.

    In a carried field, columns that equal x, y, z or a declared normal are updated. Other fields
    that are derived from the coordinates, such as voxel indices, heights and neighbor indices,
    raise `InvalidInput` if they would be stale. Declare them in `copies` or `recompute`.

    Attributes:
        points: The field with the clouds, in any form that `Mixer.__call__` accepts. The default
            is 0 in a tuple, `"points"` or `"coord"` in a mapping and `"pos"` in PyG. If that field
            is not a cloud, the default is the only field at any depth that is.
        label: The field with the class of each cloud. The default is 1 in a tuple, `"label"` in a
            mapping and `"y"` in PyG. If that field is not a class, the default is the only integer
            for each cloud that is an item of a tuple or is named `"label"` or `"category"`. A mixer
            without `num_classes` has no default. If the field has a value for each point, it is
            used as `point_labels`.
        point_labels: The field with the integer label of each point, as for `Mixer.__call__`. The
            default is the first of `"point_labels"`, `"segment"` and the default of `label` that
            has a value for each point; otherwise the integers `parts` of `(points, label, parts)`.
        instance_ids: The field with the integer instance of each point, as for `Mixer.__call__`.
            The result is int64, with distinct ids for each source. The default is a per-point
            field, carried or not, with a name such as `"instance"` or `"instance_ids"`.
        normals: A field of normals with three channels, in the layout of the points. They follow
            their points, stay perpendicular to the surface and keep their length. It cannot be
            combined with normal channels in `Mixer(normals=...)`.
        carry: A list of other per-point fields, such as colors and part labels, of shape
            (B, N, ...). Their values follow their points, and are not sent to the server.
        carry_last: The same as `carry`, for fields whose point axis is last, as in (B, F, N).
        copies: For each field that contains x, y and z or the normals, the first of their three
            columns, as in `{"feat": {"xyz": 0, "normals": 3}}`. Those columns are updated, and the
            others are carried. The normals need not exist in any other field. Columns that do not
            match the declaration raise `InvalidInput`.
        recompute: For each per-point field that is a function of its cloud, that function, such as
            `compute_voxel_indices`. It maps a mixed cloud, a read-only (N, D) NumPy array, to the
            field's (N, ...) values. A field of `copies` or `recompute` whose point axis is last
            must also be in `carry_last`.
        keep: A list of fields to leave unchanged although they have a per-point shape.
        unchecked: A list of fields that are exempt from the handling of derived fields, because
            their values from before mixing are intended, as with canonical coordinates.
        offset: For clouds concatenated into one (P, D) array, the field with the (B,) integer end
            offsets of the clouds. It is updated to the output sizes. The default is `"offset"`, if
            the clouds are concatenated. A PyG batch always uses its `ptr` instead.
        target: The form of the class label. `"soft"`, the default, gives (B, C) float32 weights.
            `"pair"` gives the tuple `(label_a, label_b, weight)`, as defined in `Mixed`. `"hard"`
            gives (B,) int64 classes, `label_a` where `weight` is at least 0.5 and otherwise
            `label_b`.
        progress: The completed fraction of training, from 0 to 1, or a function that returns it
            and is called once for each batch. It applies to steps that set `until`.

    Example:
        >>> mix_batch = mixer.on(points="xyz", label="y", carry=["rgb"], target="pair")
    """

    points: FieldName
    label: FieldName | None
    point_labels: FieldName
    instance_ids: FieldName
    normals: FieldName
    carry: Sequence[FieldName]
    carry_last: Sequence[FieldName]
    copies: Mapping[Any, Mapping[str, int]]
    recompute: Mapping[Any, Callable[[Array], Any]]
    keep: Sequence[FieldName]
    unchecked: Sequence[FieldName]
    offset: FieldName
    target: Target
    progress: float | Callable[[], float]


def validate_field_arguments(arguments: Mapping[str, Any], settings: MixSettings) -> None:
    """Raise `InvalidInput` if an argument is malformed, or if two name the same field."""
    for keyword, value in arguments.items():
        validate_choice("each keyword argument", keyword, Fields.__annotations__)
        _validate_field_names(keyword, value)
    validate_choice("target", arguments.get("target", "soft"), get_args(Target))
    progress = arguments.get("progress")
    if progress is not None and not callable(progress):
        validate_float("progress", progress, 0, 1)
    for name, first_columns in arguments.get("copies", {}).items():
        _validate_first_columns(f"copies[{name!r}]", first_columns)
    for name, function in arguments.get("recompute", {}).items():
        if not callable(function):
            raise InvalidInput(
                f"recompute[{name!r}] must be a function of one cloud, as in "
                f"recompute={_MAPPING_EXAMPLES['recompute']}; got {format_value(function)}"
            )
    if arguments.get("normals") is not None and settings.layout.normals:
        raise InvalidInput(
            f"normals={arguments['normals']!r} cannot be combined with Mixer(normals=...); "
            "pass the normals either as a separate field or as channels of the points"
        )
    reject_overlapping_paths(convert_to_paths(arguments))


def convert_to_paths(arguments: Mapping[str, Any]) -> PathsByKeyword:
    """Return the paths that each field keyword names, which are none if it was not passed."""
    names = {keyword: [arguments.get(keyword)] for keyword in _SINGLE_KEYWORDS}
    for keyword in (*_LIST_KEYWORDS, *_MAPPING_EXAMPLES):
        names[keyword] = arguments.get(keyword, [])
    return {
        keyword: [
            name if isinstance(name, tuple) else (name,) for name in items if name is not None
        ]
        for keyword, items in names.items()
    }


def reject_overlapping_paths(paths: PathsByKeyword) -> None:
    """Raise `InvalidInput` if two keywords give one field conflicting roles."""
    declared_paths = {*paths["copies"], *paths["recompute"]}
    named_paths = [
        (keyword, path)
        for keyword in paths
        for path in dict.fromkeys(paths[keyword])
        if keyword != "unchecked" and not (keyword.startswith("carry") and path in declared_paths)
    ]
    for (keyword, path), (other_keyword, other_path) in combinations(named_paths, 2):
        if path[: len(other_path)] == other_path[: len(path)]:
            raise InvalidInput(
                f"{keyword} names {format_path(path)} and {other_keyword} names "
                f"{format_path(other_path)}, but each must name a separate field"
            )


def _validate_field_names(keyword: str, value: Any) -> None:
    if keyword in _LIST_KEYWORDS:
        is_valid = isinstance(value, list | tuple) and all(map(_is_field_name, value))
        expected = "a list of field names"
    elif keyword in _MAPPING_EXAMPLES:
        is_valid = isinstance(value, Mapping) and all(map(_is_field_name, value))
        expected = f"a dictionary with field names as keys, such as {_MAPPING_EXAMPLES[keyword]}"
    else:
        is_unset = value is None and keyword != "points"
        is_valid = keyword not in _SINGLE_KEYWORDS or is_unset or _is_field_name(value)
        expected = 'a field name such as "xyz" or 0, or a path such as (2, 0)'
    if not is_valid:
        raise InvalidInput(f"{keyword} must be {expected}; got {format_value(value)}")


def _is_field_name(name: object) -> bool:
    parts = name if isinstance(name, tuple) else (name,)
    return bool(parts) and all(
        isinstance(part, str | Integral | Enum) and not isinstance(part, bool) for part in parts
    )


def _validate_first_columns(name: str, first_columns: Any) -> None:
    if not isinstance(first_columns, Mapping) or not first_columns:
        raise InvalidInput(
            f'{name} must give the first column of "xyz", "normals" or both, as in '
            f"copies={_MAPPING_EXAMPLES['copies']}; got {format_value(first_columns)}"
        )
    for source, column in first_columns.items():
        validate_choice(f"each key of {name}", source, ("xyz", "normals"))
        validate_int(f"{name}[{source!r}], the first of three columns,", column, 0, 2**31 - 1)
    if any(abs(int(a) - int(b)) < 3 for a, b in combinations(first_columns.values(), 2)):
        raise InvalidInput(
            f'{name} is {dict(first_columns)}, but "xyz" and "normals" have three columns each, '
            "so their first columns must differ by at least 3"
        )
