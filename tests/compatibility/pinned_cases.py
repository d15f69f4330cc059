"""Seeded calls of every step and preset, whose outputs are stored in `pinned_outputs.npz`.

After an intended change of output, describe it in the changelog and rewrite the file with
`python -m tests.compatibility.pinned_cases`.
"""

from pathlib import Path

import numpy as np

from pointmix import (
    PAPER_MIX_SWAP,
    PAPER_PATCH_MIX,
    RECOMMENDED,
    ROBUST,
    WOLFMIX,
    Dropout,
    Flip,
    InsetMix,
    Jitter,
    LaserMix,
    Mix3D,
    Mixer,
    MixSwap,
    Normalize,
    OneOf,
    PatchMix,
    PointCutMix,
    PointMixup,
    PointWOLF,
    PolarMix,
    Rotate,
    RSMix,
    Scale,
    Translate,
)
from pointmix_proto.recipe import build_recipe, get_mixing_steps
from pointmix_proto.steps import SceneStep

PINNED_PATH = Path(__file__).with_name("pinned_outputs.npz")
CLOUD_SIZES = (48, 48, 48, 70, 33, 48)
LABELS = np.array([0, 1, 0, 1, 0, 2])

# Each case is a recipe and further arguments of `Mixer`.
CASES = {
    "patch_mix": (PatchMix(prob=1), {}),
    "patch_mix_union": (PatchMix(prob=1, level="patch", overlap="union", labels="linear"), {}),
    "patch_mix_point_matching": (PatchMix(prob=0.4, matching="points", frame="keep"), {}),
    "mix_swap": (MixSwap(prob=1), {}),
    "mix_swap_horizontal": (MixSwap(prob=1, divisions="horizontal"), {"up": "y"}),
    "mix_swap_vertical": (MixSwap(prob=1, divisions="vertical"), {}),
    "mix_swap_random": (MixSwap(prob=1, divisions="random"), {}),
    "mix_swap_align_axes": (MixSwap(prob=1, align="axes"), {}),
    "mix_swap_align_up": (MixSwap(prob=1, align="up"), {}),
    "point_cut_mix_k": (PointCutMix(prob=1), {}),
    "point_cut_mix_r": (PointCutMix(prob=1, mode="r"), {}),
    "point_mixup": (PointMixup(prob=1), {}),
    "rs_mix_ball": (RSMix(prob=1), {}),
    "rs_mix_nearest": (RSMix(prob=1, region="nearest"), {}),
    "inset_mix_nearest": (InsetMix(prob=1), {}),
    "inset_mix_random": (InsetMix(prob=1, region="random"), {}),
    "one_of": (OneOf([PatchMix(prob=1), MixSwap(prob=1), RSMix(prob=1)], weights=[2, 2, 1]), {}),
    "scale": (Scale(), {}),
    "translate": (Translate(), {}),
    "rotate": (Rotate(), {}),
    "jitter": (Jitter(), {}),
    "dropout": (Dropout(), {}),
    "point_wolf": (PointWOLF(), {}),
    "resampled_with_ignored_label": (PatchMix(prob=0.6), {"num_points": 40, "ignore_label": 2}),
    "transforms_before_patch_mix": ([Rotate(), Dropout(), PatchMix(prob=0.7), Scale()], {}),
    "transforms_before_whole_patches": ([Scale(), Dropout(), PAPER_PATCH_MIX], {}),
    "rotate_before_aligned_mix_swap": ([Rotate(), MixSwap(prob=1, align="up")], {}),
    "point_wolf_before_rs_mix": ([PointWOLF(), RSMix(prob=1)], {}),
    "upsampled": (OneOf([MixSwap(prob=1), PointCutMix(prob=1)]), {"num_points": 100}),
    "normalize": (Normalize(), {}),
    "flip": (Flip(), {}),
    "rotate_any": (Rotate(axis="any"), {}),
    "patch_mix_centered": (PatchMix(prob=1, frame="center"), {}),
    "mix_3d": (Mix3D(), {}),
    "polar_mix": (PolarMix(instance_classes=(1,)), {}),
    "laser_mix": (LaserMix(low=-60, high=60), {}),
    "resampled_scans": ([Rotate(), OneOf([LaserMix(), Mix3D()]), Dropout()], {"num_points": 40}),
    "recommended": (RECOMMENDED, {}),
    "robust": (ROBUST, {}),
    "wolfmix": (WOLFMIX, {}),
    "paper_patch_mix": (PAPER_PATCH_MIX, {}),
    "paper_mix_swap": (PAPER_MIX_SWAP, {}),
}


def run_case(name, points, address=None):
    """Return the case's result for the flat (P, 6) `points`, as flat arrays by field name."""
    recipe, options = CASES[name]
    clouds = np.split(points, np.cumsum(CLOUD_SIZES)[:-1])
    options = {"num_classes": 3, "seed": 7, "normals": (3, 4, 5), "address": address} | options
    point_label_fields = {}
    if any(isinstance(step, SceneStep) for step in get_mixing_steps(build_recipe(recipe))):
        point_labels = [np.arange(size) % 4 - 1 for size in CLOUD_SIZES]
        point_label_fields = {"point_labels": point_labels, "instance_ids": point_labels}
    with Mixer(recipe, **options) as mixer:
        result = mixer(clouds, LABELS, key=11, **point_label_fields)
    return {
        field: np.concatenate(values) if isinstance(values, list) else values
        for field, values in vars(result).items()
        if values is not None and field != "usage"
    }


def write_pinned_outputs():
    with np.load(PINNED_PATH) as stored:
        arrays = {"input_points": stored["input_points"]}
    for name in CASES:
        result = run_case(name, arrays["input_points"])
        arrays |= {f"{name}.{field}": values for field, values in result.items()}
    np.savez_compressed(PINNED_PATH, **arrays)


if __name__ == "__main__":
    write_pinned_outputs()
