"""The implementation of `MixContext` for one request, backed by the analyzer."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from pointmix_proto import limits
from pointmix_proto.arrays import Array, compute_offsets, get_read_only_view
from pointmix_proto.batch import Clouds
from pointmix_proto.validation import check_limit

from ..analysis.analyzer import Analyzer
from ..analysis.core_points import find_core_points, measure_enclosing_frames
from ..analysis.types import CanonicalClouds, Partition, ScoredPatches
from ..bundle import Manifest
from ..kernels.frames import measure_frames
from ..kernels.gather import gather_xyz
from ..request_context import RequestContext
from .context import Scene, Sources
from .sensors import locate_sensors

_RECORD_FIELD_NAMES = [field.name for field in fields(ScoredPatches) if field.type is Array]


@dataclass(frozen=True)
class BatchContext:
    """One request's clouds. `MixContext` documents the members."""

    analyzer: Analyzer
    manifest: Manifest
    request_context: RequestContext
    clouds: Clouds  # as sent
    classes: Array
    row_sizes: Array
    up_axis: int = 2
    sources: Sources | None = None  # None unless transforms ran before the mixing step
    has_fixed_row_size: bool = False
    point_labels: Array | None = None
    ignore_label: int | None = None

    @property
    def division_count(self) -> int:
        return self.manifest.divider.view.divisions

    def check_cancelled(self) -> None:
        self.request_context.check_cancelled()

    def replace_clouds(self, clouds: list[Array]) -> "BatchContext":
        points = get_read_only_view(np.concatenate(clouds))
        sizes = np.array([len(cloud) for cloud in clouds])
        return replace(self, clouds=Clouds(points, sizes, compute_offsets(sizes)), sources=None)

    def get_scene(self, cloud_index: int) -> Scene:
        point_range = slice(*self.clouds.offsets[cloud_index : cloud_index + 2])
        points = (self.sources or self).clouds.points[point_range]
        labels = None if self.point_labels is None else self.point_labels[point_range]
        replacements = None
        if self.sources and self.sources.replacements is not None:
            replacements = self.sources.replacements[point_range]
            points = get_read_only_view(points.take(replacements, 0))
            labels = None if labels is None else get_read_only_view(labels.take(replacements))
        all_indices = self._point_indices[: len(points)]
        return Scene(points, labels, self._sensors[cloud_index], replacements, all_indices)

    @cached_property
    def _point_indices(self) -> Array:
        return np.arange(self.clouds.sizes.max(), dtype=np.uint32)

    def get_sensors(self, cloud_indices: Array) -> Array:
        return self._sensors.take(cloud_indices, 0)

    @cached_property
    def _sensors(self) -> Array:
        return self.sources.centers if self.sources else locate_sensors(self.clouds)

    def measure_centroids(self, cloud_indices: Array) -> Array:
        clouds = (self.sources or self).clouds
        distinct_indices, positions = np.unique(cloud_indices, return_inverse=True)
        frames = measure_enclosing_frames(clouds.points, clouds.offsets, distinct_indices)
        return frames[positions, :3]

    def get_sent_clouds(self, cloud_indices: Array) -> CanonicalClouds:
        return find_core_points(self.clouds, cloud_indices)

    def transform_clouds(self, sent_clouds: CanonicalClouds) -> CanonicalClouds:
        if self.sources is None:
            return sent_clouds
        starts, offsets = self.clouds.offsets[sent_clouds.cloud_indices], sent_clouds.offsets
        xyz = gather_xyz(self.sources.clouds.points, starts, offsets, sent_clouds.point_indices)
        return replace(sent_clouds, xyz=xyz, frames=measure_frames(xyz, offsets))

    def remove_dropped_points(self, partition: Partition) -> Partition:
        is_kept = self._find_kept_points(partition.clouds)
        return partition if is_kept is None else partition.select_points(is_kept)

    def get_clouds(self, cloud_indices: Array) -> CanonicalClouds:
        clouds = self.transform_clouds(self.get_sent_clouds(cloud_indices))
        is_kept = self._find_kept_points(clouds)
        return clouds if is_kept is None else clouds.select_points(is_kept)

    def analyze_patches(self, cloud_indices: Array) -> ScoredPatches:
        input_config = self.manifest.teacher.view
        member_count = len(cloud_indices) * input_config.groups * input_config.group_size
        check_limit(
            "clouds × patches × patch size",
            member_count,
            limits.MAX_PATCH_CELLS,
            "send fewer clouds",
        )
        clouds = self.get_sent_clouds(cloud_indices)
        partition, records = self.analyzer.analyze("teacher", clouds, self.request_context)
        record_fields = {name: records[name] for name in _RECORD_FIELD_NAMES}
        patches = ScoredPatches(partition, clouds, **record_fields)
        return patches if self.sources is None else self._transform_patches(patches)

    def analyze_divisions(self, cloud_indices: Array) -> Partition:
        clouds = self.get_sent_clouds(cloud_indices)
        partition, _ = self.analyzer.analyze("divider", clouds, self.request_context)
        return self.remove_dropped_points(replace(partition, clouds=self.transform_clouds(clouds)))

    def _transform_patches(self, patches: ScoredPatches) -> ScoredPatches:
        clouds = self.transform_clouds(patches.clouds)
        frames = clouds.frames[:, None]
        centers = clouds.xyz[patches.get_sampled_indices(patches.centers)] - frames[..., :3]
        center_positions = centers / np.where(frames[..., 3:] > 0, frames[..., 3:], 1)
        partition = replace(patches.partition, clouds=clouds)
        if (is_kept := self._find_kept_points(clouds)) is not None:
            partition = partition.select_points(is_kept)
            # In whole patches, the previous kept point in the pseudorandom canonical order replaces
            # a dropped one. Its entry in `Sources.replacements` could be an outlier.
            starts = np.repeat(partition.clouds.offsets[:-1], clouds.sizes)
            kept_indices = np.maximum(is_kept.cumsum() - 1, starts)
            clouds = replace(clouds, point_indices=partition.clouds.point_indices[kept_indices])
        return replace(
            patches, partition=partition, clouds=clouds, center_positions=center_positions
        )

    def _find_kept_points(self, clouds: CanonicalClouds) -> Array | None:
        """Return the (P,) mask of the points that no `Dropout` replaced, or None for all."""
        if self.sources is None or self.sources.replacements is None:
            return None
        is_kept_in_batch = np.zeros(len(self.clouds.points), bool)
        is_kept_in_batch[
            self.sources.replacements + np.repeat(self.clouds.offsets[:-1], self.clouds.sizes)
        ] = True
        cloud_starts = self.clouds.offsets[clouds.cloud_indices]
        flat_indices = clouds.point_indices + np.repeat(cloud_starts, clouds.sizes)
        is_kept: Array = is_kept_in_batch[flat_indices]
        # If only outliers and duplicates are left of a cloud, it keeps one core point.
        starts = clouds.offsets[:-1]
        is_kept[starts] |= ~np.logical_or.reduceat(is_kept, starts)
        return is_kept
