"""Named recipes. `docs/accuracy.md` gives the measured accuracy of each."""

from .recipe import Recipe
from .steps import InsetMix, MixSwap, OneOf, PatchMix, PointWOLF, RSMix, Scale, Translate

RECOMMENDED: Recipe = (
    OneOf([PatchMix(prob=1), MixSwap(prob=1)], prob=0.5),
    PointWOLF(prob=0.15),
    Scale(),
    Translate(),
)
"""The recommended recipe for classification, as a tuple of steps.

It mixes each cloud with probability 0.5, by `PatchMix` or `MixSwap` with equal weights, deforms it
by `PointWOLF` with probability 0.15, and then applies `Scale` and `Translate`. To extend it, put it
in a list, as in `[RECOMMENDED, Jitter()]`.
"""

ROBUST: Recipe = (
    PointWOLF(prob=0.3, anchors=2, sigma=0.4, degrees=30, scale=4),
    PointWOLF(prob=0.25, anchors=32, sigma=0.05, degrees=0, scale=1, shift=0.15),
    OneOf(
        [
            InsetMix(prob=1),
            InsetMix(prob=1, limit=0.8, region="random"),
            InsetMix(prob=1, partners=4, limit=0.2, low=0.8, high=1.4, region="random"),
        ],
        weights=[2, 2, 1],
        prob=0.65,
    ),
    Scale(),
    Translate(),
)
"""The recipe with the lowest corruption error, as a tuple of steps. It runs no network.

`PointWOLF` bends and stretches 30% of the clouds about two anchors, and shifts small parts of 25%.
Then 65% are mixed by `InsetMix`: with small partners in gaps, with small partners on a thinned base
cloud, or with sparse partners of full size. `Scale` and `Translate` follow.
"""

WOLFMIX: Recipe = (PointWOLF(), RSMix(), Scale(), Translate())
"""WOLFMix (Ren et al., ICML 2022), as a tuple of steps. It runs no network.

It deforms every cloud by `PointWOLF`, mixes each with probability 0.5 by `RSMix`, and then applies
`Scale` and `Translate`.
"""

PAPER_PATCH_MIX = PatchMix(
    prob=1, frame="keep", level="patch", overlap="union", temperature=1, output="patches"
)
"""A `PatchMix` step with the settings of PointPatchMix (Wang et al., AAAI 2024).

It mixes every cloud, replaces random patches, and uses coordinates and teacher scores unchanged.
Every output cloud has G × K points, so the mixer's `num_points` must be None.
"""

PAPER_MIX_SWAP = MixSwap(prob=1, frame="keep")
"""A `MixSwap` step with the settings of Point MixSwap (Umam et al., ECCV 2022).

It is applied to every cloud and uses coordinates unchanged. To supply same-class partners as the
paper does, wrap the dataset in `WithDonors`.
"""

# Every upper-case name above is a preset, and `--recipe` accepts it.
PRESETS_BY_NAME = {name: value for name, value in dict(globals()).items() if name.isupper()}
