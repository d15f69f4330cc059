"""Running a TensorRT plan, with buffers and a stream from PyCUDA."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import pycuda.driver as cuda  # type: ignore[import-not-found]
import tensorrt as trt  # type: ignore[import-not-found]

from pointmix_proto.arrays import Array
from pointmix_proto.errors import EngineError

from ...bundle import Bundle
from ...network_spec import Role, Shapes, Tensors
from ..base import MAX_CONCURRENT_RUNS, BatchedEngine, EngineOptions, OutOfMemory, get_batch_size
from ..devices import Device
from .builder import get_logger
from .plan_cache import PlanCache

_MIN_TENSORRT_VERSION = (11, 1)
_CU_STREAM_NON_BLOCKING = 1  # such a stream does not wait for a trainer's default stream


class TensorRtEngine(BatchedEngine):
    """Runs in the GPU's primary context, which torch shares, from any thread.

    Attributes:
        plan: The serialized plan that it loaded.
        plan_filename: That plan's filename in a bundle or in the cache directory.
    """

    def __init__(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> None:
        if tuple(map(int, trt.__version__.split(".")[:2])) < _MIN_TENSORRT_VERSION:
            raise EngineError(f"TensorRT {trt.__version__} is too old; pip install -U tensorrt")
        max_batch_size = options.get_max_batch_size(bundle.get_network(role).view)
        cuda.init()
        gpu = cuda.Device(device.index)
        gpu_model = "{} (compute capability {}.{})".format(gpu.name(), *gpu.compute_capability())
        self._cuda_context = retain_primary_context(device.index)
        self._runner = _PlanRunner()
        weakref.finalize(self, _close_runner, self._cuda_context, self._runner, os.getpid())
        with activate_context(self._cuda_context):
            # The builder's default workspace is the GPU's whole memory, which a trainer may share.
            free_bytes, _ = cuda.mem_get_info()
            plan_cache = PlanCache(
                trt, gpu_model, bundle, role, max_batch_size, workspace_bytes=free_bytes // 2
            )
            if options.max_batch_size is None:
                plan_cache = plan_cache.select_exported_profile()
            max_batch_size = min(max_batch_size, plan_cache.max_batch_size)
            self.plan_filename = plan_cache.filename
            self.plan = self._runner.load_plan(plan_cache, max_batch_size)
        super().__init__(f"tensorrt on {device}", max_batch_size)

    def _enter_device(self) -> AbstractContextManager[None]:
        return activate_context(self._cuda_context)

    def _copy_inputs(self, inputs: Tensors, slot: int) -> Callable[[], Tensors]:
        self._runner.copy_inputs(inputs, slot)
        return partial(self._runner.run, inputs, slot)


@cache
def retain_primary_context(device_index: int) -> Any:
    """Return a GPU's primary context, and keep it until the process exits.

    PyCUDA's destructor pushes a primary context and never pops it, which would change the current
    GPU of whichever thread releases the engine.
    """
    return cuda.Device(device_index).retain_primary_context()


@contextmanager
def activate_context(cuda_context: Any) -> Iterator[None]:
    """Make `cuda_context` current in this thread, and convert PyCUDA's errors to `EngineError`."""
    cuda_context.push()
    try:
        yield
    except cuda.MemoryError as error:
        raise OutOfMemory(f"the GPU is out of memory ({error}); free GPU memory") from error
    except cuda.Error as error:
        raise EngineError(f"CUDA failed: {error}; see `pointmix doctor`") from error
    finally:
        cuda.Context.pop()


def _close_runner(cuda_context: Any, runner: "_PlanRunner", owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not use its parent's CUDA state
        with activate_context(cuda_context):
            runner.close()


def check_result(succeeded: bool, function_name: str) -> None:
    if not succeeded:
        raise EngineError(f"TensorRT's {function_name} failed; see the log for the cause")


class _Slot:
    """The buffers of all tensors of one run, and the stream that copies and computes them."""

    def __init__(self, shapes: Shapes, max_batch_size: int) -> None:
        self.stream = cuda.Stream(_CU_STREAM_NON_BLOCKING)
        self.host_buffers: dict[str, Array] = {
            name: cuda.pagelocked_empty((max_batch_size, *shape), np.float32)
            for name, shape in shapes.items()
        }
        self.device_buffers = {
            name: cuda.mem_alloc(buffer.nbytes) for name, buffer in self.host_buffers.items()
        }


class _PlanRunner:
    """Owns all of an engine's GPU resources. Every method needs the CUDA context to be current."""

    def __init__(self) -> None:
        self._runtime: Any = None
        self._engine: Any = None
        self._execution_context: Any = None
        self._scratch_buffer: Any = None
        self._scratch_bytes = 0
        self._slots: list[_Slot] = []
        self._output_names: list[str] = []

    def load_plan(self, plan_cache: PlanCache, max_batch_size: int) -> bytes:
        """Load the first plan that TensorRT accepts, allocate its buffers, and return the plan."""
        self._runtime = trt.Runtime(get_logger(trt))
        for plan in plan_cache.iterate_plans():
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is not None:
                break
        check_result(self._engine is not None, "deserialize_cuda_engine")
        # User-managed scratch memory is sized for the batch, so a smaller batch needs less.
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._execution_context = self._engine.create_execution_context(strategy)
        check_result(self._execution_context is not None, "create_execution_context")
        network = plan_cache.network
        self._output_names = list(network.output_shapes)
        for _ in range(MAX_CONCURRENT_RUNS):
            self._slots.append(_Slot(network.input_shapes | network.output_shapes, max_batch_size))
        return plan

    def copy_inputs(self, inputs: Tensors, slot_index: int) -> None:
        slot = self._slots[slot_index]
        try:
            for name, values in inputs.items():
                host_view = slot.host_buffers[name][: len(values)]
                host_view[:] = values
                cuda.memcpy_htod_async(slot.device_buffers[name], host_view, slot.stream)
        finally:
            slot.stream.synchronize()  # until then, the GPU may access the buffers

    def run(self, inputs: Tensors, slot_index: int) -> Tensors:
        """Return the outputs for the `inputs` that `copy_inputs` copied to the slot."""
        context, slot = self._execution_context, self._slots[slot_index]
        for name, buffer in slot.device_buffers.items():
            check_result(context.set_tensor_address(name, int(buffer)), "set_tensor_address")
        for name, values in inputs.items():
            check_result(context.set_input_shape(name, values.shape), "set_input_shape")
        scratch_bytes = context.update_device_memory_size_for_shapes()
        # 0 reports an error, unless the engine needs no scratch memory for any shape.
        is_valid = scratch_bytes > 0 or self._engine.device_memory_size_v2 == 0
        check_result(is_valid, "update_device_memory_size_for_shapes")
        self._reserve_scratch_memory(scratch_bytes)
        cloud_count = get_batch_size(inputs)
        host_views = {name: slot.host_buffers[name][:cloud_count] for name in self._output_names}
        try:
            check_result(context.execute_async_v3(slot.stream.handle), "execute_async_v3")
            for name, host_view in host_views.items():
                cuda.memcpy_dtoh_async(host_view, slot.device_buffers[name], slot.stream)
        finally:
            slot.stream.synchronize()
        return {name: np.array(host_view) for name, host_view in host_views.items()}

    def _reserve_scratch_memory(self, size_bytes: int) -> None:
        if size_bytes > self._scratch_bytes:
            # The old buffer is freed first, so that both never exist at once.
            self._scratch_buffer, self._scratch_bytes = None, 0
            self._scratch_buffer, self._scratch_bytes = cuda.mem_alloc(size_bytes), size_bytes
        if self._scratch_buffer is not None:
            address = int(self._scratch_buffer)
            self._execution_context.set_device_memory(address, self._scratch_bytes)

    def close(self) -> None:
        # Dropping a reference frees the object. TensorRT requires this order for its three.
        self._execution_context = None
        self._engine = None
        self._runtime = self._scratch_buffer = None
        for slot in self._slots:  # a traceback may still refer to it, outside the CUDA context
            vars(slot).clear()
