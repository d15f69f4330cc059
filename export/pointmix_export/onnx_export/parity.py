"""Comparing the outputs of a graph or an engine with those of the torch network."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from pointmix_proto.arrays import Array
from pointmix_proto.errors import BundleError
from pointmix_runtime.analysis.inference import create_analysis
from pointmix_runtime.engines.base import (
    Engine,
    concatenate_tensors,
    get_batch_size,
    slice_tensors,
)
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.network_spec import InputConfig, Role, Tensors
from pointmix_runtime.shapes import generate_shapes

from ..inference_module import InferenceModule
from ..trained_network import TrainedNetwork

FP32_TOLERANCE = 1e-4  # of an absolute error
MIN_FP32_EQUAL_DIVISIONS = 0.995  # a fraction of the points
# Of a mix's label weights, of the fraction of points that change division, and of other outputs.
REDUCED_PRECISION_TOLERANCE = 0.02

_MIXES_PER_CLOUD = 16
_ENGINE_BATCH_SIZES = (1, 2, 5)
_GRAPH_CASES = ((1, 1.0), (3, 1.0), (2, 0.75), (1, 1.25))  # (cloud count, scale of dynamic axes)

# One output of several clouds: a batch, or one array for each cloud if their sizes differ.
type CloudOutputs = Array | Sequence[Array]


@dataclass(frozen=True)
class ParityResult:
    """The result of a comparison.

    Attributes:
        error_ratio: The error divided by its tolerance. The comparison passes if it is at most 1.
        summary: One line with the error and the tolerance.
    """

    error_ratio: float
    summary: str

    def check_tolerance(self, role: Role, artifact_name: str, reference: str = "torch") -> str:
        """Return the line to report, or raise `BundleError` if the error exceeds the tolerance."""
        if not self.error_ratio <= 1:  # NaN fails too
            raise BundleError(
                f"the {role}'s {artifact_name} disagrees with {reference}: {self.summary}"
            )
        return f"{role}: {artifact_name} against {reference}: {self.summary}"


class ParityCheck:
    """Torch's fp32 outputs for (B, input_config.points, 3) samples, to compare engines with.

    Attributes:
        inputs: The network's named inputs for the samples.
    """

    def __init__(self, trained: TrainedNetwork, samples: Array) -> None:
        self.inputs = create_analysis(trained.role, trained.input_config).prepare_inputs(samples)
        self._expected = self._run_in_batches(partial(_run_torch, trained))

    def compare_engine(self, engine: Engine, *, reduced_precision: bool) -> ParityResult:
        actual = self._run_in_batches(engine.run)
        return compare_outputs(self._expected, actual, reduced_precision=reduced_precision)

    def _run_in_batches(self, run_batch: Callable[[Tensors], Tensors]) -> Tensors:
        """Return the outputs for all of `inputs`, computed in batches of several sizes."""
        batch_sizes = cycle(_ENGINE_BATCH_SIZES)
        outputs, start = [], 0
        while start < get_batch_size(self.inputs):
            stop = start + next(batch_sizes)
            outputs.append(run_batch(slice_tensors(self.inputs, slice(start, stop))))
            start = stop
        return concatenate_tensors(outputs)


def check_graph_parity(trained: TrainedNetwork, graph_path: Path) -> str:
    """Run the fp32 graph and torch at several input sizes, and return the line to report.

    Raises:
        BundleError: The error exceeds the tolerance.
    """
    engine = OnnxRuntimeEngine(graph_path)
    expected: defaultdict[str, list[Array]] = defaultdict(list)
    actual: defaultdict[str, list[Array]] = defaultdict(list)
    for cloud_count, scale in _GRAPH_CASES:
        config = _scale_input_config(trained, scale)
        samples, _ = generate_shapes(cloud_count, config.points, seed=cloud_count)
        inputs = create_analysis(trained.role, config).prepare_inputs(samples)
        graph_outputs = engine.run(inputs)
        for name, torch_output in _run_torch(trained, inputs).items():
            expected[name].extend(torch_output)
            actual[name].extend(graph_outputs[name])
    return compare_outputs(expected, actual).check_tolerance(trained.role, "ONNX graph")


def _scale_input_config(trained: TrainedNetwork, scale: float) -> InputConfig:
    """Return the config with its point count and dynamic axes scaled, within their lower bounds."""
    config = trained.input_config
    input_axes = trained.network.spec.inputs.values()
    names = {"points", *(axis for axes in input_axes for axis in axes if isinstance(axis, str))}
    field_schemas = config.model_json_schema()["properties"]
    sizes = {
        name: max(round(getattr(config, name) * scale), field_schemas[name].get("minimum", 1))
        for name in names
    }
    return config.model_copy(update=sizes)


def _run_torch(trained: TrainedNetwork, inputs: Tensors) -> Tensors:
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    with torch.no_grad():
        outputs = InferenceModule(trained.network)(**tensors)
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def compare_outputs(
    expected: Mapping[str, CloudOutputs],
    actual: Mapping[str, CloudOutputs],
    reduced_precision: bool = False,
) -> ParityResult:
    """Compare each output in `expected`, and return the largest error ratio and all summaries.

    With `reduced_precision`, the tolerances are wider, and the scores and the division map are
    compared by their effect on a mix: its label weights, and its divisions.
    """
    results = []
    for name in expected:
        compare = _COMPARISONS.get(name) or partial(_compare_absolute_error, name)
        results.append(compare(expected[name], actual[name], reduced_precision))
    summary = ", ".join(result.summary for result in results)
    if reduced_precision:
        summary += f" on {len(next(iter(expected.values())))} clouds"
    error_ratio = np.max([result.error_ratio for result in results])  # unlike `max`, keeps NaN
    return ParityResult(float(error_ratio), summary)


def _compare_absolute_error(
    name: str, expected: CloudOutputs, actual: CloudOutputs, reduced_precision: bool
) -> ParityResult:
    """Compare the largest absolute error. This is the default for an output."""
    tolerance = REDUCED_PRECISION_TOLERANCE if reduced_precision else FP32_TOLERANCE
    cloud_errors = [
        np.abs(expected_values - actual_values).max()
        for expected_values, actual_values in zip(expected, actual, strict=True)
    ]
    error = float(np.max(cloud_errors))
    summary = f"largest {name} error {error:.1e} (at most {tolerance:.0e})"
    return ParityResult(error / tolerance, summary)


def _compare_scores(
    expected: CloudOutputs, actual: CloudOutputs, reduced_precision: bool
) -> ParityResult:
    if not reduced_precision:
        return _compare_absolute_error("score", expected, actual, reduced_precision)
    expected_weights = _compute_label_weights(np.asarray(expected))
    actual_weights = _compute_label_weights(np.asarray(actual))
    error = float(np.abs(expected_weights - actual_weights).max())
    summary = f"label weights within {error:.4f} (at most {REDUCED_PRECISION_TOLERANCE})"
    return ParityResult(error / REDUCED_PRECISION_TOLERANCE, summary)


def _compute_label_weights(scores: Array) -> Array:
    """Return (_MIXES_PER_CLOUD, B) label weights (PointPatchMix Eq. 10) for (B, G) scores.

    Each is the weight of a cloud in a fixed random mix with the previous cloud.
    """
    rng = np.random.default_rng(0)
    draws = rng.random((_MIXES_PER_CLOUD, *scores.shape))
    keep_mask = draws < rng.beta(1.5, 1.5, (_MIXES_PER_CLOUD, len(scores), 1))
    base_scores = (scores * keep_mask).sum(2)
    partner_scores = (np.roll(scores, 1, 0) * ~keep_mask).sum(2)
    weights: Array = base_scores / np.maximum(base_scores + partner_scores, 1e-30)
    return weights


def _compare_log_maps(
    expected: CloudOutputs, actual: CloudOutputs, reduced_precision: bool
) -> ParityResult:
    expected_map = np.concatenate(expected, axis=1)  # (R, the points of all clouds)
    actual_map = np.concatenate(actual, axis=1)
    is_changed = (expected_map.argmax(0) != actual_map.argmax(0)) | ~np.isfinite(actual_map).all(0)
    changed_fraction = float(is_changed.mean())
    divisions_summary = f"{1 - changed_fraction:.2%} of divisions equal"
    if reduced_precision:
        return ParityResult(
            changed_fraction / REDUCED_PRECISION_TOLERANCE,
            f"{divisions_summary} (at least {1 - REDUCED_PRECISION_TOLERANCE:.0%})",
        )
    # A near tie between neighbors gives single points a large error, so the median is compared.
    median_error = float(np.median(np.abs(expected_map - actual_map)))
    return ParityResult(
        np.max([median_error / FP32_TOLERANCE, changed_fraction / (1 - MIN_FP32_EQUAL_DIVISIONS)]),
        f"median map error {median_error:.1e} (at most {FP32_TOLERANCE:.0e}), "
        f"{divisions_summary} (at least {MIN_FP32_EQUAL_DIVISIONS:.1%})",
    )


# By output name. Other outputs use `_compare_absolute_error`.
_COMPARISONS: dict[str, Callable[[CloudOutputs, CloudOutputs, bool], ParityResult]] = {
    "scores": _compare_scores,
    "log_map": _compare_log_maps,
}
