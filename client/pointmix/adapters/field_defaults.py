"""The choice of the fields that the caller did not name."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import get_mixing_steps
from pointmix_proto.steps import ObjectStep, SceneStep

from ..session import MixSession
from .field_arguments import PathsByKeyword
from .field_search import (
    build_lookup_error,
    find_field,
    get_rank,
    get_shape,
    holds_integers,
    is_class_index,
)
from .records import FieldPath, format_path, get_children, get_field, has_name, is_pyg_record

_POINT_LABEL_PATHS: list[FieldPath] = [("point_labels",), ("segment",)]
_PARTS_PATH: FieldPath = (2,)
_INSTANCE_NAME_PATTERN = re.compile(
    r"^((gt|pts|point|origin)_)?(instances?|inst?)(_?(ids?|idx|labels?|gt))?$|^pts_instance_mask$"
)


@dataclass(frozen=True)
class FieldDefaults:
    """Completes `paths` in place, from the names, shapes and dtypes of the fields of `record`."""

    paths: PathsByKeyword
    record: Any
    session: MixSession
    is_sample: bool

    def fill_paths(self) -> None:
        """Set each keyword that is unset and has a default, or raise `InvalidInput`."""
        self._fill_offset()
        self._fill_points()
        self._fill_point_labels()
        self._fill_instance_ids()
        self._fill_label()

    def _fill_offset(self) -> None:
        if is_pyg_record(self.record):
            self.paths["offset"] = [("ptr",)]
        elif not self.paths["offset"] and not self.is_sample and self._is_unused(("offset",)):
            points_paths = self.paths["points"] or self._conventional_points_paths
            is_packed = any(get_rank(self._get_field(path)) == 2 for path in points_paths)
            if is_packed and "offset" in get_children(self.record):
                self.paths["offset"] = [("offset",)]

    def _fill_points(self) -> None:
        if self.paths["points"]:
            return

        rank = self._point_axis + 2
        default_path, *alternative_paths = self._conventional_points_paths
        if is_pyg_record(self.record) or get_rank(self._get_field(default_path)) == rank:
            self.paths["points"] = [default_path]
            return

        def is_points(path: FieldPath, value: Any) -> bool:
            return get_rank(value) == rank and self._is_unused(path)

        matches = (path for path in alternative_paths if is_points(path, self._get_field(path)))
        path = next(matches, None) or find_field("points", self.record, is_points)
        path = path or self._get_fallback(default_path)
        if path is None:
            raise build_lookup_error("no field of the batch is recognized as points", self.record)
        self.paths["points"] = [path]

    def _fill_point_labels(self) -> None:
        paths = self.paths
        if paths["point_labels"]:
            return
        if paths["label"] and self._is_point_label(paths["label"][0]):
            paths["point_labels"] = [paths["label"].pop()]
            return
        # The methods for objects do not read point labels, so carried ones stay in the client.
        sends_carried = self._has_step(SceneStep) or not self._has_step(ObjectStep)
        for path in filter(None, [*_POINT_LABEL_PATHS, self._conventional_label_path]):
            is_sent = (
                sends_carried and path in paths["carry"] and holds_integers(self._get_field(path))
            )
            if (is_sent or self._is_unused(path)) and self._is_point_label(path):
                self._assign_path("point_labels", path)
                return
        if self._has_conventional_parts():
            paths["point_labels"] = [_PARTS_PATH]

    def _has_conventional_parts(self) -> bool:
        """Return whether the record is `(points, label, parts)`, with integer arrays as `parts`."""
        if self._conventional_label_path != (1,) or not self._is_unused(_PARTS_PATH):
            return False
        parts = self._get_field(_PARTS_PATH)
        return (
            (hasattr(parts, "shape") or not self.is_sample)
            and holds_integers(parts)
            and self._has_point_shape(_PARTS_PATH, allows_wrong_length=False)
            # In a `tf.TensorSpec`, a known length does not match an unknown one.
            and (get_shape(parts) or ())[self._point_axis] == self._point_count
        )

    def _fill_instance_ids(self) -> None:
        paths = self.paths
        candidates = [*paths["carry"], *paths["carry_last"]]
        if not paths["instance_ids"]:
            top_level_paths = [(name,) for name in get_children(self.record)]
            candidates += [
                path
                for path in top_level_paths
                if has_name(path, _INSTANCE_NAME_PATTERN)
                and self._is_unused(path)
                and self._has_point_shape(path, allows_wrong_length=False)
            ]
        for path in dict.fromkeys(candidates):
            if (
                not has_name(path, _INSTANCE_NAME_PATTERN)
                or not holds_integers(self._get_field(path))
                or path in (*paths["unchecked"], *paths["recompute"], *paths["instance_ids"])
            ):
                continue
            if paths["instance_ids"]:
                raise InvalidInput(
                    f"fields {format_path(paths['instance_ids'][0])} and {format_path(path)} both "
                    "seem to hold instance ids, but only one field's ids can be kept distinct; "
                    f"remove {format_path(path)}, or if equal ids from different clouds are "
                    "intended, list it in both carry and unchecked"
                )
            self._assign_path("instance_ids", path)

    def _fill_label(self) -> None:
        settings = self.session.settings
        if self.paths["label"] or settings.num_classes is None:
            return
        rank = 0 if self.is_sample else 1
        path = self._conventional_label_path
        if path and self._is_unused(path) and get_rank(self._get_field(path)) in (rank, rank + 1):
            self.paths["label"] = [path]
            return
        has_point_labels = bool(self.paths["point_labels"])
        if has_point_labels and self._has_step(SceneStep) and not self._has_step(ObjectStep):
            return  # the integer in a sample `(points, segment, index)` is no class

        def is_label(path: FieldPath, value: Any) -> bool:
            # An integer under another key, such as "index", may be anything.
            has_label_name = isinstance(path[-1], int) or path[-1] in ("label", "category")
            return (
                has_label_name
                and is_class_index(value, rank)
                and self._is_unused(path)
                and not self._is_row_of_point_field(path)
            )

        if path := find_field("label", self.record, is_label) or self._get_fallback(path):
            self.paths["label"] = [path]
            return
        try:
            settings.check_label_fields(has_classes=False, has_point_labels=has_point_labels)
        except InvalidInput as error:
            problem = f"{error}; no field of the batch is recognized as label"
            raise build_lookup_error(problem, self.record) from None

    def _is_row_of_point_field(self, path: FieldPath) -> bool:
        """Return whether `path` is one cloud's array in a list with a value for each point."""
        return len(path) > 1 and self._has_point_shape(path[:-1], allows_wrong_length=False)

    def _is_point_label(self, path: FieldPath) -> bool:
        """Return whether a field that may hold labels has one for each point, not each cloud."""
        class_count = self.session.settings.num_classes
        if class_count is None or path in _POINT_LABEL_PATHS:
            return self._has_point_shape(path, allows_wrong_length=True)
        # Rows of C values are class weights. In a packed `tf.TensorSpec`, no length is known.
        class_length = None if self.paths["offset"] else class_count
        shape = get_shape(self._get_field(path)) or ()
        is_class = shape[self._point_axis :] == (class_length,)
        return not is_class and self._has_point_shape(path, allows_wrong_length=False)

    def _has_point_shape(self, path: FieldPath, *, allows_wrong_length: bool) -> bool:
        """Return whether a field has one number for each point.

        With `allows_wrong_length`, any row of integers matches, so that its length is reported.
        """
        value, axis = self._get_field(path), self._point_axis
        shape = get_shape(value) or ()
        if len(shape) <= axis or shape[axis + 1 :] not in ((), (1,)):
            return False
        if get_rank(self._get_field(self.paths["points"][0])) != axis + 2:
            return True  # the conversion of the points reports their shape
        length, point_count = shape[axis], self._point_count
        if length is None or point_count is None:
            return length != 1 and holds_integers(value)
        if length == self._get_cloud_field_length():
            return False
        return length == point_count or (allows_wrong_length and holds_integers(value))

    def _get_cloud_field_length(self) -> int | None:
        """Return the length of axis `_point_axis` in a field with one value for each cloud."""
        if not self.paths["offset"]:
            return 1
        offset_count, *_ = get_shape(self._get_field(self.paths["offset"][0])) or [None]
        return offset_count and offset_count - is_pyg_record(self.record)

    @property
    def _point_axis(self) -> int:
        """The point axis of a per-point field: 1 if the first axis indexes the clouds, else 0."""
        return 0 if self.is_sample or self.paths["offset"] else 1

    @property
    def _point_count(self) -> int | None:
        """The length of the point axis of `points`, or None if it is unknown."""
        shape = get_shape(self._get_field(self.paths["points"][0])) or ()
        if len(shape) != self._point_axis + 2:
            return None
        return shape[-1 if self.session.channels_first else self._point_axis]

    @cached_property
    def _conventional_points_paths(self) -> list[FieldPath]:
        if is_pyg_record(self.record):
            return [("pos",)]
        return [(0,)] if isinstance(self.record, tuple | list) else [("points",), ("coord",)]

    @property
    def _conventional_label_path(self) -> FieldPath | None:
        if isinstance(self.record, tuple | list):
            # Position 1 is the label only by the convention (points, label).
            return (1,) if self.paths["points"] == [(0,)] else None
        return ("y",) if is_pyg_record(self.record) else ("label",)

    def _get_fallback(self, path: FieldPath | None) -> FieldPath | None:
        """Return `path` if it is an unused array, whose conversion then reports its shape."""
        is_array = path and self._is_unused(path) and hasattr(self._get_field(path), "shape")
        return path if is_array else None

    def _assign_path(self, keyword: str, path: FieldPath) -> None:
        for other_keyword in ("carry", "carry_last"):
            self.paths[other_keyword] = [each for each in self.paths[other_keyword] if each != path]
        self.paths[keyword] = [path]

    def _is_unused(self, path: FieldPath) -> bool:
        return not any(path in paths for paths in self.paths.values())

    def _get_field(self, path: FieldPath) -> Any:
        return get_field(self.record, path)

    def _has_step(self, step_type: type) -> bool:
        steps = get_mixing_steps(self.session.settings.recipe)
        return any(isinstance(step, step_type) for step in steps)
