"""Feature-level mixing: applies the source indices of a result to per-point PyTorch features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from ..arrays import is_sequence, to_numpy
from ..results import Mixed

Features = Tensor | Sequence[Tensor]


def mix_features(
    features: Features,
    result: Mixed,
    *,
    points: Any = None,
    donors: Features | None = None,
    channels_first: bool = False,
) -> Any:
    """Mix per-point features in the same way as the points of `result` were mixed.

    Each output row is the feature vector of its point's source. With `PointMixup`, it is
    interpolated between the two sources. Gradients flow to `features` and `donors`.

    Args:
        features: A (B, N, F) tensor or a list of (N_i, F) tensors, with one row for each point
            that was passed to the mixer, in the same order.
        result: The mixer's result for those points.
        points: The points that were passed to the mixer, with `features` checked against their
            sizes. They are required if the result has other sizes, as with `num_points`,
            `PatchMix(output="patches")` or a method for scenes. Default: None.
        donors: The features of the donors, in either form, if the mixer was called with donors.
            Default: None.
        channels_first: Whether each cloud's features are (F, N) instead of (N, F). Default:
            False.

    Returns:
        A new tensor, or a list of tensors, with the layout, dtype and device of `features`, and a
        row for each point of `result`. With `points`, it is a list if `result.points` is.

    Raises:
        InvalidInput: The shape of `features` does not match the points, the clouds differ in F, or
            `donors` lacks a cloud or a point that `result` refers to.

    Example:
        >>> out = mixer(points, labels)  # points is (8, 1024, 3)
        >>> features = torch.nn.Linear(3, 64)(torch.as_tensor(points))
        >>> mix_features(features, out).shape
        torch.Size([8, 1024, 64])
    """
    base_features = _split_clouds("features", features, channels_first)
    sizes = [len(row) for row in result.source_cloud]
    feature_sizes = [len(cloud) for cloud in base_features]
    expected_sizes = sizes if points is None else _get_input_sizes(points, result)
    if feature_sizes != expected_sizes:
        raise InvalidInput(
            f"features must have a row for each point ({_format_sizes(expected_sizes)}), got "
            f"{_format_sizes(feature_sizes)}; for (B, F, N) pass channels_first=True, and if the "
            "mixer changes the sizes of the clouds, pass its input as points="
        )
    donor_features = [] if donors is None else _split_clouds("donors", donors, channels_first)
    source_features = base_features + donor_features
    channel_counts = {cloud.shape[1] for cloud in source_features}
    if len(channel_counts) > 1:
        raise InvalidInput(
            "all features and donors must have the same number of channels F, "
            f"got {sorted(channel_counts)}"
        )
    flat_features = torch.cat(source_features)
    offsets = compute_offsets(np.array([len(cloud) for cloud in source_features]))

    def gather_features(cloud_indices: Any, point_indices: Any) -> Tensor:
        indices = _compute_flat_indices(_flatten(cloud_indices), _flatten(point_indices), offsets)
        return flat_features.index_select(0, torch.from_numpy(indices).to(flat_features.device))

    mixed = gather_features(result.source_cloud, result.source_point)
    if result.blend is not None:
        point_weights = torch.from_numpy(to_numpy("result", result.blend).repeat(sizes))
        blend_features = gather_features(result.blend_cloud, result.blend_point)
        mixed = mixed.lerp(blend_features, point_weights.to(flat_features)[:, None])
    if isinstance(features, Tensor) and (points is None or not is_sequence(result.source_cloud)):
        mixed = mixed.view(len(sizes), sizes[0], -1)
        return mixed.transpose(1, 2) if channels_first else mixed
    return [cloud.T if channels_first else cloud for cloud in torch.split(mixed, sizes)]


def _split_clouds(name: str, features: Features, channels_first: bool) -> list[Tensor]:
    """Return one (N_i, F) view for each cloud."""
    clouds = list(features)
    for cloud in clouds:
        if not isinstance(cloud, Tensor) or cloud.ndim != 2:
            raise InvalidInput(
                f"{name} must be a (B, N, F) tensor or a list of (N_i, F) tensors, but one cloud "
                f"is a {type(cloud).__name__} of shape {tuple(np.shape(cloud))}"
            )
    return [cloud.T for cloud in clouds] if channels_first else clouds


def _get_input_sizes(points: Any, result: Mixed) -> list[int]:
    """Return the point count of each cloud of `points`, which has the layout of `result.points`."""
    shapes = [tuple(np.shape(cloud)) for cloud in points]
    if len(shapes) != len(result.points) or any(len(shape) != 2 for shape in shapes):
        raise InvalidInput(
            f"points must be the {len(result.points)} clouds that were passed to the mixer, "
            f"got shapes {format_value(shapes)}"
        )
    output_shape, row_size = tuple(result.points[0].shape), len(result.source_cloud[0])
    is_channels_last = output_shape == (row_size, shapes[0][1])
    return [shape[0 if is_channels_last else 1] for shape in shapes]


def _flatten(rows: Any) -> Array:
    """Return a per-point field of a result, (B, N) or a list of (N_i,), as one (P,) array."""
    if isinstance(rows, list | tuple):
        return np.concatenate([to_numpy("result", row) for row in rows])
    return to_numpy("result", rows).flatten()


def _compute_flat_indices(cloud_indices: Array, point_indices: Array, offsets: Array) -> Array:
    """Return (P,) row indices into the concatenated features, whose clouds start at `offsets`."""
    cloud_count = len(offsets) - 1
    if cloud_indices.max() >= cloud_count:
        raise InvalidInput(
            f"the result has points of source cloud {cloud_indices.max()}, a donor, but there are "
            f"features for only {cloud_count} clouds; pass the features of all donors as donors="
        )
    flat_indices: Array = offsets[cloud_indices] + point_indices
    out_of_range = flat_indices >= offsets[cloud_indices + 1]
    if out_of_range.any():
        raise InvalidInput(
            f"source cloud {cloud_indices[out_of_range][0]} has no features for its point "
            f"{point_indices[out_of_range][0]}; "
            "features and donors must have a row for each point that was passed to the mixer"
        )
    return flat_indices


def _format_sizes(sizes: list[int]) -> str:
    return f"{len(sizes)} clouds, {sum(sizes):,} points in total"
