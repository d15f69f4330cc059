"""Conversion to static int8: quantize-dequantize pairs with scales fixed by calibration.

They are symmetric, with a scale for each tensor of activations and each column of weights, which
is the form that both TensorRT and ONNX Runtime turn into integer products.
"""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pointmix_proto.arrays import Array
from pointmix_runtime.engines.onnxruntime import open_session
from pointmix_runtime.network_spec import Tensors

from .nodes import find_reducible_matmuls, replace_nodes

_MAX_QUANTIZED_ACTIVATION = 127
# Without VNNI, x86 adds two products of an unsigned byte and a weight in 16 bits, which larger
# weights overflow. ONNX Runtime's option against that halves the speed even where there is VNNI.
_MAX_QUANTIZED_WEIGHT = 64
_GRAM_ROW_COUNT = 256  # about this many rows of each batch enter a Gram matrix


@dataclass(frozen=True)
class QuantizedLayer:
    """The int8 parameters of one MatMul of activations and weights."""

    output_name: str
    activation_scale: float
    weights: Array  # (in_features, out_features) int8
    weight_scales: Array  # (out_features,) float32


class _ActivationStatistics:
    """The largest magnitude and the Gram matrix (summed outer products) of a layer's input."""

    def __init__(self) -> None:
        self.max_magnitude = 0.0
        self.gram_matrix: Array = np.zeros(())

    def add_rows(self, rows: Array) -> None:
        self.max_magnitude = max(self.max_magnitude, float(np.abs(rows).max()))
        # An odd stride avoids sampling the same point index of every patch.
        stride = (len(rows) // _GRAM_ROW_COUNT) | 1
        sampled_rows = rows[::stride]
        self.gram_matrix = self.gram_matrix + sampled_rows.T @ sampled_rows


def calibrate_layers(model: ModelProto, batches: Iterable[Tensors]) -> list[QuantizedLayer]:
    """Quantize every layer that can run in int8, calibrated on `batches` of named inputs."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [node for node in find_reducible_matmuls(model.graph) if node.input[1] in weights]
    activation_names = sorted({node.input[0] for node in nodes})
    if not activation_names:
        return []
    instrumented_model = deepcopy(model)
    output_names = {value.name for value in model.graph.output}
    instrumented_model.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in activation_names
        if name not in output_names
    )
    session = open_session(instrumented_model.SerializeToString())
    statistics = {name: _ActivationStatistics() for name in activation_names}
    for inputs in batches:
        activations = session.run(activation_names, dict(inputs))
        for name, values in zip(activation_names, activations, strict=True):
            statistics[name].add_rows(values.reshape(-1, values.shape[-1]))
    return [
        _quantize_layer(
            node.output[0], numpy_helper.to_array(weights[node.input[1]]), statistics[node.input[0]]
        )
        for node in nodes
    ]


def _quantize_layer(
    output_name: str, weights: Array, statistics: _ActivationStatistics
) -> QuantizedLayer:
    activation_scale = (statistics.max_magnitude or 1.0) / _MAX_QUANTIZED_ACTIVATION
    column_maxima = np.abs(weights).max(0)
    column_maxima = np.where(column_maxima > 0, column_maxima, 1)
    weight_scales = (column_maxima / _MAX_QUANTIZED_WEIGHT).astype(np.float32)
    quantized_weights = _round_weights(weights / weight_scales, statistics.gram_matrix)
    return QuantizedLayer(output_name, activation_scale, quantized_weights, weight_scales)


def _round_weights(weights: Array, gram_matrix: Array) -> Array:
    """Return int8 weights, rounded row by row so that later rows compensate for earlier errors.

    This is GPTQ's update (Frantar et al., ICLR 2023), on inputs with this `gram_matrix`.
    """
    damping = (0.01 * gram_matrix.diagonal().mean() or 1.0) * np.eye(len(gram_matrix))
    cholesky = np.linalg.cholesky(np.linalg.inv(gram_matrix + damping)).astype(np.float32)
    errors = np.zeros_like(weights)
    rounded = np.zeros(weights.shape, np.int8)
    for row in range(len(weights)):
        target = weights[row] - cholesky[row, :row] @ errors[:row]
        rounded[row] = np.clip(np.rint(target), -_MAX_QUANTIZED_WEIGHT, _MAX_QUANTIZED_WEIGHT)
        errors[row] = (target - rounded[row]) / cholesky[row, row]
    return rounded


def convert_to_int8(model: ModelProto, layers: Collection[QuantizedLayer]) -> ModelProto:
    """Return a copy of the fp32 `model` in which `layers` run in int8."""
    model = deepcopy(model)
    layers_by_output = {layer.output_name: layer for layer in layers}
    nodes: list[NodeProto] = []

    def add_initializers(prefix: str, **arrays: Array) -> list[str]:
        names = [f"{prefix}_{suffix}" for suffix in arrays]
        model.graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), names))
        return names

    for node in map(deepcopy, model.graph.node):
        if layer := layers_by_output.get(node.output[0]):
            input_name = f"{layer.output_name}_input"
            weights_name = f"{layer.output_name}_weights"
            # In the graph, a scale has the suffix "step" and a zero point the suffix "zero".
            input_parameters = add_initializers(
                input_name,
                step=np.array(layer.activation_scale, np.float32),
                zero=np.array(0, np.int8),
            )
            weight_parameters = add_initializers(
                weights_name,
                int8=layer.weights,
                step=layer.weight_scales,
                zero=np.zeros(len(layer.weight_scales), np.int8),
            )
            # Each MatMul has a separate pair: ONNX Runtime leaves a shared one in fp32.
            int8_name = f"{input_name}_int8"
            nodes += [
                helper.make_node("QuantizeLinear", [node.input[0], *input_parameters], [int8_name]),
                helper.make_node("DequantizeLinear", [int8_name, *input_parameters], [input_name]),
                helper.make_node("DequantizeLinear", weight_parameters, [weights_name], axis=1),
            ]
            node.input[:] = [input_name, weights_name]
        nodes.append(node)
    replace_nodes(model.graph, nodes)
    return model
