"""Conversion of the per-point fields of mesh and scan formats to channels."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.validation import format_value

from .contents import COLOR_CHANNELS, NORMAL_CHANNELS, FileContents, stack_columns

PACKED_COLOR_FIELDS = ("rgb", "rgba")
PADDING_FIELD = "_"
_LOGGER = logging.getLogger("pointmix")

Field = tuple[str, Array]  # a name, and (N,) or (N, K) values


def build_cloud(fields: Iterable[Field]) -> FileContents:
    """Return one cloud with a channel for each (N,) field and K channels for each (N, K) field."""
    fields = [(name, values) for name, values in fields if name != PADDING_FIELD]
    check_channel_count(sum(values.shape[1] if values.ndim == 2 else 1 for _, values in fields))
    channels = [channel for field in fields for channel in _split_field(*field)]
    for name, count in Counter(name.lower() for name, _ in channels).items():
        if count > 1:
            raise ValueError(f"{count} fields are named {format_value(name)}; rename all but one")
    return stack_columns([name for name, _ in channels], [values for _, values in channels])


def _split_field(name: str, values: Array) -> Iterable[Field]:
    if values.ndim == 1 or values.shape[1] == 1:
        return [(name, values.reshape(-1))]
    if name.lower() in ("normal", "normals") and values.shape[1] == 3:
        return zip(NORMAL_CHANNELS, values.T, strict=True)
    return [(f"{name}__{index:04d}", column) for index, column in enumerate(values.T)]


def check_channel_count(channel_count: int) -> None:
    """Raise `ValueError` if a point has more than `limits.MAX_CHANNELS` values."""
    if channel_count > limits.MAX_CHANNELS:
        raise ValueError(
            f"the file has {channel_count:,} values per point, but the limit is "
            f"{limits.MAX_CHANNELS} channels; export it with fewer fields"
        )


def concatenate_fields(parts: Sequence[Mapping[str, Array]]) -> list[Field]:
    """Join the (N_i,) fields of several parts of one cloud. A field that a part lacks is NaN."""
    names = dict.fromkeys(name for part in parts for name in part)
    check_channel_count(len(names))
    missing_values = [np.broadcast_to(np.nan, len(part["x"])) for part in parts]
    pairs = list(zip(parts, missing_values, strict=True))
    return [(name, np.concatenate([part.get(name, nan) for part, nan in pairs])) for name in names]


def unpack_colors(fields: Sequence[Field]) -> list[Field]:
    """Replace each `rgb` or `rgba` field of 0xAARRGGBB values with red, green and blue.

    Most writers fill the alpha byte with a constant. `rgba` therefore adds a last field, `alpha`,
    only if that byte differs between points that have coordinates.
    """
    unpacked_fields: list[Field] = []
    alpha_fields: list[Field] = []
    for name, values in fields:
        if name.lower() not in PACKED_COLOR_FIELDS or values.ndim > 1 or values.itemsize < 4:
            unpacked_fields.append((name, values))
            continue
        bits = get_color_bits(values)
        colors = np.stack([(bits >> shift).astype(np.uint8) for shift in (16, 8, 0, 24)])
        if values.dtype.kind == "f" and values.itemsize == 8:
            # A float32 NaN keeps its color in its bits, but the text `nan` does not.
            colors = np.where(np.isnan(values), np.nan, colors)
        unpacked_fields += zip(COLOR_CHANNELS[:3], colors[:3], strict=True)
        alpha = colors[3][np.isfinite(dict(fields).get("x", colors[3])) & np.isfinite(colors[3])]
        if name.lower() == "rgba" and (alpha != alpha[:1]).any():
            alpha_fields.append(("alpha", colors[3]))
    return unpacked_fields + alpha_fields


def get_color_bits(packed_colors: Array) -> Array:
    """Return (N,) uint32 colors from integers, or from the float32 bits of floats."""
    if packed_colors.dtype.kind != "f":
        return packed_colors.astype(np.uint32)
    with np.errstate(over="ignore"):
        return packed_colors.astype(np.float32).view(np.uint32)


def log_skipped_data(path: Path, description: str) -> None:
    """Warn that the data in `description`, which a cloud cannot represent, was not read."""
    _LOGGER.warning("%r: skipped %s", str(path), description)
