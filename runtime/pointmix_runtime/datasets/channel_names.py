"""The names of channels, and the aliases under which files store coordinates and normals."""

import re
import unicodedata
from collections.abc import Sequence

# A unit in brackets. `[0]` and `(x)` are vector components.
_UNIT_PATTERN = re.compile(r"(?<=\S)\s*[(\[](?![\dxyz][)\]])[^)\]]*[)\]]")
_UNIT_SUFFIX = r"(_?(m|cm|mm|km|ft|feet|meters?|metres?))?"
_NORMAL_STEM = r"((surface|vertex|point|unit|nor)_?)?(normals?|norm|nor|nrm|nml)"
_POSITION_STEM = r"(points?|pos|positions?|coords?|coordinates?|loc|location|vertex|world|utm)"

# Each alias pattern matches a whole name in lowercase, with `_` for spaces and punctuation.
_NORMAL_ALIASES = {
    f"n{axis}": rf"({_NORMAL_STEM}|v?n)_?{axis}|{axis}_?({_NORMAL_STEM}|n)"
    rf"|{_NORMAL_STEM}_*0*{index}"
    for index, axis in enumerate("xyz")
}
_POSITION_ALIASES = {
    axis: rf"({_POSITION_STEM}_?|field_)?{axis}(_?{_POSITION_STEM})?{_UNIT_SUFFIX}"
    rf"|{_POSITION_STEM}_*0*{index}"
    for index, axis in enumerate("xyz")
}
# In order of precedence: next to a column `z`, a column `height` is an ordinary channel.
_HORIZONTAL_ALIASES = (
    ("x", "y"),
    (_POSITION_ALIASES["x"], _POSITION_ALIASES["y"]),
    (rf"(utm_?)?east(ing)?{_UNIT_SUFFIX}", rf"(utm_?)?north(ing)?{_UNIT_SUFFIX}"),
    ("p_?x", "p_?y"),
    ("e", "n"),
)
_VERTICAL_ALIASES = (
    "z",
    _POSITION_ALIASES["z"],
    rf"elev(ation)?{_UNIT_SUFFIX}",
    "p_?z",
    rf"((ortho(metric)?|ellipsoid(al)?)_?)?height{_UNIT_SUFFIX}|alt(itude)?{_UNIT_SUFFIX}",
    "h|up|depth",
)
_AXIS_ALIASES = {
    "x": "|".join(x_alias for x_alias, _ in _HORIZONTAL_ALIASES),
    "y": "|".join(y_alias for _, y_alias in _HORIZONTAL_ALIASES),
    "z": "|".join(_VERTICAL_ALIASES),
}


def normalize_channel_name(name: str) -> str:
    """Return `name` in lowercase, without a unit, and with `_` for spaces and punctuation.

    An alias of a normal component, such as `NormalX` or `Normals:0`, becomes nx, ny or nz.
    """
    name = _simplify_name(name)
    return _match_alias(name, _NORMAL_ALIASES) or name


def get_axis(name: str) -> str | None:
    """Return the one of x, y and z that `name` is an alias of, or None."""
    return _match_alias(_simplify_name(name), _AXIS_ALIASES)


def find_axis_indices(names: Sequence[str]) -> list[int]:
    """Return the indices of x, y and z in `names`, or [] if one is missing or ambiguous."""
    simple_names = _simplify_names(names)

    def find_matches(alias: str) -> list[int]:
        return [index for index, name in enumerate(simple_names) if re.fullmatch(alias, name)]

    horizontal_matches = ([*map(find_matches, aliases)] for aliases in _HORIZONTAL_ALIASES)
    x_indices, y_indices = next(filter(all, horizontal_matches), ([], []))
    z_indices: list[int] = next(filter(None, map(find_matches, _VERTICAL_ALIASES)), [])
    if len(x_indices) == len(y_indices) == len(z_indices) == 1:
        return x_indices + y_indices + z_indices
    return []


def map_channels_to_indices(names: Sequence[str]) -> dict[str, int]:
    """Return the index in `names` of each channel, by normalized name, with x, y and z first.

    An alias of an earlier channel keeps its name, and a name that is empty or repeated becomes
    `column_<index>`. Raises `ValueError` unless `names` identify x, y and z.
    """
    axis_indices = find_axis_indices(names)
    if not axis_indices:
        raise ValueError(f"expected the fields x, y and z once each, got {list(names)}")
    indices_by_channel = dict(zip("xyz", axis_indices, strict=True))
    for index, name in enumerate(_simplify_names(names)):
        if index not in axis_indices:
            candidates = filter(None, (normalize_channel_name(name), name))
            unused_names = (other for other in candidates if other not in indices_by_channel)
            unique_name = next(unused_names, f"column_{index}")
            while unique_name in indices_by_channel:
                unique_name += "_"
            indices_by_channel[unique_name] = index
    return indices_by_channel


def _simplify_name(name: str) -> str:
    name = _UNIT_PATTERN.sub("", unicodedata.normalize("NFKC", name).lower())
    return re.sub(r"\W+", "_", name).strip("_")


def _simplify_names(names: Sequence[str]) -> list[str]:
    """Simplify each name, and renumber vector components from 0 if they start at 1."""
    simple_names = [*map(_simplify_name, names)]
    renumbered_names: dict[str, str] = {}
    for name in simple_names:
        match = re.fullmatch(rf"(({_NORMAL_STEM}|{_POSITION_STEM})_*)3", name)
        if match and f"{match[1]}0" not in simple_names:
            renumbered_names |= {f"{match[1]}{i + 1}": f"{match[1]}{i}" for i in range(3)}
    return [renumbered_names.get(name, name) for name in simple_names]


def _match_alias(name: str, aliases: dict[str, str]) -> str | None:
    return next((channel for channel, alias in aliases.items() if re.fullmatch(alias, name)), None)
