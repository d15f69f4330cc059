"""Standalone graphs and Triton repositories, in one file so that the tests share their exports."""

import json
import runpy
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from google.protobuf import text_format
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import standalone as standalone_benchmark
from pointmix import BundleError, Mixer
from pointmix_cli.commands.export import export
from pointmix_export import standalone_writer
from pointmix_export.bundle_writer import write_bundle
from pointmix_export.checkpoints.load import load_network
from pointmix_export.networks.divider import Divider, DividerSizes
from pointmix_export.onnx_export import standalone
from pointmix_export.onnx_export.standalone_parity import StandaloneParityCheck
from pointmix_export.onnx_export.standalone_plan import PlanProfile
from pointmix_export.trained_network import TrainedNetwork
from pointmix_proto import __version__
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle, compute_sha256
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.network_spec import ROLES, DividerInputConfig, TeacherInputConfig
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.engines import fake_pycuda, fake_tensorrt
from tests.runtime.engines.conftest import (  # noqa: F401
    fake_cuda_stack,
    fake_driver,
    make_starter_bundle,
)
from tests.runtime.engines.test_tensorrt_builds import WORKSPACE_BYTES, rtx  # noqa: F401
from tests.support import ROOT, make_degenerate_clouds, run_command
from tests.test_docs import CODE_BLOCK_PATTERN

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops"),
]


@pytest.fixture(scope="module", autouse=True)
def cache_geometry_exports():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(standalone, "_export_geometry", cache(standalone._export_geometry))
        yield


def run_export(directory, *arguments):
    arguments = ["--out", directory, *arguments]
    result = CliRunner().invoke(export, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def graph_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("standalone") / "graphs"
    run_export(directory, "--format", "standalone")
    return directory


@pytest.fixture(scope="module")
def run_graphs(graph_directory):
    return open_graphs(graph_directory / f"{role}.onnx" for role in ROLES)


def open_graphs(graphs):
    """Return a function from points to the named outputs of both graphs."""
    teacher, divider = map(OnnxRuntimeEngine, graphs)
    return lambda points: teacher.run({"points": points}) | divider.run({"points": points})


def assert_matches_mixer(run_graphs, points, bundle=None, tie_count=0):
    """Assert that the outputs agree, except for the patches of at most `tie_count` clouds."""
    points = np.asarray(points, np.float32)
    with Mixer([], num_classes=1, bundle=bundle) as mixer:
        expected = mixer.analyze(points)
    actual = run_graphs(points)
    is_equal = (actual["centers"] == expected.centers).all(1)
    is_equal &= (np.sort(actual["patches"]) == np.sort(expected.patches)).all((1, 2))
    assert (~is_equal).sum() <= tie_count
    assert_allclose(actual["scores"][is_equal], expected.scores[is_equal], atol=1e-5)
    assert (actual["divisions"] == expected.divisions).mean() > 0.9995


@pytest.mark.parametrize(
    ("scale", "offset", "tie_count"),
    [(1, 0, 1), (1000, 250, 1), (1e-30, 0, 1), (100, (5e5, 4.2e6, 100), 4)],
)
def test_graphs_match_mixer_on_real_clouds(run_graphs, modelnet, scale, offset, tie_count):
    points = np.random.default_rng(0).permutation(modelnet[0][::12], axis=1)
    assert_matches_mixer(run_graphs, points * scale + offset, tie_count=tie_count)


@pytest.mark.parametrize("point_count", [1, 20, 500, 1024, 1025, 2048, 10_000])
def test_graphs_match_mixer_at_any_size(run_graphs, point_count):
    assert_matches_mixer(run_graphs, generate_shapes(3, point_count, seed=7)[0])


def test_graphs_match_mixer_with_outliers_duplicates_and_padding(run_graphs):
    points = generate_shapes(8, 1200)[0] + 5
    points[::2, :5] *= [[2], [3], [10], [100], [1000]]
    points[:4, 100:400] = points[:4, 400:700]
    points[2:6, -300:] = 0
    clouds = make_degenerate_clouds(1200)
    del clouds["lattice"]  # all its distances tie
    assert_matches_mixer(run_graphs, [*points, *clouds.values()])


@pytest.mark.parametrize("point_count", [20, 1023, 1500])
def test_repeating_the_last_point_changes_no_output(run_graphs, point_count):
    points = generate_shapes(2, point_count)[0] + 5
    expected = run_graphs(points)
    for padding_count in (1, 600):
        actual = run_graphs(np.pad(points, [(0, 0), (0, padding_count), (0, 0)], "edge"))
        actual["divisions"] = actual["divisions"][:, :point_count]
        for name, values in expected.items():
            assert_allclose(actual[name], values, atol=1e-6)


def test_invalid_cloud_is_marked_and_affects_no_other(run_graphs):
    points = generate_shapes(4)[0]
    expected = run_graphs(points[:1])
    points[1:, 7, 1] = np.nan, np.inf, 1e30
    for name, values in run_graphs(points).items():
        assert_allclose(values[:1], expected[name], atol=1e-6)
        assert_array_equal(values[1:], np.nan if name == "scores" else -1)


def test_manual_checks_the_test_vectors_without_pointmix(graph_directory):
    blocks = CODE_BLOCK_PATTERN.findall((ROOT / "docs/standalone.md").read_text())
    [code] = (code for _, language, code in blocks if language == "python")
    blocked_modules = ["pointmix", "pointmix_proto", "pointmix_runtime", "pointmix_export", "torch"]
    preamble = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))\n"
    run_command(sys.executable, "-c", preamble + code, cwd=graph_directory.parent)


@pytest.mark.parametrize("role", ROLES)
def test_graph_is_standard_and_has_metadata(graph_directory, role):
    path = graph_directory / f"{role}.onnx"
    model = onnx.load(path)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 20)]
    assert not model.functions
    assert str(ROOT).encode() not in path.read_bytes()
    properties = {entry.key: entry.value for entry in model.metadata_props}
    sizes = {"groups": "64", "group_size": "32"} if role == "teacher" else {"divisions": "3"}
    expected = {"pointmix_version": __version__, "origin": "starter", "points": "1024"} | sizes
    assert properties.items() >= expected.items()
    metadata = json.loads((graph_directory / "metadata.json").read_text())
    assert metadata[role].keys() == properties.keys()
    assert metadata["sha256"][path.name] == compute_sha256(path)


@pytest.mark.parametrize("name", ["centers", "patches", "scores", "divisions"])
def test_parity_check_detects_each_wrong_output(run_graphs, name):
    def run_with_fault(inputs):
        outputs = run_graphs(inputs["points"])
        if inputs["points"].shape[1] < 1024:
            outputs[name] += 1
        return {key: values for key, values in outputs.items() if key in output_names}

    role = "divider" if name == "divisions" else "teacher"
    output_names = standalone.STANDALONE_CLASSES[role].outputs
    with pytest.raises(BundleError, match="disagrees"):
        StandaloneParityCheck(Bundle.open(), 1024).check_runner(role, run_with_fault, "graph")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_graphs_pass_parity_and_build_with_tensorrt_rtx(rtx, make_starter_bundle, precision):  # noqa: F811
    bundle = make_starter_bundle(precision)
    parity_check = StandaloneParityCheck(bundle, 1024)
    for role in ROLES:
        graph = standalone.build_standalone_graph(bundle, role).SerializeToString()
        parity_check.check_runner(role, OnnxRuntimeEngine(graph).run, "graph")
        profile = PlanProfile(role, bundle.get_network(role).view, 64, 10_000)
        assert len(profile.build_plan(rtx, graph, WORKSPACE_BYTES)) > len(graph) / 4


@pytest.fixture(scope="module")
def parse_triton_config(tmp_path_factory):
    """Returns a parser with Triton's schema. The rest of `tritonclient` has other dependencies."""
    directory = tmp_path_factory.mktemp("tritonclient")
    options = ["--no-deps", "--constraint", ROOT / "constraints.txt", "--target", directory]
    run_command(sys.executable, "-m", "pip", "install", *options, "tritonclient")
    schema = runpy.run_path(str(directory / "tritonclient/grpc/model_config_pb2.py"))
    return lambda path: text_format.Parse(path.read_text(), schema["ModelConfig"]())


def assert_config_matches_graph(config, model_directory):
    assert config.name == model_directory.name
    assert config.max_batch_size > 1
    assert config.HasField("dynamic_batching")
    graph = onnx.load(model_directory / "1/model.onnx").graph
    onnx_types = {"TYPE_FP32": onnx.TensorProto.FLOAT, "TYPE_INT32": onnx.TensorProto.INT32}
    for tensors, values in ((config.input, graph.input), (config.output, graph.output)):
        for tensor, value in zip(tensors, values, strict=True):
            data_types = tensor.DESCRIPTOR.fields_by_name["data_type"].enum_type.values_by_number
            tensor_type = value.type.tensor_type
            assert tensor.name == value.name
            assert onnx_types[data_types[tensor.data_type].name] == tensor_type.elem_type
            assert [-1, *tensor.dims] == [axis.dim_value or -1 for axis in tensor_type.shape.dim]


def test_triton_repository_with_other_settings(tmp_path, monkeypatch, parse_triton_config):
    """The networks have no normalization, different point counts and a DGCNN backbone."""
    torch.manual_seed(0)
    teacher_config = TeacherInputConfig(points=700, normalization="none", groups=512, group_size=5)
    teacher = replace(load_network(STARTER_DIRECTORY, "teacher"), input_config=teacher_config)
    sizes = DividerSizes(5, 4, widths=(8, 16), encoder=16, decoder=16, head=(8,))
    divider_config = DividerInputConfig(points=256, normalization="none", divisions=4)
    divider = TrainedNetwork(Divider(sizes).eval(), divider_config, "test")
    bundle_path = tmp_path / "bundle"
    monkeypatch.setattr(  # keeps the intermediate bundle, for the comparison
        standalone_writer, "write_bundle", lambda _, *a, **k: write_bundle(bundle_path, *a, **k)
    )
    directory = tmp_path / "models"
    layout = standalone_writer.TRITON_LAYOUT
    standalone_writer.write_standalone(directory, [teacher, divider], layout=layout)

    assert {path.name for path in directory.iterdir()} == {*ROLES, "metadata.json"}
    layout.check_destination(directory, overwrite=True)
    for role in ROLES:
        config = parse_triton_config(directory / role / "config.pbtxt")
        assert config.backend == "onnxruntime"
        [accelerator] = config.optimization.execution_accelerators.gpu_execution_accelerator
        assert (accelerator.name, dict(accelerator.parameters)) == ("cuda", {"use_tf32": "0"})
        assert_config_matches_graph(config, directory / role)
    run_graphs = open_graphs(directory / role / "1/model.onnx" for role in ROLES)
    points = generate_shapes(4, 900)[0] * 2 + 1
    assert len(np.unique(run_graphs(points)["divisions"])) > 1
    assert_matches_mixer(run_graphs, points, bundle_path)


@pytest.fixture
def fake_tensorrt_with_integers(fake_cuda_stack, monkeypatch):  # noqa: F811
    """The fake CUDA stack, with buffers of each tensor's own type."""

    def view_tensor(context, name, shape):
        dtype = np.float32 if name in ("points", "scores") else np.int32
        return np.ndarray(shape, dtype, fake_cuda_stack.memory[context._addresses[name]])

    def allocate_pinned(shape, dtype):
        return allocate_float32(shape, np.float32).view(dtype)

    allocate_float32 = fake_pycuda.pagelocked_empty
    monkeypatch.setattr(fake_tensorrt.IExecutionContext, "_view_tensor", view_tensor)
    monkeypatch.setattr(fake_pycuda, "pagelocked_empty", allocate_pinned)


@pytest.mark.usefixtures("fake_tensorrt_with_integers")
def test_triton_repository_with_plans(tmp_path, parse_triton_config):
    output = run_export(tmp_path, "--format", "triton", "--plans", "--max-points", 1500)
    assert output.count("TensorRT plan against Mixer.analyze") == 2
    metadata = json.loads((tmp_path / "metadata.json").read_text())
    for role in ROLES:
        config = parse_triton_config(tmp_path / role / "config.pbtxt")
        assert config.backend == "tensorrt"
        assert not config.HasField("optimization")
        assert_config_matches_graph(config, tmp_path / role)
        # The fake's plan is a JSON header and the graph, so nothing precedes the serialized engine.
        header, _ = (tmp_path / role / "1/model.plan").read_bytes().split(b"\n", 1)
        assert json.loads(header)[1] == {"points": [[1, 1, 3], [config.max_batch_size, 1500, 3]]}
        assert metadata[role]["plan"]["max_points"] == 1500


@pytest.mark.usefixtures("fake_tensorrt_with_integers")
def test_plan_with_wrong_outputs_fails_export(tmp_path, monkeypatch):
    monkeypatch.setattr(fake_pycuda, "memcpy_dtoh_async", lambda dest, *_: dest.fill(0))
    with pytest.raises(BundleError, match="TensorRT plan disagrees"):
        run_export(tmp_path / "graphs", "--format", "standalone", "--plans")
    assert not any(tmp_path.iterdir())


def test_benchmark_runs_and_both_geometries_agree(capsys):
    standalone_benchmark.main(["cpu", "--small"])
    assert "100.0%" in capsys.readouterr().out
