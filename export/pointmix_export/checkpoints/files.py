"""Reading the tensors of a checkpoint file without running any code from it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from pointmix_proto.errors import BundleError

type StateDict = dict[str, Tensor]

# The keys under which training scripts save a state dict.
_STATE_DICT_KEYS = ("base_model", "model", "model_state_dict", "state_dict")
_WRAPPER_PREFIX_PATTERN = re.compile(r"^(module\.|base_model\.|_orig_mod\.)+")
_SCALAR_CONSTRUCTOR = np.float64().__reduce__()[0]
# Training scripts save losses and accuracies as NumPy scalars, under NumPy 1's or 2's name.
_NUMPY_SCALAR_GLOBALS: list[Any] = [
    (_SCALAR_CONSTRUCTOR, "numpy.core.multiarray.scalar"),
    (_SCALAR_CONSTRUCTOR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(code)) for code in ("f2", "f4", "f8", "i4", "i8", "?")),
]


def read_checkpoint(path: Path) -> tuple[StateDict, dict[str, str]]:
    """Return the state dict, without wrapper prefixes in its keys, and any safetensors metadata.

    Raises:
        BundleError: The file is corrupt, cannot be loaded safely, or contains no state dict.
    """
    try:
        content, metadata = _load_file(path)
    except Exception as error:  # a corrupt file can raise any exception
        raise BundleError(_describe_load_error(path, error)) from error
    if isinstance(content, dict):
        content = next((content[key] for key in _STATE_DICT_KEYS if key in content), content)
    if not _is_state_dict(content):
        raise BundleError(
            f"{path} contains no weights, at the top level or under {', '.join(_STATE_DICT_KEYS)}"
        )
    return {_WRAPPER_PREFIX_PATTERN.sub("", key): value for key, value in content.items()}, metadata


def _load_file(path: Path) -> tuple[Any, dict[str, str]]:
    """Return the content of a safetensors or torch file, and its metadata."""
    if path.suffix.lower() == ".safetensors":
        with safe_open(path, "pt") as file:
            keys = file.keys()
            return {key: file.get_tensor(key) for key in keys}, file.metadata() or {}
    with torch.serialization.safe_globals(_NUMPY_SCALAR_GLOBALS):
        return torch.load(path, map_location="cpu", weights_only=True), {}


def _describe_load_error(path: Path, error: Exception) -> str:
    """Return the cause and the remedy of an error from `_load_file`."""
    if match := re.search(r"GLOBAL (\S+)", str(error)):
        return (
            f"{path} contains a pickled {match[1]!r}, and loading that could run code; "
            "save only the model's state_dict()"
        )
    if "not in the zipfile format" in str(error) and _has_legacy_header(path):
        return (
            f"{path} has the format of PyTorch before 1.6, which torch {torch.__version__} "
            "cannot load without running code; if you trust the file, convert it with "
            "torch.save(torch.load(OLD, map_location='cpu', weights_only=False), NEW)"
        )
    return f"{path} is truncated, damaged or not a checkpoint; copy it again"


def _has_legacy_header(path: Path) -> bool:
    """Return whether the file starts with the magic number of torch's format before zip files."""
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _is_state_dict(content: object) -> bool:
    if not isinstance(content, dict) or not content:
        return False
    return all(isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items())
