"""`warm_up` loads every kernel specialization that a request can need.

The check runs this file as a script, because other tests load kernels into the pytest process.
"""

import sys
from dataclasses import fields
from itertools import product
from typing import Literal, get_args, get_origin

import numpy as np
from numba.extending import is_jitted

from pointmix_proto import limits
from pointmix_proto.batch import Clouds, Layout, MixRequest, MixSettings
from pointmix_proto.steps import PolarMix
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.kernels.assignment import MAX_AUCTION_POINTS
from pointmix_runtime.mixing.registry import METHODS, TRANSFORMS
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.warm_up import warm_up
from tests.support import ROOT, run_command


def test_no_request_loads_a_kernel_specialization_after_warm_up():
    process = run_command(sys.executable, "-m", "tests.runtime.test_warm_up", cwd=ROOT)
    assert process.stdout == "", "add `warm_up_options` to the registration of these steps"


def test_warm_up_skips_a_variant_that_exceeds_a_cost_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MATCHING_CELLS", 1)
    pipeline = Pipeline(Bundle.open())
    warm_up(pipeline)
    pipeline.close()


def get_loaded_specializations():
    """Return the (kernel name, argument types) of every specialization in this process."""
    return {
        (f"{value.__module__}.{value.__name__}", signature)
        for name, module in list(sys.modules.items())
        if name.startswith("pointmix_runtime.")
        for value in vars(module).values()
        if is_jitted(value)
        for signature in value.signatures
    }


def generate_variants(step_class):
    """Yield a step for every combination of the class's `Literal` and `bool` options."""
    choices = {}
    for field in fields(step_class):
        if field.type is bool:
            choices[field.name] = (False, True)
        elif get_origin(field.type) is Literal:
            choices[field.name] = get_args(field.type)
    for values in product(*choices.values()):
        yield step_class(prob=1, **dict(zip(choices, values, strict=True)))


def generate_requests(recipe):
    """Yield requests that differ in dtype, channels, sizes, donors, `num_points` and defects."""
    rng = np.random.default_rng(0)
    cases = [
        # Cloud sizes, channel count, donor count, num_points.
        ([60, 60], 3, 0, None),
        ([1, 20, MAX_AUCTION_POINTS + 1], 6, 0, None),
        ([90, 40], 6, 1, None),
        ([90, 40], 3, 0, 50),
        ([60], 3, 0, 50),
        ([60, 60], 3, 0, 90),
    ]
    for dtype, case in product((np.float32, np.float64), cases):
        sizes, channel_count, donor_count, num_points = case
        if num_points and MixSettings(recipe, num_classes=1).outputs_patches:
            num_points = None  # the two options exclude each other
        points = rng.random((sum(sizes), channel_count), dtype)
        if sizes[0] == 90:  # an outlier, a repeated point, and padding inside and at the end
            points[0], points[1:20], points[30:50], points[-5:] = 50, points[20], 0, 0
        clouds = Clouds.from_arrays(points, np.array(sizes))
        layout = Layout(normals=(3, 4, 5) if channel_count == 6 else ())
        settings = MixSettings(recipe, num_classes=1, layout=layout, num_points=num_points)
        point_labels = rng.integers(-1, 3, len(points), np.int32 if donor_count else np.int64)
        labels = np.zeros(len(sizes), np.int32)
        yield MixRequest(clouds, labels, settings, 0, donor_count, None, point_labels, point_labels)


def print_specializations_loaded_after_warm_up():
    pipeline = Pipeline(Bundle.open())
    warm_up(pipeline)
    loaded = get_loaded_specializations()
    assert loaded
    transforms = [step for step_class in TRANSFORMS for step in generate_variants(step_class)]
    recipes = [(step,) for step in transforms]
    for step_class in METHODS:
        variants = list(generate_variants(step_class))
        if step_class is PolarMix:
            variants.append(PolarMix(instance_classes=(1, 2)))
        recipes += [(step, *transforms) for step in variants]
        # The last variant differs from the default in every option.
        recipes += [(*transforms, step) for step in (step_class(prob=1), variants[-1])]
    for recipe in recipes:
        for request in generate_requests(recipe):
            pipeline.mix(request)
            if len(recipe) == 1:
                pipeline.analyze(request.clouds)
        for name, signature in get_loaded_specializations() - loaded:
            print(recipe[0], recipe[-1], name, signature)
            loaded.add((name, signature))
    pipeline.close()


if __name__ == "__main__":
    print_specializations_loaded_after_warm_up()
