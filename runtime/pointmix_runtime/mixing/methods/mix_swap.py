"""Point MixSwap at input level (Umam et al., ECCV 2022)."""

from functools import partial
from itertools import pairwise

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.steps import MixSwap

from ...analysis.types import Partition
from ...cost import Cost, Workload, estimate_analysis_cost, estimate_core_cost
from ...kernels.jit import kernel
from ..context import MixContext
from ..plan import MixPlan, find_distinct_sources, plan_from_cells
from ..registry import register_method
from .alignment import divide_aligned


def _estimate_cost(step: MixSwap, workload: Workload, point_count: int) -> Cost:
    config = workload.manifest.divider.view
    copy_count = 1 if step.align == "none" else config.divisions  # of each cloud, to be divided
    cloud_count, point_count = copy_count * workload.cloud_count, copy_count * point_count
    cost = estimate_core_cost(point_count)
    if step.divisions != "learned":
        cost = Cost(cost.seconds + point_count * 200e-9, cost.size_bytes)  # for a sort
    else:
        cost = estimate_analysis_cost(workload.manifest, "divider", cloud_count, point_count)
    if step.align == "none":
        return cost
    return Cost(cost.seconds + cloud_count * 1e-3, cost.size_bytes + point_count * 40)


@register_method(
    MixSwap,
    estimate_cost=_estimate_cost,
    warm_up_options=[{"divisions": "horizontal"}, {"divisions": "horizontal", "align": "axes"}],
)
def plan_mix_swap(
    step: MixSwap, context: MixContext, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Build each row from one division of its base cloud and one of each same-class partner."""
    batch_sources, division_orders = draw_same_class_sources(
        context.classes, context.division_count, row_indices, rng
    )
    if not len(batch_sources):
        return None
    cloud_indices, sources = find_distinct_sources(batch_sources)
    if step.align == "none":
        rotations = None
        partition = _divide_clouds(step, context, cloud_indices, rng)
    else:
        up_axis = context.up_axis if step.align == "up" else None
        divide_clouds = partial(_divide_clouds, step, rng=rng)
        partition, rotations = divide_aligned(
            context, cloud_indices, sources, up_axis, divide_clouds
        )
        sources = np.arange(sources.size).reshape(sources.shape)
    selection_mask = assign_divisions(
        partition.cells, partition.clouds.offsets, sources, division_orders
    )
    return plan_from_cells(
        step, context.row_sizes, partition, sources, selection_mask, rng, rotations=rotations
    )


def draw_same_class_sources(
    classes: Array, division_count: int, row_indices: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw the R sources of each row, and the order in which they supply the R divisions.

    The clouds of a class form a cycle in random order, with one random order of the divisions. A
    row's sources are its base cloud and the next R − 1 clouds of the cycle. For a class of R clouds
    that is the paper's Eq. 4. A shorter cycle wraps around, so two clouds also swap.

    Returns:
        Two (M, R) arrays: indices of clouds in the batch, and permutations of the divisions. Rows
        whose base cloud is the only one of its class are omitted.
    """
    sorted_clouds = np.lexsort((rng.random(len(classes)), classes))  # by class, then randomly
    sorted_classes = classes[sorted_clouds]
    row_classes = classes[row_indices, None]
    class_starts = sorted_classes.searchsorted(row_classes)
    class_sizes = sorted_classes.searchsorted(row_classes, "right") - class_starts
    has_partner = class_sizes[:, 0] > 1
    if not has_partner.any():
        no_rows = np.empty((0, division_count), np.int64)
        return no_rows, no_rows
    indices_in_class = sorted_clouds.argsort()[row_indices, None] - class_starts
    cycle_indices = (indices_in_class + np.arange(division_count)) % class_sizes
    sources = sorted_clouds[class_starts + cycle_indices]
    division_orders = rng.random((len(classes), division_count)).argsort(1)
    return sources[has_partner], division_orders[class_starts[has_partner, 0]]


def _divide_clouds(
    step: MixSwap, context: MixContext, cloud_indices: Array, rng: np.random.Generator
) -> Partition:
    """Divide with the divider or, for the paper's controls, into parts of equal point count."""
    if step.divisions == "learned":
        return context.analyze_divisions(cloud_indices)
    clouds = context.get_clouds(cloud_indices)
    if step.divisions == "random":
        sort_keys = rng.random(len(clouds.xyz))
    elif step.divisions == "horizontal":
        sort_keys = clouds.xyz[:, context.up_axis]
    else:
        first_horizontal_axis = 1 if context.up_axis == 0 else 0
        sort_keys = clouds.xyz[:, first_horizontal_axis]
    division_count = context.division_count
    cells = np.empty(len(sort_keys), np.uint16)
    for start, end in pairwise(clouds.offsets.tolist()):
        sorted_indices = start + sort_keys[start:end].argsort(kind="stable")
        cells[sorted_indices] = np.arange(end - start) * division_count // (end - start)
    return Partition(clouds, cells, division_count)


@kernel
def assign_divisions(cells: Array, offsets: Array, sources: Array, division_orders: Array) -> Array:
    """Return the (M, R, R) selection mask that gives source s of row m division_orders[m, s].

    If that division is empty in a source, the row's order is shifted cyclically so that the fewest
    assigned divisions are empty. A nonempty division for the base cloud takes priority.
    """
    row_count, division_count = sources.shape
    is_nonempty = np.zeros((len(offsets) - 1, division_count), np.bool_)
    for cloud_index in range(len(is_nonempty)):
        for cell in cells[offsets[cloud_index] : offsets[cloud_index + 1]]:
            is_nonempty[cloud_index, cell] = True
    selection_mask = np.zeros((row_count, division_count, division_count), np.bool_)
    for m in range(row_count):
        best_shift, best_score = 0, -1
        for shift in range(division_count):
            score = 0
            for s in range(division_count):
                if is_nonempty[sources[m, s], division_orders[m, (s + shift) % division_count]]:
                    score += 1 if s else division_count
            if score > best_score:
                best_shift, best_score = shift, score
        for s in range(division_count):
            selection_mask[m, s, division_orders[m, (s + best_shift) % division_count]] = True
    return selection_mask
