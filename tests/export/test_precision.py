"""Conversion of graphs to fp16 and int8, and the parity checks on them."""

import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from pointmix import BundleError, InvalidInput, Mixer, PatchMix
from pointmix_export.bundle_writer import write_bundle
from pointmix_export.checkpoints.load import load_network
from pointmix_export.onnx_export import parity
from pointmix_export.onnx_export.precision.fp16 import convert_to_fp16
from pointmix_export.onnx_export.precision.int8 import calibrate_layers, convert_to_int8
from pointmix_export.onnx_export.precision.nodes import find_reducible_matmuls
from pointmix_export.onnx_export.precision.reduce import PrecisionConfig, reduce_graph_precision
from pointmix_runtime.analysis.inference import create_analysis
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle
from pointmix_runtime.network_spec import ROLES, TeacherInputConfig
from pointmix_runtime.shapes import generate_shapes
from tests.support import run_cli


def load_starter_graph(role):
    return onnx.load(STARTER_DIRECTORY / f"{role}.onnx")


@pytest.mark.parametrize("role", ROLES)
def test_fp16_keeps_sensitive_operators_in_fp32(role):
    model = convert_to_fp16(load_starter_graph(role))
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    fp16_values = {
        value.name
        for value in graph.value_info
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    operators = {node.op_type for node in graph.node if node.output[0] in fp16_values}
    assert "MatMul" in operators
    assert not operators & {"Softmax", "LogSoftmax", "LayerNormalization", "ReduceSum", "Div"}
    assert graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_matmuls_before_neighbor_search_are_not_reduced():
    graph = onnx.parser.parse_graph("""g (float[9, 9] x, int64[1] k) => (float[9, 9] after) {
        features = MatMul(x, x)
        distances = MatMul(features, features)
        values, nearest = TopK(distances, k)
        after = MatMul(features, x)
    }""")
    assert [node.output[0] for node in find_reducible_matmuls(graph)] == ["after"]


def test_int8_layers_become_integer_matmuls_with_static_scales(tmp_path):
    inputs = create_analysis("teacher", TeacherInputConfig()).prepare_inputs(generate_shapes(4)[0])
    layers = calibrate_layers(load_starter_graph("teacher"), [inputs])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "run.onnx")
    model = convert_to_int8(load_starter_graph("teacher"), layers).SerializeToString()
    onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node)
    assert operators["MatMulIntegerToFloat"] == len(layers) == 8
    assert all(2 * 255 * np.abs(layer.weights.astype(int)).max() < 2**15 for layer in layers)
    assert not any("Dynamic" in name or name == "DequantizeLinear" for name in operators)


@pytest.mark.parametrize(("role", "precision"), [("teacher", "fp16"), ("divider", "int8")])
def test_error_above_tolerance_is_rejected(tmp_path, monkeypatch, role, precision):
    monkeypatch.setattr(parity, "REDUCED_PRECISION_TOLERANCE", 1e-6)
    graph_path = shutil.copyfile(STARTER_DIRECTORY / f"{role}.onnx", tmp_path / "graph.onnx")
    with pytest.raises(BundleError, match=f"{precision} graph disagrees with torch"):
        reduce_graph_precision(
            load_network(STARTER_DIRECTORY, role),
            graph_path,
            PrecisionConfig(precision, generate_shapes(16)[0]),
        )


@pytest.mark.parametrize("reduced_precision", [False, True])
@pytest.mark.parametrize("name", ["scores", "log_map", "other"])
def test_nan_in_any_output_fails_parity(name, reduced_precision):
    expected = {"scores": np.ones((2, 8)), "log_map": np.ones((2, 3, 8)), "other": np.ones((2, 5))}
    assert parity.compare_outputs(expected, expected, reduced_precision).error_ratio == 0
    actual = expected | {name: np.full_like(expected[name], np.nan)}
    with pytest.raises(BundleError):
        parity.compare_outputs(expected, actual, reduced_precision).check_tolerance(
            "teacher", "graph"
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "int8"}, "pass --calibration"),
        ({"precision": "int8", "calibration": generate_shapes(3)[0]}, "at least 16 clouds, got 3"),
        ({"precision": "bf16"}, "precision must be one of"),
    ],
)
def test_invalid_precision_settings_create_no_files(tmp_path, settings, message):
    with pytest.raises(InvalidInput, match=message):
        write_bundle(tmp_path / "out", [], **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_reduced_precision_stays_within_tolerance_on_unseen_clouds(
    tmp_path, real_data_directory, precision
):
    calibration_path = real_data_directory / "modelnet40_train_20.npz"
    process = run_cli(
        "export", "--precision", precision, "--calibration", calibration_path, "--out", tmp_path
    )
    assert process.stdout.count(f"{precision} graph against torch") == 2
    assert Bundle.open(tmp_path).get_network("divider").precision == precision
    with np.load(real_data_directory / "modelnet40_train_80.npz") as arrays:
        points, labels = arrays["points"][::32].astype(np.float32), arrays["labels"][::32]
    fp32_mixer, reduced_mixer = (
        Mixer(PatchMix(prob=1), num_classes=40, seed=0, bundle=bundle, device="cpu")
        for bundle in (None, tmp_path)
    )
    expected_labels = fp32_mixer(points, labels, key=0).labels
    actual_labels = reduced_mixer(points, labels, key=0).labels
    assert 0 < np.abs(expected_labels - actual_labels).max() <= 0.02
    expected_divisions = fp32_mixer.analyze(points).divisions
    assert (reduced_mixer.analyze(points).divisions == expected_divisions).mean() >= 0.98
