"""A strict fake of `tensorrt`, which computes with ONNX Runtime on `fake_pycuda`'s memory.

Every public name exists in the real module. Like TensorRT, it reports most failures with `False` or
`None` and a logged error. It does not model TensorRT's numerics or speed.
"""

import enum
import json
import weakref

import numpy as np

from pointmix_runtime.engines.onnxruntime import open_session
from tests.runtime.engines import fake_pycuda as _cuda

__version__ = "11.4.0.106"

_SCRATCH_BYTES_PER_CLOUD = 2**16
_failing_calls = set()  # names of the methods that must report a failure
_build_timing_caches = []  # the timing cache passed to each build
_executed_batch_sizes = []


def _require(condition, message):
    _cuda._state.require(condition, message)


def _get_build_target():
    return [__version__, _cuda._state.gpu_names[_cuda._state.get_current_gpu()]]


def _check_call(logger, call, is_valid=True):
    if call in _failing_calls or not is_valid:
        logger.log(ILogger.ERROR, f"{call} failed")
    return is_valid and call not in _failing_calls


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING = range(3)


class BuilderFlag(enum.Enum):
    TF32 = 6


class NetworkDefinitionCreationFlag(enum.IntEnum):
    STRONGLY_TYPED = 1


class ExecutionContextAllocationStrategy(enum.Enum):
    USER_MANAGED = 2


class MemoryPoolType(enum.Enum):
    WORKSPACE = 0


class INetworkDefinition:
    _graph = None


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network, self._logger = network, logger

    def parse(self, model):
        _require(isinstance(model, bytes), "the model must be bytes")
        self._network._graph, self._network._parser = model, weakref.ref(self)
        return _check_call(self._logger, "parse")

    def get_error(self, index):
        return "parse failed"


class IOptimizationProfile:
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        _require(all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True)), "min, opt, max")
        self._shapes[input] = [min, max]


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return memoryview(self._content)


class IBuilderConfig:
    def __init__(self):
        self._flags, self._profiles, self._timings = {BuilderFlag.TF32}, [], None
        self._workspace_bytes = _cuda._TOTAL_BYTES

    def set_memory_pool_limit(self, pool, pool_size):
        _require(pool is MemoryPoolType.WORKSPACE, "an unknown memory pool")
        self._workspace_bytes = pool_size

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        if is_accepted := not cache._content or "set_timing_cache" not in _failing_calls:
            self._timings = cache
        return is_accepted

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._shapes)
        return len(self._profiles) - 1


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        _require(flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED, "not strongly typed")
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        _require(network._parser(), "the parser owns the weights, and must outlive the build")
        _require(not config._flags, "TF32 would change nearest neighbors")
        inputs = {graph_input.name for graph_input in open_session(network._graph).get_inputs()}
        has_profile = config._profiles and config._profiles[0].keys() == inputs
        # The search for tactics allocates up to the workspace limit, and recovers if that fails.
        if config._workspace_bytes > _cuda._state.free_bytes or "tactic" in _failing_calls:
            self._logger.log(ILogger.ERROR, "Error Code 2: OutOfMemory")
            self._logger.log(ILogger.WARNING, "Skipping tactic 3 due to insufficient memory")
        if not _check_call(self._logger, "build_serialized_network", has_profile):
            return None
        _build_timing_caches.append(config._timings._content)
        config._timings._content += b"timed;"
        header = json.dumps([_get_build_target(), config._profiles[0]]).encode()
        return memoryview(header + b"\n" + network._graph)


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        header, graph = bytes(serialized_engine).split(b"\n", 1)
        target, profile = json.loads(header)
        if _check_call(self._logger, "deserialize_cuda_engine", target == _get_build_target()):
            return ICudaEngine(self, graph, profile)
        return None


class ICudaEngine(_cuda._ContextResource):
    def __init__(self, runtime, graph, profile):
        super().__init__()
        self._runtime, self._logger = weakref.ref(runtime), runtime._logger
        self._session, self._profile = open_session(graph), profile

    @property
    def device_memory_size_v2(self):
        return _SCRATCH_BYTES_PER_CLOUD * next(iter(self._profile.values()))[1][0]

    def create_execution_context(self, strategy):
        self._check_context()
        _require(strategy is ExecutionContextAllocationStrategy.USER_MANAGED, "an unknown strategy")
        created = _check_call(self._logger, "create_execution_context")
        return IExecutionContext(self) if created else None

    def __del__(self):
        self._state.require(self._runtime(), "a runtime must outlive its engines")
        super().__del__()


class IExecutionContext(_cuda._ContextResource):
    def __init__(self, engine):
        super().__init__()
        self._engine, self._logger = weakref.ref(engine), engine._logger
        self._session, self._profile = engine._session, engine._profile
        self._output_names = [output.name for output in engine._session.get_outputs()]
        self._shapes, self._addresses, self._scratch = {}, {}, (None, 0)
        self._required_scratch_bytes, self._is_busy = None, False

    def _check_idle(self):
        self._check_context()
        _require(not self._is_busy, "a context must not change before its stream is synchronized")

    def set_input_shape(self, name, shape):
        self._check_idle()
        min_shape, max_shape = self._profile[name]
        fits = all(a <= n <= b for a, n, b in zip(min_shape, shape, max_shape, strict=True))
        if is_accepted := _check_call(self._logger, "set_input_shape", fits):
            self._shapes[name], self._required_scratch_bytes = tuple(shape), None
        return is_accepted

    def set_tensor_address(self, name, memory):
        self._check_idle()
        _require(type(memory) is int and memory % 256 == 0, "an address is a 256-byte aligned int")
        is_known = name in (*self._profile, *self._output_names)
        if is_accepted := _check_call(self._logger, "set_tensor_address", is_known):
            self._addresses[name] = memory
        return is_accepted

    def update_device_memory_size_for_shapes(self):
        self._check_idle()
        _require(self._shapes.keys() == self._profile.keys(), "all input shapes must be set first")
        if not _check_call(self._logger, "update_device_memory_size_for_shapes"):
            return 0
        self._required_scratch_bytes = (
            _SCRATCH_BYTES_PER_CLOUD * next(iter(self._shapes.values()))[0]
        )
        return self._required_scratch_bytes

    def set_device_memory(self, memory, size):
        self._check_idle()
        _require(type(memory) is int and memory % 256 == 0, "an address is a 256-byte aligned int")
        self._scratch = memory, size

    def execute_async_v3(self, stream_handle):
        self._check_idle()
        _require(stream_handle in self._state.streams, "it needs a stream other than the default")
        _require(
            self._addresses.keys() == {*self._profile, *self._output_names},
            "a tensor has no address",
        )
        _require(
            self._required_scratch_bytes is not None,
            "the scratch size is not known for these shapes",
        )
        if started := _check_call(self._logger, "execute_async_v3"):
            self._is_busy = True
            self._state.streams[stream_handle]._queue.append(self._execute)
        return started

    def _execute(self):
        address, size = self._scratch
        allocated_bytes = len(self._state.memory.get(address, ()))
        _require(
            self._required_scratch_bytes <= size <= allocated_bytes,
            "the scratch memory is too small, or freed",
        )
        inputs = {name: self._view_tensor(name, shape) for name, shape in self._shapes.items()}
        for name, result in zip(self._output_names, self._session.run(None, inputs), strict=True):
            self._view_tensor(name, result.shape)[:] = result
        _executed_batch_sizes.append(len(result))
        self._is_busy = False

    def _view_tensor(self, name, shape):
        return np.ndarray(shape, np.float32, self._state.memory[self._addresses[name]])

    def __del__(self):
        self._state.require(self._engine(), "an engine must outlive its contexts")
        super().__del__()
