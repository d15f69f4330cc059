"""Conversion of the named columns of a text table to channels, including packed colors."""

import re
from collections.abc import Sequence

import numpy as np

from pointmix_proto.arrays import Array

from ..channel_names import normalize_channel_name
from ..contents import FileContents, stack_columns
from ..point_fields import Field, unpack_colors

# CloudCompare appends `i` or `f` for the integer or float form.
_PACKED_COLOR_PATTERN = re.compile(r"(packed_)?(a?rgb|rgba)[if]?")


def convert_named_columns(names: Sequence[str], columns: Sequence[Array]) -> FileContents:
    """Return one cloud from (N,) float64 `columns`, with packed colors split into channels."""
    fields: list[Field] = []
    for name, column in zip(names, columns, strict=True):
        is_packed = _PACKED_COLOR_PATTERN.fullmatch(normalize_channel_name(name))
        colors = _decode_packed_colors(column) if is_packed else {}
        fields += colors.items() or [(name, column)]
    return stack_columns([name for name, _ in fields], [column for _, column in fields])


def _decode_packed_colors(values: Array) -> dict[str, Array]:
    """Split (N,) 0xAARRGGBB values into red, green and blue. Return {} if they are not packed.

    A value is printed as an integer, or as the float32 with the same bits. With an alpha of 0 or
    255, the magnitude of that float is near an end of the float32 range.
    """
    numbers = np.nan_to_num(values, posinf=0, neginf=0)
    magnitudes = np.abs(numbers)
    if ((magnitudes < 2**32) & (numbers == numbers.round())).all():
        packed_colors = numbers.astype(np.int64)
    elif ((magnitudes < 2.0**-125) | ((magnitudes > 2.0**126) & (magnitudes < 2.0**128))).all():
        packed_colors = numbers
    else:
        return {}
    return {
        name: np.where(np.isfinite(values), colors, np.nan)
        for name, colors in unpack_colors([("rgb", packed_colors)])
    }
