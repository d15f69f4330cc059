"""Fixtures for engine tests: bundles in each precision, and fakes of the CUDA stack."""

import importlib
import json
import shutil
import sys
import weakref
from functools import cache
from types import SimpleNamespace

import onnx
import pytest

from benchmarks.published import build_network
from pointmix_export.checkpoints.load import load_network
from pointmix_export.onnx_export.graph import write_onnx_graph
from pointmix_export.onnx_export.precision.fp16 import convert_to_fp16
from pointmix_export.onnx_export.precision.int8 import calibrate_layers, convert_to_int8
from pointmix_export.onnx_export.precision.reduce import PrecisionConfig, reduce_graph_precision
from pointmix_runtime.analysis.inference import create_analysis
from pointmix_runtime.bundle import (
    MANIFEST_FILENAME,
    STARTER_DIRECTORY,
    Bundle,
    compute_sha256,
    get_graph_filename,
)
from pointmix_runtime.engines import devices
from pointmix_runtime.engines.tensorrt import plan_cache
from pointmix_runtime.network_spec import ROLES
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.engines import fake_pycuda, fake_tensorrt


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(plan_cache, "get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def make_starter_bundle(tmp_path_factory):
    """Returns the starter in a precision. Converting its graphs is faster than export."""

    @cache
    def create_cached(precision):
        if precision == "fp32":
            return Bundle.open()
        directory = shutil.copytree(
            STARTER_DIRECTORY, tmp_path_factory.mktemp(precision) / "bundle"
        )
        manifest = json.loads((directory / MANIFEST_FILENAME).read_text())
        for role in ROLES:
            graph_path = directory / get_graph_filename(role)
            reduce_graph_precision(
                load_network(STARTER_DIRECTORY, role),
                graph_path,
                PrecisionConfig(precision, generate_shapes(48)[0]),
            )
            manifest[role] |= {"precision": precision, "graph_sha256": compute_sha256(graph_path)}
        (directory / MANIFEST_FILENAME).write_text(json.dumps(manifest))
        return Bundle.open(directory)

    return create_cached


class FakeDriver:
    def __init__(self, status=0, gpu_count=2):
        self.status, self.gpu_count, self.initialized = status, gpu_count, False

    def cuInit(self, flags):
        self.initialized = True
        return self.status

    def cuDeviceGetCount(self, count):
        count._obj.value = self.gpu_count
        return 0


@pytest.fixture
def fake_driver(monkeypatch):
    """A fake NVIDIA driver with two GPUs."""
    fake = FakeDriver()
    monkeypatch.setattr(devices, "load_driver", lambda: fake)
    return fake


@pytest.fixture
def fake_cuda_stack(monkeypatch, fake_driver):
    """Replaces TensorRT and PyCUDA with fakes. An API misuse or a memory leak fails the test."""
    state = fake_pycuda._DriverState()
    monkeypatch.setattr(fake_pycuda, "_state", state)
    for name, empty in (
        ("_failing_calls", set()),
        ("_build_timing_caches", []),
        ("_executed_batch_sizes", []),
    ):
        monkeypatch.setattr(fake_tensorrt, name, empty)
    monkeypatch.setitem(sys.modules, "tensorrt", fake_tensorrt)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=fake_pycuda))
    monkeypatch.setitem(sys.modules, "pycuda.driver", fake_pycuda)
    name = "pointmix_runtime.engines.tensorrt.engine"
    monkeypatch.delitem(sys.modules, name, raising=False)
    engine_module, finalizers = importlib.import_module(name), []
    engine_module.weakref = SimpleNamespace(
        finalize=lambda *a: finalizers.append(weakref.finalize(*a))
    )
    yield state
    for finalizer in finalizers:  # of the engines that a traceback still holds
        finalizer()
    del sys.modules[name]
    assert not state.violations
    assert not state.memory
    assert not any(state.context_stacks.values())


@pytest.fixture(scope="session")
def export_published_graphs(tmp_path_factory):
    """Returns a published-size network's input config, and its graph's path by precision."""

    @cache
    def create_cached(role):
        directory, trained = tmp_path_factory.mktemp(role), build_network(role)
        graph_paths = {name: directory / f"{name}.onnx" for name in ("fp32", "fp16", "int8")}
        write_onnx_graph(trained, graph_paths["fp32"])
        model = onnx.load(graph_paths["fp32"])
        inputs = create_analysis(role, trained.input_config).prepare_inputs(generate_shapes(4)[0])
        layers = calibrate_layers(model, [inputs])
        onnx.save(convert_to_fp16(model), graph_paths["fp16"])
        onnx.save(convert_to_int8(model, layers), graph_paths["int8"])
        return trained.input_config, graph_paths

    return create_cached
