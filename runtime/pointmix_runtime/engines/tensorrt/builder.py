"""Building a TensorRT plan from an ONNX graph, with TensorRT 11.1 or later.

The library is a parameter, so that the tests can build with `tensorrt_rtx`, which needs no GPU.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any

from pointmix_proto.errors import EngineError

from ...network_spec import Shapes

_OPTIMAL_BATCH_SIZE = 32  # the size for which the optimization profile selects its kernels


@cache
def get_logger(trt: ModuleType) -> Any:
    """Return the process's only TensorRT logger: TensorRT keeps the first one that it receives."""

    class Logger(trt.ILogger):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.error_lists: dict[int, list[str]] = {}  # each error is appended to all of them

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                for errors in list(self.error_lists.values()):
                    errors.append(message)
            elif severity != trt.ILogger.WARNING:
                return
            logging.getLogger("pointmix").warning("TensorRT: %s", message)

    return Logger()


def build_plan(
    trt: ModuleType,
    graph: bytes,
    input_shapes: Shapes,
    max_batch_size: int,
    workspace_bytes: int,
    timing_data: bytes = b"",
    shape_range: tuple[Shapes, Shapes] | None = None,
) -> tuple[bytes, bytes]:
    """Return a plan for 1 to `max_batch_size` clouds, and the updated timing cache.

    The network is strongly typed, so the serialized ONNX `graph` sets its precision.
    `workspace_bytes` limits the temporary GPU memory of the tactics that the builder tries.
    `timing_data` is the serialized timing cache of an earlier build.
    `shape_range` has the smallest and the largest shapes, if `input_shapes` are not the only ones.
    """
    logger = get_logger(trt)
    builder = trt.Builder(logger)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # TF32 changes nearest neighbors
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_bytes)
    timing_cache = config.create_timing_cache(timing_data)
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):
        timing_cache = config.create_timing_cache(b"")  # it was corrupt, or from another GPU
        config.set_timing_cache(timing_cache, False)
    min_shapes, max_shapes = shape_range or (input_shapes, input_shapes)
    optimal_batch_size = min(_OPTIMAL_BATCH_SIZE, max_batch_size)
    profile_shapes = {
        name: (
            (1, *min_shapes[name]),
            (optimal_batch_size, *shape),
            (max_batch_size, *max_shapes[name]),
        )
        for name, shape in input_shapes.items()
    }
    errors: list[str] = []
    logger.error_lists[id(errors)] = errors
    try:
        plan = _parse_and_build(trt, builder, config, graph, profile_shapes)
    finally:
        del logger.error_lists[id(errors)]
    # TensorRT also logs errors that it recovers from, such as a tactic that ran out of memory, so
    # only a missing plan is a failure, and the last error is its cause.
    if plan is None:
        cause = errors[-1] if errors else "it logged no error"
        raise EngineError(
            f"TensorRT could not build the graph: {cause}; free GPU memory, or use another engine"
        )
    return bytes(plan), bytes(timing_cache.serialize())


def _parse_and_build(
    trt: ModuleType,
    builder: Any,
    config: Any,
    graph: bytes,
    profile_shapes: Mapping[str, Sequence[tuple[int, ...]]],
) -> Any:
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EngineError(f"TensorRT could not parse the graph: {errors}; export it again")
    profile = builder.create_optimization_profile()
    for name, shapes in profile_shapes.items():
        profile.set_shape(name, *shapes)
    if config.add_optimization_profile(profile) < 0:
        raise EngineError(f"TensorRT rejected the input shapes {profile_shapes} for the graph")
    return builder.build_serialized_network(network, config)
