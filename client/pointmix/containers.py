"""Conversion of a batch's per-point values from the caller's layout to one flat array, and back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, check_batch_shape
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import check_limit

from .arrays import convert_like, is_sequence, to_numpy

# An axis up to this long is taken for the channel axis if the other axis is longer than this.
_MAX_TYPICAL_CHANNELS = 32


@dataclass(frozen=True)
class PointContainer:
    """A per-point field of a batch, in the caller's framework and layout.

    There are three layouts: stacked, one (B, N, ...) array; a sequence of (N_i, ...) arrays; and
    packed, one (P, ...) array of concatenated clouds, where P is the total number of points.

    Attributes:
        name: Identifies the field in error messages.
        data: The caller's array, tensor or sequence.
        points_last: Whether the point axis is the last axis instead, as in (B, D, N).
        packed_sizes: (B,) point counts of the clouds if `data` is packed, otherwise None.
        has_varying_sizes: Whether the output clouds can differ in size even if the inputs do not.
            Stacked `data` is then restored as a list.
    """

    name: str
    data: Any
    points_last: bool = False
    packed_sizes: Array | None = None
    has_varying_sizes: bool = False

    @property
    def is_packed(self) -> bool:
        return self.packed_sizes is not None

    @property
    def is_sequence(self) -> bool:
        return not self.is_packed and is_sequence(self.data)

    @property
    def is_stacked(self) -> bool:
        return not self.is_packed and not is_sequence(self.data)

    @property
    def template(self) -> Any:
        """An array or tensor with the caller's framework, device and dtype."""
        return self.data[0] if self.is_sequence else self.data

    def to_arrays(self) -> tuple[list[Array], Array]:
        """Return NumPy views of the data, and the (B,) point counts of the clouds.

        A sequence gives one view for each cloud, and the other layouts give one in total. The
        point axis is axis 1 of a stacked view, and otherwise axis 0.
        """
        values = self.data if self.is_sequence else [self.data]
        arrays = [to_numpy(self.name, value) for value in values]
        point_axis = 1 if self.is_stacked else 0
        for array in arrays:
            if array.ndim <= point_axis:
                forms = "(P, ...)" if self.is_packed else "(B, N, ...), or a list of (N_i, ...)"
                raise InvalidInput(
                    f"{self.name} must be an array with a value for each point, "
                    f"got shape {array.shape}; pass {forms}"
                )
        if self.points_last:
            arrays = [np.moveaxis(array, -1, point_axis) for array in arrays]
        if self.packed_sizes is not None:
            return arrays, self.packed_sizes
        if self.is_sequence:
            return arrays, np.array([len(array) for array in arrays], np.int64)
        cloud_count, point_count = arrays[0].shape[:2]
        return arrays, np.full(cloud_count, point_count)

    def flatten(self, arrays: list[Array], dtype: Any = None) -> Array:
        """Return the views from `to_arrays` as one contiguous (P, ...) array."""
        if self.is_sequence:
            return np.concatenate(arrays, dtype=dtype)
        array = np.ascontiguousarray(arrays[0], dtype)
        if self.is_packed:
            return array
        return array.reshape(math.prod(array.shape[:2]), *array.shape[2:])

    def restore(self, flat_values: Array, sizes: Array, *, same_dtype: bool = True) -> Any:
        """Return (P, ...) `flat_values`, for clouds of `sizes`, in the caller's layout."""

        def convert_array(template: Any, array: Array, point_axis: int) -> Any:
            if self.points_last:
                array = np.ascontiguousarray(np.moveaxis(array, point_axis, -1))
            return convert_like(template, array, same_dtype=same_dtype, name=self.name)

        if self.is_packed:
            return convert_array(self.data, flat_values, 0)
        if self.is_stacked and not self.has_varying_sizes:
            stacked = flat_values.reshape(len(sizes), sizes[0], *flat_values.shape[1:])
            return convert_array(self.data, stacked, 1)
        arrays = np.split(flat_values, sizes.cumsum()[:-1])
        if self.is_stacked:
            return [convert_array(self.data, array, 0) for array in arrays]
        restored = [
            convert_array(template, array, 0)
            for template, array in zip(self.data, arrays, strict=False)  # donors have no output
        ]
        if isinstance(self.data, np.ndarray):
            return np.fromiter(restored, object, len(restored))
        return tuple(restored) if isinstance(self.data, tuple) else restored

    def to_clouds(self) -> Clouds:
        """Return the data as validated clouds. The limits are checked before it is flattened."""
        if self.is_sequence:
            check_limit(
                "the number of clouds", len(self.data), limits.MAX_CLOUDS, "send smaller batches"
            )
        arrays, sizes = self.to_arrays()
        channel_count = arrays[0].shape[-1] if arrays else 3
        for index, array in enumerate(arrays):
            name = f"{self.name}: cloud {index}" if self.is_sequence else self.name
            self._validate_points(name, array, channel_count)
        if arrays and not self.is_packed:
            self._reject_transposed(sizes, channel_count)
        dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
        check_batch_shape(
            len(sizes), sizes.max(initial=0), sizes.sum(), channel_count, dtype.itemsize
        )
        return Clouds.from_arrays(self.flatten(arrays, dtype), sizes, self.name)

    def _validate_points(self, name: str, array: Array, channel_count: int) -> None:
        """Raise `InvalidInput` if a view from `to_arrays` has the wrong dtype or shape."""
        if array.dtype.kind != "f" or array.itemsize > 8:
            raise InvalidInput(
                f"{name} must be float16, float32 or float64, got {array.dtype}; convert it"
            )
        axis_names = "BND" if self.is_stacked else "ND"
        if array.ndim != len(axis_names):
            if self.points_last:
                axis_names = axis_names.replace("ND", "DN")
            raise InvalidInput(
                f"{name} must be ({', '.join(axis_names)}), got {array.shape}; "
                "pass a batch as one array or a list of clouds, and a single cloud as [cloud]"
            )
        if array.shape[-1] != channel_count:
            raise InvalidInput(
                f"{name} has {array.shape[-1]} channels, but cloud 0 has {channel_count}; all "
                "clouds need the same channels, on the last axis unless channels_first=True"
            )

    def _reject_transposed(self, sizes: Array, channel_count: int) -> None:
        """Raise `InvalidInput` if the point axis and the channel axis appear to be swapped."""
        point_count = int(sizes[0]) if len(sizes) else 0
        if not limits.MIN_CHANNELS <= point_count < channel_count or (sizes != point_count).any():
            return
        if (
            point_count <= _MAX_TYPICAL_CHANNELS < channel_count
            or point_count <= limits.MAX_CHANNELS < channel_count
        ):
            alternative = "send only x, y and z, and gather the other channels by source_point"
        elif point_count == 3 and self.is_stacked and not self.points_last:
            alternative = "pass a list of clouds"
        else:
            return
        shape = [channel_count, point_count] if self.points_last else [point_count, channel_count]
        if self.is_stacked:
            shape.insert(0, len(sizes))
        raise InvalidInput(
            f"{self.name}: the shape {tuple(shape)} means clouds of {point_count} points with "
            f"{channel_count} channels, which looks transposed; pass "
            f"channels_first={not self.points_last}, or if those are the true sizes, {alternative}"
        )
