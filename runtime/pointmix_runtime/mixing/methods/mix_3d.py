"""Mix3D (Nekrasov et al., 3DV 2021)."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.steps import Mix3D

from ..context import MixContext, Scene
from ..plan import MixPlan
from ..registry import register_method
from .pairs import count_scene_points
from .scenes import estimate_scene_cost, plan_scenes


@register_method(Mix3D, estimate_cost=estimate_scene_cost, count_added_points=count_scene_points)
def plan_mix_3d(
    step: Mix3D, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Append all points of a random other scene to each row.

    Departures from the paper: the union is centered on the base scene's centroid, not on the
    origin; and every scene keeps its row, so the batch does not halve.
    """
    get_anchors = context.measure_centroids if step.frame == "center" else None
    return plan_scenes(context, row_indices, rng, _select_all_points, get_anchors)


def _select_all_points(base: Scene, partner: Scene) -> list[Array]:
    return [base.all_indices, partner.all_indices]
