"""Generation and encoding of a load test's requests, and validation of their responses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, Layout, MixRequest, MixSettings, Usage
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe
from pointmix_proto.validation import check_limit
from pointmix_proto.wire import codec

from .responses import InvalidResponse, check_response

_MAX_POOL_POINT_COUNT = 1 << 26  # every client process keeps the whole pool in memory
_BOX_FRACTION = 0.1  # of a bounding box, along each axis


def check_pool_size(point_count: int) -> None:
    """Raise `InvalidInput` if a request pool of `point_count` points is too large."""
    check_limit(
        "the number of points in the request pool",
        point_count,
        _MAX_POOL_POINT_COUNT,
        "lower --clouds",
    )


class EncodedRequest(NamedTuple):
    """A batch and its serialized message."""

    batch: MixRequest
    payload: bytes
    is_cold: bool


class TrafficGenerator:
    """Draws requests from a pool of batches, with probability `cold_fraction` of a cold one.

    A warm request repeats a batch of the pool. A cold request has clouds that are in no cache.
    For another protocol, a subclass overrides `method`, `encode_request` and `validate_response`.
    """

    method = f"/{codec.SERVICE_NAME}/Mix"

    def __init__(self, batches: Sequence[MixRequest], cold_fraction: float) -> None:
        self.pool = [
            EncodedRequest(batch, self.encode_request(batch), is_cold=False) for batch in batches
        ]
        self.cold_fraction = cold_fraction
        self._central_boxes = [_compute_central_boxes(batch.clouds) for batch in batches]

    @classmethod
    def from_clouds(
        cls,
        clouds: Sequence[Array] | Array,
        labels: Array | None,
        *,
        recipe: Recipe,
        batch_size: int,
        pool_size: int,
        cold_fraction: float,
        normals: tuple[int, ...] = (),
        point_labels: Sequence[Array] | Array | None = None,
    ) -> Self:
        """Build a pool of `pool_size` shuffled clouds, rounded up to a multiple of `batch_size`.

        If there are fewer `clouds` than that, they are repeated. `normals` has the indices of the
        channels that hold normals. `point_labels` has an (N,) integer array for each cloud.
        """
        batch_count = -(-pool_size // batch_size)
        shuffled_rows = np.random.default_rng(0).permutation(len(clouds))
        pool_rows = np.resize(shuffled_rows, batch_count * batch_size)
        check_pool_size(sum(len(clouds[row]) for row in pool_rows.tolist()))
        class_count = None if labels is None else int(labels.max()) + 1
        settings = MixSettings(recipe, class_count, layout=Layout(normals=normals))
        batches = []
        for key, rows in enumerate(pool_rows.reshape(batch_count, batch_size)):
            batch_clouds = [clouds[row] for row in rows]
            sizes = np.array([len(cloud) for cloud in batch_clouds])
            flat_point_labels = None
            if point_labels is not None:
                flat_point_labels = np.concatenate([point_labels[row] for row in rows])
                fits_int32 = np.can_cast(flat_point_labels.dtype, np.int32)
                flat_point_labels = flat_point_labels.astype(np.int32 if fits_int32 else np.int64)
            batches.append(
                MixRequest(
                    clouds=Clouds.from_arrays(np.concatenate(batch_clouds), sizes),
                    labels=None if labels is None else labels[rows],
                    settings=settings,
                    key=key,
                    progress=0,
                    point_labels=flat_point_labels,
                )
            )
        return cls(batches, cold_fraction)

    def draw_request(self, rng: np.random.Generator) -> EncodedRequest:
        index = rng.integers(len(self.pool))
        if rng.random() >= self.cold_fraction:
            return self.pool[index]
        # Moving each cloud's first point changes the cloud's cache key, but not the cost of its
        # analysis. In a corner of the bounding box it could be an outlier, which the key omits.
        batch = self.pool[index].batch
        points = batch.clouds.points.copy()
        points[batch.clouds.offsets[:-1], :3] = rng.uniform(*self._central_boxes[index])
        batch = replace(batch, clouds=replace(batch.clouds, points=points))
        return EncodedRequest(batch, self.encode_request(batch), is_cold=True)

    def encode_request(self, batch: MixRequest) -> bytes:
        return codec.encode_mix_request(batch)

    def validate_response(self, request: EncodedRequest, payload: bytes) -> Usage:
        """Decode and check the response `payload`; return its usage or raise `InvalidResponse`."""
        try:
            response = codec.decode_mix_response(payload)
        except InvalidInput as error:
            raise InvalidResponse(str(error)) from error
        check_response(request.batch, response)
        return response.usage


def _compute_central_boxes(clouds: Clouds) -> tuple[Array, Array]:
    """Return the (B, 3) lower corners and the (B, 3) upper corners of boxes about the medians."""
    xyz_by_cloud = np.split(clouds.points[:, :3].astype(np.float64), clouds.offsets[1:-1])
    lows, medians, highs = np.stack([np.quantile(xyz, [0, 0.5, 1], 0) for xyz in xyz_by_cloud], 1)
    return medians + (lows - medians) * _BOX_FRACTION, medians + (highs - medians) * _BOX_FRACTION
