"""Conversion of a batch's named fields to flat arrays, and of a response back to those fields."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.batch import Clouds, MixResponse, MixSettings
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from ..arrays import convert_like, labels_to_numpy, to_numpy
from ..containers import PointContainer
from ..hard_labels import compute_hard_labels
from ..point_labels import PointLabels
from .field_arguments import Target
from .field_paths import FieldPaths
from .records import FieldPath, format_path


@dataclass(frozen=True)
class FlatBatch:
    """The fields that mixing replaces, as a request holds them, with the caller's containers."""

    paths: FieldPaths
    containers: dict[FieldPath, PointContainer]  # of the per-point fields, without the donors
    offsets_template: Any
    clouds: Clouds
    labels: Array | None
    point_labels: dict[str, PointLabels]
    point_fields: dict[FieldPath, Array]  # (P, ...) values of the normals and the carried fields

    @classmethod
    def convert(
        cls, values: dict[FieldPath, Any], paths: FieldPaths, settings: MixSettings, owner: str = ""
    ) -> Self:
        """Validate and flatten `values`. In errors, `owner` precedes the name of a field."""
        offsets, packed_sizes = None, None
        if paths.offsets is not None:
            offsets = values[paths.offsets]
            packed_sizes = _compute_sizes(paths.offsets, offsets, paths.is_pyg)
        containers = {
            path: PointContainer(
                f"{owner}field {format_path(path)}",
                values[path],
                points_last,
                packed_sizes,
                settings.varies_row_sizes,
            )
            for path, points_last in paths.per_point.items()
        }
        clouds = containers[paths.points].to_clouds()
        labels = None if paths.label is None else labels_to_numpy(values[paths.label])
        point_labels = {
            name: PointLabels.convert(containers[path], clouds)
            for name, path in paths.point_labels.items()
        }
        point_fields = {
            path: _flatten_field(containers[path], clouds)
            for path in filter(None, [paths.normals, *paths.carried])
        }
        return cls(paths, containers, offsets, clouds, labels, point_labels, point_fields)

    def append_donors(self, donors: list[Self]) -> Self:
        """Return this batch followed by the clouds of `donors`, which have the same `paths`.

        A donor that equals a cloud of this batch is omitted, so that no row is its own partner.
        """
        if not donors:
            return self
        batches = [self, *donors]
        points = _concatenate(self.paths.points, [batch.clouds.points for batch in batches])
        sizes = np.concatenate([batch.clouds.sizes for batch in batches])
        labels = None
        if self.paths.label is not None:
            labels = _concatenate(self.paths.label, [np.asarray(batch.labels) for batch in batches])
        point_labels = {
            name: replace(
                field, values=np.concatenate([batch.point_labels[name].values for batch in batches])
            )
            for name, field in self.point_labels.items()
        }
        point_fields = {
            path: _concatenate(path, [batch.point_fields[path] for batch in batches])
            for path in self.point_fields
        }
        batch = replace(
            self,
            clouds=Clouds.from_arrays(points, sizes),
            labels=labels,
            point_labels=point_labels,
            point_fields=point_fields,
        )
        return batch._remove_clouds(_find_repeated_rows(batch.clouds, len(self.clouds)))

    def _remove_clouds(self, is_removed: Array) -> Self:
        has_wrong_label_count = self.labels is not None and len(self.labels) != len(is_removed)
        if not is_removed.any() or has_wrong_label_count:  # the request reports that count
            return self
        is_kept = ~is_removed.repeat(self.clouds.sizes)
        return replace(
            self,
            clouds=Clouds.from_arrays(self.clouds.points[is_kept], self.clouds.sizes[~is_removed]),
            labels=None if self.labels is None else self.labels[~is_removed],
            point_labels={
                name: replace(field, values=field.values[is_kept])
                for name, field in self.point_labels.items()
            },
            point_fields={path: values[is_kept] for path, values in self.point_fields.items()},
        )

    def restore_fields(
        self, flat_fields: dict[FieldPath, Array], response: MixResponse
    ) -> dict[FieldPath, Any]:
        """Return the mixed `flat_fields`, point labels and offsets, in the caller's containers."""
        fields = {
            path: self.containers[path].restore(flat_values, response.sizes)
            for path, flat_values in flat_fields.items()
        }
        for name, path in self.paths.point_labels.items():
            flat_values = getattr(response, name)
            fields[path] = self.point_labels[name].restore(name, flat_values, response.sizes)
        if self.paths.offsets is not None:
            offsets = compute_offsets(response.sizes)[0 if self.paths.is_pyg else 1 :]
            fields[self.paths.offsets] = convert_like(
                self.offsets_template, offsets, same_dtype=True
            )
        return fields

    def build_label(self, response: MixResponse, target: Target, ignore_label: int | None) -> Any:
        """Return the class label in the form of `target`, in the framework of the points."""
        assert self.labels is not None
        assert response.labels is not None
        template = self.containers[self.paths.points].template
        if target == "soft":
            return convert_like(template, response.labels)
        _, label_a, label_b, weight = compute_hard_labels(
            self.labels, response.labels, ignore_label
        )
        if target == "pair":
            return tuple(convert_like(template, array) for array in (label_a, label_b, weight))
        return convert_like(template, np.where(weight >= 0.5, label_a, label_b))


def _find_repeated_rows(clouds: Clouds, row_count: int) -> Array:
    """Return a mask of the clouds after the first `row_count` that equal one of those."""
    arrays = np.split(clouds.points, clouds.offsets[1:-1])
    rows_by_first_point = defaultdict(list)
    for row in arrays[:row_count]:
        rows_by_first_point[row[0].tobytes()].append(row)
    is_repeated = [
        any(np.array_equal(donor, row) for row in rows_by_first_point[donor[0].tobytes()])
        for donor in arrays[row_count:]
    ]
    return np.array([False] * row_count + is_repeated)


def _concatenate(path: FieldPath, arrays: list[Array]) -> Array:
    """Return a field's flat values in the batch, followed by those in each batch of donors."""
    if len({array.shape[1:] for array in arrays}) > 1 or not arrays[0].ndim:
        raise InvalidInput(
            f"field {format_path(path)} must have the same channels in the samples and in their "
            f"donors, got shapes {format_value([array.shape for array in arrays])}"
        )
    return np.concatenate(arrays)


def _compute_sizes(path: FieldPath, value: Any, has_leading_zero: bool) -> Array:
    """Return the (B,) int64 point counts of packed clouds, from the field with their offsets."""
    offsets = to_numpy(f"field {format_path(path)}", value)
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu":
        raise InvalidInput(
            f"field {format_path(path)} must be a 1-D integer array with the end offset of each "
            f"cloud, got shape {offsets.shape} of {offsets.dtype}"
        )
    end_offsets = offsets[1:] if has_leading_zero else offsets
    return np.diff(end_offsets.astype(np.int64), prepend=0)


def _flatten_field(container: PointContainer, clouds: Clouds) -> Array:
    """Return a per-point field as one (P, ...) array, after checking it against `clouds`."""
    arrays, sizes = container.to_arrays()
    has_wrong_length = container.is_packed and len(arrays[0]) != sizes.sum()
    if has_wrong_length or not np.array_equal(sizes, clouds.sizes):
        raise InvalidInput(
            f"{container.name} must have a value for each point of clouds with sizes "
            f"{format_value(clouds.sizes.tolist())}, got shapes "
            f"{format_value([array.shape for array in arrays])}; "
            "if its point axis is last, list it in carry_last"
        )
    if container.is_sequence and len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise InvalidInput(
            f"{container.name} must have the same channels in every cloud, got shapes "
            f"{format_value(sorted(shapes))} for one point"
        )
    return container.flatten(arrays)
