"""The results of analysis, as the mixing methods receive them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pointmix_proto.arrays import Array, compute_offsets


@dataclass(frozen=True)
class CanonicalClouds:
    """The core points of M clouds of a batch, each in canonical order (see `kernels.canonical`)."""

    cloud_indices: Array  # (M,) the index of each cloud in the batch
    offsets: Array  # (M + 1,) the boundaries of the clouds in the two arrays below
    point_indices: Array  # (P,) int32, each point's index in its input cloud
    xyz: Array  # (P, 3) in the input's dtype
    frames: Array  # (M, 4) float64 centroid and radius

    @property
    def sizes(self) -> Array:
        """The (M,) point counts."""
        sizes: Array = self.offsets[1:] - self.offsets[:-1]
        return sizes

    def select_points(self, mask: Array) -> Self:
        """Return the points in the (P,) `mask`, which has at least one of each cloud."""
        offsets = compute_offsets(np.add.reduceat(mask, self.offsets[:-1], dtype=np.int64))
        point_indices, xyz = self.point_indices[mask], self.xyz.compress(mask, 0)
        return replace(self, offsets=offsets, point_indices=point_indices, xyz=xyz)


@dataclass(frozen=True)
class Partition:
    """Clouds whose points are grouped into cells. A method selects points by whole cells."""

    clouds: CanonicalClouds
    cells: Array  # (P,) uint16, each point's cell, in canonical order
    cell_count: int  # per cloud

    def __post_init__(self) -> None:
        self.cells.flags.writeable = False  # as in the cache: kernels need one specialization

    def select_points(self, mask: Array) -> Self:
        """Return the points in the (P,) `mask`, which has at least one of each cloud."""
        return replace(self, clouds=self.clouds.select_points(mask), cells=self.cells[mask])


@dataclass(frozen=True)
class ScoredPatches:
    """The teacher's patches and scores for M clouds.

    A cell is one point of the teacher's input sample, with the input points that are nearest to it.
    The array fields have the names of the record fields in `analysis.inference`.
    """

    partition: Partition
    clouds: CanonicalClouds  # those of `partition`, with any points that `Dropout` replaced
    centers: Array  # (M, G) the cell at the center of each patch
    members: Array  # (M, G, K) the cells of each patch
    owners: Array  # (M, cell_count) for each cell, the patch whose center is nearest
    center_positions: Array  # (M, G, 3) coordinates of the centers in each cloud's unit sphere
    scores: Array  # (M, G)
    occupancy: Array  # (M, G) 1, or less for a patch that owns under half the mean number of cells

    def get_sampled_indices(self, cells: Array) -> Array:
        """Return the index in `clouds.xyz` of the sampled point of each (M, ...) cell.

        The formula is that of `get_evenly_spaced_indices`, which selects the teacher's sample.
        """
        offsets = self.clouds.offsets[:, None]
        sizes = np.diff(offsets, axis=0)
        indices_in_cloud = cells.reshape(len(cells), -1) * sizes // self.partition.cell_count
        flat_indices: Array = indices_in_cloud + offsets[:-1]
        return flat_indices.reshape(cells.shape)
