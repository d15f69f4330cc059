"""Sampling the points of a mixed row from the selected cells of its source clouds."""

import numpy as np

from pointmix_proto.arrays import Array

from .jit import kernel
from .random import draw_bounded_int
from .source_indices import SLOT_SHIFT

_FRACTION_BITS = np.uint64(32)  # positions and strides are 32.32 fixed-point numbers


@kernel
def _allocate_counts(weights: Array, total_count: int, counts: Array) -> None:
    """Fill `counts` with integers in proportion to `weights` that sum to `total_count`.

    A positive weight gets at least 1, as long as the largest count is above 1.
    """
    weight_sum = 0.0
    for weight in weights:
        weight_sum += weight
    allocated_count = 0
    cumulative_weight = 0.0
    largest_index = 0
    for s in range(len(weights)):
        cumulative_weight += weights[s]
        if weight_sum > 0:
            counts[s] = int(total_count * (cumulative_weight / weight_sum) + 0.5) - allocated_count
        else:
            counts[s] = 0
        allocated_count += counts[s]
        if counts[s] > counts[largest_index]:
            largest_index = s
    for s in range(len(weights)):
        if weights[s] > 0 and counts[s] == 0 and counts[largest_index] > 1:
            counts[s] = 1
            counts[largest_index] -= 1


@kernel
def compose_rows(
    point_indices: Array,
    cells: Array,
    offsets: Array,
    sources: Array,
    selection_mask: Array,
    densities: Array,
    row_offsets: Array,
    seeds: Array,
) -> tuple[Array, Array]:
    """Sample the points of M rows from their S sources each.

    A source's part of a row is proportional to the fraction of its points that are selected, times
    its entry in `densities`. Points repeat only if a source has too few.

    Args:
        point_indices: (P,) each point's index in its cloud, in canonical order.
        cells: (P,) each point's cell, in the same order.
        offsets: The boundaries of the clouds in `point_indices` and `cells`.
        sources: (M, S) indices of those clouds.
        selection_mask: (M, S, cell_count) bool, the cells that row m takes from its source s.
        densities: (M, S) from 0 to 1. With all at 1, a row has an even density.
        row_offsets: (M + 1,) the boundaries of the rows in the result.
        seeds: (M,) uint64 generator states.

    Returns:
        The uint32 packed source indices of all rows, each row shuffled, and the (M, S) int64 number
        of points from each source.
    """
    row_count, slot_count = sources.shape
    packed_source_indices = np.empty(row_offsets[-1], np.uint32)
    point_counts = np.empty((row_count, slot_count), np.int64)
    candidate_offsets = np.empty(slot_count + 1, np.int64)
    selected_fractions = np.empty(slot_count)
    for m in range(row_count):
        capacity = 1  # the branchless append writes one entry past the last candidate
        for source in sources[m]:
            capacity += offsets[source + 1] - offsets[source]
        candidates = np.empty(capacity, np.uint32)
        candidate_count = np.uint64(0)
        for s in range(slot_count):
            start, end = offsets[sources[m, s]], offsets[sources[m, s] + 1]
            candidate_offsets[s] = candidate_count
            for i in range(np.uint64(start), np.uint64(end)):
                candidates[candidate_count] = point_indices[i]
                candidate_count += np.uint64(selection_mask[m, s, cells[i]])
            candidate_offsets[s + 1] = candidate_count
            selected_count = candidate_offsets[s + 1] - candidate_offsets[s]
            selected_fractions[s] = densities[m, s] * selected_count / (end - start)
        row = packed_source_indices[row_offsets[m] : row_offsets[m + 1]]
        _allocate_counts(selected_fractions, len(row), point_counts[m])
        state = seeds[m]
        filled_count = 0
        for s in range(slot_count):
            if point_counts[m, s] == 0:
                continue
            # The canonical order is pseudorandom, so a constant stride gives an unbiased sample.
            selected_count = candidate_offsets[s + 1] - candidate_offsets[s]
            stride = np.uint64((selected_count << 32) // point_counts[m, s])
            # A long stride with one random phase has few distinct samples: draw within each stride.
            is_sparse = stride >> _FRACTION_BITS > 1
            state, phase = draw_bounded_int(state, 0 if is_sparse else 1 << 32)
            position = np.uint64(candidate_offsets[s]) << _FRACTION_BITS
            position += np.uint64(phase / 2.0**32 * (stride - 1))
            for _ in range(point_counts[m, s]):
                # An inside-out Fisher-Yates shuffle inserts each point at a random index.
                state, insert_index = draw_bounded_int(state, filled_count + 1)
                row[np.uint64(filled_count)] = row[insert_index]
                candidate_index = position >> _FRACTION_BITS
                if is_sparse:
                    stride_end = (position + stride) >> _FRACTION_BITS
                    state, offset = draw_bounded_int(state, stride_end - candidate_index)
                    candidate_index += offset
                row[insert_index] = s << SLOT_SHIFT | candidates[candidate_index]
                position += stride
                filled_count += 1
    return packed_source_indices, point_counts


@kernel
def select_member_cells(
    members: Array, sources: Array, patch_mask: Array, cell_count: int
) -> Array:
    """Return the (M, S, cell_count) mask of the cells in any patch of the (M, S, G) `patch_mask`.

    `members` has the (G, K) cells of each cloud's patches, which may overlap.
    """
    row_count, slot_count, patch_count = patch_mask.shape
    selection_mask = np.zeros((row_count, slot_count, cell_count), np.bool_)
    for m in range(row_count):
        for s in range(slot_count):
            source = np.uint64(sources[m, s])
            source_mask = selection_mask[m, s]
            for g in range(patch_count):
                if patch_mask[m, s, g]:
                    for k in range(members.shape[2]):
                        source_mask[members[source, g, k]] = True
    return selection_mask


@kernel
def select_owned_cells(owners: Array, centers: Array, sources: Array, patch_mask: Array) -> Array:
    """Like `select_member_cells` for disjoint patches: `owners` has the one patch of each cell."""
    row_count, slot_count, patch_count = patch_mask.shape
    selection_mask = np.empty((row_count, slot_count, owners.shape[1]), np.bool_)
    for m in range(row_count):
        for s in range(slot_count):
            source = np.uint64(sources[m, s])
            source_mask = selection_mask[m, s]
            is_patch_selected = patch_mask[m, s]
            for cell in range(len(source_mask)):
                source_mask[cell] = is_patch_selected[owners[source, cell]]
            for g in range(patch_count):  # in a tiny cloud, several patches have the same center
                source_mask[centers[source, g]] |= is_patch_selected[g]
    return selection_mask
