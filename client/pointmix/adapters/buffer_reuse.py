"""Detection of a dataset that overwrites one array for every sample.

A DataLoader reads all samples before it calls `collate_fn`, so each then has the last one's values.
"""

from typing import Any

import numpy as np

from pointmix_proto.errors import InvalidInput

from ..arrays import is_torch_tensor, to_numpy
from .records import FieldPath, format_path


class BufferReuseDetector:
    """Compares batches, because within one, a reused buffer looks like a repeated constant."""

    def __init__(self) -> None:
        # By field: the last array that all samples of a batch shared, and its bytes at that time.
        self._shared_arrays: dict[FieldPath, tuple[Any, bytes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def check_field(self, path: FieldPath, values: list[Any]) -> None:
        """Raise `InvalidInput` if all `values` share an array whose contents have changed."""
        address = _get_address(values[0])
        if len(values) < 2 or not address or any(_get_address(each) != address for each in values):
            return
        name = f"field {format_path(path)}"
        if path in self._shared_arrays:
            array, previous_bytes = self._shared_arrays[path]
            if _get_address(array) == address and to_numpy(name, array).tobytes() != previous_bytes:
                raise InvalidInput(
                    f"{name} is one array that the dataset overwrites for every sample, so all "
                    "rows have the last sample's values; return a copy from __getitem__"
                )
        self._shared_arrays[path] = values[0], to_numpy(name, values[0]).tobytes()


def _get_address(value: Any) -> int | None:
    """Return the address of the first element of an array or a dense tensor, otherwise None."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    is_dense_tensor = is_torch_tensor(value) and str(value.layout) == "torch.strided"
    return int(value.data_ptr()) if is_dense_tensor else None
