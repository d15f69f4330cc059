"""Each step in process, on batches of 32 clouds of 1,024 points."""

from functools import partial

import numpy as np

from pointmix import PAPER_PATCH_MIX, PointMixup

from .. import baselines, numpy_steps
from .inputs import CLASS_COUNT
from .measure import STEPS, format_mib, format_ms, make_mixer, measure_peak_bytes, time_calls

NUMPY_BASELINES = {
    "RSMix": numpy_steps.apply_rs_mix,
    "InsetMix": numpy_steps.apply_inset_mix,
    "PointWOLF": numpy_steps.apply_point_wolf,
    "Normalize": numpy_steps.apply_normalize,
    "Flip": numpy_steps.apply_flip,
    "Scale": numpy_steps.apply_scale,
    "Translate": numpy_steps.apply_translate,
    "Rotate": numpy_steps.apply_rotate,
    "Jitter": numpy_steps.apply_jitter,
    "Dropout": numpy_steps.apply_dropout,
}


def benchmark_steps(batch_factory):
    """32 clouds of 1,024 points (33 for MixSwap, in groups of three), all changed by the step."""
    points, labels = batch_factory.make_batch(33)
    rng = batch_factory.rng
    analysis = make_mixer([]).analyze(points)
    rows = np.arange(32)[:, None]
    patches = points[rows[..., None], analysis.patches[:32]]
    centers = points[rows, analysis.centers[:32]]

    def measure_row(name, baseline_name, baseline, cloud_count=32, cold=False, baseline_factor=1):
        with make_mixer(STEPS.get(name, PAPER_PATCH_MIX), cold) as mixer:
            call = partial(mixer, points[:cloud_count], labels[:cloud_count])
            seconds = time_calls({"pointmix": call, "baseline": baseline})
            # The cold baseline uses torch, whose memory tracemalloc does not see.
            baseline_mib = "" if cold else format_mib(measure_peak_bytes(baseline))
            return {
                "step": f"{name}, cold" if cold else name,
                "ms": format_ms(seconds["pointmix"]),
                "MiB": format_mib(measure_peak_bytes(call)),
                "baseline": baseline_name,
                "baseline ms": format_ms(baseline_factor * seconds["baseline"]),
                "baseline MiB": baseline_mib,
                "ratio": f"{baseline_factor * seconds['baseline'] / seconds['pointmix']:.1f}x",
            }

    published = "the published procedure"
    arguments = patches, centers, analysis.scores[:32], labels[:32], CLASS_COUNT, rng
    yield measure_row(
        "PatchMix", published, partial(baselines.apply_published_patch_mix, *arguments)
    )
    yield measure_row(
        "PAPER_PATCH_MIX", published, partial(baselines.apply_published_patch_mix, *arguments)
    )
    arguments = points, analysis.divisions, np.arange(33).reshape(-1, 3), rng
    yield measure_row(
        "MixSwap", published, partial(baselines.apply_published_mix_swap, *arguments), 33
    )
    sampling = partial(baselines.extract_patches_with_torch, points[:32])
    yield measure_row("PatchMix", "PyTorch's sampling and neighbors alone", sampling, cold=True)

    def solve_eight_matchings():
        return [
            baselines.compute_optimal_matching_cost(*points[i : i + 2]) for i in range(0, 32, 4)
        ]

    for name in ("PointCutMix", "PointMixup"):
        yield measure_row(
            name, "SciPy's 32 matchings alone (8 timed)", solve_eight_matchings, baseline_factor=4
        )
    for name, baseline in NUMPY_BASELINES.items():
        yield measure_row(name, "NumPy", partial(baseline, points[:32], rng))


def benchmark_degenerate_clouds(batch_factory):
    """Time relative to ordinary shapes, and the matching cost's excess over the optimum."""
    batches = batch_factory.make_degenerate_batches()
    steps = {name: (STEPS[name], False) for name in ("PatchMix", "PointCutMix", "RSMix")}
    steps |= {f"{name}, cold": (STEPS[name], True) for name in ("PatchMix", "MixSwap")}
    rows = {kind: {"clouds": kind} for kind in batches}
    for name, (step, cold) in steps.items():
        with make_mixer(step, cold) as mixer:
            seconds = time_calls({kind: partial(mixer, *batch) for kind, batch in batches.items()})
        for kind, row in rows.items():
            row[name] = f"{seconds[kind] / seconds['shapes']:.1f}x"
    matcher = make_mixer(PointMixup(prob=1, frame="keep"))
    for kind, (points, labels) in batches.items():
        result = matcher(points[:2], labels[:2])
        base_points = points[0, result.source_point[0]]
        matched_points = points[1, result.blend_point[0]]
        cost = np.linalg.norm(base_points - matched_points, axis=1).sum()
        optimum = baselines.compute_optimal_matching_cost(base_points, matched_points)
        yield rows[kind] | {"excess": f"{(cost - optimum) / (optimum or 1):.2%}"}
