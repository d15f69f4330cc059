"""The interfaces through which a mixing method reads a batch and a transform changes a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, Layout

from ..analysis.types import CanonicalClouds, Partition, ScoredPatches


@dataclass(frozen=True)
class Scene:
    """All points of one cloud, in input order, as the transforms before mixing left them."""

    points: Array  # (N, D)
    point_labels: Array | None  # (N,)
    sensor: Array  # (3,) the result of `locate_sensors`, moved by those transforms
    replacements: Array | None  # (N,) the input point at each index, if `Dropout` replaced any
    all_indices: Array  # (N,) from 0 to N − 1

    def get_source_indices(self, indices: Array) -> Array:
        """Convert indices into `points` to those of the cloud as sent."""
        if self.replacements is None:
            return indices
        return self.replacements.take(indices)


class MixContext(Protocol):
    """A batch of B clouds, followed by its donors. Cloud i is the base cloud of result row i.

    A network runs only when a method calls `analyze_patches` or `analyze_divisions`. It reads the
    clouds as sent, but the results have the coordinates that `get_clouds` returns.
    """

    @property
    def classes(self) -> Array:
        """The int64 class of each cloud and donor, or `IGNORED_CLASS`. Without classes, all 0."""

    @property
    def ignore_label(self) -> int | None:
        """The request's `ignore_label`."""

    @property
    def row_sizes(self) -> Array:
        """The (B,) number of points that each row of the result must have."""

    @property
    def has_fixed_row_size(self) -> bool:
        """Whether `row_sizes` also binds the methods that otherwise change a row's size."""

    @property
    def up_axis(self) -> int:
        """The vertical axis: 0, 1 or 2."""

    @property
    def division_count(self) -> int:
        """R, the number of divisions that the bundle's divider produces."""

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if the caller has left. Call it in each iteration over clouds."""

    def get_clouds(self, cloud_indices: Array) -> CanonicalClouds:
        """Return the clouds' core points, as the transforms before the mixing step left them."""

    def get_scene(self, cloud_index: int) -> Scene:
        """Return all points of one cloud."""

    def get_sensors(self, cloud_indices: Array) -> Array:
        """Return the (..., 3) `Scene.sensor` of the clouds."""

    def measure_centroids(self, cloud_indices: Array) -> Array:
        """Return the (M, 3) centroids of the clouds, on which `Normalize` would center them."""

    def get_sent_clouds(self, cloud_indices: Array) -> CanonicalClouds:
        """Return the clouds' core points before any transform. Their analysis can be cached."""

    def transform_clouds(self, sent_clouds: CanonicalClouds) -> CanonicalClouds:
        """Return the same points at their transformed positions, or `sent_clouds` if none moved."""

    def remove_dropped_points(self, partition: Partition) -> Partition:
        """Return `partition` without the points that a preceding `Dropout` replaced."""

    def analyze_patches(self, cloud_indices: Array) -> ScoredPatches:
        """Return the teacher's patches and scores for the clouds, from the cache if possible."""

    def analyze_divisions(self, cloud_indices: Array) -> Partition:
        """Return the divider's divisions of the clouds as cells, from the cache if possible."""

    def replace_clouds(self, clouds: list[Array]) -> "MixContext":
        """Return a context that analyzes other (N, D) `clouds` with the same networks."""


@dataclass(frozen=True)
class Sources:
    """A batch after the transforms that precede the mixing step.

    Every point keeps its index, so the analysis of the clouds as sent still applies. `Dropout`
    therefore overwrites no point here. It only records the index of each point's replacement.
    """

    clouds: Clouds
    replacements: Array | None  # (P,) int32 indices within each cloud; None if nothing was dropped
    centers: Array  # (B, 3) the point about which the transforms worked, where it is now


@dataclass(frozen=True)
class TransformContext:
    """B clouds that the transforms change in place."""

    points: Array  # (P, D)
    row_offsets: Array  # (B + 1,) the boundaries of the clouds in `points`
    # (B, 4) each base cloud's center and radius. `Translate` and `Normalize` update them.
    frames: Array
    has_excluded_points: Array  # (B,) whether the base cloud's frame excludes outliers or repeats
    is_centered_on_sensor: bool  # whether the centers in `frames` are sensors, not centroids
    layout: Layout
    source_cloud: Array  # (P,) int32
    point_fields: Sequence[Array]  # (P, ...) arrays that `Dropout` copies from kept points
    check_cancelled: Callable[[], None]

    @property
    def normal_channels(self) -> Array:
        """The three int64 channel indices of the normals, or an empty array."""
        return np.array(self.layout.normals or (), np.int64)
