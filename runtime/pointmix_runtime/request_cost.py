"""Rejecting a request whose estimated work or memory is past a limit, before any of it is done."""

import numpy as np

from pointmix_proto import limits
from pointmix_proto.batch import Clouds, MixRequest, check_batch_shape
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe, get_mixing_steps, split_recipe
from pointmix_proto.validation import check_limit

from .bundle import Manifest
from .cost import Cost, Workload, estimate_analysis_cost
from .mixing.methods.pairs import bound_partner_total
from .mixing.registry import METHODS, TRANSFORMS
from .network_spec import ROLES

# A small request may ask for little work: this much, plus an amount for each point that it sends.
_BASE_WORK_SECONDS = 3
_WORK_SECONDS_PER_INPUT_POINT = 1e-4
_LABEL_BYTES = 8  # a point label or an instance id
_SOURCE_INDEX_BYTES = 16  # the cloud and point index of up to two sources

type _Stages = list[tuple[Cost, str]]  # the cost and the name of each, in the order of execution


def measure_workload(
    request: MixRequest, manifest: Manifest, fixed_row_size: int | None
) -> Workload:
    """Return the sizes of `request` and of its largest possible result."""
    clouds, settings = request.clouds, request.settings
    row_count = len(clouds) - request.donor_count
    counts_by_step = [
        count_added_points(step, request)
        for step in get_mixing_steps(settings.recipe)
        if step.prob > 0 and (count_added_points := METHODS[type(step)].count_added_points)
    ]
    max_added_count = added_count = 0
    if counts_by_step:
        counts = np.max(counts_by_step, 0)
        max_added_count = int(counts.max())
        added_count = bound_partner_total(counts, row_count, len(counts_by_step))
    if fixed_row_size is None:
        output_count = int(clouds.offsets[row_count]) + added_count
    else:
        output_count = row_count * fixed_row_size
    point_bytes = clouds.points[0].nbytes + _LABEL_BYTES * len(request.get_point_label_fields())
    return Workload(
        cloud_count=len(clouds),
        input_point_count=len(clouds.points),
        output_point_count=output_count,
        max_added_point_count=max_added_count,
        point_bytes=point_bytes,
        has_normals=bool(settings.layout.normals),
        manifest=manifest,
    )


def estimate_response_bytes(request: MixRequest, workload: Workload) -> int:
    """Return an upper bound on the size of the response's arrays."""
    row_count = len(request.clouds) - request.donor_count
    label_bytes = 4 * row_count * (request.settings.num_classes or 0)
    return workload.output_point_count * (workload.point_bytes + _SOURCE_INDEX_BYTES) + label_bytes


def check_mix_cost(request: MixRequest, manifest: Manifest, fixed_row_size: int | None) -> None:
    """Raise `InvalidInput` if the result's size, the work or the memory would exceed a limit."""
    points, settings = request.clouds.points, request.settings
    workload = measure_workload(request, manifest, fixed_row_size)
    input_count, output_count = workload.input_point_count, workload.output_point_count
    point_bytes = workload.point_bytes
    row_count = len(request.clouds) - request.donor_count
    if fixed_row_size is not None:
        check_batch_shape(row_count, fixed_row_size, output_count, points.shape[1], points.itemsize)
    check_limit(
        "the largest possible size of the result in bytes",
        estimate_response_bytes(request, workload),
        limits.MAX_REPLY_BYTES,
        "send smaller batches, or set num_points",
    )

    steps_before, _, steps_after = split_recipe(settings.recipe)
    stages = _estimate_transforms(steps_before, workload, input_count)
    methods = [
        (METHODS[type(step)].estimate_cost(step, workload, input_count), type(step).__name__)
        for step in get_mixing_steps(settings.recipe)
        if step.prob > 0
    ]
    if methods:  # a row takes one alternative of a `OneOf`, so the most expensive one counts
        (seconds, _), name = max(methods)
        stages.append((Cost(seconds, max(cost.size_bytes for cost, _ in methods)), name))
    stages.append(
        (Cost(output_count * (30e-9 + point_bytes * 1e-9), output_count * 24), "the result")
    )
    stages += _estimate_transforms(steps_after, workload, output_count)
    # An unpadded and a transformed copy of the input, and the result, each with point indices.
    base_bytes = (2 * input_count + output_count) * (point_bytes + 16)
    _check_limits(stages, input_count, base_bytes + 12 * row_count * (settings.num_classes or 0))


def check_analyze_cost(clouds: Clouds, manifest: Manifest) -> None:
    """Raise `InvalidInput` if running both networks on `clouds` would exceed a limit."""
    point_count = len(clouds.points)
    stages = [
        (estimate_analysis_cost(manifest, role, len(clouds), point_count), f"the {role}")
        for role in ROLES
    ]
    _check_limits(stages, point_count, clouds.points.nbytes + 40 * point_count)


def _estimate_transforms(transforms: Recipe, workload: Workload, point_count: int) -> _Stages:
    return [
        (TRANSFORMS[type(step)].estimate_cost(step, workload, point_count), type(step).__name__)
        for step in transforms
        if step.prob > 0
    ]


def _check_limits(stages: _Stages, input_point_count: int, base_bytes: int) -> None:
    """`base_bytes` is the memory that stays allocated during all `stages`."""
    seconds = sum(cost.seconds for cost, _ in stages)
    allowance = _BASE_WORK_SECONDS + _WORK_SECONDS_PER_INPUT_POINT * input_point_count
    max_seconds = min(allowance, limits.MAX_WORK_SECONDS)
    if seconds > max_seconds:
        raise InvalidInput(
            f"the estimated work is {seconds:,.1f} CPU seconds, over the limit of "
            f"{max_seconds:,.1f} for {input_point_count:,} input points, and the largest part is "
            f"for {max(stages)[1]}; send smaller batches, lower num_points or use fewer steps"
        )
    stage_bytes, name = max((cost.size_bytes, name) for cost, name in stages)
    if base_bytes + stage_bytes > limits.MAX_MEMORY_BYTES:
        raise InvalidInput(
            f"the estimated memory is {(base_bytes + stage_bytes) / 2**20:,.0f} MiB during {name}, "
            f"over the limit of {limits.MAX_MEMORY_BYTES >> 20:,} MiB; "
            "send smaller batches or lower num_points"
        )
