"""Loops that export as one ONNX `Loop`, so that a graph's size does not depend on their length."""

from collections.abc import Callable

import torch
from torch import Tensor

type LoopState = tuple[Tensor, ...]


def run_while(
    condition: Callable[..., Tensor], body: Callable[..., LoopState], state: LoopState
) -> LoopState:
    """Replace `state` with `body(*state)` while the scalar `condition(*state)` is true."""
    if torch.compiler.is_exporting():
        return tuple(torch.while_loop(condition, body, state))  # type: ignore[no-untyped-call]
    while condition(*state):  # `torch.while_loop` would compile the body
        state = body(*state)
    return state


def run_steps(step_count: int, body: Callable[..., LoopState], state: LoopState) -> LoopState:
    """Replace `state` with `body(*state)` `step_count` times, without reading from the device."""
    if torch.compiler.is_exporting():
        return run_while(
            lambda step, *_: step < step_count,
            lambda step, *values: (step + 1, *body(*values)),
            (torch.tensor(0), *state),
        )[1:]
    for _ in range(step_count):
        state = body(*state)
    return state


def run_blocks(
    item_count: Tensor, block_size: int, body: Callable[[Tensor, Tensor], Tensor], state: Tensor
) -> Tensor:
    """Replace `state` with `body(indices, state)` for each block of `block_size` item indices.

    The last block can contain indices of `item_count` and above.
    """
    offsets = torch.arange(block_size, device=state.device)
    return run_while(
        lambda start, _: start < item_count,
        lambda start, values: (start + block_size, body(start + offsets, values)),
        (torch.zeros_like(item_count), state),
    )[1]
