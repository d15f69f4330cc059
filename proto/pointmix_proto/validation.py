"""Validators of single values. Each raises `InvalidInput` with the field's name and value."""

import reprlib
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from .errors import InvalidInput

_NON_NUMBERS = (bool, np.timedelta64)  # although both are subclasses of Integral


def validate_float(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a built-in float if it is a real number from `low` to `high`."""
    if isinstance(value, Real) and not isinstance(value, _NON_NUMBERS):
        with suppress(OverflowError):  # an integer or a fraction beyond the range of float
            if low <= float(value) <= high:
                # Adding 0.0 converts -0.0 to 0.0. As an upper bound, -0.0 would be below 0.0.
                return float(value) + 0.0
    raise InvalidInput(
        f"{name} must be a number from {low:g} to {high:g}, got {format_value(value)}"
    )


def validate_int(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as a built-in int if it is an integer from `low` to `high`."""
    if (
        isinstance(value, Integral)
        and not isinstance(value, _NON_NUMBERS)
        and low <= int(value) <= high
    ):
        return int(value)
    raise InvalidInput(f"{name} must be an integer from {low} to {high}, got {format_value(value)}")


def validate_choice(name: str, value: object, options: Collection[object]) -> None:
    """Raise unless `value` has the type and value of one of `options`; 1 does not match True."""
    if not any(isinstance(value, type(option)) and value == option for option in options):
        formatted_options = ", ".join(map(repr, options))
        raise InvalidInput(f"{name} must be one of {formatted_options}, got {format_value(value)}")


def validate_list(
    name: str, items: object, item_type: type, max_length: int, *, example: str
) -> tuple[Any, ...]:
    """Return `items` as a tuple if it is a list or tuple of `item_type`, within `max_length`."""
    if not isinstance(items, list | tuple) or not all(
        isinstance(item, item_type) for item in items
    ):
        raise InvalidInput(f"{name} must be a list such as {example}, got {format_value(items)}")
    check_limit(f"the length of {name}", len(items), max_length, "use fewer items")
    return tuple(items)


def check_limit(quantity: str, value: int, limit: int, remedy: str) -> None:
    """Raise if `value` exceeds `limit`. `quantity` names it, as in "the number of clouds"."""
    if value > limit:
        raise InvalidInput(f"{quantity} is {value:,}, over the limit of {limit:,}; {remedy}")


def format_value(value: object) -> str:
    """Return a truncated repr of `value`: gRPC drops status messages longer than a few kB."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python 3.12 cannot format an integer of over 4,300 digits
        return f"a very large {type(value).__name__}"
