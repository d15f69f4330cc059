"""One suite for all engines. The cases named `real` need a GPU, and are skipped without one."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

from pointmix_export import bundle_writer
from pointmix_export.checkpoints.load import load_network
from pointmix_export.networks.divider import Divider, DividerSizes
from pointmix_export.onnx_export.parity import ParityCheck
from pointmix_export.onnx_export.precision.reduce import PrecisionConfig
from pointmix_export.trained_network import TrainedNetwork
from pointmix_proto.errors import EngineError
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle
from pointmix_runtime.engines.base import EngineOptions, slice_tensors
from pointmix_runtime.engines.devices import CPU, CUDA
from pointmix_runtime.engines.onnxruntime import IoBindingEngine, open_session
from pointmix_runtime.engines.selection import EngineCandidate
from pointmix_runtime.network_spec import NETWORK_SPECS, ROLES, DividerInputConfig
from pointmix_runtime.shapes import generate_shapes

MAX_BATCH_SIZE = 4  # less than a parity check's largest batch, so that the engine splits it

CANDIDATES = {
    "onnxruntime-cpu": EngineCandidate("onnxruntime", CPU),
    "onnxruntime-iobinding-cpu": None,
    "torch-cpu": EngineCandidate("torch", CPU),
    "tensorrt-fake": EngineCandidate("tensorrt", CUDA),
    **{f"real-{x}": EngineCandidate(x, CUDA) for x in ("tensorrt", "onnxruntime", "torch")},
    "real-torch-graphs": EngineCandidate("torch", CUDA),
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.gpu] if name.startswith("real") else [])
        for name in CANDIDATES
    ]
)
def case_name(request):
    if request.param.endswith("fake"):
        request.getfixturevalue("fake_cuda_stack")
    if request.param.startswith("real"):
        try:
            CANDIDATES[request.param].check_available()
        except EngineError as error:
            pytest.skip(str(error))
    return request.param


@pytest.fixture
def make_engine(case_name, make_starter_bundle):
    def open_candidate(role, precision="fp32", bundle=None):
        bundle = bundle or make_starter_bundle(precision)
        if CANDIDATES[case_name] is None:
            return IoBindingEngine(open_session(bundle.get_graph_path(role)), CPU, MAX_BATCH_SIZE)
        options = EngineOptions(
            max_batch_size=MAX_BATCH_SIZE, exclusive_process="graphs" in case_name
        )
        return CANDIDATES[case_name].open(bundle, role, options)

    return open_candidate


@cache
def get_parity_check(role):
    return ParityCheck(load_network(STARTER_DIRECTORY, role), generate_shapes(8, seed=5)[0])


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("role", ROLES)
def test_outputs_match_torch(make_engine, case_name, role, precision):
    if "torch" in case_name and precision == "int8":
        with pytest.raises(EngineError, match="torch does not support int8"):
            make_engine(role, precision)
        return
    engine = make_engine(role, precision)
    result = get_parity_check(role).compare_engine(engine, reduced_precision=precision != "fp32")
    assert result.error_ratio <= 1, result.summary


@pytest.fixture(scope="module", params=["fp32", "fp16"])
def dgcnn_case(request, tmp_path_factory):
    """A bundle with a small DGCNN divider, and its check. The starter has no neighbor search."""
    torch.manual_seed(0)
    network = Divider(DividerSizes(5, widths=(16, 32, 64), encoder=32, decoder=32)).eval()
    trained = TrainedNetwork(network, DividerInputConfig(points=128), "test")
    directory = tmp_path_factory.mktemp("dgcnn")
    entries = {
        "teacher": Bundle.open().manifest.teacher,
        "divider": bundle_writer._write_network(
            trained, directory, PrecisionConfig(request.param), print
        ),
    }
    bundle = bundle_writer._write_manifest(directory, entries)
    return bundle, ParityCheck(trained, generate_shapes(8, 128)[0])


@pytest.mark.slow
def test_dgcnn_divider_matches_torch(make_engine, dgcnn_case):
    bundle, parity_check = dgcnn_case
    is_reduced = bundle.get_network("divider").precision != "fp32"
    engine = make_engine("divider", bundle=bundle)
    result = parity_check.compare_engine(engine, reduced_precision=is_reduced)
    assert result.error_ratio <= 1, result.summary


@pytest.mark.parametrize("role", ROLES)
def test_concurrent_runs_return_new_outputs_and_leave_inputs_unchanged(make_engine, role):
    engine, inputs = make_engine(role), get_parity_check(role).inputs
    original_inputs = {name: values.copy() for name, values in inputs.items()}
    outputs = engine.run(inputs)
    original_outputs = {name: values.copy() for name, values in outputs.items()}
    row_slices = [slice(None, None, -3), slice(3, 4), slice(1, 7), slice(5, 8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows: engine.run(slice_tensors(inputs, rows)), row_slices))
    assert outputs.keys() == NETWORK_SPECS[role].outputs.keys()
    assert_equal(outputs, original_outputs)
    assert_equal(inputs, original_inputs)
    for name, values in outputs.items():
        assert values.dtype == np.float32
        for rows, result in zip(row_slices, results, strict=True):
            assert_allclose(result[name], values[rows], atol=1e-3)


@pytest.mark.parametrize("role", ROLES)
def test_cloud_output_is_independent_of_other_clouds_in_batch(make_engine, case_name, role):
    engine = make_engine(role, "fp16" if "torch" in case_name else "int8")
    inputs = slice_tensors(get_parity_check(role).inputs, slice(3))
    scaled_inputs = {name: np.concatenate([x[:1], 5 * x[1:]]) for name, x in inputs.items()}
    expected = slice_tensors(engine.run(inputs), slice(1))
    assert_equal(slice_tensors(engine.run(scaled_inputs), slice(1)), expected)
