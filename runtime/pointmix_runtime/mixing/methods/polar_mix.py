"""PolarMix (Xiao et al., NeurIPS 2022)."""

from dataclasses import replace

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import MixRequest
from pointmix_proto.steps import PolarMix

from ...kernels.affine import create_rotation_matrices
from ...kernels.scan_regions import mark_classes, mark_sector
from ..context import MixContext, Scene
from ..plan import MixPlan
from ..registry import register_method
from .scenes import estimate_scene_cost, plan_scenes

_NO_INDICES: Array = np.empty(0, np.uint32)


def _count_added_points(step: PolarMix, request: MixRequest) -> Array:
    if request.point_labels is None:
        return request.clouds.sizes
    is_instance_class = _build_class_mask(step, request.settings.ignore_label)
    instance_counts = [
        np.count_nonzero(mark_classes(labels, is_instance_class))
        for labels in np.split(request.point_labels, request.clouds.offsets[1:-1])
    ]
    counts: Array = request.clouds.sizes + (1 + step.rotations) * np.array(instance_counts)
    return counts


@register_method(
    PolarMix,
    estimate_cost=estimate_scene_cost,
    count_added_points=_count_added_points,
    warm_up_options=[{"instance_classes": (0,), "swap_prob": 1}],
)
def plan_polar_mix(
    step: PolarMix, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Replace a sector of each row with that of a random other scan, and paste that scan's objects.

    Departure from the published code: the sector starts anywhere on the circle, not only in one
    half of it, so that no direction is favored.
    """
    is_instance_class = _build_class_mask(step, context.ignore_label)
    rotation_count = step.rotations if step.instance_classes else 0

    def select_points(base: Scene, partner: Scene) -> list[Array]:
        if rng.random() < step.swap_prob:
            sector = context.up_axis, rng.uniform(-np.pi, np.pi), np.radians(step.degrees)
            kept = np.flatnonzero(~mark_sector(base.points, base.sensor, *sector))
            swapped = np.flatnonzero(mark_sector(partner.points, partner.sensor, *sector))
        else:
            kept, swapped = base.all_indices, _NO_INDICES
        if not step.instance_classes or partner.point_labels is None:
            return [kept, swapped]
        instances = np.flatnonzero(mark_classes(partner.point_labels, is_instance_class))
        return [kept, swapped, *[instances] * (1 + rotation_count)]

    plan = plan_scenes(context, row_indices, rng, select_points, context.get_sensors)
    if plan is None or not rotation_count:
        return plan
    arc_positions = np.zeros(plan.sources.shape)
    arc_positions[:, -rotation_count:] = np.arange(rotation_count) + rng.random(
        (len(arc_positions), rotation_count)
    )
    rotations = create_rotation_matrices(
        context.up_axis, arc_positions * 2 * np.pi / (rotation_count + 1)
    )
    pivots = context.get_sensors(np.repeat(plan.sources[:, :1], arc_positions.shape[1], 1))
    return replace(plan, rotations=rotations, pivots=pivots)


def _build_class_mask(step: PolarMix, ignore_label: int | None) -> Array:
    """Return whether each point label, from 0 to the largest instance class, is pasted."""
    return np.bincount(
        np.array([label for label in step.instance_classes if label != ignore_label], np.int64),
        minlength=1,
    ).astype(bool)
