"""Resolution of the field arguments against a sample or a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pointmix_proto.arrays import Array
from pointmix_proto.labels import POINT_LABEL_FIELDS

from ..session import MixSession
from .field_arguments import convert_to_paths, reject_overlapping_paths
from .field_defaults import FieldDefaults
from .field_search import build_lookup_error
from .records import FieldPath, format_path, get_children, get_fields, is_pyg_record, is_record


@dataclass(frozen=True)
class FieldPaths:
    """The field arguments as paths, with the defaults for one structure of record filled in."""

    points: FieldPath
    label: FieldPath | None  # None unless the clouds have classes
    point_labels: dict[str, FieldPath]  # by name, those of `POINT_LABEL_FIELDS` that exist
    normals: FieldPath | None
    offsets: FieldPath | None  # None unless the clouds are packed into one array
    # Every field with a value for each output point, `points` included, to its `points_last` flag.
    per_point: dict[FieldPath, bool]
    copies: dict[FieldPath, Mapping[str, int]]
    recomputed: dict[FieldPath, Callable[[Array], Any]]
    kept: list[FieldPath]
    unchecked: list[FieldPath]
    is_pyg: bool

    @cached_property
    def required(self) -> list[FieldPath]:
        """The fields that mixing replaces."""
        return [*self.per_point, *filter(None, [self.label, self.offsets])]

    @cached_property
    def carried(self) -> list[FieldPath]:
        """The per-point fields that the client gathers by source index."""
        other_paths = {self.points, self.normals, *self.point_labels.values(), *self.recomputed}
        return [path for path in self.per_point if path not in other_paths]

    def get_fields(self, record: Any) -> dict[FieldPath, Any]:
        """Return all fields of `record` by path, or raise `InvalidInput` if one is missing."""
        fields = get_fields(record, [*self.required, *self.kept, *self.unchecked])
        for path in self.required:
            if path not in fields:
                raise build_lookup_error(f"the batch has no field {format_path(path)}", record)
        return fields


def resolve_field_paths(
    arguments: Mapping[str, Any], record: Any, session: MixSession, *, is_sample: bool = False
) -> FieldPaths:
    """Return the paths for records with the structure of `record`, a batch unless `is_sample`."""
    paths = {
        keyword: [_normalize_path(record, path) for path in keyword_paths]
        for keyword, keyword_paths in convert_to_paths(arguments).items()
    }
    points_last_paths = dict.fromkeys(paths["carry_last"], True)
    FieldDefaults(paths, record, session, is_sample).fill_paths()
    reject_overlapping_paths(paths)
    session.settings.check_label_fields(
        has_classes=bool(paths["label"]), has_point_labels=bool(paths["point_labels"])
    )

    per_point = dict.fromkeys(paths["points"] + paths["normals"], session.channels_first)
    for keyword in (*POINT_LABEL_FIELDS, "carry", "copies", "recompute"):
        per_point |= dict.fromkeys(paths[keyword], False)
    copies, recomputed = (
        dict(zip(paths[keyword], arguments.get(keyword, {}).values(), strict=True))
        for keyword in ("copies", "recompute")
    )
    return FieldPaths(
        points=paths["points"][0],
        label=next(iter(paths["label"]), None),
        point_labels={name: paths[name][0] for name in POINT_LABEL_FIELDS if paths[name]},
        normals=next(iter(paths["normals"]), None),
        offsets=next(iter(paths["offset"]), None),
        per_point=per_point | points_last_paths,
        copies=copies,
        recomputed=recomputed,
        kept=paths["keep"],
        unchecked=paths["unchecked"],
        is_pyg=is_pyg_record(record),
    )


def _normalize_path(record: Any, path: FieldPath) -> FieldPath:
    """Return `path` with its negative indices replaced by non-negative ones."""
    if not path or not is_record(record):
        return path
    name = path[0]
    if isinstance(record, tuple | list) and name in range(-len(record), 0):
        name += len(record)
    return (name, *_normalize_path(get_children(record).get(name), path[1:]))
