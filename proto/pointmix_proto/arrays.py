"""The array type used in all signatures. Docstrings give the shapes and dtypes.

Dimension names: B clouds, N points in a cloud, P points in a batch, D channels, G patches of K
points, R divisions, C classes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def compute_offsets(sizes: Array) -> Array:
    """Return (B + 1,) int64 offsets: cloud i is rows offsets[i]:offsets[i + 1] of a flat array."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:])
    return offsets


def get_read_only_view(array: Array) -> Array:
    """Return `array` as a request holds it, so that kernels need only one specialization.

    It is copied unless it is C-contiguous and aligned. `array` itself stays writable.
    """
    view = array.view() if array.flags.c_contiguous and array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view
