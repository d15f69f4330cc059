"""Execution of plans: gathers a request's points and labels into its response."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.batch import MixRequest, MixResponse, Usage
from pointmix_proto.labels import IGNORED_CLASS
from pointmix_proto.recipe import get_mixing_steps

from ..kernels.affine import rotate_sources
from ..kernels.gather import copy_rows, gather_row, gather_rows, gather_values
from ..kernels.random import draw_seeds, sample_indices
from .context import Sources
from .instance_ids import shift_instance_ids
from .plan import IDENTITY_TRANSFORM, MixPlan
from .registry import METHODS


class _BlendedRow(NamedTuple):
    row_index: int
    blend_cloud: Array
    blend_point: Array
    blend_weight: float


class ResultBuilder:
    """Fills the rows of a response: first those that have a plan, then the rest from the input.

    The rows have the (B,) `row_sizes`, unless their plan sets another size. Points come from
    `sources` or, if that is None, from the request.
    """

    def __init__(
        self,
        request: MixRequest,
        sources: Sources | None,
        classes: Array,
        plans: Sequence[MixPlan],
        row_sizes: Array,
        has_fixed_row_size: bool,
    ) -> None:
        points = (sources or request).clouds.points
        self._replacements = sources.replacements if sources else None
        self._row_sizes = row_sizes.copy()
        for plan in plans:
            if plan.sets_row_sizes:
                self._row_sizes[plan.sources[:, 0]] = plan.packed_sizes
        self._plans = [_repeat_points(plan, self._row_sizes[plan.sources[:, 0]]) for plan in plans]
        self.row_offsets = compute_offsets(self._row_sizes)
        point_count = self.row_offsets[-1]
        self._request = request
        self._classes = classes
        self._has_fixed_row_size = has_fixed_row_size
        # The gather kernels take these two groups of arrays as their first and last arguments.
        self._inputs = points, request.clouds.offsets
        output_points = np.empty((point_count, points.shape[1]), points.dtype)
        source_cloud, source_point = np.empty((2, point_count), np.int32)
        self._outputs = output_points, source_cloud, source_point
        self._is_mixed = np.zeros(len(row_sizes), bool)
        self._blended_rows: list[_BlendedRow] = []

    def build_response(self, usage: Usage, rng: np.random.Generator) -> MixResponse:
        """Fill all rows, and return the response."""
        for plan in self._plans:
            self._apply_plan(plan)
        unmixed_rows = (~self._is_mixed).nonzero()[0]
        if len(unmixed_rows):
            self._copy_unmixed_rows(unmixed_rows, rng)
        optional_fields = self._gather_point_labels()
        if self._request.labels is not None:
            optional_fields["labels"] = self._build_labels(self._request.labels, unmixed_rows)
        mixing_steps = get_mixing_steps(self._request.settings.recipe)
        if any(METHODS[type(step)].blends_points for step in mixing_steps):
            optional_fields |= self._build_blend_fields()
        points, source_cloud, source_point = self._outputs
        return MixResponse(
            points,
            self._row_sizes,
            source_cloud,
            source_point,
            self._is_mixed,
            usage,
            **optional_fields,
        )

    def _apply_plan(self, plan: MixPlan) -> None:
        row_indices = plan.sources[:, 0].copy()  # contiguous, so the kernel has one specialization
        gather_rows(
            *self._inputs,
            row_indices,
            plan.sources,
            plan.affine_transforms,
            plan.packed_source_indices,
            plan.packed_starts,
            self.row_offsets,
            *self._outputs,
        )
        self._is_mixed[row_indices] = True
        if plan.rotations is not None and plan.pivots is not None:
            self._rotate_rows(plan, plan.rotations, plan.pivots)
        if plan.packed_blend_indices is not None:
            self._blend_rows(plan, plan.packed_blend_indices)

    def _rotate_rows(self, plan: MixPlan, rotations: Array, pivots: Array) -> None:
        normal_channels = np.array(self._request.settings.layout.normals or (), np.int64)
        for m, row_index in enumerate(plan.sources[:, 0]):
            points, _, _ = self._get_row_outputs(row_index)
            rotate_sources(points, plan.get_row(m), rotations[m], pivots[m], normal_channels)

    def _blend_rows(self, plan: MixPlan, packed_blend_indices: Array) -> None:
        for m, row_index in enumerate(plan.sources[:, 0]):
            row_outputs = self._get_row_outputs(row_index)
            points = row_outputs[0]
            target_points, blend_cloud, blend_point = map(np.empty_like, row_outputs)
            gather_row(
                *self._inputs,
                plan.sources[m],
                plan.affine_transforms[m],
                packed_blend_indices[plan.packed_starts[m] :][: len(points)],
                target_points,
                blend_cloud,
                blend_point,
            )
            weight = plan.label_weights[m, 1]
            points[:, :3] += weight * (target_points[:, :3] - points[:, :3])
            self._blended_rows.append(_BlendedRow(row_index, blend_cloud, blend_point, weight))

    def _copy_unmixed_rows(self, row_indices: Array, rng: np.random.Generator) -> None:
        """Fill rows from their base clouds, which are resampled if the row size is fixed."""
        if self._has_fixed_row_size or self._replacements is not None:
            seeds = draw_seeds(rng, len(row_indices))
            for row_index, seed in zip(row_indices.tolist(), seeds, strict=True):
                # The only source is in slot 0, whose point indices need no packing.
                gather_row(
                    *self._inputs,
                    np.array([row_index]),
                    IDENTITY_TRANSFORM,
                    self._select_unmixed_points(row_index, seed),
                    *self._get_row_outputs(row_index),
                )
        else:
            copy_rows(*self._inputs, row_indices, self.row_offsets, *self._outputs)

    def _select_unmixed_points(self, row_index: int, seed: np.uint64) -> Array:
        """Return the uint32 indices of the base cloud's points that form an unmixed row."""
        start, end = self._request.clouds.offsets[row_index : row_index + 2]
        if self._has_fixed_row_size:
            point_indices = sample_indices(end - start, self._row_sizes[row_index], seed)
        else:
            point_indices = np.arange(end - start, dtype=np.uint32)
        if self._replacements is None:
            return point_indices
        return self._replacements[start:end].take(point_indices).astype(np.uint32)

    def _get_row_outputs(self, row_index: int) -> list[Array]:
        """Return views of one row's points, `source_cloud` and `source_point`."""
        start, end = self.row_offsets[row_index], self.row_offsets[row_index + 1]
        return [output[start:end] for output in self._outputs]

    def _build_labels(self, input_labels: Array, unmixed_rows: Array) -> Array:
        """Return the (B, C) float32 soft labels."""
        labels = np.zeros((len(self._row_sizes), self._request.settings.num_classes or 0))
        unmixed_sources = unmixed_rows[self._classes[unmixed_rows] != IGNORED_CLASS, None]
        weighted_sources = [(plan.sources, plan.label_weights) for plan in self._plans]
        weighted_sources.append((unmixed_sources, np.ones(unmixed_sources.shape)))
        for sources, weights in weighted_sources:
            if input_labels.ndim == 1:
                np.add.at(labels, (sources[:, :1], self._classes[sources]), weights)
                continue
            for cloud_indices, slot_weights in zip(sources.T, weights.T, strict=True):
                # The wire format rounds to float32; in-process results must be identical.
                soft_labels = input_labels[cloud_indices].astype(np.float32).astype(np.float64)
                labels[sources[:, 0]] += soft_labels * (slot_weights / soft_labels.sum(1))[:, None]
        return labels.astype(np.float32)

    def _gather_point_labels(self) -> dict[str, Array]:
        """Return the response's `point_labels` and `instance_ids`, where the request has them."""
        request = self._request
        _, source_cloud, source_point = self._outputs
        fields = {}
        for name, values in request.get_point_label_fields().items():
            has_ids = name == "instance_ids"
            fields[name] = np.empty(len(source_cloud), np.int64 if has_ids else values.dtype)
            gather_values(values, request.clouds.offsets, source_cloud, source_point, fields[name])
            if has_ids:
                for plan in self._plans:
                    shift_instance_ids(request, values, plan, self.row_offsets, fields[name])
        return fields

    def _build_blend_fields(self) -> dict[str, Array]:
        """Return `blend_cloud`, `blend_point` and `blend`.

        A row that was not blended repeats its `source_cloud` and `source_point`, with weight 0.
        """
        _, source_cloud, source_point = self._outputs
        blend_cloud, blend_point = source_cloud.copy(), source_point.copy()
        blend_weights = np.zeros(len(self._row_sizes), np.float32)
        for row in self._blended_rows:
            start, end = self.row_offsets[row.row_index], self.row_offsets[row.row_index + 1]
            blend_cloud[start:end] = row.blend_cloud
            blend_point[start:end] = row.blend_point
            blend_weights[row.row_index] = row.blend_weight
        return {"blend_cloud": blend_cloud, "blend_point": blend_point, "blend": blend_weights}


def _repeat_points(plan: MixPlan, row_sizes: Array) -> MixPlan:
    """Return `plan` with the points of each row repeated cyclically up to its (M,) `row_sizes`."""
    if (plan.packed_sizes == row_sizes).all():
        return plan
    row_ranges = list(zip(plan.packed_starts, plan.packed_sizes, row_sizes, strict=True))

    def repeat(packed_indices: Array) -> Array:
        return np.concatenate(
            [
                np.resize(packed_indices[start : start + packed_size], row_size)
                for start, packed_size, row_size in row_ranges
            ]
        )

    blend_indices = plan.packed_blend_indices
    return replace(
        plan,
        packed_source_indices=repeat(plan.packed_source_indices),
        packed_starts=compute_offsets(row_sizes)[:-1],
        packed_sizes=row_sizes,
        packed_blend_indices=None if blend_indices is None else repeat(blend_indices),
    )
