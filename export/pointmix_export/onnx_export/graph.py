"""Exporting a network as an ONNX graph with dynamic axes and no plugins."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from onnxscript import optimizer
from torch import Tensor, nn
from torch.export import Dim

from pointmix_runtime.network_spec import NetworkSpec

from ..networks.base import Network
from ..trained_network import TrainedNetwork

OPSET_VERSION = 20  # later ones fuse attention into an operator that TensorRT cannot build in fp32
EXAMPLE_BATCH_SIZE = 2  # the exporter treats an axis of size 1 as fixed


class _PositionalModule(nn.Module):
    """A network whose inputs and outputs are tuples in the order of its spec, as in the graph."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spec = self.network.spec
        outputs = self.network.compute_outputs(**dict(zip(spec.inputs, inputs, strict=True)))
        return tuple(outputs[name] for name in spec.outputs)


def write_onnx_graph(trained: TrainedNetwork, path: Path) -> None:
    """Write the fp32 graph, with the inputs, outputs and dynamic axes of the network's spec."""
    spec = trained.network.spec
    inputs = dict(zip(spec.inputs, _create_example_inputs(spec), strict=True))
    module = _PositionalModule(trained.network)
    program = export_module(module, inputs, _get_dynamic_axes(spec), spec.outputs)
    program.save(path, external_data=False)


def export_module(
    module: nn.Module,
    example_inputs: Mapping[str, Tensor],
    dynamic_axes: Sequence[Mapping[int, str]],
    output_names: Iterable[str],
) -> torch.onnx.ONNXProgram:
    """Export a module with the signature `forward(*inputs)`, and fold its constants.

    `dynamic_axes` has, for each input, the names of its dynamic axes by axis index.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            tuple(example_inputs.values()),
            input_names=list(example_inputs),
            output_names=list(output_names),
            dynamic_shapes=(tuple(dict.fromkeys(axes, Dim.DYNAMIC) for axes in dynamic_axes),),
            opset_version=OPSET_VERSION,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    input_shapes: list[Any] = [value.shape for value in program.model.graph.inputs]
    for shape, axes in zip(input_shapes, dynamic_axes, strict=True):
        program.rename_axes({shape[index]: name for index, name in axes.items()})
    # Fold every value that depends only on weights into a constant, whatever its size.
    optimizer.optimize(program.model, input_size_limit=2**31, output_size_limit=2**31)
    for graph in program.model.graphs():
        for item in (graph, *graph, *graph.inputs, *graph.outputs, *graph.initializers.values()):
            item.metadata_props.clear()  # the exporter's stack traces, which contain local paths
    return program


def _get_dynamic_axes(spec: NetworkSpec) -> list[dict[int, str]]:
    """Return, for each input, the names of its dynamic axes by axis index."""
    return [
        {index: axis for index, axis in enumerate(("batch", *axes)) if isinstance(axis, str)}
        for axes in spec.inputs.values()
    ]


def _create_example_inputs(spec: NetworkSpec) -> tuple[Tensor, ...]:
    """Return inputs to trace, at the default sizes: a network's config may set an axis to 1."""
    shapes = spec.get_input_shapes(spec.config_class()).values()
    return tuple(torch.zeros(EXAMPLE_BATCH_SIZE, *shape, dtype=torch.float32) for shape in shapes)
