"""Tracing clouds, through any number of mixed files, to the clouds that their points came from.

The origins of a cloud are the cloud itself and, for a row of a mixed file, the origins of each
input cloud that has a point in the row.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import Dataset
from pointmix_runtime.datasets.archives import ARCHIVE_SUFFIXES, FORMAT_VERSION_KEY, open_archive

from .fingerprints import (
    FINGERPRINT_LENGTH,
    compute_fingerprint,
    find_equal_fingerprints,
    find_subsampled_clouds,
)

FINGERPRINTS_KEY = "origin_fingerprints"
INPUT_ORIGINS_KEY = "input_origins"

_MIN_COMMON_POINT_COUNT = 8
_MAX_AFFINE_RESIDUAL = 0.3  # relative to the radius; about 1 for unrelated clouds


class _PartialCloud(NamedTuple):
    """The known points of an origin. A mixed file has only some, and may have transformed them."""

    origin_index: int
    cloud_id: str
    cloud: Array  # (N, D)
    source_points: Array | None = None  # (N,) indices into the origin, or -1; None for 0 to N − 1


@dataclass(frozen=True)
class Origins:
    """The M origins of a dataset's S clouds. The first S origins are those clouds.

    Attributes:
        fingerprints: (M, FINGERPRINT_LENGTH) float32; NaN where a mixed file stores none.
        indices: (S, K) the origins of each cloud, padded by repetition.
        partial_clouds: The dataset's clouds, then the inputs of each mixed file, in file order.
    """

    fingerprints: Array
    indices: Array
    partial_clouds: list[list[_PartialCloud]]


def trace_origins(dataset: Dataset) -> Origins:
    """Return the origins of `dataset`. Its mixed files are opened again."""
    try:
        return _read_origins(dataset)
    except (KeyError, IndexError) as error:
        raise InvalidInput(
            f"a mixed file's arrays are missing or do not match its rows ({error}), so their "
            "sources are unknown; to select rows, select them in every array of shape (S, ...) "
            "and keep the other arrays whole"
        ) from error


def _read_origins(dataset: Dataset) -> Origins:
    cloud_count = len(dataset.clouds)
    fingerprints = [compute_fingerprint(cloud) for cloud in dataset.clouds]
    indices = list(np.arange(cloud_count)[:, None])
    partial_clouds = [list(map(_PartialCloud, range(cloud_count), dataset.ids, dataset.clouds))]
    for first_row, archive in _open_mixed_files(dataset):
        input_ids = np.asarray(archive["input_ids"]).tolist()
        input_ids = [name.decode() if isinstance(name, bytes) else name for name in input_ids]
        if FINGERPRINTS_KEY in archive:
            input_origins = len(fingerprints) + np.asarray(archive[INPUT_ORIGINS_KEY])
            fingerprints.extend(np.asarray(archive[FINGERPRINTS_KEY]))
        else:
            input_origins = len(fingerprints) + np.arange(len(input_ids))[:, None]
            fingerprints.extend(np.full((len(input_ids), FINGERPRINT_LENGTH), np.nan))
        read_source_cloud, read_source_point, read_blend_cloud = (
            _make_row_reader(archive, name if name in archive else "source_cloud")
            for name in ("source_cloud", "source_point", "blend_cloud")
        )
        inputs = {}
        for row, base_index in enumerate(np.asarray(archive["base_cloud"]).tolist()):
            cloud_index = first_row + row
            source_cloud = read_source_cloud(row)
            row_origins = input_origins[np.union1d(source_cloud, read_blend_cloud(row))]
            indices[cloud_index] = np.union1d(cloud_index, row_origins)
            if base_index not in inputs:
                inputs[base_index] = _PartialCloud(
                    input_origins[base_index, 0],
                    input_ids[base_index],
                    dataset.clouds[cloud_index],
                    np.where(source_cloud == base_index, read_source_point(row), -1),
                )
        partial_clouds.append(list(inputs.values()))
    width = max(map(len, indices))
    padded_indices = np.array([np.resize(row, width) for row in indices], np.int32)
    return Origins(np.array(fingerprints, np.float32), padded_indices, partial_clouds)


def assign_origin_ids(datasets: Sequence[Dataset]) -> list[Array]:
    """Return, for each dataset, the (S, K) ids of its clouds' origins. Equal origins share an id.

    The first column is the id of the cloud itself.
    """
    origins = [trace_origins(dataset) for dataset in datasets]
    offsets = np.cumsum([0, *(len(item.fingerprints) for item in origins)])
    fingerprints = np.concatenate([item.fingerprints for item in origins])
    # The complete clouds, and the known points of the origins that have no fingerprint.
    known_points = {
        offset + index: cloud if source_points is None else cloud[source_points >= 0]
        for offset, item in zip(offsets, origins, strict=False)
        for index, _, cloud, source_points in chain(*item.partial_clouds)
        if source_points is None or np.isnan(item.fingerprints[index, 0])
    }
    known_origins = np.array(list(known_points))
    equal_origins = chain(
        find_equal_fingerprints(fingerprints),
        (known_origins[pair] for pair in find_subsampled_clouds(list(known_points.values()))),
    )
    if len(origins) == 2 and np.isnan(fingerprints).any():
        pairs = _match_partial_clouds(*origins)
        equal_origins = chain(equal_origins, (offsets[:2] + pair for pair in pairs))
    ids = np.arange(len(fingerprints))
    for origin_indices in equal_origins:
        equal_ids = ids[origin_indices]
        if equal_ids.min() < equal_ids.max():
            ids[np.isin(ids, equal_ids)] = equal_ids.min()
    return [ids[offset + item.indices] for offset, item in zip(offsets, origins, strict=False)]


def _open_mixed_files(dataset: Dataset) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yield the index in `dataset` of each mixed file's first row, and the file's arrays."""
    if not dataset.statistics.has_mixed_file:
        return
    for entry in dataset.listing.entries:
        if entry.path.suffix.lower() in ARCHIVE_SUFFIXES:
            with open_archive(entry.path) as archive:
                if FORMAT_VERSION_KEY in archive and "source_cloud" in archive:
                    first_id = entry.name if entry.name in dataset.ids else f"{entry.name}[0]"
                    yield dataset.ids.index(first_id), archive


def _make_row_reader(archive: Mapping[str, Any], name: str) -> Callable[[int], Array]:
    """Return a function that reads a row of the per-point array `name`. HDF5 is read lazily."""
    array = archive[name]
    if "offsets" not in archive:
        return lambda row: np.asarray(array[row])
    offsets = np.asarray(archive["offsets"])
    return lambda row: np.asarray(array[offsets[row] : offsets[row + 1]])


def _match_partial_clouds(first: Origins, second: Origins) -> Iterator[tuple[int, int]]:
    """Yield the indices of equal origins in `first` and `second`, without using fingerprints.

    Clouds are paired by id, and by index in case a file was renamed. A pairing is accepted if the
    known points of most pairs agree up to the affine transforms that a recipe applies.
    """
    for first_clouds, second_clouds in product(first.partial_clouds, second.partial_clouds):
        clouds_by_id = {cloud.cloud_id: cloud for cloud in second_clouds}
        pairs_by_id = [
            (cloud, clouds_by_id[cloud.cloud_id])
            for cloud in first_clouds
            if cloud.cloud_id in clouds_by_id
        ]
        for pairs in (pairs_by_id, list(zip(first_clouds, second_clouds, strict=False))):
            residuals = [_compute_affine_residual(*pair) for pair in pairs]
            known_residuals = [residual for residual in residuals if residual is not None]
            if known_residuals and np.median(known_residuals) < _MAX_AFFINE_RESIDUAL:
                yield from ((left.origin_index, right.origin_index) for left, right in pairs)


def _compute_affine_residual(first: _PartialCloud, second: _PartialCloud) -> float | None:
    """Return the relative error of an affine fit of the common points, or None if too few."""
    first_indices, second_indices = (
        np.arange(len(item.cloud)) if item.source_points is None else item.source_points
        for item in (first, second)
    )
    common_indices, first_rows, second_rows = np.intersect1d(
        first_indices, second_indices, return_indices=True
    )
    is_known = common_indices >= 0
    if is_known.sum() < _MIN_COMMON_POINT_COUNT:
        return None
    source = first.cloud[first_rows[is_known], :3].astype(np.float64)
    target = second.cloud[second_rows[is_known], :3].astype(np.float64)
    source -= source.mean(0)
    target -= target.mean(0)
    errors = source @ np.linalg.lstsq(source, target)[0] - target
    return float(np.linalg.norm(errors) / np.linalg.norm(target)) if target.any() else None
