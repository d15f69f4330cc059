"""Response checks that are cheap enough for every timed call, and need no bundle or engine."""

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.batch import MixRequest, MixResponse
from pointmix_proto.errors import MixError
from pointmix_proto.steps import PatchMix

_TRACED_POINT_COUNT = 512  # about this many points of a response are compared with their sources


class InvalidResponse(MixError):
    """A response is inconsistent with its request."""


def check_response(request: MixRequest, response: MixResponse) -> None:
    """Raise `InvalidResponse` if shapes, dtypes, labels or point sources contradict `request`."""
    if request.settings.outputs_patches:
        # The row size then depends on the bundle, which only the server has.
        expected_sizes = np.full(len(request.clouds), response.sizes.max(initial=1))
    elif request.settings.varies_row_sizes and len(response.sizes) == len(request.clouds):
        expected_sizes = response.sizes
    else:
        expected_sizes = request.clouds.sizes
    offsets = compute_offsets(expected_sizes)
    _check_shapes(request, response, expected_sizes, point_count=int(offsets[-1]))
    if not np.isfinite(response.points).all():
        raise InvalidResponse("points has a value that is not finite")
    _check_labels(request, response)
    _check_sources(request, response, offsets)


def _check_shapes(
    request: MixRequest, response: MixResponse, expected_sizes: Array, point_count: int
) -> None:
    clouds = request.clouds
    cloud_count = len(clouds)
    if not (
        response.points.shape == (point_count, clouds.points.shape[1])
        and response.points.dtype == clouds.points.dtype
        and np.array_equal(response.sizes, expected_sizes)
        and response.mixed.shape == (cloud_count,)
        and response.mixed.dtype == bool
        and response.source_cloud.shape == response.source_point.shape == (point_count,)
        and response.source_cloud.dtype == response.source_point.dtype == np.int32
    ):
        raise InvalidResponse("the response's shapes or dtypes do not match the request")


def _check_labels(request: MixRequest, response: MixResponse) -> None:
    soft_labels = response.labels
    if request.labels is None:
        return
    expected_shape = len(request.clouds), request.settings.num_classes
    if soft_labels is None or soft_labels.shape != expected_shape:
        raise InvalidResponse("the response's shapes or dtypes do not match the request")
    if not (soft_labels.min() >= 0 and np.abs(soft_labels.sum(1) - 1).max() < 1e-4):
        raise InvalidResponse("a row of labels has a negative weight or does not sum to 1")
    if np.delete(soft_labels, request.labels, 1).any():
        raise InvalidResponse("labels has weight on a class that was not sent")
    is_unmixed = ~response.mixed
    if not (soft_labels[is_unmixed, request.labels[is_unmixed]] == 1).all():
        raise InvalidResponse("a row that is not mixed does not have its input label")


def _check_sources(request: MixRequest, response: MixResponse, offsets: Array) -> None:
    """Check the sources of evenly spaced points. `offsets` has the (B + 1,) row boundaries."""
    clouds = request.clouds
    point_count = int(offsets[-1])
    stride = point_count // _TRACED_POINT_COUNT | 1  # odd, and so at least 1
    traced_indices = np.arange(0, point_count, stride)
    rows = offsets.searchsorted(traced_indices, "right") - 1
    source_clouds = response.source_cloud[traced_indices]
    source_points = response.source_point[traced_indices]
    if not (
        0 <= source_clouds.min() <= source_clouds.max() < len(clouds)
        and ((source_points >= 0) & (source_points < clouds.sizes[source_clouds])).all()
    ):
        raise InvalidResponse("source_cloud or source_point has an index outside the request")
    is_base = source_clouds == rows
    if not (is_base | response.mixed[rows]).all():
        raise InvalidResponse("a row that is not mixed has points of another cloud")
    input_indices = clouds.offsets[source_clouds] + source_points
    if request.point_labels is not None and not (
        response.point_labels is not None
        and response.point_labels.shape == (point_count,)
        and (response.point_labels[traced_indices] == request.point_labels[input_indices]).all()
    ):
        raise InvalidResponse("a point does not have the label of its source point")
    # Steps other than PatchMix also move the points of a row's base cloud.
    if all(isinstance(step, PatchMix) for step in request.settings.recipe):
        expected_points = clouds.points[input_indices[is_base]]
        if not (response.points[traced_indices[is_base]] == expected_points).all():
            raise InvalidResponse("a point differs from its source point in the request")
