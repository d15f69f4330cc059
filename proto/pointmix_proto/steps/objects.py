"""The methods that mix objects: clouds with one class each."""

from dataclasses import dataclass
from typing import Literal

from .base import MixingStep, bounded_field


@dataclass(frozen=True, kw_only=True)
class ObjectStep(MixingStep):
    """Base class of the mixing steps that need a class for each cloud, and keep each row's size.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.5.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` translates and scales partners to the base cloud's centroid and radius.
            `"center"` only translates them, so they keep their size. `"keep"` leaves their
            coordinates unchanged, as the papers do. Default: `"match"`.
    """

    prob: float = bounded_field(0, 1, default=0.5)
    frame: Literal["match", "center", "keep"] = "match"


@dataclass(frozen=True, kw_only=True)
class PatchMix(ObjectStep):
    """Replace some of a cloud's patches with the matching patches of a cloud of any class.

    Implements PointPatchMix (Wang et al., AAAI 2024). Each cloud is split into G patches of K
    points, which the teacher network scores. The defaults differ from the paper's settings, which
    `PAPER_PATCH_MIX` has.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.25.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` translates and scales partners to the base cloud's centroid and radius.
            `"center"` only translates them, so they keep their size. `"keep"` leaves their
            coordinates unchanged, as the papers do. Default: `"match"`.
        beta: The fraction of patches kept is drawn from Beta(`beta`, `beta`). Ranges
            from 0.001 to 1000. Default: 1.5.
        level: `"block"` replaces the patches nearest to one random patch center. `"patch"`
            replaces random patches. `"top"` replaces those that the teacher scores highest.
            Default: `"block"`.
        overlap: `"split"` assigns each point to the patch with the nearest center. `"union"`
            assigns it to every patch that contains it. Ignored with `output="patches"`.
            Default: `"split"`.
        labels: `"score"` weights the two classes by the teacher's scores of their patches.
            `"linear"` weights them by their patch counts. Default: `"score"`.
        temperature: With `labels="score"`, scores are raised to the power 1 / `temperature`, so
            higher values make them more uniform. Ranges from 1 to 1000. Default: 3.
        matching: Cost of matching two patches. `"centers"` uses the distance between their centers
            (Eq. 7). `"points"` uses the optimal matching of their K points (Eq. 8), which is much
            slower. Default: `"centers"`.
        output: `"points"` keeps each cloud's point count. `"patches"` returns all G × K points,
            patch by patch, as the published code does; unmixed clouds get that size too, and the
            mixer's `num_points` must be None. Default: `"points"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    prob: float = bounded_field(0, 1, default=0.25)
    beta: float = bounded_field(0.001, 1000, default=1.5)
    level: Literal["block", "patch", "top"] = "block"
    overlap: Literal["split", "union"] = "split"
    labels: Literal["score", "linear"] = "score"
    temperature: float = bounded_field(1, 1000, default=3.0)
    matching: Literal["centers", "points"] = "centers"
    output: Literal["points", "patches"] = "points"


@dataclass(frozen=True, kw_only=True)
class MixSwap(ObjectStep):
    """Assemble a cloud from the corresponding divisions of several clouds of the same class.

    Implements Point MixSwap at input level (Umam et al., ECCV 2022). Each cloud is split into the
    bundle's R divisions. The base cloud supplies one, and same-class clouds of the batch or its
    donors supply the others. If a class has two clouds, they exchange divisions. If it has only
    one, that cloud is not mixed.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.5.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` translates and scales partners to the base cloud's centroid and radius.
            `"center"` only translates them, so they keep their size. `"keep"` leaves their
            coordinates unchanged, as the papers do. Default: `"match"`.
        divisions: `"learned"` uses the divider network. The other options are the paper's
            controls, which need no network and give divisions of equal point count: `"horizontal"`
            slices along the up axis, `"vertical"` slices along x (along y if x is up), and
            `"random"` assigns points at random. Default: `"learned"`.
        align: Rotation applied to partners before they are divided. `"axes"` aligns their
            principal axes with the base cloud's, `"up"` does so by rotating only about the up axis,
            and `"none"` does not rotate them. Default: `"none"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    divisions: Literal["learned", "horizontal", "vertical", "random"] = "learned"
    align: Literal["none", "axes", "up"] = "none"

    @property
    def changes_directions(self) -> bool:
        """Whether partners are rotated."""
        return self.align != "none"


@dataclass(frozen=True, kw_only=True)
class PointCutMix(ObjectStep):
    """Match two clouds point to point, and replace some points with their matches.

    Implements PointCutMix (Zhang et al., Neurocomputing 2022). The partner's label weight is its
    fraction of the output points. No network is needed.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.5.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` translates and scales partners to the base cloud's centroid and radius.
            `"center"` only translates them, so they keep their size. `"keep"` leaves their
            coordinates unchanged, as the papers do. Default: `"match"`.
        beta: The fraction of points replaced is drawn from Beta(`beta`, `beta`). Ranges
            from 0.001 to 1000. Default: 1.
        mode: `"k"` replaces the nearest neighbors of one random point (PointCutMix-K). `"r"`
            replaces random points (PointCutMix-R). Default: `"k"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    beta: float = bounded_field(0.001, 1000, default=1.0)
    mode: Literal["k", "r"] = "k"


@dataclass(frozen=True, kw_only=True)
class PointMixup(ObjectStep):
    """Match two clouds point to point, and interpolate each point toward its match.

    Implements PointMixup at input level (Chen et al., ECCV 2020). The partner's interpolation
    weight, which is also its label weight, is min(λ, 1 − λ). Channels after x, y and z keep the
    base cloud's values. No network is needed.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.5.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` translates and scales partners to the base cloud's centroid and radius.
            `"center"` only translates them, so they keep their size. `"keep"` leaves their
            coordinates unchanged, as the papers do. Default: `"match"`.
        beta: λ is drawn from Beta(`beta`, `beta`). Ranges from 0.001 to 1000. Default: 1.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    beta: float = bounded_field(0.001, 1000, default=1.0)


@dataclass(frozen=True, kw_only=True)
class RSMix(ObjectStep):
    """Replace the neighborhood of a random point with a random neighborhood of another cloud.

    Implements RSMix (Lee et al., CVPR 2021). The partner's neighborhood is translated to the
    position of the removed one. A neighborhood has at most half of the cloud's points. The
    partner's label weight is its fraction of the output points. No network is needed.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.5.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` translates and scales partners to the base cloud's centroid and radius.
            `"center"` only translates them, so they keep their size. `"keep"` leaves their
            coordinates unchanged, as the papers do. Default: `"match"`.
        beta: The neighborhood's size λ is drawn from Beta(`beta`, `beta`). Ranges
            from 0.001 to 1000. Default: 1.
        region: `"ball"` selects the points within λ radii. `"nearest"` selects the nearest points,
            a fraction λ / 2 of the cloud. Default: `"ball"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    beta: float = bounded_field(0.001, 1000, default=1.0)
    region: Literal["ball", "nearest"] = "ball"


@dataclass(frozen=True, kw_only=True)
class InsetMix(ObjectStep):
    """Replace some of a cloud's points with scaled copies of one or more clouds of any class.

    Each partner is scaled about a random point of the base cloud, so a row has parts of unequal
    density. The label weights follow the surface that each source covers, not its point count. No
    network is needed.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.5.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"match"` first translates and scales partners to the base cloud's centroid and
            radius, and `"center"` only translates them. `"keep"` starts from their own coordinates,
            so a distant partner stays outside the base cloud. Default: `"match"`.
        partners: Maximum number of partners, an integer from 1 to 16. Each row's number is drawn
            uniformly, and its partners with replacement. Default: 7.
        limit: Maximum fraction of the points that is replaced, from 0.001 to 1. Each row's fraction
            is drawn uniformly, and its partners share it equally. Default: 0.55.
        low: Minimum scale factor of a partner, from 0.01 to 10. Each partner's factor is drawn
            log-uniformly. Default: 0.04.
        high: Maximum scale factor of a partner, from 0.01 to 10. Default: 0.3.
        region: `"nearest"` replaces the base points nearest to each partner's anchor point.
            `"random"` replaces random base points. Default: `"nearest"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range, or `low` exceeds `high`.
    """

    partners: int = bounded_field(1, 16, default=7)
    limit: float = bounded_field(0.001, 1, default=0.55)
    low: float = bounded_field(0.01, 10, default=0.04)
    high: float = bounded_field(0.01, 10, default=0.3)
    region: Literal["nearest", "random"] = "nearest"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_factor_order(self.low, self.high)
