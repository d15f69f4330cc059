"""The checks that no field is stale after mixing, and the record of those that have passed."""

from collections.abc import Hashable
from typing import Any

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, MixSettings

from .derived_fields import (
    can_check_fields,
    check_carried_field,
    check_index_field,
    check_kept_field,
    check_size_field,
    find_copied_columns,
)
from .field_paths import FieldPaths
from .records import FieldPath
from .undeclared_fields import reject_undeclared_point_fields


class FieldChecker:
    """Checks each field for derived values once.

    That keeps the cost out of later batches, and the result the same for all of them.
    """

    def __init__(self) -> None:
        self._checked_fields: set[Hashable] = set()

    def check_unmixed_fields(
        self, values: dict[FieldPath, Any], paths: FieldPaths, clouds: Clouds, settings: MixSettings
    ) -> None:
        """Raise `InvalidInput` if a field that passes through describes the unmixed `clouds`."""
        is_packed = paths.offsets is not None
        unmixed_values = {path: values[path] for path in values if path not in paths.required}
        reject_undeclared_point_fields(
            {path: value for path, value in unmixed_values.items() if path not in paths.kept},
            clouds.sizes,
            is_packed=is_packed,
            is_pyg=paths.is_pyg,
        )
        for path, value in unmixed_values.items():
            if path in self._checked_fields or path in paths.unchecked:
                continue
            if path in paths.kept:
                check_kept_field(path, value, clouds, is_packed)
            else:
                check_index_field(path, value, clouds)
                if settings.varies_row_sizes:
                    check_size_field(path, value, clouds)
            if can_check_fields(clouds):
                self._checked_fields.add(path)

    def inspect_carried_field(
        self,
        path: FieldPath,
        flat_values: Array,
        declared_copies: dict[int, int],
        clouds: Clouds,
        settings: MixSettings,
    ) -> dict[int, int]:
        """Return the channel of `clouds` that each copied column equals, and check the others."""
        if flat_values.dtype.kind not in "fiu" or not flat_values.size:
            return {}
        values = flat_values.reshape(len(flat_values), -1)
        normal_channels = settings.layout.normals or ()
        copies = find_copied_columns(path, values, clouds.points, normal_channels, declared_copies)
        # A column that stops being an exact copy has not been checked yet.
        signature = (path, values.shape[1], frozenset(copies))
        if signature not in self._checked_fields:
            check_carried_field(path, values, clouds, copies, settings)
            if can_check_fields(clouds):
                self._checked_fields.add(signature)
        return copies
