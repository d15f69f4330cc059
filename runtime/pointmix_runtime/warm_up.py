"""Loading, or on the first run compiling, every kernel specialization that a request can need."""

from contextlib import suppress

import numpy as np

from pointmix_proto.batch import Clouds, Layout, MixRequest, MixSettings
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe
from pointmix_proto.steps import Step

from .mixing.registry import METHODS, TRANSFORMS, WarmUpOptions
from .pipeline import Pipeline

_POINTS_PER_CLOUD = 100


def warm_up(pipeline: Pipeline) -> None:
    """Run every registered step, with its default and its warm-up options, on a small batch."""
    # The transforms follow every method, because their argument types depend on the method.
    transforms = tuple(
        step
        for step_class, registration in TRANSFORMS.items()
        for step in _create_steps(step_class, [{}, *registration.warm_up_options])
    )
    for dtype in (np.float32, np.float64):
        points = np.random.default_rng(0).random((2 * _POINTS_PER_CLOUD, 6)).astype(dtype)
        # The second cloud is a sparse partner with an outlier, a repeated point and padding.
        points[-70, :3], points[-69:-40], points[-40:-1] = 100, points[-1], 0
        clouds = Clouds.from_arrays(points, np.full(2, _POINTS_PER_CLOUD))
        # Unmixed rows are copied, or resampled if `num_points` is set.
        _run_recipe(pipeline, clouds, ())
        _run_recipe(pipeline, clouds, (), num_points=_POINTS_PER_CLOUD // 2)
        pipeline.analyze(clouds)
        for step_class, registration in METHODS.items():
            default_step, *variants = _create_steps(step_class, [{}, *registration.warm_up_options])
            _run_recipe(pipeline, clouds, (*transforms, default_step, *transforms))
            for step in variants:
                # With a large bundle, a variant can exceed a cost limit even for two clouds.
                # Requests for it are then rejected too, so its kernels are never needed.
                with suppress(InvalidInput):
                    _run_recipe(pipeline, clouds, (step, *transforms))


def _create_steps(step_class: type[Step], variants: WarmUpOptions) -> list[Step]:
    """Return one step for each mapping of options. Each applies to every cloud."""
    return [step_class(prob=1, **options) for options in variants]


def _run_recipe(
    pipeline: Pipeline, clouds: Clouds, recipe: Recipe, num_points: int | None = None
) -> None:
    layout = Layout(normals=(3, 4, 5))
    settings = MixSettings(recipe, num_classes=1, layout=layout, num_points=num_points)
    labels = np.zeros(len(clouds), np.int32)
    # No kernel takes both points and point labels, so two of the four pairs of dtypes suffice.
    zeros = np.zeros(len(clouds.points), f"i{clouds.points.itemsize}")
    pipeline.mix(MixRequest(clouds, labels, settings, 0, point_labels=zeros, instance_ids=zeros))
