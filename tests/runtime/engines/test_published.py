"""Published-size graphs and the benchmark's reference networks, against the conformance vectors."""

import numpy as np
import pytest
import torch

from benchmarks.published import LAYOUTS, build_network, generate_state
from benchmarks.references import build_reference
from pointmix_export.inference_module import InferenceModule
from pointmix_export.onnx_export.parity import compare_outputs
from pointmix_runtime.engines.base import slice_tensors
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.network_spec import NETWORK_SPECS, ROLES
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("role", ROLES)]


def load_conformance_vectors(role):
    """Return the named inputs, the expected named outputs, and the expected logits."""
    spec = NETWORK_SPECS[role]
    with np.load(ROOT / "tests/export/conformance" / f"{LAYOUTS[role]}.npz") as vectors:
        inputs = {name: vectors[name] for name in spec.inputs}
        return inputs, {name: vectors[name] for name in spec.outputs}, vectors["logits"]


def test_graphs_match_conformance_vectors(export_published_graphs, role):
    inputs, expected, _ = load_conformance_vectors(role)
    _, graph_paths = export_published_graphs(role)
    for precision in ("fp32", "fp16"):
        actual = OnnxRuntimeEngine(graph_paths[precision]).run(inputs)
        result = compare_outputs(expected, actual, reduced_precision=precision != "fp32")
        assert result.error_ratio <= 1, result.summary


@torch.no_grad()
def test_torch_half_precision_matches_conformance_vectors(role):
    inputs, expected, _ = load_conformance_vectors(role)
    module = InferenceModule(build_network(role).network)
    module.convert_to_half()
    outputs = module(**{name: torch.from_numpy(values[:2]) for name, values in inputs.items()})
    actual = {name: tensor.numpy() for name, tensor in outputs.items()}
    assert {values.dtype for values in actual.values()} == {np.dtype(np.float32)}
    result = compare_outputs(slice_tensors(expected, slice(2)), actual, reduced_precision=True)
    assert result.error_ratio <= 1, result.summary


def test_reference_networks_match_conformance_vectors(role):
    inputs, expected, expected_logits = load_conformance_vectors(role)
    network = build_reference(role, generate_state(role))
    logits, output = network(*map(torch.from_numpy, inputs.values()))
    [output_name] = expected
    assert compare_outputs(expected, {output_name: output.numpy()}).error_ratio <= 1
    np.testing.assert_allclose(logits, expected_logits, atol=2e-3, rtol=1e-3)
