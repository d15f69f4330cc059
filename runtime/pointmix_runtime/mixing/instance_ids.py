"""Keeping the instance ids of a row's sources distinct."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import MixRequest

from ..kernels.source_indices import unpack_source_indices
from .plan import MixPlan


def shift_instance_ids(
    request: MixRequest, input_ids: Array, plan: MixPlan, row_offsets: Array, output_ids: Array
) -> None:
    """Shift, in place, the gathered ids of each partner in `plan` past those of earlier sources.

    Sources that are the same cloud at the same position share their ids. An id that is negative or
    `ignore_label` stays, and no other id becomes `ignore_label`.
    """
    ignore_label = request.settings.ignore_label
    ignored_id = -1 if ignore_label is None else ignore_label
    valid_ids = np.where(input_ids == ignored_id, -1, input_ids)
    max_ids = np.maximum.reduceat(valid_ids, request.clouds.offsets[:-1]).clip(-1).tolist()
    for m, sources in enumerate(plan.sources.tolist()):
        shifts_by_placement: dict[tuple[float, ...], int] = {}
        shifts, next_id = [], 0
        for slot, cloud_index in enumerate(sources):
            rotation = () if plan.rotations is None else plan.rotations[m, slot].flat
            placement = (cloud_index, *plan.affine_transforms[m, slot], *rotation)
            if placement not in shifts_by_placement:
                if slot and next_id <= ignored_id <= next_id + max_ids[cloud_index]:
                    next_id = ignored_id + 1
                shifts_by_placement[placement] = next_id
                next_id += max_ids[cloud_index] + 1
            shifts.append(shifts_by_placement[placement])
        row_ids = output_ids[row_offsets[sources[0]] : row_offsets[sources[0] + 1]]
        slots, _ = unpack_source_indices(plan.get_row(m))
        row_ids += np.array(shifts).take(slots) * ((row_ids >= 0) & (row_ids != ignored_id))
