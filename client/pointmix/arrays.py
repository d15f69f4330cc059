"""Conversion between NumPy and the arrays of PyTorch, JAX and TensorFlow."""

import sys
from functools import cache
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value


def _match_framework(value: object, module_name: str, class_name: str) -> Any:
    """Return the module `module_name` if `value` is an instance of its `class_name`, else None.

    Nothing is imported: a framework that is not loaded cannot have created `value`.
    """
    module = sys.modules.get(module_name)
    return module if isinstance(value, getattr(module, class_name, ())) else None


def is_torch_tensor(value: object) -> bool:
    return _match_framework(value, "torch", "Tensor") is not None


def is_sequence(value: object) -> bool:
    """Return whether `value` is a list, a tuple, or a 1-D object array as Ray and pandas use."""
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind == "O"
    return isinstance(value, list | tuple)


def to_numpy(name: str, value: Any) -> Array:
    """Return `value` as a NumPy array, without a copy if possible. bfloat16 becomes float32.

    `name` identifies the value in the error message.
    """
    try:
        if torch := _match_framework(value, "torch", "Tensor"):
            if value.dtype == torch.bfloat16:
                value = value.float()
            value = value.numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInput(
            f"{name} must be a dense array or tensor, got {format_value(value)}"
        ) from error
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    return array


def _check_cast(name: str, array: Array, template_dtype: Any) -> None:
    """Raise `InvalidInput` if a cast would make a finite value infinite, or change an integer.

    `template_dtype` is a dtype of any framework.
    """
    if array.dtype.kind not in "fiu":
        return
    dtype = _to_numpy_dtype(template_dtype)
    if dtype == array.dtype or np.can_cast(array.dtype, dtype) or not array.size:
        return
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind != "f":
            is_lost = array.astype(dtype) != array
        elif np.isfinite(np.array([array.min(), array.max()]).astype(dtype)).all():
            return
        else:
            is_lost = np.isfinite(array) & ~np.isfinite(array.astype(dtype))
    if is_lost.any():
        raise InvalidInput(
            f"{name}: the result has the value {array[is_lost][0]:g}, which does not fit the "
            f"input's dtype, {dtype}; convert the input to {array.dtype}"
        )


@cache
def _to_numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the NumPy dtype with the range of any framework's numeric `dtype`."""
    name = getattr(dtype, "name", str(dtype).removeprefix("torch."))
    return np.dtype("float32" if name == "bfloat16" else name)


def convert_like(
    template: Any, array: Array, *, same_dtype: bool = False, name: str = "the batch"
) -> Any:
    """Return `array` in the framework and on the device of `template`.

    With `same_dtype`, it is also cast to the dtype of `template`. If a value does not fit that
    dtype, it raises `InvalidInput`, in which `name` identifies the array.
    """
    if same_dtype and hasattr(template, "dtype"):
        _check_cast(name, array, template.dtype)
    if isinstance(template, np.ndarray):
        return array.astype(template.dtype, copy=False) if same_dtype else array
    if torch := _match_framework(template, "torch", "Tensor"):
        return torch.from_numpy(array).to(template.device, template.dtype if same_dtype else None)
    if jax := _match_framework(template, "jax", "Array"):
        # An array with fewer axes than the template's partition spec cannot use its sharding.
        can_shard = array.ndim >= len(getattr(template.sharding, "spec", ()))
        sharding = template.sharding if can_shard else None
        return jax.device_put(array.astype(template.dtype) if same_dtype else array, sharding)
    if tf := _match_framework(template, "tensorflow", "Tensor"):
        with tf.device(template.device):
            return tf.cast(array, template.dtype) if same_dtype else tf.convert_to_tensor(array)
    return array


def labels_to_numpy(labels: Any) -> Array:
    """Return `labels` as (B,) classes or (B, C) weights. (B, 1) classes become (B,)."""
    if is_sequence(labels):
        labels = [to_numpy("labels", label).reshape(-1) for label in labels]
    array = to_numpy("labels", labels)
    is_class_column = array.shape[1:] == (1,) and array.dtype.kind != "f"
    return array[:, 0] if is_class_column else array
