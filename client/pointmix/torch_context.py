"""Read-only queries of PyTorch's state. They never import torch, and draw no random number."""

import sys
from numbers import Integral
from typing import Any

_EPOCH_ATTRIBUTE_PATHS = (
    "epoch",
    "dataset.epoch",
    "sampler.epoch",
    "batch_sampler.epoch",
    "batch_sampler.sampler.epoch",
)


def is_data_loader(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.utils.data"), "DataLoader", ()))


def get_loader_worker_info() -> Any:
    """Return torch's `WorkerInfo` in a DataLoader worker, or else None."""
    torch_data = sys.modules.get("torch.utils.data")
    return torch_data.get_worker_info() if torch_data else None


def reads_from_workers(loader: Any) -> bool:
    """Return whether `loader` yields the batches of DataLoader workers, in newly mapped memory."""
    if not is_data_loader(loader) or not loader.num_workers:
        return False
    return type(loader).__iter__ is sys.modules["torch.utils.data"].DataLoader.__iter__


def get_torch_seed() -> int | None:
    """Return the seed of torch's global generator, or None if torch is not imported."""
    torch = sys.modules.get("torch")
    return torch.initial_seed() if torch else None


def get_torch_rng_state() -> bytes:
    """Return the state of torch's global generator, which is empty if torch is not imported."""
    torch = sys.modules.get("torch")
    return torch.get_rng_state().numpy().tobytes() if torch else b""


def get_epoch_markers(loader: Any) -> tuple[int, ...]:
    """Return the values that `set_epoch` stored in `loader`, and the seed of its generator."""
    markers = []
    for path in _EPOCH_ATTRIBUTE_PATHS:
        value = loader
        for name in path.split("."):
            value = getattr(value, name, None)
        if isinstance(value, Integral):
            markers.append(int(value))
    if is_data_loader(loader) and loader.generator is not None:
        markers.append(loader.generator.initial_seed())
    return tuple(markers)


def get_process_group_rank() -> str | None:
    """Return the `torch.distributed` rank, or None if there is no process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return str(distributed.get_rank())
    return None
