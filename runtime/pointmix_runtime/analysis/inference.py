"""Running a network on clouds of any size and coordinate frame.

An analysis is a function of one cloud's core points and the bundle alone. It is stored as two byte
strings: a fixed-size record, and the uint16 cell of each core point, in canonical order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.errors import EngineError

from ..kernels.canonical import get_evenly_spaced_indices
from ..kernels.frames import measure_frame, measure_frames, normalize_to_unit_sphere
from ..kernels.nearest import fill_nearest_neighbors
from ..kernels.network_input import find_nearest_samples, label_points, sample_clouds
from ..kernels.patches import Patches, extract_patches, measure_patches
from ..network_spec import DividerInputConfig, InputConfig, Role, TeacherInputConfig, Tensors
from .cache_snapshot import CacheEntry
from .core_points import find_core_indices

_IDENTITY_FRAME = 0.0, 0.0, 0.0, 1.0

# Maps a network's outputs to each cloud's entry, or to None if its outputs are not finite.
type BuildEntries = Callable[[Tensors], Sequence[CacheEntry | None]]


class NetworkSamples:
    """The evenly spaced samples that a network reads of M canonically ordered (N_i, 3) clouds.

    Attributes:
        offsets: (M + 1,) the boundaries of the concatenated clouds.
        unit_points: (M, config.points, 3) float32, each sample in its cloud's unit sphere.
        points: (M, config.points, 3) float32, the samples with the config's normalization.
    """

    def __init__(self, clouds: Sequence[Array], config: InputConfig) -> None:
        self._xyz = np.concatenate(clouds)
        self.offsets = compute_offsets(np.array([len(cloud) for cloud in clouds]))
        self._frames = measure_frames(self._xyz, self.offsets)
        sample = partial(sample_clouds, self._xyz, self.offsets, config.points)
        self.points = self.unit_points = sample(self._frames)
        if config.normalization == "none":
            self.points = sample(np.full_like(self._frames, _IDENTITY_FRAME))

    def find_nearest_sampled(self) -> Array:
        """Return (P,) uint16: for each point of the clouds, the index of its nearest sample."""
        return find_nearest_samples(self._xyz, self.offsets, self._frames, self.unit_points)


def sample_network_input(cloud: Array, config: InputConfig) -> Array:
    """Return the (config.points, 3) sample that a network reads of one finite (N, D) cloud."""
    xyz = cloud[find_core_indices(cloud), :3]
    xyz = np.ascontiguousarray(xyz, np.result_type(xyz, np.float32))
    sample: Array = NetworkSamples([xyz], config).points[0]
    return sample


def find_nearest_sampled(xyz: Array, queries: Array, config: InputConfig) -> Array:
    """Return for each (M, D) query the index of the nearest sampled one of the core points."""
    frame = measure_frame(xyz)
    indices = get_evenly_spaced_indices(len(xyz), config.points)
    sample_indices = np.empty(len(queries), np.uint16)
    fill_nearest_neighbors(
        normalize_to_unit_sphere(xyz[indices], frame),
        normalize_to_unit_sphere(queries, frame),
        sample_indices,
    )
    return indices[sample_indices]


class PreparedClouds(NamedTuple):
    """Clouds whose geometry is complete, and which need only the network's outputs for `inputs`."""

    inputs: Tensors
    build_entries: BuildEntries


class NetworkAnalysis(ABC):
    """The preprocessing and postprocessing around one network.

    Attributes:
        config: The network's input settings.
        record_dtype: The structured type of a cloud's record.
        cell_count: The exclusive upper bound of a point's cell.
    """

    config: InputConfig
    record_dtype: np.dtype[Any]
    cell_count: int

    @abstractmethod
    def prepare_inputs(self, points: Array) -> Tensors:
        """Return the network's inputs for (B, config.points, 3) float32 samples."""

    @abstractmethod
    def prepare_clouds(self, clouds: Sequence[Array]) -> PreparedClouds:
        """Compute the geometry of canonically ordered (N_i, 3) clouds of one dtype."""


class PatchAnalysis(NetworkAnalysis):
    """The teacher's patches and their scores. A point's cell is its nearest sampled point.

    The record's fields are those of `ScoredPatches`.
    """

    config: TeacherInputConfig

    def __init__(self, config: TeacherInputConfig) -> None:
        self.config = config
        patch_count = config.groups
        fields = [
            ("center_positions", np.float32, (patch_count, 3)),
            ("scores", np.float32, patch_count),
            ("occupancy", np.float32, patch_count),
            ("centers", np.uint16, patch_count),
            ("members", np.uint16, (patch_count, config.group_size)),
            ("owners", np.uint16, config.points),
        ]
        self.record_dtype = np.dtype(fields, align=True)
        self.cell_count = config.points

    def prepare_inputs(self, points: Array) -> Tensors:
        return _get_patch_inputs(self._extract_patches(points))

    def _extract_patches(self, points: Array) -> Patches:
        return extract_patches(points, self.config.groups, self.config.group_size)

    def prepare_clouds(self, clouds: Sequence[Array]) -> PreparedClouds:
        samples = NetworkSamples(clouds, self.config)
        patches = self._extract_patches(samples.points)
        records = np.zeros(len(clouds), self.record_dtype)
        records["centers"] = patches.center_indices
        records["members"] = patches.member_indices
        records["owners"] = patches.owners
        records["center_positions"], records["occupancy"] = measure_patches(
            samples.unit_points, patches.center_indices, patches.owners
        )
        cells, offsets = samples.find_nearest_sampled(), samples.offsets

        def build_entries(outputs: Tensors) -> list[CacheEntry | None]:
            records["scores"] = scores = _read_output(outputs, "scores", records["scores"].shape)
            return _split_entries(scores, records, cells, offsets)

        return PreparedClouds(_get_patch_inputs(patches), build_entries)


class DivisionAnalysis(NetworkAnalysis):
    """The divider's divisions. A point's cell is the division of its nearest sampled point."""

    def __init__(self, config: DividerInputConfig) -> None:
        self.config = config
        self.record_dtype = np.dtype([])
        self.cell_count = config.divisions

    def prepare_inputs(self, points: Array) -> Tensors:
        return {"points": points}

    def prepare_clouds(self, clouds: Sequence[Array]) -> PreparedClouds:
        samples = NetworkSamples(clouds, self.config)
        records = np.zeros(len(clouds), self.record_dtype)
        nearest_indices, offsets = samples.find_nearest_sampled(), samples.offsets
        shape = len(clouds), self.cell_count, self.config.points

        def build_entries(outputs: Tensors) -> list[CacheEntry | None]:
            log_map = _read_output(outputs, "log_map", shape)
            cells = label_points(log_map, nearest_indices, offsets)
            return _split_entries(log_map, records, cells, offsets)

        return PreparedClouds(self.prepare_inputs(samples.points), build_entries)


_ANALYSIS_CLASSES: dict[Role, Callable[[Any], NetworkAnalysis]] = {
    "teacher": PatchAnalysis,
    "divider": DivisionAnalysis,
}


def create_analysis(role: Role, config: InputConfig) -> NetworkAnalysis:
    return _ANALYSIS_CLASSES[role](config)


def _get_patch_inputs(patches: Patches) -> Tensors:
    return {"patches": patches.relative_positions, "centers": patches.center_positions}


def _read_output(outputs: Tensors, name: str, expected_shape: tuple[int, ...]) -> Array:
    """Return the output `name` as contiguous float32. Kernels index it without bounds checks."""
    if outputs[name].shape != expected_shape:
        raise EngineError(
            f"the engine's output {name!r} has shape {outputs[name].shape}, expected "
            f"{expected_shape}; use another engine, or export the bundle again"
        )
    return np.ascontiguousarray(outputs[name], np.float32)


def _split_entries(
    output: Array, records: Array, cells: Array, offsets: Array
) -> list[CacheEntry | None]:
    """Return the entry of each of M clouds, or None if its row of `output` is not finite."""
    are_finite = np.isfinite(output).reshape(len(output), -1).all(1).tolist()
    record_bytes = np.ndarray((len(records), records.itemsize), np.uint8, records)
    return [
        (record_bytes[m].tobytes(), cells[start:end].tobytes()) if are_finite[m] else None
        for m, (start, end) in enumerate(pairwise(offsets.tolist()))
    ]
