"""Reducing a graph's precision, and checking that its error stays within the tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.analysis.inference import create_analysis, sample_network_input
from pointmix_runtime.bundle import Precision
from pointmix_runtime.engines.base import concatenate_tensors
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.network_spec import InputConfig, Tensors
from pointmix_runtime.shapes import generate_shapes

from ...trained_network import TrainedNetwork
from ..parity import ParityCheck, ParityResult
from .fp16 import convert_to_fp16
from .int8 import QuantizedLayer, calibrate_layers, convert_to_int8

MIN_CLOUD_COUNT = 16
MAX_CLOUD_COUNT = 256
_GENERATED_CLOUD_COUNT = 48
_SENSITIVITY_CLOUD_COUNT = 8
_TARGET_ERROR_RATIO = 0.6  # below 1, since other clouds may have larger errors than those checked


@dataclass(frozen=True)
class PrecisionConfig:
    """A precision, and the user's clouds: half to calibrate on, and half to validate on.

    Without `clouds`, generated shapes are used, which int8 does not allow.
    """

    precision: Precision = "fp32"
    clouds: Sequence[Array] | Array | None = None

    def __post_init__(self) -> None:
        if self.clouds is None and self.precision == "int8":
            raise InvalidInput("int8 is calibrated on your data: pass --calibration DATA")
        if self.clouds is not None and len(self.clouds) < MIN_CLOUD_COUNT:
            raise InvalidInput(
                f"--calibration needs at least {MIN_CLOUD_COUNT} clouds, got {len(self.clouds)}; "
                f"up to {MAX_CLOUD_COUNT} are used"
            )

    def split_samples(self, input_config: InputConfig) -> tuple[Array, Array]:
        """Return the calibration and the validation samples, each (B, input_config.points, 3)."""
        clouds = self.clouds
        if clouds is None:
            clouds, _ = generate_shapes(_GENERATED_CLOUD_COUNT, input_config.points)
        indices = np.random.default_rng(0).permutation(len(clouds))[:MAX_CLOUD_COUNT]
        samples = np.stack([sample_network_input(clouds[index], input_config) for index in indices])
        return samples[::2], samples[1::2]


def reduce_graph_precision(trained: TrainedNetwork, path: Path, config: PrecisionConfig) -> str:
    """Rewrite the fp32 graph at `path` in fp16 or int8, and return the line to report.

    Raises:
        BundleError: The error exceeds the tolerance. The file is unchanged.
    """
    model = onnx.load(path)
    calibration_samples, validation_samples = config.split_samples(trained.input_config)
    parity_check = ParityCheck(trained, validation_samples)
    if config.precision == "fp16":
        emulation = _create_engine(convert_to_fp16(model, emulate=True))
        result = parity_check.compare_engine(emulation, reduced_precision=True)
        if config.clouds is None:
            summary = f"{result.summary}, generated; --calibration checks on yours"
            result = replace(result, summary=summary)
        model = convert_to_fp16(model)
    else:
        analysis = create_analysis(trained.role, trained.input_config)
        batches = [analysis.prepare_inputs(sample[None]) for sample in calibration_samples]
        model, result = _quantize_model(model, batches, parity_check)
    report_line = result.check_tolerance(trained.role, f"{config.precision} graph")
    onnx.save(model, path)
    return report_line


def _quantize_model(
    model: ModelProto, batches: list[Tensors], parity_check: ParityCheck
) -> tuple[ModelProto, ParityResult]:
    """Return the int8 model, calibrated on `batches` of one cloud each, and its parity result.

    While the error is above the target, the most sensitive layers return to fp32, up to half.
    """
    layers = calibrate_layers(model, batches)
    fp32_count = 0
    while True:
        int8_model = convert_to_int8(model, layers[fp32_count:])
        result = parity_check.compare_engine(_create_engine(int8_model), reduced_precision=True)
        next_fp32_count = fp32_count + max(fp32_count // 2, 1)
        if result.error_ratio <= _TARGET_ERROR_RATIO or 2 * next_fp32_count > len(layers):
            break
        if fp32_count == 0:
            layers = _sort_by_sensitivity(model, layers, batches[:_SENSITIVITY_CLOUD_COUNT])
        fp32_count = next_fp32_count
    summary = f"{result.summary}; {len(layers) - fp32_count} of {len(layers)} layers in int8"
    return int8_model, replace(result, summary=summary)


def _sort_by_sensitivity(
    model: ModelProto, layers: list[QuantizedLayer], batches: list[Tensors]
) -> list[QuantizedLayer]:
    """Return `layers` by decreasing squared error of the outputs when only that layer is int8."""

    def compute_outputs(int8_layers: list[QuantizedLayer]) -> Tensors:
        engine = _create_engine(convert_to_int8(model, int8_layers))
        return concatenate_tensors([engine.run(inputs) for inputs in batches])

    expected = compute_outputs([])

    def compute_squared_error(layer: QuantizedLayer) -> float:
        actual = compute_outputs([layer])
        return sum(float(np.square(actual[name] - expected[name]).sum()) for name in expected)

    return sorted(layers, key=compute_squared_error, reverse=True)


def _create_engine(model: ModelProto) -> OnnxRuntimeEngine:
    return OnnxRuntimeEngine(model.SerializeToString())
