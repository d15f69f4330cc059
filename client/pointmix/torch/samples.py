"""The fixed sample of each cloud of a `PointCloudDataset`, and its conversion to float32."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets, get_read_only_view
from pointmix_proto.batch import Clouds
from pointmix_proto.errors import InvalidInput
from pointmix_proto.shared_memory import is_starting_process
from pointmix_proto.steps import Normalize
from pointmix_proto.validation import format_value
from pointmix_runtime.datasets import Dataset
from pointmix_runtime.datasets.contents import NORMAL_CHANNELS, XYZ_CHANNELS
from pointmix_runtime.padding import remove_padding

from ..mixer import Mixer
from .reader import read_files
from .shared_array import SharedArray

_MIN_MAP_DISTANCE = 8192  # from here on, float32 cannot resolve millimeters in meters
_MIN_RELATIVE_MAP_DISTANCE = 4  # in units of the cloud's spread
_MIN_LEVEL_COUNT = 1024  # float32 values within the spread along an axis
_SPREAD_SAMPLE_SIZE = 256  # points


@dataclass(frozen=True)
class SampleOptions:
    """The validated arguments of `PointCloudDataset`."""

    paths: tuple[Path, ...]
    split: str | None
    columns: Any
    class_names: tuple[str, ...] | None
    point_count: int | None
    frame: str
    channel_names: tuple[str, ...]
    point_label_names: tuple[str, ...]
    seed: int


class Samples:
    """Reads the files, and stores the samples in shared memory. It pickles as its options."""

    def __init__(self, options: SampleOptions) -> None:
        self._options = options
        dataset = read_files(
            options.paths, options.split, options.columns, options.point_count, options.class_names
        )
        self.labels, self.weights, self.ids = dataset.labels, dataset.weights, dataset.ids
        self.class_names, self.splits = dataset.class_names, dataset.listing.splits
        names = options.channel_names
        if names == ("all",):  # a point label among the features would leak the target
            names = tuple(
                name for name in dataset.channel_names if name not in dataset.point_labels
            )
        self.channel_names = tuple(dict.fromkeys([*XYZ_CHANNELS, *names]))
        _require_names("channels", self.channel_names, dataset.channel_names)
        _require_names("point_labels", options.point_label_names, dataset.point_labels)
        has_normals = set(NORMAL_CHANNELS) <= set(self.channel_names)
        self.normal_channels = (
            tuple(map(self.channel_names.index, NORMAL_CHANNELS)) if has_normals else ()
        )
        self._store_samples(dataset)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if is_starting_process():
            return super().__reduce_ex__(protocol)
        return type(self), (self._options,)

    def copy_point_fields(self, index: int) -> Iterator[Array]:
        """Yield the (N, D) points of one cloud, and then each of its (N,) point labels."""
        start, end = self._offsets[index : index + 2]
        return (field.get_view()[start:end].copy() for field in self._point_fields)

    def _store_samples(self, dataset: Dataset) -> None:
        options = self._options
        sizes = [options.point_count or len(_find_real_points(cloud)) for cloud in dataset.clouds]
        self._offsets = compute_offsets(np.array(sizes))
        needs_float64 = options.frame == "keep" and any(map(_has_map_coordinates, dataset.clouds))
        dtype = np.float64 if needs_float64 else np.float32
        self._point_fields = [
            SharedArray((sum(sizes), len(self.channel_names)), dtype),
            *(SharedArray((sum(sizes),), np.int64) for _ in options.point_label_names),
        ]
        points, *point_labels = (field.get_view() for field in self._point_fields)
        channel_indices = [*map(dataset.channel_names.index, self.channel_names)]
        normalizer = Mixer(Normalize()) if options.frame == "normalize" else None
        for index, cloud in enumerate(dataset.clouds):
            point_indices = _sample_indices(_find_real_points(cloud), sizes[index], options.seed)
            sample = cloud[point_indices][:, channel_indices].astype(np.float64)
            if normalizer:
                sample[:, :3] = normalizer(sample[None, :, :3], key=0).points[0]
            elif options.frame == "auto" and _has_map_coordinates(cloud):
                # Decided for each cloud, so that its frame does not depend on its split.
                sample[:, :3] -= np.median(sample[:, :3], 0)
            rows = slice(*self._offsets[index : index + 2])
            points[rows] = sample
            for labels, name in zip(point_labels, options.point_label_names, strict=True):
                labels[rows] = dataset.point_labels[name][index][point_indices]


def _require_names(argument_name: str, names: Collection[str], available: Collection[str]) -> None:
    if missing_names := [name for name in names if name not in available]:
        raise InvalidInput(
            f"{argument_name} names {format_value(missing_names)}, but the files have only "
            f"{format_value(list(available))}"
        )


def _find_real_points(cloud: Array) -> Array:
    """Return the indices of the points of (N, D) `cloud` that are not zero padding."""
    if np.count_nonzero(~cloud[cloud[:, 0] == 0, :3].any(1)) > 1:
        sizes = np.array([len(cloud)])
        clouds = Clouds(get_read_only_view(cloud), sizes, compute_offsets(sizes))
        if unpadded := remove_padding(clouds):
            return unpadded.flat_indices
    return np.arange(len(cloud))


def _sample_indices(indices: Array, sample_size: int, seed: int) -> Array:
    """Return `sample_size` of `indices`. The counts of any two differ by at most 1."""
    if len(indices) == sample_size:
        return indices
    rng = np.random.default_rng([seed, len(indices)])
    distinct_indices = rng.choice(indices, min(sample_size, len(indices)), replace=False)
    return np.resize(distinct_indices, sample_size)


def _has_map_coordinates(cloud: Array) -> bool:
    """Return whether `cloud` is so far from the origin that float32 loses part of its detail."""
    xyz = cloud[:, :3][_find_real_points(cloud)[:: len(cloud) // _SPREAD_SAMPLE_SIZE + 1]]
    low, center, high = np.sort(xyz, 0)[[len(xyz) // 10, len(xyz) // 2, -1 - len(xyz) // 10]]
    distances, spreads = np.abs(center), high - low
    if distances.max() >= max(_MIN_MAP_DISTANCE, _MIN_RELATIVE_MAP_DISTANCE * spreads.max()):
        return True
    # Longitudes and latitudes. One coarse axis may be the normal of a plane.
    resolutions = distances * np.finfo(np.float32).eps
    is_coarse = (spreads > 0) & (spreads < _MIN_LEVEL_COUNT * resolutions)
    return bool(is_coarse.sum() >= 2)
