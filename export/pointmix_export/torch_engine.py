"""The PyTorch engine, for trainers that already have torch installed."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import safetensors.torch
import torch

from pointmix_proto.errors import EngineError
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.engines.base import BatchedEngine, EngineOptions, OutOfMemory
from pointmix_runtime.engines.devices import CPU, Device
from pointmix_runtime.network_spec import Role, Tensors

from .cuda_runners import CudaGraphRunner, EagerRunner
from .inference_module import InferenceModule
from .networks.base import TorchTensors
from .trained_network import TrainedNetwork


class TorchEngine(BatchedEngine):
    """Runs the bundle's weights in the bundle's precision, fp32 or fp16.

    On the CPU it takes one cloud per run, so that no result depends on the rest of the batch.
    """

    _runner: Callable[[TorchTensors], TorchTensors]
    _copy_stream: torch.cuda.Stream | None = None

    def __init__(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> None:
        manifest = bundle.get_network(role)
        if device != CPU and not torch.cuda.is_available():
            raise EngineError(
                f"torch {torch.__version__} cannot use this GPU; install a build for the CUDA "
                "version that `nvidia-smi` shows"
            )
        max_batch_size = 1 if device == CPU else options.get_max_batch_size(manifest.view)
        super().__init__(f"torch on {device}", max_batch_size)
        self._device = device
        module = InferenceModule(_load_network(bundle, role).network)
        if manifest.precision == "fp16":
            module.convert_to_half()
        if device == CPU:
            self._runner = lambda inputs: module(**inputs)
            return
        stream = torch.cuda.Stream(str(device))  # type: ignore[no-untyped-call]
        self._copy_stream = torch.cuda.Stream(str(device))  # type: ignore[no-untyped-call]
        with _enter_inference_mode(device), torch.cuda.stream(stream):
            module.to(stream.device)
            if options.exclusive_process:
                input_shapes = manifest.input_shapes
                self._runner = CudaGraphRunner(module, stream, input_shapes, max_batch_size)
            else:
                self._runner = EagerRunner(module, stream)

    def _enter_device(self) -> AbstractContextManager[None]:
        return _enter_inference_mode(self._device)

    def _copy_inputs(self, inputs: Tensors, slot: int) -> Callable[[], Tensors]:
        # `from_numpy` rejects negative strides, which a contiguous array can have on a size-1 axis.
        tensors = {
            name: torch.from_numpy(values.ravel()).view(values.shape)
            for name, values in inputs.items()
        }
        if (stream := self._copy_stream) is not None:
            # The copy is blocking, so it is complete before the runner's stream reads it.
            with torch.cuda.stream(stream):
                tensors = {name: tensor.to(stream.device) for name, tensor in tensors.items()}
        return lambda: {name: tensor.numpy() for name, tensor in self._runner(tensors).items()}


def _load_network(bundle: Bundle, role: Role) -> TrainedNetwork:
    tensors = safetensors.torch.load(bundle.read_weights(role))
    # A clone has torch's memory alignment, on which the rounding of CPU kernels can depend.
    state = {name: tensor.clone() for name, tensor in tensors.items()}
    metadata = {"role": role} | bundle.get_network(role).model_dump()
    return TrainedNetwork.from_saved_weights(state, json.dumps(metadata))


@contextmanager
def _enter_inference_mode(device: Device) -> Iterator[None]:
    """Disable autograd and autocast, and raise torch's out-of-memory error as `OutOfMemory`."""
    try:
        # The calling thread may be a trainer's, inside the trainer's autocast.
        with torch.inference_mode(), torch.autocast(device.kind, enabled=False):
            yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemory(str(error)) from error
