"""Real builds with TensorRT-RTX, which needs no GPU, and the fakes' names against the real APIs.

A build is evidence about the graph and the build calls. The plans cannot be run here.
"""

import inspect
import json
import os
import re
import shutil
import sys
import tarfile
from importlib import util

import pytest
from onnx import TensorProto, helper

from pointmix_proto.errors import EngineError
from pointmix_runtime.engines.base import DEFAULT_OPTIONS
from pointmix_runtime.engines.tensorrt.builder import build_plan
from pointmix_runtime.network_spec import NETWORK_SPECS, ROLES
from tests.runtime.engines import fake_pycuda, fake_tensorrt
from tests.support import run_command

pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
WORKSPACE_BYTES = 4 << 30


@pytest.fixture(scope="module")
def rtx():
    if not util.find_spec("tensorrt_rtx") and not os.environ.get("CI"):
        pytest.skip("pip install tensorrt-rtx")
    import tensorrt_rtx

    return tensorrt_rtx


def assert_plan_builds(rtx, graph_path, role, input_config):
    input_shapes = NETWORK_SPECS[role].get_input_shapes(input_config)
    max_batch_size = DEFAULT_OPTIONS.get_max_batch_size(input_config)
    plan, _ = build_plan(
        rtx, graph_path.read_bytes(), input_shapes, max_batch_size, WORKSPACE_BYTES
    )
    assert len(plan) > graph_path.stat().st_size / 4


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("role", ROLES)
def test_starter_graphs_build(rtx, make_starter_bundle, role, precision):
    bundle = make_starter_bundle(precision)
    assert_plan_builds(rtx, bundle.get_graph_path(role), role, bundle.get_network(role).view)


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES)
def test_published_size_graphs_build(rtx, export_published_graphs, role):
    input_config, graph_paths = export_published_graphs(role)
    for graph_path in graph_paths.values():
        assert_plan_builds(rtx, graph_path, role, input_config)


@pytest.mark.parametrize(("operator", "message"), [("Relu", "build"), ("Unknown", "parse")])
def test_failed_build_raises_engine_error(rtx, operator, message):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["b", 3]) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "g", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    with pytest.raises(EngineError, match=f"could not {message}"):
        build_plan(rtx, model.SerializeToString(), {"x": (4,)}, 2, WORKSPACE_BYTES)


def list_public_names(fake_module):
    """Return a fake module's classes and functions, and their members as `Class.member`."""
    names = []
    for name, value in vars(fake_module).items():
        if name[0] != "_" and getattr(value, "__module__", None) == fake_module.__name__:
            members = vars(value) if inspect.isclass(value) else ()
            names += [name, *(f"{name}.{member}" for member in members if member[0] != "_")]
    assert len(names) > 15
    return names


RESOLVE_NAMES_SCRIPT = """
import importlib, json, operator, sys
operator.attrgetter(*json.loads(sys.argv[2]))(importlib.import_module(sys.argv[1]))
"""


def test_fake_names_exist_in_tensorrt_rtx(rtx):
    run_command(
        sys.executable,
        "-c",
        RESOLVE_NAMES_SCRIPT,
        rtx.__name__,
        json.dumps(list_public_names(fake_tensorrt)),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "package", ["tensorrt-cu13-bindings==11.1.0.106", "tensorrt-cu12-bindings==11.5.0.63"]
)
def test_fake_names_exist_in_tensorrt(tmp_path, package):
    """The bindings import beside stub libraries, whose functions do nothing."""
    if not (shutil.which("cc") and shutil.which("nm")) and not os.environ.get("CI"):
        pytest.skip("needs cc and nm: run .ci/install/engines.sh")
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, package)
    undefined_symbols = run_command(
        "nm", "-Du", tmp_path / "tensorrt_bindings" / "tensorrt.so"
    ).stdout
    symbols = re.findall(r" U (?!_?Py)(\w+)$", undefined_symbols, re.MULTILINE)
    source = "".join(f"int {symbol}(void) {{ return 0; }}" for symbol in symbols)
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        stub = tmp_path / f"lib{library}.so.11"
        run_command("cc", "-shared", "-fPIC", "-xc", "-", "-o", stub, input=source)
    names = json.dumps(list_public_names(fake_tensorrt))
    paths = dict.fromkeys(("PYTHONPATH", "LD_LIBRARY_PATH"), str(tmp_path))
    run_command(
        sys.executable,
        "-c",
        RESOLVE_NAMES_SCRIPT,
        "tensorrt_bindings",
        names,
        env=os.environ | paths,
    )


@pytest.mark.slow
def test_fake_names_exist_in_pycuda_source(tmp_path):
    """PyCUDA ships as source, and compiles only against the CUDA toolkit."""
    run_command(
        sys.executable, "-m", "pip", "download", "--no-deps", "-d", tmp_path, "pycuda==2026.1"
    )
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        manual = archive.extractfile("pycuda-2026.1/doc/driver.rst").read().decode()
        wrapper = archive.extractfile("pycuda-2026.1/src/wrapper/wrap_cudadrv.cpp").read()
    assert re.search(rb'\("Stream",[^;]*add_property\("handle"', wrapper)  # the manual omits it
    documented, owner = {"Stream.handle"}, None
    for indent, name in re.findall(r"^( *)\.\. \w+ ?:: +(\w+)", manual, re.MULTILINE):
        owner = owner if indent else name
        documented.add(f"{owner}.{name}" if indent else name)
    assert set(list_public_names(fake_pycuda)) <= documented
