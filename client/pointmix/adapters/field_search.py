"""Inspection of the shapes of a record's fields, and the search for a field at any depth."""

from collections.abc import Callable, Iterator
from itertools import islice
from numbers import Number
from typing import Any

from pointmix_proto.errors import InvalidInput

from ..arrays import is_sequence
from .records import FieldPath, format_path, get_children, is_record

_MAX_LISTED_FIELDS = 32


def get_shape(value: Any) -> tuple[int | None, ...] | None:
    """Return the shape of a number, an array, a `tf.TypeSpec` or a list of those; otherwise None.

    The items of a list may differ in size, and the first one gives the shape.
    """
    if is_sequence(value):
        shape = get_shape(value[0]) if len(value) else None
        return (
            (len(value), *shape)
            if shape is not None and len(shape) == get_rank(value[-1])
            else None
        )
    if (shape := getattr(value, "shape", None)) is not None:
        return None if getattr(shape, "rank", 0) is None else tuple(shape)
    return () if isinstance(value, Number) else None


def get_rank(value: Any) -> int | None:
    """Return the length of `get_shape(value)`, or None if that is None."""
    shape = get_shape(value)
    return None if shape is None else len(shape)


def holds_integers(value: Any) -> bool:
    """Return whether `value` is an integer, an array of them, or a list that starts with either."""
    if is_sequence(value):
        return bool(len(value)) and holds_integers(value[0])
    if hasattr(value, "dtype"):
        return "int" in str(value.dtype)
    return isinstance(value, int) and not isinstance(value, bool)


def is_class_index(value: Any, rank: int) -> bool:
    """Return whether `value` holds integers, and has `rank` axes or one more of length 1."""
    shape = get_shape(value)
    if shape is None or (is_sequence(value) and not rank):
        return False
    return holds_integers(value) and len(shape) >= rank and shape[rank:] in ((), (1,))


def _walk_fields(record: Any, prefix: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and value of every field at any depth, except inside array-like lists."""
    for name, value in get_children(record).items():
        yield (*prefix, name), value
        if _is_nested_record(value):
            yield from _walk_fields(value, (*prefix, name))


def _is_nested_record(value: Any) -> bool:
    """Return whether `value` is a record, and not a list of numbers, strings or many arrays."""
    if not isinstance(value, tuple | list):
        return is_record(value)
    is_data = get_rank(value) is not None and not hasattr(value[0], "shape")
    is_text = all(isinstance(item, str) for item in value)
    return not is_data and not is_text and len(value) <= _MAX_LISTED_FIELDS


def find_field(
    keyword: str, record: Any, is_match: Callable[[FieldPath, Any], bool]
) -> FieldPath | None:
    """Return the path of the field that matches, if any. Raise `InvalidInput` if several do."""
    matches: list[FieldPath] = []
    for path, value in _walk_fields(record):
        is_inside_match = bool(matches) and path[: len(matches[-1])] == matches[-1]
        if not is_inside_match and is_match(path, value):
            matches.append(path)
    if len(matches) > 1:
        choices = " or ".join(f"{keyword}={format_path(path)}" for path in matches[:8])
        raise build_lookup_error(f"{keyword} is ambiguous: pass {choices}", record)
    return next(iter(matches), None)


def build_lookup_error(problem: str, record: Any) -> InvalidInput:
    """Return an error that lists the path and the shape or type of each field of `record`."""
    descriptions = (
        f"{format_path(path)}: {_describe_value(value)}" for path, value in _walk_fields(record)
    )
    return InvalidInput(
        f"{problem}; the fields are {', '.join(islice(descriptions, _MAX_LISTED_FIELDS))}; "
        'pass their names or paths, as in points="xyz", label="y" or points=(2, 0), label=(2, 1)'
    )


def _describe_value(value: Any) -> str:
    if hasattr(value, "shape") and get_rank(value):
        return f"shape {list(value.shape)}"
    return type(value).__name__
