"""A training loop that can be killed at any moment and resumed to the same weights."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from pointmix_proto.arrays import Array
from pointmix_proto.errors import EngineError, MixError
from pointmix_runtime.system.atomic_write import write_atomically

from .data import LabeledClouds
from .objectives import Objective, get_device
from .prefetch import prefetch_items
from .schedule import Schedule

_VALIDATION_BATCH_SIZE = 4


class Pacing(NamedTuple):
    """How the loop overlaps and spaces the host's work. It does not affect the weights."""

    prefetch_count: int  # steps whose inputs a thread prepares ahead
    save_interval_seconds: float  # the minimum time between two writes of the state


CPU_PACING = Pacing(0, 0)  # a second thread would only take a core from the network
GPU_PACING = Pacing(4, 20)  # writing a large network's state takes as long as an epoch


def check_device(device: str) -> None:
    """Raise `EngineError` unless torch can create and read a tensor on `device`."""
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises any of these
        raise EngineError(
            f"torch cannot train on the device {device!r}: {str(error).splitlines()[0]}"
        ) from error


def train_network(
    name: str,
    objective: Objective[Any],
    dataset: LabeledClouds,
    schedule: Schedule,
    state_path: Path,
    *,
    show_progress: bool = True,
) -> None:
    """Train the objective's network in place, and leave it in evaluation mode.

    Training resumes from `state_path` if it exists, and rewrites it between epochs. `name` labels
    the messages, and the progress bar that `show_progress` enables.
    """
    network = objective.network
    pacing = CPU_PACING if get_device(network).type == "cpu" else GPU_PACING
    optimizer = schedule.build_optimizer(network.parameters())
    first_epoch = _load_state(state_path, network, optimizer) if state_path.exists() else 0
    if 0 < first_epoch < schedule.epochs:
        tqdm.write(f"{name}: resuming after epoch {first_epoch} of {schedule.epochs}")
    network.train()
    next_save_time = time.monotonic() + pacing.save_interval_seconds
    with tqdm(
        range(first_epoch, schedule.epochs),
        desc=name,
        total=schedule.epochs,
        initial=first_epoch,
        unit="epoch",
        disable=not show_progress,
    ) as progress_bar:
        for epoch in progress_bar:
            mean_loss = train_epoch(objective, optimizer, dataset, schedule, epoch, pacing).item()
            if not math.isfinite(mean_loss):
                raise MixError(
                    f"{name}: the loss became {mean_loss} in epoch {epoch + 1}; try another seed"
                )
            if epoch + 1 == schedule.epochs or time.monotonic() >= next_save_time:
                _save_state(state_path, network, optimizer, epoch + 1)
                next_save_time = time.monotonic() + pacing.save_interval_seconds
            progress_bar.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
    network.eval()


def train_epoch(
    objective: Objective[Any],
    optimizer: Optimizer,
    dataset: LabeledClouds,
    schedule: Schedule,
    epoch: int,
    pacing: Pacing,
) -> Tensor:
    """Take the optimizer steps of `epoch`, and return their mean loss.

    No value is read back from the network's device, so the host can queue steps ahead of it.
    """
    # Each epoch is seeded separately, so no generator state needs saving.
    rng = np.random.default_rng([schedule.seed, epoch])
    torch.manual_seed(rng.integers(2**63))
    steps = (
        (batch.progress, objective.prepare_inputs(batch, rng))
        for batch in schedule.draw_batches(dataset, epoch, rng)
    )
    losses = []
    with closing(prefetch_items(steps, pacing.prefetch_count)) as prefetched_steps:
        for progress, inputs in prefetched_steps:
            optimizer.param_groups[0]["lr"] = schedule.compute_learning_rate(progress)
            loss = objective.compute_loss(inputs)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            if schedule.max_gradient_norm is not None:
                nn.utils.clip_grad_norm_(objective.network.parameters(), schedule.max_gradient_norm)
            optimizer.step()
            losses.append(loss.detach())
    return torch.stack(losses).mean()


@torch.no_grad()
def compute_accuracy(compute_logits: Callable[[Array], Tensor], dataset: LabeledClouds) -> float:
    """Return the fraction of `dataset` that `compute_logits` classifies correctly."""
    batches = (
        dataset.points[start : start + _VALIDATION_BATCH_SIZE]
        for start in range(0, len(dataset), _VALIDATION_BATCH_SIZE)
    )
    predictions = torch.cat([compute_logits(points).argmax(1) for points in batches])
    return float(np.mean(predictions.cpu().numpy() == dataset.labels))


def _save_state(path: Path, network: nn.Module, optimizer: Optimizer, epoch_count: int) -> None:
    """Write the weights, the optimizer's state and the number of completed epochs."""
    # Copies, because safetensors rejects a tensor that a network has under two names.
    tensors = {f"network/{name}": value.clone() for name, value in network.state_dict().items()}
    for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
        tensors |= {f"{parameter_index}/{name}": value for name, value in parameter_state.items()}
    tensors["loop/done"] = torch.tensor(epoch_count)
    content = save({key: value.contiguous() for key, value in tensors.items()})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)  # `save_file` reports a failed write without its errno


def _load_state(path: Path, network: nn.Module, optimizer: Optimizer) -> int:
    """Restore what `_save_state` wrote, and return the number of completed epochs."""
    tensors_by_prefix: dict[str, dict[str, Tensor]] = {}
    for key, value in load_file(path).items():
        prefix, name = key.split("/", 1)
        tensors_by_prefix.setdefault(prefix, {})[name] = value.clone()
    network.load_state_dict(tensors_by_prefix.pop("network"))
    epoch_count = int(tensors_by_prefix.pop("loop")["done"])
    optimizer_state = {int(index): tensors for index, tensors in tensors_by_prefix.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
    return epoch_count
