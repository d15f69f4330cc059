"""The ONNX Runtime engine, on the CPU or on CUDA."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from pointmix_proto.errors import EngineError, require_extra

from ..bundle import Bundle
from ..network_spec import Role, Tensors
from . import packages
from .base import BatchedEngine, Engine, EngineOptions, EngineProvider, OutOfMemory
from .devices import CPU, Device

_CUDA_EXECUTION_PROVIDER = "CUDAExecutionProvider"
_UNINSTALL_COMMAND = "pip uninstall -y onnxruntime onnxruntime-gpu"
# ONNX Runtime has no exception type for this. These messages are its arena's, CUDA's and cuBLAS's.
_OUT_OF_MEMORY_PATTERN = re.compile(
    "Failed to allocate memory|Available memory of|out of memory|ALLOC_FAILED"
)


class OnnxRuntimeProvider(EngineProvider):
    priority = 20
    required_modules = ("onnxruntime",)
    distributions = ("onnxruntime", "onnxruntime-gpu")

    def open(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> Engine:
        if device == CPU:
            return OnnxRuntimeEngine(bundle.read_graph(role))
        with redirect_stdout(sys.stderr):  # it prints its warnings
            _import_onnxruntime().preload_dlls()  # finds CUDA and cuDNN in NVIDIA's wheels
        cuda_options = {
            "device_id": device.index,
            "use_tf32": 0,  # TF32 changes nearest neighbors; the graph sets the precision
            "arena_extend_strategy": "kSameAsRequested",  # a trainer may share the GPU
        }
        session = open_session(bundle.read_graph(role), (_CUDA_EXECUTION_PROVIDER, cuda_options))
        # If CUDA cannot run, ONNX Runtime only logs that and returns a CPU session.
        if _CUDA_EXECUTION_PROVIDER not in session.get_providers():
            remedy = self.find_package_conflict() or (
                "it needs CUDA and cuDNN libraries that the driver supports; "
                "pip install 'onnxruntime-gpu[cuda,cudnn]'"
            )
            raise EngineError(
                f"ONNX Runtime selected {session.get_providers()[0]}, not CUDA: {remedy}"
            )
        max_batch_size = options.get_max_batch_size(bundle.get_network(role).view)
        return IoBindingEngine(session, device, max_batch_size)

    def get_install_command(self, device: Device) -> str:
        command = f"pip install 'pointmix[{'cpu' if device == CPU else 'cuda'}]'"
        is_installed = any(map(packages.get_version, self.distributions))
        return f"{_UNINSTALL_COMMAND} && {command}" if is_installed else command

    def find_installation_problem(self, device: Device) -> str | None:
        if device != CPU and not packages.get_version("onnxruntime-gpu"):
            return f"onnxruntime-gpu is not installed; {self.get_install_command(device)}"
        return super().find_installation_problem(device)

    def find_package_conflict(self) -> str | None:
        if not all(map(packages.get_version, self.distributions)):
            return None
        return (
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files; "
            f"{_UNINSTALL_COMMAND} && pip install 'pointmix[cuda]'"
        )


PROVIDER = OnnxRuntimeProvider()


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    with require_extra("cpu", "Running the networks"):
        import onnxruntime
    onnxruntime.disable_telemetry_events()  # in case another module imported it first
    return onnxruntime


def open_session(graph: Path | bytes, execution_provider: Any = "CPUExecutionProvider") -> Any:
    """Return a session that computes on the calling thread and never changes its provider."""
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, [execution_provider], enable_fallback=0)
    session.disable_fallback()  # for versions without that argument
    session._model_bytes = None  # a second copy of the weights, kept only for a fallback
    return session


class OnnxRuntimeEngine:
    """The CPU engine: one cloud per run, on the calling thread.

    The scheduler distributes clouds over the cores. So a cloud's result depends on neither the rest
    of its batch nor the thread count, and activations stay in the processor's cache.
    """

    name = "onnxruntime on cpu"
    max_batch_size = 1

    def __init__(self, graph: Path | bytes) -> None:
        self._session = open_session(graph)
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Tensors) -> Tensors:
        outputs = self._session.run(self._output_names, dict(inputs))
        return dict(zip(self._output_names, outputs, strict=True))


class IoBindingEngine(BatchedEngine):
    """The GPU engine: whole batches through IOBinding, which copies each tensor once."""

    def __init__(self, session: Any, device: Device, max_batch_size: int) -> None:
        super().__init__(f"onnxruntime on {device}", max_batch_size)
        self._session = session
        self._device = device
        self._output_names = [output.name for output in session.get_outputs()]

    @contextmanager
    def _enter_device(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's exceptions have no closer common base
            error_class = OutOfMemory if _OUT_OF_MEMORY_PATTERN.search(str(error)) else EngineError
            raise error_class(f"{self.name} failed: {error}") from error

    def _copy_inputs(self, inputs: Tensors, slot: int) -> Callable[[], Tensors]:
        binding = self._session.io_binding()
        for name, values in inputs.items():
            binding.bind_cpu_input(name, values)  # copies to the session's device
        for name in self._output_names:
            binding.bind_output(name, self._device.kind, self._device.index)

        def compute_outputs() -> Tensors:
            self._session.run_with_iobinding(binding)
            return dict(zip(self._output_names, binding.copy_outputs_to_cpu(), strict=True))

        return compute_outputs
