"""Conversion of point labels and instance ids from the caller's layout to a request's, and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds
from pointmix_proto.errors import InvalidInput

from .containers import PointContainer


@dataclass(frozen=True)
class PointLabels:
    """A validated field with one integer for each point.

    Attributes:
        container: The caller's data. Each cloud's values are (N,) or (N, 1).
        values: (P,) int32, or int64 if the caller's dtype needs it.
        is_column: Whether each cloud's values are (N, 1).
    """

    container: PointContainer
    values: Array
    is_column: bool

    @classmethod
    def convert(cls, container: PointContainer, clouds: Clouds) -> Self:
        """Raise `InvalidInput` unless `container` has one integer for each point of `clouds`."""
        name = container.name
        arrays, sizes = container.to_arrays()
        if len(sizes) != len(clouds):
            raise InvalidInput(
                f"{name} has {len(sizes)} rows, but the batch has {len(clouds)} clouds; "
                "pass one array of integers for each cloud"
            )
        if container.is_packed and len(arrays[0]) != len(clouds.points):
            raise InvalidInput(
                f"{name} has {len(arrays[0])} values, but the clouds have {len(clouds.points)} "
                "points; pass one integer for each point"
            )
        if (sizes != clouds.sizes).any():
            index = (sizes != clouds.sizes).argmax()
            raise InvalidInput(
                f"{name}: cloud {index} has {sizes[index]} values, but {clouds.sizes[index]} "
                "points; pass one integer for each point"
            )
        rank = 2 if container.is_stacked else 1
        is_column = arrays[0].shape[rank:] == (1,)
        for index, array in enumerate(arrays):
            location = f"{name}: cloud {index}" if container.is_sequence else name
            if array.shape[rank:] != ((1,) if is_column else ()):
                raise InvalidInput(
                    f"{location} must have one integer for each point, got shape {array.shape}; "
                    "for one-hot labels, pass their argmax"
                )
            if array.dtype.kind not in "iu":
                raise InvalidInput(
                    f"{location} must be integers, got {array.dtype}; convert it, as with "
                    "astype(np.int64) or long()"
                )
            if array.dtype == np.uint64 and array.max() >= 2**63:
                raise InvalidInput(
                    f"{location} has the value {array.max()}, which does not fit int64; use -1 for "
                    "points without a label"
                )
        fits_int32 = all(np.can_cast(array.dtype, np.int32) for array in arrays)
        values = container.flatten(arrays, np.int32 if fits_int32 else np.int64)
        return cls(container, values.reshape(-1), is_column)

    def restore(self, field_name: str, flat_values: Array, sizes: Array) -> Any:
        """Return the response's field `field_name` in the caller's layout.

        Point labels keep their dtype. Instance ids stay int64, because shifted ones may not fit it.
        """
        values = flat_values[:, None] if self.is_column else flat_values
        return self.container.restore(values, sizes, same_dtype=field_name == "point_labels")
