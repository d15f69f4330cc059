"""LaserMix (Kong et al., CVPR 2023)."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.steps import LaserMix

from ...kernels.scan_regions import mark_odd_bands
from ..context import MixContext, Scene
from ..plan import MixPlan
from ..registry import register_method
from .pairs import count_scene_points
from .scenes import estimate_scene_cost, plan_scenes


@register_method(LaserMix, estimate_cost=estimate_scene_cost, count_added_points=count_scene_points)
def plan_laser_mix(
    step: LaserMix, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Replace every second band of pitch, counted from the top, with that of another scan."""

    def select_points(base: Scene, partner: Scene) -> list[Array]:
        band_count = step.bands[int(rng.integers(len(step.bands)))]
        boundaries = np.radians(np.linspace(step.high, step.low, band_count + 1)[1:-1])
        is_removed, is_added = (
            mark_odd_bands(scan.points, scan.sensor, context.up_axis, boundaries)
            for scan in (base, partner)
        )
        return [np.flatnonzero(~is_removed), np.flatnonzero(is_added)]

    return plan_scenes(context, row_indices, rng, select_points, context.get_sensors)
