"""Conversion to fp16: casts around the large matrix products and the operators between them."""

from copy import deepcopy

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .nodes import find_reducible_matmuls, replace_nodes

# These run in fp16 if their operands are fp16, which saves two casts.
_PASS_THROUGH_OPERATORS = {
    "Add",
    "Gelu",
    "LeakyRelu",
    "ReduceMax",
    "Relu",
    "Reshape",
    "Transpose",
    "Unsqueeze",
}


def convert_to_fp16(model: ModelProto, *, emulate: bool = False) -> ModelProto:
    """Return a copy of the fp32 `model` that computes mostly in fp16.

    ONNX Runtime's CPU provider runs such a graph in fp32, which hides its error. With `emulate`,
    the copy computes in fp32 itself, and rounds each operand and result as a GPU would.
    """
    model = deepcopy(model)
    graph = model.graph
    matmul_outputs = {node.output[0] for node in find_reducible_matmuls(graph)}
    graph_outputs = {value.name for value in graph.output}
    weights = {
        tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT
    }
    nodes: list[NodeProto] = []
    fp16_values: set[str] = set()  # the values that are computed in fp16
    cast_values: set[str] = set()

    def cast_value(name: str, to_fp16: bool) -> str:
        """Return the name of the value in the requested precision, converting it at most once."""
        if (name in fp16_values) == to_fp16:
            return name
        cast_name = f"{name}_fp{16 if to_fp16 else 32}"
        if cast_name in cast_values:
            return cast_name
        if name in weights:
            values = numpy_helper.to_array(weights[name]).astype(np.float16)
            graph.initializer.append(numpy_helper.from_array(values, cast_name))
        else:
            data_type = TensorProto.FLOAT16 if to_fp16 else TensorProto.FLOAT
            nodes.append(helper.make_node("Cast", [name], [cast_name], to=data_type))
        cast_values.add(cast_name)
        return cast_name

    def should_run_in_fp16(node: NodeProto, operand_count: int) -> bool:
        if node.output[0] in graph_outputs:
            return False
        if node.op_type in _PASS_THROUGH_OPERATORS:
            activations = [name for name in node.input[:operand_count] if name not in weights]
            return bool(activations) and fp16_values.issuperset(activations)
        return node.output[0] in matmul_outputs

    for node in map(deepcopy, graph.node):
        # In a node that can run in fp16, any further inputs are shapes or axes.
        operand_count = 2 if node.op_type in ("Add", "MatMul") else 1
        is_fp16 = should_run_in_fp16(node, operand_count)
        for index, name in enumerate(node.input):
            node.input[index] = cast_value(name, to_fp16=is_fp16 and index < operand_count)
        if is_fp16:
            fp16_values.update(node.output)
        nodes.extend(_emulate_fp16(node, operand_count) if is_fp16 and emulate else [node])
    replace_nodes(graph, nodes)
    return model


def _emulate_fp16(node: NodeProto, operand_count: int) -> list[NodeProto]:
    """Change `node` to run in fp32, and return it between casts from and to fp16."""
    output_name = node.output[0]
    operand_names = [f"{output_name}_operand{index}" for index in range(operand_count)]
    input_casts = [
        helper.make_node("Cast", [input_name], [operand_name], to=TensorProto.FLOAT)
        for input_name, operand_name in zip(node.input, operand_names, strict=False)
    ]
    node.input[:operand_count] = operand_names
    node.output[0] = f"{output_name}_exact"
    output_cast = helper.make_node("Cast", node.output, [output_name], to=TensorProto.FLOAT16)
    return [*input_casts, node, output_cast]
