"""Comparing a standalone graph or plan with `Mixer.analyze`, whose geometry is the kernels'."""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.batch import Clouds
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.engines.base import DEFAULT_OPTIONS, concatenate_tensors
from pointmix_runtime.network_spec import ROLES, Role, Tensors
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.shapes import generate_shapes

from ..standalone_networks import INPUT_NAME
from .parity import (
    MIN_FP32_EQUAL_DIVISIONS,
    REDUCED_PRECISION_TOLERANCE,
    ParityResult,
    compare_outputs,
)

# Rounding decides a near tie, which can change all later centers of one cloud. A fault in one of
# the batches changes at least twice this fraction.
_MAX_CHANGED_PATCH_FRACTION = 0.1
_CLOUDS_PER_BATCH = 4
_POINT_COUNT_SCALES = (0.4, 2.1)


class StandaloneParityCheck:
    """The results of `Mixer.analyze` with a bundle, on batches of generated shapes.

    Attributes:
        batches: (B, N, 3) float32 clouds: irregular ones, then regular ones of several sizes.
    """

    def __init__(self, bundle: Bundle, max_point_count: int) -> None:
        self._bundle = bundle
        configs = [bundle.get_network(role).view for role in ROLES]
        point_count = max(config.points for config in configs)
        scaled_counts = [min(int(point_count * x), max_point_count) for x in _POINT_COUNT_SCALES]
        self.batches = [
            _generate_irregular_clouds(point_count),
            *(
                generate_shapes(_CLOUDS_PER_BATCH, size, seed=size)[0]
                for size in (point_count, *scaled_counts)
            ),
        ]
        if all(config.normalization == "unit_sphere" for config in configs):
            self.batches[0] *= 1000
            self.batches[-1] += 100
        with closing(Pipeline(bundle, engine="onnxruntime", device="cpu")) as pipeline:
            self._expected = [_analyze_batch(pipeline, points) for points in self.batches]

    def check_runner(self, role: Role, run: Callable[[Tensors], Tensors], name: str) -> str:
        """Return the line to report about the graph or plan `name`, which `run` executes.

        `run` receives at most as many clouds at once as a plan accepts.

        Raises:
            BundleError: The error exceeds the tolerance.
        """
        chunk_size = DEFAULT_OPTIONS.get_max_batch_size(self._bundle.get_network(role).view)
        actual = [
            concatenate_tensors(
                [
                    run({INPUT_NAME: points[start : start + chunk_size]})
                    for start in range(0, len(points), chunk_size)
                ]
            )
            for points in self.batches
        ]
        reduced_precision = self._bundle.get_network(role).precision != "fp32"
        result = _COMPARISONS[role](self._expected, actual, reduced_precision)
        return result.check_tolerance(role, name, "Mixer.analyze")


def _generate_irregular_clouds(point_count: int) -> Array:
    """Return four off-center clouds: a plain one, and ones with outliers, duplicates or padding."""
    points = generate_shapes(_CLOUDS_PER_BATCH, point_count)[0] + np.float32(0.25)
    edited_count = point_count // 8
    points[1, :2] += np.eye(2, 3) * [[5], [50]]
    points[2, :edited_count] = points[2, -edited_count:]
    points[3, -edited_count:] = 0
    return points


def _analyze_batch(pipeline: Pipeline, points: Array) -> Tensors:
    sizes = np.full(len(points), points.shape[1])
    response = pipeline.analyze(Clouds(points.reshape(-1, 3), sizes, compute_offsets(sizes)))
    return vars(response) | {"divisions": response.divisions.reshape(points.shape[:2])}


def _compare_patches(
    expected: Sequence[Tensors], actual: Sequence[Tensors], reduced_precision: bool
) -> ParityResult:
    """Compare the patches, and the scores of the clouds in which no patch differs."""
    expected_outputs, actual_outputs = (
        {name: np.concatenate([batch[name] for batch in batches]) for name in actual[0]}
        for batches in (expected, actual)
    )
    is_equal = (expected_outputs["centers"] == actual_outputs["centers"]) & (
        np.sort(expected_outputs["patches"]) == np.sort(actual_outputs["patches"])
    ).all(2)
    error_ratio = (1 - is_equal.mean()) / _MAX_CHANGED_PATCH_FRACTION
    summary = (
        f"{is_equal.mean():.2%} of patches equal (at least {1 - _MAX_CHANGED_PATCH_FRACTION:.0%})"
    )
    equal_clouds = is_equal.all(1)
    if not equal_clouds.any():
        return ParityResult(np.inf, f"{summary}, but every cloud has a different patch")
    scores = compare_outputs(
        {"scores": expected_outputs["scores"][equal_clouds]},
        {"scores": actual_outputs["scores"][equal_clouds]},
        reduced_precision,
    )
    return ParityResult(np.max([error_ratio, scores.error_ratio]), f"{summary}, {scores.summary}")


def _compare_divisions(
    expected: Sequence[Tensors], actual: Sequence[Tensors], reduced_precision: bool
) -> ParityResult:
    expected_divisions, actual_divisions = (
        np.concatenate([batch["divisions"].ravel() for batch in batches])
        for batches in (expected, actual)
    )
    changed_fraction = float((expected_divisions != actual_divisions).mean())
    tolerance = REDUCED_PRECISION_TOLERANCE if reduced_precision else 1 - MIN_FP32_EQUAL_DIVISIONS
    summary = f"{1 - changed_fraction:.2%} of divisions equal (at least {1 - tolerance:.1%})"
    return ParityResult(changed_fraction / tolerance, summary)


_COMPARISONS = {"teacher": _compare_patches, "divider": _compare_divisions}
