"""Standalone graphs: a bundle's graph, in any precision, inside its geometry in fp32."""

import json
from typing import Any

import onnx
import torch
from onnx import GraphProto, ModelProto, helper
from torch import Tensor, nn

from pointmix_proto import __version__
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.network_spec import NETWORK_SPECS, InputConfig, Role

from ..networks.base import TorchTensors
from ..standalone_networks import INPUT_NAME, POINT_AXIS, STANDALONE_CLASSES
from .graph import EXAMPLE_BATCH_SIZE, export_module

_EXAMPLE_POINT_COUNT = 2500
_PLACEHOLDER_DOMAIN = "pointmix"
_NETWORK_PREFIX = "network/"


class _GeometryModule(nn.Module):
    """A standalone network in which one placeholder node represents the dense network."""

    def __init__(self, role: Role, config: InputConfig) -> None:
        super().__init__()
        self.spec = NETWORK_SPECS[role]
        self.standalone = STANDALONE_CLASSES[role](self._emit_placeholder, config)
        self.eval()

    def _emit_placeholder(self, **inputs: Tensor) -> TorchTensors:
        tensors = [inputs[name] for name in self.spec.inputs]
        shapes = self.spec.get_output_shapes(self.standalone.config)
        outputs = torch.onnx.ops.symbolic_multi_out(
            f"{_PLACEHOLDER_DOMAIN}::Network",
            tensors,
            dtypes=[torch.float32] * len(shapes),
            shapes=[(tensors[0].shape[0], *shape) for shape in shapes.values()],
            version=1,
        )
        return dict(zip(shapes, outputs, strict=True))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.standalone(*inputs).values())


def build_standalone_graph(bundle: Bundle, role: Role) -> ModelProto:
    """Return the graph from raw points to the outputs of `role`, with its metadata."""
    model = onnx.load_from_string(_export_geometry(role, bundle.get_network(role).view))
    _replace_placeholder(model, onnx.load_from_string(bundle.read_graph(role)).graph)
    helper.set_model_props(
        model,
        {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in get_metadata(bundle, role).items()
        },
    )
    onnx.checker.check_model(model)
    return model


def get_metadata(bundle: Bundle, role: Role) -> dict[str, Any]:
    """Return the version, origin, precision and sizes of a standalone graph."""
    manifest = bundle.get_network(role)
    return {
        "pointmix_version": __version__,
        "role": role,
        "origin": manifest.origin,
        "precision": manifest.precision,
        **manifest.view.model_dump(),
        "architecture": manifest.architecture,
        "weights_sha256": manifest.weights_sha256,
    }


def _export_geometry(role: Role, config: InputConfig) -> bytes:
    """Return the serialized graph of `_GeometryModule`."""
    program = export_module(
        _GeometryModule(role, config),
        {INPUT_NAME: torch.zeros(EXAMPLE_BATCH_SIZE, _EXAMPLE_POINT_COUNT, 3)},
        [{0: "batch", 1: POINT_AXIS}],
        STANDALONE_CLASSES[role].outputs,
    )
    return program.model_proto.SerializeToString()


def _replace_placeholder(model: ModelProto, network: GraphProto) -> None:
    """Replace the placeholder node of `model` with the nodes and weights of `network`."""
    network = onnx.compose.add_prefix_graph(network, _NETWORK_PREFIX)
    nodes = []
    for node in model.graph.node:
        if node.domain != _PLACEHOLDER_DOMAIN:
            nodes.append(node)
            continue
        for name, value in zip(node.input, network.input, strict=True):
            nodes.append(helper.make_node("Identity", [name], [value.name]))
        nodes.extend(network.node)
        for value, name in zip(network.output, node.output, strict=True):
            nodes.append(helper.make_node("Identity", [value.name], [name]))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(network.initializer)
    [standard_opset] = (opset for opset in model.opset_import if not opset.domain)
    model.ClearField("opset_import")
    model.opset_import.append(standard_opset)
