"""Running the steps of one request in order, from one seeded generator."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pointmix_proto.arrays import Array, get_read_only_view
from pointmix_proto.batch import MixRequest, MixResponse
from pointmix_proto.recipe import Recipe
from pointmix_proto.steps import OneOf, Step

from ..analysis.core_points import measure_core_frames
from ..request_context import RequestContext
from .context import MixContext, Sources, TransformContext
from .plan import MixPlan
from .registry import METHODS, TRANSFORMS
from .sensors import locate_sensors


class StepRunner:
    """Draws the clouds that each step applies to, and calls the step's registered function."""

    def __init__(self, request: MixRequest, request_context: RequestContext) -> None:
        self._request = request
        self._request_context = request_context
        # Fixed-width words, so that no two (seed, key) pairs give the same stream.
        words = np.frombuffer(struct.pack("<2Q", request.settings.seed, request.key), "<u4")
        self.rng = np.random.default_rng(words)

    @cached_property
    def _measurements(self) -> tuple[Array, Array]:
        """`measure_core_frames` of all clouds, for the transforms before and after mixing."""
        clouds = self._request.clouds
        frames, has_excluded_points = measure_core_frames(clouds.points, clouds.offsets)
        if self._request.settings.uses_sensor:
            frames[:, :3] = locate_sensors(clouds)
        return frames, has_excluded_points

    def transform_sources(self, transforms: Recipe) -> Sources:
        """Apply `transforms` to a copy of every cloud and donor."""
        clouds = self._request.clouds
        points = clouds.points.copy()
        starts = np.repeat(clouds.offsets[:-1].astype(np.int32), clouds.sizes)
        point_indices = np.arange(len(points), dtype=np.int32) - starts
        replacements = point_indices.copy()
        source_cloud = np.zeros_like(replacements)
        self._apply_transforms(transforms, points, clouds.offsets, source_cloud, [replacements])
        return Sources(
            replace(clouds, points=get_read_only_view(points)),
            None if np.array_equal(replacements, point_indices) else replacements,
            self._measurements[0][:, :3].copy(),
        )

    def plan_rows(self, step: Step, context: MixContext, row_indices: Array) -> Iterator[MixPlan]:
        """Yield the plans of a mixing step or `OneOf` for those of `row_indices` that draw it."""
        for method, drawn_rows in self._draw_rows(step, row_indices):
            self._request_context.usage.drawn += len(drawn_rows)
            if plan := METHODS[type(method)].plan(method, context, drawn_rows, self.rng):
                yield plan

    def transform_response(
        self, transforms: Recipe, response: MixResponse, row_offsets: Array
    ) -> None:
        """Apply `transforms` to the rows of `response`, in place."""
        point_fields = list(response.get_point_fields().values())
        self._apply_transforms(
            transforms, response.points, row_offsets, response.source_cloud, point_fields
        )

    def _apply_transforms(
        self,
        transforms: Recipe,
        points: Array,
        offsets: Array,
        source_cloud: Array,
        point_fields: Sequence[Array],
    ) -> None:
        context = TransformContext(
            points,
            offsets,
            *self._measurements,
            self._request.settings.uses_sensor,
            self._request.settings.layout,
            source_cloud,
            point_fields,
            self._request_context.check_cancelled,
        )
        row_indices = np.arange(len(offsets) - 1)
        for transform in transforms:
            for step, drawn_rows in self._draw_rows(transform, row_indices):
                context.check_cancelled()
                TRANSFORMS[type(step)].apply(step, context, drawn_rows, self.rng)

    def _draw_rows(self, step: Step, row_indices: Array) -> Iterator[tuple[Step, Array]]:
        """Draw `step.prob` for each row, and yield the step with the rows that drew it.

        A `OneOf` yields its alternatives instead. A step that no row drew is not yielded.
        """
        if step.is_over(self._request.progress):
            return
        drawn_rows = row_indices[self.rng.random(len(row_indices)) < step.prob]
        if isinstance(step, OneOf):
            probabilities = np.divide(step.weights, sum(step.weights))
            choices = self.rng.choice(len(step.steps), len(drawn_rows), p=probabilities)
            for index, alternative in enumerate(step.steps):
                yield from self._draw_rows(alternative, drawn_rows[choices == index])
        elif len(drawn_rows):
            yield step, drawn_rows
