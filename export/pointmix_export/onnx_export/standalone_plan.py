"""Building the TensorRT plan of a standalone graph on a GPU, and running it there for its check."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pointmix_runtime.engines.devices import Device
from pointmix_runtime.engines.tensorrt.builder import build_plan, get_logger
from pointmix_runtime.network_spec import InputConfig, Role, Tensors

from ..standalone_networks import INPUT_NAME, STANDALONE_CLASSES


@dataclass(frozen=True)
class PlanProfile:
    """The inputs of a plan: up to `max_batch_size` clouds of 1 to `max_point_count` points."""

    role: Role
    config: InputConfig  # the plan is tuned for `config.points`
    max_batch_size: int
    max_point_count: int

    def build_plan(self, trt: ModuleType, graph: bytes, workspace_bytes: int) -> bytes:
        """Return the serialized engine of a standalone `graph`, as Triton and trtexec read it."""
        plan, _ = build_plan(
            trt,
            graph,
            {INPUT_NAME: (self.config.points, 3)},
            self.max_batch_size,
            workspace_bytes,
            shape_range=({INPUT_NAME: (1, 3)}, {INPUT_NAME: (self.max_point_count, 3)}),
        )
        return plan


def build_checked_plan(
    graph: bytes,
    profile: PlanProfile,
    device: Device,
    check_runner: Callable[[Callable[[Tensors], Tensors]], None],
) -> tuple[bytes, dict[str, Any]]:
    """Build a plan on `device`, and pass a function that executes it to `check_runner`.

    Returns:
        The plan, and a description of what it depends on and accepts.
    """
    import pycuda.driver as cuda  # type: ignore[import-not-found]
    import tensorrt as trt  # type: ignore[import-not-found]

    from pointmix_runtime.engines.tensorrt.engine import activate_context, retain_primary_context

    cuda.init()
    with activate_context(retain_primary_context(device.index)):
        free_bytes, _ = cuda.mem_get_info()
        plan = profile.build_plan(trt, graph, workspace_bytes=free_bytes // 2)
        check_runner(lambda inputs: _run_plan(trt, cuda, plan, profile, inputs))
    gpu = cuda.Device(device.index)
    return plan, {
        "tensorrt_version": trt.__version__,
        "gpu": gpu.name(),
        "compute_capability": "{}.{}".format(*gpu.compute_capability()),
        "max_batch_size": profile.max_batch_size,
        "max_points": profile.max_point_count,
    }


def _run_plan(
    trt: ModuleType, cuda: ModuleType, plan: bytes, profile: PlanProfile, inputs: Tensors
) -> Tensors:
    """Load `plan` and execute it once, in the current CUDA context."""
    from pointmix_runtime.engines.tensorrt.engine import check_result

    network_class = STANDALONE_CLASSES[profile.role]
    cloud_count, point_count, _ = shape = inputs[INPUT_NAME].shape
    host_buffers = {
        name: cuda.pagelocked_empty(
            (cloud_count, *spec.get_shape(profile.config, point_count)), spec.dtype
        )
        for name, spec in {**network_class.inputs, **network_class.outputs}.items()
    }
    host_buffers[INPUT_NAME][:] = inputs[INPUT_NAME]
    runtime = trt.Runtime(get_logger(trt))
    device_buffers = {}
    engine: Any = None
    context: Any = None
    stream = cuda.Stream()
    try:
        engine = runtime.deserialize_cuda_engine(plan)
        check_result(engine is not None, "deserialize_cuda_engine")
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = engine.create_execution_context(strategy)
        check_result(context is not None, "create_execution_context")
        check_result(context.set_input_shape(INPUT_NAME, shape), "set_input_shape")
        for name, buffer in host_buffers.items():
            device_buffers[name] = cuda.mem_alloc(buffer.nbytes)
            is_bound = context.set_tensor_address(name, int(device_buffers[name]))
            check_result(is_bound, "set_tensor_address")
        scratch_bytes = context.update_device_memory_size_for_shapes()
        check_result(scratch_bytes > 0, "update_device_memory_size_for_shapes")
        device_buffers["scratch"] = cuda.mem_alloc(scratch_bytes)
        context.set_device_memory(int(device_buffers["scratch"]), scratch_bytes)
        cuda.memcpy_htod_async(device_buffers[INPUT_NAME], host_buffers[INPUT_NAME], stream)
        check_result(context.execute_async_v3(stream.handle), "execute_async_v3")
        for name in network_class.outputs:
            cuda.memcpy_dtoh_async(host_buffers[name], device_buffers[name], stream)
    finally:
        stream.synchronize()  # until then, the GPU may access the buffers
        del context, engine, runtime, stream, device_buffers  # in the order that TensorRT requires
    return {name: host_buffers[name].copy() for name in network_class.outputs}
