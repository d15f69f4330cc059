"""Running a torch network on a GPU, on a dedicated stream, from named GPU tensors to CPU ones."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch

from pointmix_runtime.engines.base import OutOfMemory
from pointmix_runtime.network_spec import Shapes

from .networks.base import TorchTensors

# Of the maximum batch size. A batch is padded to the next of these sizes.
_BATCH_FRACTIONS = 1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 8, 1 / 16


@dataclass(frozen=True)
class EagerRunner:
    """Launches each kernel from Python. It is safe while other threads use the GPU."""

    network: Callable[..., TorchTensors]
    stream: torch.cuda.Stream

    def __call__(self, inputs: TorchTensors) -> TorchTensors:
        with torch.cuda.stream(self.stream):
            return {name: tensor.cpu() for name, tensor in self.network(**inputs).items()}


@dataclass(frozen=True)
class _CapturedGraph:
    """A CUDA graph for one batch size, and the device buffers that it reads and writes."""

    inputs: TorchTensors
    outputs: TorchTensors
    graph: torch.cuda.CUDAGraph


class CudaGraphRunner:
    """Replays CUDA graphs, which the constructor captures for a few batch sizes.

    No other thread may use the GPU meanwhile: during a capture, `torch.cuda.synchronize` fails in
    every thread, and so does drawing random numbers in torch 2.11.
    """

    def __init__(
        self,
        network: Callable[..., TorchTensors],
        stream: torch.cuda.Stream,
        input_shapes: Shapes,
        max_batch_size: int,
    ) -> None:
        self._network = network  # keeps alive the weights that the graphs read
        self._stream = stream
        self._captures: dict[int, _CapturedGraph] = {}  # by batch size
        batch_sizes = {1, *(math.ceil(max_batch_size * fraction) for fraction in _BATCH_FRACTIONS)}
        # The largest comes first, so that the others fit in its memory.
        for batch_size in sorted(batch_sizes, reverse=True):
            with torch.cuda.stream(stream), suppress(torch.OutOfMemoryError):
                inputs = {
                    name: torch.zeros(batch_size, *shape, dtype=torch.float32, device=stream.device)
                    for name, shape in input_shapes.items()
                }
                self._captures[batch_size] = self._capture_graph(inputs)

    def __call__(self, inputs: TorchTensors) -> TorchTensors:
        cloud_count = len(next(iter(inputs.values())))
        batch_sizes = [size for size in self._captures if size >= cloud_count]
        if not batch_sizes:
            raise OutOfMemory(f"out of memory while capturing a graph for {cloud_count} clouds")
        capture = self._captures[min(batch_sizes)]
        with torch.cuda.stream(self._stream):
            # The remaining rows keep an earlier batch's clouds, which affect no other row.
            for name, buffer in capture.inputs.items():
                buffer[:cloud_count].copy_(inputs[name])
            capture.graph.replay()
            return {
                name: buffer[:cloud_count].to("cpu", copy=True)
                for name, buffer in capture.outputs.items()
            }

    def _capture_graph(self, inputs: TorchTensors) -> _CapturedGraph:
        self._network(**inputs)  # libraries initialize in their first call
        # Graphs may share memory, since each output is copied out before the next replay.
        pool = next((capture.graph.pool() for capture in self._captures.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._network(**inputs)
        return _CapturedGraph(inputs, outputs, graph)
