"""The interfaces that an engine implements, and the batch splitting that GPU engines share."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol, get_args

import numpy as np

from pointmix_proto.errors import EngineError

from ..bundle import Bundle, Precision
from ..network_spec import InputConfig, Role, Tensors
from . import packages
from .devices import Device

MAX_CONCURRENT_RUNS = 2  # of one engine: one computes while the next copies its inputs
# At the default input settings. The smaller one leaves most of the GPU's memory to a trainer.
_EXCLUSIVE_GPU_BATCH_SIZE, _SHARED_GPU_BATCH_SIZE = 256, 64


class Engine(Protocol):
    """One network, loaded on one device.

    Attributes:
        name: The engine and its device, such as "tensorrt on cuda:0".
        max_batch_size: The most clouds that the analyzer passes to one `run`.
    """

    name: str
    max_batch_size: int

    def run(self, inputs: Tensors) -> Tensors:
        """Return new arrays for all outputs of the network's `NetworkSpec`. Thread-safe."""


class OutOfMemory(EngineError):
    """The device has too little free memory for a batch of this size."""


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """How to open an engine. The defaults are safe inside a trainer's process.

    Attributes:
        max_batch_size: Clouds in one run on a GPU. By default it follows from the input size.
        exclusive_process: Whether the process has no trainer. It can then capture CUDA graphs,
            during which no other thread may use a GPU, and it runs larger batches.
        wrap_engine: Applied to the engine that `open_engine` returns.
    """

    max_batch_size: int | None = None
    exclusive_process: bool = False
    wrap_engine: Callable[[Engine], Engine] | None = None

    def get_max_batch_size(self, config: InputConfig) -> int:
        """Return `max_batch_size`, or a default that shrinks as the activations grow."""
        size = _EXCLUSIVE_GPU_BATCH_SIZE if self.exclusive_process else _SHARED_GPU_BATCH_SIZE
        return self.max_batch_size or max(int(size / max(config.activation_scale, 1)), 1)


DEFAULT_OPTIONS = EngineOptions()
EXCLUSIVE_OPTIONS = EngineOptions(exclusive_process=True)


class EngineProvider(ABC):
    """Describes one kind of engine to the registry, and opens it.

    The registry imports every provider, so a provider imports its library only in `open`. A module
    in this package registers one by assigning an instance to `PROVIDER`.

    Attributes:
        device_kinds: The kinds of device that it runs on: "cuda", "cpu" or both.
        precisions: The bundle precisions that it runs.
        priority: On each kind of device, `auto` tries the engines from the highest priority down.
        required_modules: The modules that must be importable.
        distributions: The distributions whose versions `pointmix doctor` reports.
        install_command: The command that installs or repairs the required modules.
    """

    device_kinds: Sequence[str] = ("cuda", "cpu")
    precisions: Sequence[Precision] = get_args(Precision)
    priority: int = 0
    required_modules: Sequence[str] = ()
    distributions: Sequence[str] = ()
    install_command: str = "reinstall the package that provides this engine"

    @abstractmethod
    def open(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> Engine:
        """Load the network `role` of `bundle` on `device`, or raise `EngineError`."""

    def get_install_command(self, device: Device) -> str:
        return self.install_command

    def find_installation_problem(self, device: Device) -> str | None:
        """Return what is missing for `device` and how to install it, without importing anything."""
        for module in self.required_modules:
            if not packages.is_importable(module):
                return f"{module} is not installed; {self.get_install_command(device)}"
        return None

    def find_package_conflict(self) -> str | None:
        """Return the cause and the remedy if installed packages overwrite each other's files."""
        return None


def get_batch_size(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def slice_tensors(tensors: Tensors, rows: slice) -> Tensors:
    """Return views of the `rows` of each tensor."""
    return {name: values[rows] for name, values in tensors.items()}


def concatenate_tensors(batches: Sequence[Tensors]) -> Tensors:
    """Join `batches` along the batch axis. A single batch is returned as it is."""
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


class BatchedEngine(ABC):
    """An `Engine` that splits its input into chunks, and halves their size on `OutOfMemory`.

    One chunk computes at a time. Meanwhile, another thread can copy its chunk to the device.
    """

    def __init__(self, name: str, max_batch_size: int) -> None:
        self.name = name
        self.max_batch_size = max_batch_size
        self._chunk_size = max_batch_size
        self._compute_lock = threading.Lock()
        self._free_slots: SimpleQueue[int] = SimpleQueue()
        for slot in range(MAX_CONCURRENT_RUNS):
            self._free_slots.put(slot)

    def run(self, inputs: Tensors) -> Tensors:
        outputs, start = [], 0
        while start < get_batch_size(inputs):
            rows = slice(start, start + self._chunk_size)
            chunk = {name: np.ascontiguousarray(x[rows]) for name, x in inputs.items()}
            try:
                outputs.append(self._run_chunk(chunk))
                start += get_batch_size(chunk)
            except OutOfMemory as error:
                self._reduce_chunk_size(get_batch_size(chunk), error)
        return concatenate_tensors(outputs)

    def _run_chunk(self, inputs: Tensors) -> Tensors:
        slot = self._free_slots.get()
        try:
            with self._enter_device():
                compute_outputs = self._copy_inputs(inputs, slot)
                with self._compute_lock:
                    return compute_outputs()
        finally:
            self._free_slots.put(slot)

    def _reduce_chunk_size(self, failed_size: int, error: OutOfMemory) -> None:
        if failed_size == 1:
            raise OutOfMemory(
                f'{self.name}: out of memory at batch size 1; free GPU memory or pass device="cpu"'
            ) from error
        self._chunk_size = min(self._chunk_size, failed_size // 2)
        logging.getLogger("pointmix").warning(
            "%s: out of memory at batch size %d; using %d", self.name, failed_size, self._chunk_size
        )

    @abstractmethod
    def _enter_device(self) -> AbstractContextManager[None]:
        """Return the context of a run, which converts errors to `EngineError` or `OutOfMemory`."""

    @abstractmethod
    def _copy_inputs(self, inputs: Tensors, slot: int) -> Callable[[], Tensors]:
        """Copy at most `max_batch_size` clouds to the device, and return the function to run them.

        The function returns new arrays. Until then, no other thread has the same `slot`, which is
        below `MAX_CONCURRENT_RUNS`.
        """
