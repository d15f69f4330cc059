"""Conversion of every form of target to (B, C) class weights, without reading a GPU's values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value, validate_int

_FORMS = "(B, C) soft labels, (B,) or (B, 1) integer classes, or (label_a, label_b, weight)"


def convert_to_weights(output: Tensor, target: Any, ignore_label: int | None) -> Tensor:
    """Return `target` as weights with the shape and device of `output`, in at least float32.

    An ignored row is all zeros.
    """
    is_matrix = isinstance(output, Tensor) and output.ndim == 2 and output.shape[1] > 0
    if not is_matrix or not output.is_floating_point():
        raise InvalidInput(
            "output must be a (B, C) floating-point tensor of logits or log-probabilities, got "
            f"{_describe_value(output)}; if the model returns a tuple, pass its logits, and "
            "reshape per-point logits to (B * N, C)"
        )
    if ignore_label is not None:
        ignore_label = validate_int("ignore_label", ignore_label, -(2**31), 2**31 - 1)
    dtype = torch.promote_types(output.dtype, torch.float32)
    # `pin_memory` turns a tuple into a list.
    if isinstance(target, tuple | list) and len(target) == 3:
        label_a, label_b, weight = (_move_to_device(item, output) for item in target)
        if not _has_value_per_row(weight, output):
            raise _build_target_error(weight, output)
        weights_a = _encode_classes(label_a, output, ignore_label).to(dtype)
        weights_b = _encode_classes(label_b, output, ignore_label).to(dtype)
        return weights_b.lerp(weights_a, weight.to(dtype).reshape(-1, 1))
    target = _move_to_device(target, output)
    if target.shape == output.shape and (target.is_floating_point() or output.shape[1] > 1):
        return torch.as_tensor(target, dtype=dtype)
    return _encode_classes(target, output, ignore_label).to(dtype)


def _move_to_device(target: Any, output: Tensor) -> Tensor:
    if isinstance(target, np.ndarray) and target.dtype.kind in "biuf":
        target = torch.from_numpy(target.copy())
    if not isinstance(target, Tensor):
        raise _build_target_error(target, output)
    return target.to(output.device, non_blocking=target.is_cpu)


def _has_value_per_row(values: Tensor, output: Tensor) -> bool:
    return values.shape in ((len(output),), (len(output), 1))


def _encode_classes(classes: Tensor, output: Tensor, ignore_label: int | None) -> Tensor:
    """Return (B, C) one-hot booleans. The row of a negative or ignored class is all false."""
    if classes.is_floating_point() or not _has_value_per_row(classes, output):
        raise _build_target_error(classes, output)
    classes = classes.long().reshape(-1, 1)
    is_labeled = classes >= 0
    if ignore_label is not None:
        is_labeled &= classes != ignore_label
    indices = classes * is_labeled
    # On a GPU this check would synchronize, so `scatter` reports such a class instead.
    if indices.is_cpu and (indices >= output.shape[1]).any():
        raise InvalidInput(
            f"target has the class {int(indices.max())}, but output has only {output.shape[1]} "
            f"classes; to skip such rows, pass ignore_label={int(indices.max())}"
        )
    return torch.zeros_like(output, dtype=torch.bool).scatter(1, indices, is_labeled)


def _build_target_error(value: Any, output: Tensor) -> InvalidInput:
    return InvalidInput(
        f"target must be {_FORMS}, where output has (B, C) = {tuple(output.shape)}; got "
        f"{_describe_value(value)}"
    )


def _describe_value(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"shape {tuple(value.shape)} of {value.dtype}"
    return format_value(value)
