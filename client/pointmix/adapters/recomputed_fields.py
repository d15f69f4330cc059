"""The `recompute` argument: per-point fields that are computed again from each mixed cloud."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array, get_read_only_view
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import validate_float

from ..arrays import convert_like, to_numpy
from ..containers import PointContainer

_MAX_VOXEL_INDEX = 2.0**53


def compute_voxel_indices(points: Any, grid_size: float) -> Any:
    """Return `floor(xyz / grid_size)` minus its minimum, which is Pointcept's `grid_coord`.

    Several points may share a voxel. None is removed.

    Args:
        points: One cloud, an (N, D) array or tensor with x, y and z first.
        grid_size: The edge length of a voxel, in the unit of `points`, from 1e-12 to 1e12.

    Returns:
        The (N, 3) int64 voxel of each point, in the framework and on the device of `points`.

    Raises:
        InvalidInput: `points` is not one cloud with finite coordinates, or `grid_size` is out of
            range or too small for them.

    Example:
        >>> from functools import partial
        >>> voxelize = partial(compute_voxel_indices, grid_size=0.02)
        >>> mix_batch = mixer.on(recompute={"grid_coord": voxelize})
    """
    grid_size = validate_float("grid_size", grid_size, 1e-12, 1e12)
    array = to_numpy("points", points)
    if array.ndim != 2 or array.shape[1] < 3 or not len(array) or array.dtype.kind not in "fiu":
        raise InvalidInput(
            f"points must be one (N, D) cloud with x, y and z first, got shape {array.shape} of "
            f"{array.dtype}"
        )
    indices = np.empty((len(array), 3), np.int64)
    for axis in range(3):  # NumPy reduces a contiguous vector much faster than an (N, 3) array
        voxels = np.floor(np.divide(array[:, axis], grid_size, dtype=np.float64))
        low, high = voxels.min(), voxels.max()
        if not -_MAX_VOXEL_INDEX < low <= high < _MAX_VOXEL_INDEX:
            raise InvalidInput(
                f"points / grid_size must be finite and within ±2**53, got {low:g} to {high:g} in "
                f"channel {axis}; repair the points or raise grid_size={grid_size:g}"
            )
        indices[:, axis] = voxels - low
    return convert_like(points, indices)


def recompute_field(
    function: Callable[[Array], Any], container: PointContainer, points: Array, sizes: Array
) -> Array:
    """Return the (P, ...) results of `function` for each cloud of the mixed (P, D) `points`."""
    arrays, _ = container.to_arrays()
    point_shape = arrays[0].shape[2 if container.is_stacked else 1 :]
    name = f"the result of recompute for {container.name}"
    results = []
    for cloud in np.split(get_read_only_view(points), sizes.cumsum()[:-1]):
        result, expected_shape = to_numpy(name, function(cloud)), (len(cloud), *point_shape)
        if result.shape != expected_shape:
            raise InvalidInput(
                f"{name} must have shape {expected_shape}, like the field, got {result.shape}; "
                "if the field's point axis is last, also list it in carry_last"
            )
        results.append(result)
    return np.concatenate(results)
