"""Engine selection and diagnosis, and the behavior that is particular to one engine."""

import json
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import Mixer
from pointmix_export.cuda_runners import CudaGraphRunner
from pointmix_proto.errors import EngineError, InvalidInput
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.engines import devices, packages
from pointmix_runtime.engines import onnxruntime as ort
from pointmix_runtime.engines.base import EngineOptions, OutOfMemory
from pointmix_runtime.engines.devices import CPU
from pointmix_runtime.engines.diagnosis import diagnose_engines
from pointmix_runtime.engines.selection import open_engine
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.engines import fake_tensorrt
from tests.support import run_cli, run_command

STARTER_BUNDLE = Bundle.open()
POINTS = generate_shapes(5)[0]
INPUTS = {"points": POINTS}


without_gpu = pytest.mark.skipif(devices.has_driver(), reason="this machine has NVIDIA's driver")


@pytest.fixture
def fake_versions(monkeypatch):
    """The distributions that the engines see as installed, which a test may change."""
    installed_versions = {"onnxruntime": "1.32.0", "torch": "2.16.0+cpu"}
    monkeypatch.setattr(packages, "get_version", installed_versions.get)
    return installed_versions


@without_gpu
def test_auto_without_gpu_imports_no_framework_and_logs_reason():
    script = """
import logging, sys
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.engines.selection import open_engine
logging.basicConfig(level="INFO")
open_engine(Bundle.open(), "teacher")
assert not {"torch", "tensorrt", "pycuda", "onnx"} & set(sys.modules)
"""
    log = run_command(sys.executable, "-c", script).stderr
    assert "fp32 with onnxruntime on cpu (not on a GPU: there is no NVIDIA driver)" in log


def test_auto_falls_back_but_explicit_setting_does_not(fake_cuda_stack, fake_versions, caplog):
    fake_tensorrt._failing_calls.add("execute_async_v3")
    assert open_engine(STARTER_BUNDLE, "divider").name == "onnxruntime on cpu"
    assert not fake_cuda_stack.memory
    assert caplog.records[-1].levelname == "WARNING"
    for reason in ("execute_async_v3", "onnxruntime-gpu is not installed", "without CUDA"):
        assert reason in caplog.records[-1].message
    for settings in ({"engine": "tensorrt"}, {"device": "cuda"}):
        with pytest.raises(EngineError, match="execute_async_v3"):
            open_engine(STARTER_BUNDLE, "divider", **settings)
    fake_tensorrt._failing_calls.clear()
    assert open_engine(STARTER_BUNDLE, "divider").name == "tensorrt on cuda:0"


def test_cuda_is_not_initialized_without_gpu_packages(fake_driver, fake_versions, monkeypatch):
    monkeypatch.setattr(packages, "is_importable", lambda name: name == "onnxruntime")
    assert open_engine(STARTER_BUNDLE, "divider").name == "onnxruntime on cpu"
    assert not fake_driver.initialized


def test_cuda_after_fork_error_names_remedy(fake_cuda_stack, fake_driver):
    fake_driver.status = 3
    with pytest.raises(EngineError, match=r"forked.*mixer\.wrap"):
        open_engine(STARTER_BUNDLE, "divider", device="cuda")


@pytest.mark.parametrize(
    ("engine", "device", "error", "message"),
    [
        ("trt", "auto", InvalidInput, "engine must be one of"),
        ("auto", "gpu", InvalidInput, "device must be"),
        ("auto", "cuda:-1", InvalidInput, "device must be"),
        ("tensorrt", "cpu", EngineError, "does not run on cpu; use the device cuda"),
        ("tensorrt", "cuda:2", EngineError, "no cuda:2: the driver reports 2 GPUs"),
    ],
)
def test_invalid_settings_are_rejected(fake_cuda_stack, engine, device, error, message):
    with pytest.raises(error, match=message):
        open_engine(STARTER_BUNDLE, "divider", engine, device)


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cpu_session_is_rejected_when_cuda_was_requested(fake_driver, fake_versions):
    fake_versions["onnxruntime-gpu"] = "1.32.0"
    with pytest.raises(
        EngineError, match=r"selected CPUExecutionProvider.*both installed.*uninstall"
    ):
        open_engine(STARTER_BUNDLE, "divider", "onnxruntime", "cuda")


def test_onnxruntime_splits_batch_on_out_of_memory():
    session = ort.open_session(STARTER_BUNDLE.get_graph_path("divider"))
    engine, run_session, failures = (
        ort.IoBindingEngine(session, CPU, 8),
        session.run_with_iobinding,
        [],
    )
    expected = engine.run(INPUTS)["log_map"]

    def run_or_fail(binding):
        if failures:
            raise RuntimeError(failures.pop())
        run_session(binding)

    session.run_with_iobinding = run_or_fail
    failures.append("Failed to allocate memory for requested buffer of size 9")
    assert_array_equal(engine.run(INPUTS)["log_map"], expected)
    failures.append("an illegal memory access")
    with pytest.raises(EngineError, match="illegal"):
        engine.run(INPUTS)


def test_torch_splits_batch_and_ignores_trainer_rng_and_autocast():
    rng_state = torch.get_rng_state()
    engine = open_engine(STARTER_BUNDLE, "divider", "torch", "cpu")
    assert torch.equal(rng_state, torch.get_rng_state())
    expected, runner, sizes = engine.run(INPUTS)["log_map"], engine._runner, []

    def run_with_little_memory(inputs):
        sizes.append(len(inputs["points"]))
        if sizes[-1] > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return runner(inputs)

    engine._runner, engine._chunk_size = run_with_little_memory, 8
    with torch.autocast("cpu"):
        assert_allclose(engine.run(INPUTS)["log_map"], expected, atol=1e-4)
    assert sizes == [5, 2, 2, 1]


def test_cuda_graph_runner_pads_batches_and_copies_outputs(monkeypatch):
    """The buffer handling around CUDA graphs, with a fake graph that repeats the computation."""
    capturing, captured_sizes = [], []

    def network(x):
        if len(x) > 8:
            raise torch.OutOfMemoryError
        output = 2 * x
        if capturing:
            capturing[0].replay = lambda: output.copy_(2 * x)
            captured_sizes.append(len(x))
        return {"y": output}

    @contextmanager
    def capture_graph(graph, pool, stream, capture_error_mode):
        capturing.append(graph)
        yield
        capturing.clear()

    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(pool=tuple))
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    runner = CudaGraphRunner(network, SimpleNamespace(device="cpu"), {"x": (2,)}, 16)
    batches = [torch.rand(cloud_count, 2) for cloud_count in (3, 4, 1, 5, 8, 3)]
    for x, output in zip(batches, [runner({"x": x})["y"] for x in batches], strict=True):
        assert torch.equal(output, 2 * x)
    assert captured_sizes == [8, 6, 4, 2, 1]
    with pytest.raises(OutOfMemory):
        runner({"x": torch.rand(9, 2)})


def test_mixer_in_trainer_process_captures_no_graph(fake_driver, monkeypatch):
    """With a fake stream, whose device is the CPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(device="cpu"))
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.delattr(torch.cuda, "CUDAGraph")
    with Mixer([], num_classes=1, engine="torch", device="cuda") as mixer:
        actual = mixer.analyze(POINTS).scores
    expected = Mixer([], num_classes=1, device="cpu").analyze(POINTS).scores
    assert_allclose(actual, expected, atol=1e-5)
    with pytest.raises(EngineError, match="CUDAGraph"):
        open_engine(
            STARTER_BUNDLE, "teacher", "torch", "cuda", EngineOptions(exclusive_process=True)
        )


def test_diagnosis_runs_each_engine(fake_cuda_stack, fake_versions):
    usable = [status.engine for status in diagnose_engines(STARTER_BUNDLE) if status.usable]
    built_in = [name for name in usable if name.startswith(("tensorrt", "onnxruntime", "torch"))]
    assert built_in == ["tensorrt on cuda:0", "onnxruntime on cpu", "torch on cpu"]


@without_gpu
@pytest.mark.slow
def test_doctor_reports_causes_and_commands():
    report = run_cli("doctor").stdout
    assert "onnxruntime on cpu: usable" in report
    assert "pip install 'pointmix[tensorrt]'" in report
    assert "no NVIDIA driver" in report


@without_gpu
def test_doctor_reports_onnxruntime_package_conflict(tmp_path):
    (tmp_path / "onnxruntime_gpu-1.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.0.dist-info/METADATA").write_text("Version: 1.0\n")
    report = json.loads(
        run_cli("doctor", "--json", "--device", "cuda", expect_success=False, cwd=tmp_path).stdout
    )
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in report["clash"]
    assert report["default"] is None
