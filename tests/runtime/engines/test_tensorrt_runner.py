"""The TensorRT engine and its plan cache, with fakes of TensorRT and PyCUDA."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pointmix import Mixer
from pointmix_export import bundle_writer
from pointmix_export.bundle_writer import write_bundle
from pointmix_proto.errors import BundleError, EngineError
from pointmix_runtime.bundle import Bundle, compute_sha256
from pointmix_runtime.engines.base import DEFAULT_OPTIONS, EXCLUSIVE_OPTIONS, EngineOptions
from pointmix_runtime.engines.selection import open_engine
from pointmix_runtime.engines.tensorrt import plan_cache
from pointmix_runtime.shapes import generate_shapes
from tests.runtime.engines import fake_pycuda, fake_tensorrt
from tests.support import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.usefixtures("fake_cuda_stack")
POINTS = generate_shapes(6)[0]


def open_divider(bundle=None, device="cuda", options=DEFAULT_OPTIONS):
    return open_engine(bundle or Bundle.open(), "divider", "tensorrt", device, options)


def run_divider(engine, points):
    return engine.run({"points": points})["log_map"]


def test_mixer_uses_tensorrt_engine(batch):
    mixer = Mixer([], num_classes=1, engine="tensorrt", device="cuda:1")
    analysis = mixer.analyze(batch[0])
    mixer.close()
    assert sum(fake_tensorrt._executed_batch_sizes) >= 2 * len(batch[0])  # both networks
    assert_allclose(
        analysis.scores, Mixer([], num_classes=1, device="cpu").analyze(batch[0]).scores
    )


def test_buffers_are_allocated_once(fake_cuda_stack):
    engine = open_divider()
    run_divider(engine, POINTS)
    before = len(fake_cuda_stack.pinned_arrays), fake_cuda_stack.next_address
    for cloud_count in (1, 6, 3):
        run_divider(engine, POINTS[:cloud_count])
    assert (len(fake_cuda_stack.pinned_arrays), fake_cuda_stack.next_address) == before


def test_out_of_memory_halves_batch_size_down_to_one(fake_cuda_stack, monkeypatch):
    engine = open_divider()
    fake_cuda_stack.free_bytes = (
        fake_tensorrt._SCRATCH_BYTES_PER_CLOUD * 3 // 2
    )  # besides the scratch memory for one cloud
    fake_tensorrt._executed_batch_sizes.clear()
    expected = run_divider(open_engine(Bundle.open(), "divider", "onnxruntime", "cpu"), POINTS[:5])
    assert_allclose(run_divider(engine, POINTS[:5]), expected, atol=1e-5)
    assert fake_tensorrt._executed_batch_sizes == [2, 2, 1]
    monkeypatch.setattr(fake_tensorrt, "_SCRATCH_BYTES_PER_CLOUD", 2**30)
    with pytest.raises(EngineError, match="out of memory at batch size 1"):
        run_divider(engine, POINTS)
    fake_cuda_stack.free_bytes = 2**40
    monkeypatch.setattr(fake_tensorrt, "_SCRATCH_BYTES_PER_CLOUD", 2**16)
    assert_allclose(run_divider(engine, POINTS[:5]), expected, atol=1e-5)


@pytest.mark.parametrize(
    "method_name",
    [
        "parse",
        "build_serialized_network",
        "deserialize_cuda_engine",
        "create_execution_context",
        "set_tensor_address",
        "set_input_shape",
        "update_device_memory_size_for_shapes",
        "execute_async_v3",
    ],
)
def test_failure_return_value_raises_engine_error(method_name):
    fake_tensorrt._failing_calls.add(method_name)
    with pytest.raises(EngineError, match=method_name):
        open_divider()


def test_build_recovers_from_tactics_that_run_out_of_memory(caplog):
    fake_tensorrt._failing_calls.add("tactic")
    expected = run_divider(open_engine(Bundle.open(), "divider", "onnxruntime", "cpu"), POINTS)
    assert_allclose(run_divider(open_divider(), POINTS), expected, atol=1e-5)
    assert "OutOfMemory" in caplog.text
    fake_tensorrt._failing_calls.add("build_serialized_network")
    with pytest.raises(EngineError, match="build_serialized_network failed"):
        open_divider(device="cuda:1")


def test_build_limits_workspace(fake_cuda_stack, caplog):
    fake_cuda_stack.free_bytes = 8 << 30  # a trainer holds the rest
    open_divider()
    assert "OutOfMemory" not in caplog.text


def test_engine_without_scratch_memory_runs(monkeypatch):
    monkeypatch.setattr(fake_tensorrt, "_SCRATCH_BYTES_PER_CLOUD", 0)
    assert np.isfinite(run_divider(open_divider(), POINTS)).all()


def test_released_engine_leaves_no_context_current(fake_cuda_stack):
    open_divider(device="cuda:1")
    gc.collect()
    assert not fake_cuda_stack.memory
    assert not fake_cuda_stack.context_stack


def test_plan_is_rebuilt_only_if_stale_or_corrupt(
    monkeypatch, cache_directory, make_starter_bundle
):
    builds = fake_tensorrt._build_timing_caches
    name = open_divider().plan_filename
    open_divider()
    assert builds == [b""]
    (cache_directory / name).write_bytes((cache_directory / name).read_bytes()[:-1])
    open_divider()
    assert builds == [b"", b"timed;"]
    open_divider(make_starter_bundle("fp16"))
    open_divider(device="cuda:1")
    monkeypatch.setattr(fake_tensorrt, "__version__", "11.1.0.106")
    open_divider()
    assert builds[2:] == [b"timed;timed;", b"", b""]
    fake_tensorrt._failing_calls.add("set_timing_cache")  # as after a change of driver
    open_divider(make_starter_bundle("int8"))
    assert builds[5:] == [b""]
    monkeypatch.setattr(fake_tensorrt, "__version__", "10.16.1.11")
    with pytest.raises(EngineError, match="too old"):
        open_divider()


def test_cache_directory_is_bounded_and_optional(monkeypatch, cache_directory, caplog):
    cache_directory.touch()
    open_divider()
    assert "cannot cache the plan" in caplog.text
    cache_directory.unlink()
    monkeypatch.setattr(plan_cache, "_MAX_CACHED_FILES", 3)
    open_divider()
    open_divider(device="cuda:1")
    assert len(list(cache_directory.iterdir())) == 3


def test_exported_plans_are_used_and_the_bundle_is_never_written(tmp_path, monkeypatch):
    lines = []
    bundle = write_bundle(tmp_path / "b", [], plans_for="auto", report=lines.append)
    assert sum("TensorRT plan against torch" in line for line in lines) == 2
    assert bundle.digest == Bundle.open().digest
    monkeypatch.setattr(plan_cache, "get_cache_directory", lambda: tmp_path / "elsewhere")
    plan_path = bundle.path / open_divider(bundle).plan_filename
    assert len(fake_tensorrt._build_timing_caches) == 2

    snapshot = bundle.take_snapshot()
    moved_directory = bundle.path.rename(tmp_path / "moved")
    open_divider(snapshot)
    assert len(fake_tensorrt._build_timing_caches) == 2
    moved_directory.rename(bundle.path)

    # A plan that TensorRT rejects, and then a corrupt one, is replaced in the cache directory.
    plan_path.write_bytes(plan_path.read_bytes().replace(b"Fake GPU 1", b"Fake GPU 9", 1))
    manifest = json.loads((bundle.path / "manifest.json").read_text())
    manifest["divider"]["plans"][plan_path.name] = compute_sha256(plan_path)
    (bundle.path / "manifest.json").write_text(json.dumps(manifest))
    open_divider(Bundle.open(bundle.path))
    assert len(fake_tensorrt._build_timing_caches) == 3
    plan_path.write_bytes(b"damaged")
    open_divider(bundle)
    assert plan_path.read_bytes() == b"damaged"
    write_bundle(bundle.path, [], overwrite=True)
    assert not plan_path.exists()


def test_plan_for_a_smaller_batch_limits_a_server_and_is_not_rebuilt(tmp_path, monkeypatch):
    """Release 0.1.0 exported plans for 64 clouds."""
    monkeypatch.setattr(bundle_writer, "EXCLUSIVE_OPTIONS", EngineOptions(max_batch_size=64))
    bundle = write_bundle(tmp_path / "b", [], plans_for="auto")
    assert open_divider(bundle, options=EXCLUSIVE_OPTIONS).max_batch_size == 64
    assert len(fake_tensorrt._build_timing_caches) == 2
    assert open_divider(options=EXCLUSIVE_OPTIONS).max_batch_size == 256


def test_next_batch_is_copied_during_a_run(fake_cuda_stack, monkeypatch):
    engine, unblocked = open_divider(), threading.Event()
    batches = POINTS[:2], POINTS[2:5]
    expected_outputs = [run_divider(engine, points) for points in batches]
    execute = fake_tensorrt.IExecutionContext._execute

    def execute_when_unblocked(context):
        assert unblocked.wait(TIMEOUT_SECONDS)
        execute(context)

    def is_on_device(points):
        contents = [buffer.tobytes() for buffer in list(fake_cuda_stack.memory.values())]
        return any(content.startswith(points.tobytes()) for content in contents)

    monkeypatch.setattr(fake_tensorrt.IExecutionContext, "_execute", execute_when_unblocked)
    for buffer in fake_cuda_stack.memory.values():
        buffer[:] = 255
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run_divider, engine, points) for points in batches]
        wait_until(lambda: all(map(is_on_device, batches)))
        unblocked.set()
    for future, expected in zip(futures, expected_outputs, strict=True):
        assert_array_equal(future.result(), expected)


def test_plan_with_wrong_outputs_fails_export(tmp_path, monkeypatch):
    monkeypatch.setattr(fake_pycuda, "memcpy_dtoh_async", lambda dest, *_: dest.fill(0.5))
    with pytest.raises(BundleError, match="TensorRT plan disagrees with torch"):
        write_bundle(tmp_path / "b", [], plans_for="cuda")
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_fakes_reject_api_misuse(fake_cuda_stack):
    with pytest.raises(AssertionError, match="no context"):
        fake_pycuda.pagelocked_empty(1, np.float32)
    engine = open_divider()
    runner = engine._runner
    engine._cuda_context.push()
    with pytest.raises(AssertionError, match="aligned"):
        runner._execution_context.set_tensor_address(
            "points", int(runner._slots[0].device_buffers["points"]) + 4
        )
    with pytest.raises(AssertionError, match="page-locked"):
        fake_pycuda.memcpy_htod_async(
            runner._slots[0].device_buffers["points"], POINTS, runner._slots[0].stream
        )
    with pytest.raises(AssertionError, match="default"):
        runner._execution_context.execute_async_v3(0)
    assert not runner._execution_context.set_input_shape(
        "points", (engine.max_batch_size + 1, 1024, 3)
    )
    fake_pycuda.Context.pop()
    fake_cuda_stack.violations.clear()
    fake_pycuda.Device(1).retain_primary_context()  # released at once
    assert fake_cuda_stack.context_stack.pop()._gpu == 1
