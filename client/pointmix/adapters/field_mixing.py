"""Mixing of a `FlatBatch`: its request, and the per-point fields that follow from the response."""

from dataclasses import replace

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, MixResponse
from pointmix_proto.errors import InvalidInput
from pointmix_proto.normals import find_normal_channels

from ..keys import BatchKey
from ..session import MixSession
from .declared_copies import find_declared_normals, resolve_declared_copies
from .field_checks import FieldChecker
from .flat_batch import FlatBatch
from .recomputed_fields import recompute_field
from .records import FieldPath, format_path


def mix_flat_batch(
    session: MixSession,
    checker: FieldChecker,
    batch: FlatBatch,
    key: int | BatchKey,
    donor_count: int,
    progress: float | None,
) -> tuple[dict[FieldPath, Array], MixResponse]:
    """Return the mixed (P, ...) per-point fields, except the point labels, and the response."""
    paths, clouds = batch.paths, batch.clouds
    channel_count, normals_path = clouds.points.shape[1], paths.points
    if paths.normals is not None:
        normals_path = paths.normals
        session, clouds = _append_normals(
            session, clouds, normals_path, batch.point_fields[normals_path]
        )
    elif not session.settings.layout.normals and (declared := find_declared_normals(batch)):
        normals_path, normals = declared
        session, clouds = _append_normals(session, clouds, normals_path, normals)

    copies = {}
    for path in paths.carried:
        normal_channels = session.settings.layout.normals or ()
        copies[path] = resolve_declared_copies(batch, path, clouds, normal_channels, normals_path)
        if path not in paths.unchecked:
            copies[path] = checker.inspect_carried_field(
                path, batch.point_fields[path], copies[path], clouds, session.settings
            )

    if isinstance(key, BatchKey):
        key = key.resolve(clouds, np.empty(0) if batch.labels is None else batch.labels)
    point_labels = {name: field.values for name, field in batch.point_labels.items()}
    response = session.mix(clouds, batch.labels, key, donor_count, progress, **point_labels)

    points = np.ascontiguousarray(response.points[:, :channel_count])
    fields = {paths.points: points} | _gather_fields(batch, copies, response)
    if paths.normals is not None:
        fields[paths.normals] = response.points[:, channel_count:].copy()
    for path, function in paths.recomputed.items():
        fields[path] = recompute_field(function, batch.containers[path], points, response.sizes)
    return fields, response


def _append_normals(
    session: MixSession, clouds: Clouds, path: FieldPath, normals: Array
) -> tuple[MixSession, Clouds]:
    """Append (P, 3) `normals` to `clouds` as three channels, so that the steps transform them.

    Returns a session whose layout declares those channels, and the extended clouds.
    """
    settings = session.settings
    if normals.shape != (len(clouds.points), 3) or normals.dtype.kind not in "fiu":
        raise InvalidInput(
            f"normals={format_path(path)} must name a numeric field with 3 channels, "
            f"got shape {normals.shape} of {normals.dtype}; if the normals are channels of "
            "the points, pass only Mixer(normals=(3, 4, 5)); if they are columns of another "
            "field, declare them in copies"
        )
    # The new layout declares the appended channels, which exempts the others from this check.
    if (
        settings.layout.normals is None
        and settings.direction_changing_step_name
        and (channels := find_normal_channels(clouds.points, clouds.offsets))
    ):
        raise InvalidInput(
            f"channels {channels} of the points look like normals, but only those in field "
            f"{format_path(path)} are transformed; remove those channels, or pass "
            "Mixer(normals=()) to copy them unchanged"
        )
    channel_count = clouds.points.shape[1]
    layout = replace(settings.layout, normals=tuple(range(channel_count, channel_count + 3)))
    points = np.concatenate([clouds.points, normals], 1, dtype=clouds.points.dtype)
    name = f"the points with the normals of field {format_path(path)}"
    return (
        replace(session, settings=replace(settings, layout=layout)),
        Clouds.from_arrays(points, clouds.sizes, name),
    )


def _gather_fields(
    batch: FlatBatch, copies: dict[FieldPath, dict[int, int]], response: MixResponse
) -> dict[FieldPath, Array]:
    """Return each field of `copies` at the sources of the output points.

    A copied column takes its values from the channel of the mixed points that it maps to.
    """
    fields, source_indices = {}, None
    for path, channels_by_column in copies.items():
        values = batch.point_fields[path]
        if channels_by_column and len(channels_by_column) == values[0].size:
            channels = [channels_by_column[column] for column in range(values[0].size)]
            fields[path] = response.points.take(channels, 1).reshape(-1, *values.shape[1:])
            continue
        if source_indices is None:
            source_indices = batch.clouds.offsets.take(response.source_cloud)
            source_indices += response.source_point
        fields[path] = _update_copies(values.take(source_indices, 0), channels_by_column, response)
    return fields


def _update_copies(
    flat_values: Array, channels_by_column: dict[int, int], response: MixResponse
) -> Array:
    """Return the gathered (P, ...) `flat_values`, with copied columns set to the mixed channels."""
    if not channels_by_column:
        return flat_values
    # float16 is widened, so that `PointContainer.restore` narrows it as it does the points.
    dtype = np.result_type(flat_values, np.float32)
    values = flat_values.astype(dtype, copy=False).reshape(len(flat_values), -1)
    for column, channel in channels_by_column.items():
        values[:, column] = response.points[:, channel]
    return values.reshape(flat_values.shape)
