"""The steps that change each cloud on its own."""

from dataclasses import dataclass
from typing import Literal

from .base import Step, bounded_field


@dataclass(frozen=True, kw_only=True)
class Normalize(Step):
    """Move a cloud's centroid to the origin, and scale the cloud into the unit sphere.

    Distant outliers and padding affect neither the centroid nor the scale, so such outliers stay
    outside the sphere. Later steps use the new centroid and radius.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        scale: Whether to scale the cloud, rather than only center it. Default: True.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    scale: bool = True


@dataclass(frozen=True, kw_only=True)
class Flip(Step):
    """Mirror a cloud about its centroid along each horizontal axis, each with probability 0.5.

    Normals are mirrored too, so they stay on the same side of the surface.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    @property
    def changes_directions(self) -> bool:
        """True: mirroring changes normals."""
        return True


@dataclass(frozen=True, kw_only=True)
class Scale(Step):
    """Scale a cloud about its centroid by factors drawn uniformly between `low` and `high`.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        low: Minimum scale factor, from 0.1 to 10. Default: 0.8.
        high: Maximum scale factor, from 0.1 to 10. Default: 1.25.
        per_axis: Whether to draw a separate factor for each axis, rather than one for all three.
            Default: True.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range, or `low` exceeds `high`.
    """

    low: float = bounded_field(0.1, 10, default=0.8)
    high: float = bounded_field(0.1, 10, default=1.25)
    per_axis: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_factor_order(self.low, self.high)

    @property
    def changes_directions(self) -> bool:
        """Whether the axes can get different factors."""
        return self.per_axis and self.low < self.high


@dataclass(frozen=True, kw_only=True)
class Translate(Step):
    """Translate a cloud along each axis by an offset drawn uniformly within ± `limit` radii.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        limit: Maximum offset along each axis in radii, from 0 to 100. Default: 0.1.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    limit: float = bounded_field(0, 100, default=0.1)


@dataclass(frozen=True, kw_only=True)
class Rotate(Step):
    """Rotate a cloud about an axis through its centroid by a uniformly drawn angle.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        degrees: Maximum angle in either direction in degrees, from 0 to 180. Default: 180.
        axis: Rotation axis: `"x"`, `"y"`, `"z"`, or `"up"` for the mixer's up axis. `"any"` draws
            uniformly from all rotations of up to `degrees`. Default: `"up"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    degrees: float = bounded_field(0, 180, default=180.0)
    axis: Literal["up", "x", "y", "z", "any"] = "up"

    @property
    def changes_directions(self) -> bool:
        """Whether the angle can differ from 0."""
        return self.degrees > 0


@dataclass(frozen=True, kw_only=True)
class Jitter(Step):
    """Add clipped Gaussian noise to the x, y and z coordinates of every point.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        sigma: Standard deviation of the noise in radii, from 0 to 10. Default: 0.01.
        clip: Maximum absolute noise on each coordinate in radii, from 0 to 100. Default: 0.05.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    sigma: float = bounded_field(0, 10, default=0.01)
    clip: float = bounded_field(0, 100, default=0.05)


@dataclass(frozen=True, kw_only=True)
class Dropout(Step):
    """Replace random points with copies of the remaining ones, so the point count is unchanged.

    Every source cloud of a mixed cloud keeps at least one point.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        limit: Maximum dropout rate, from 0 to 1. Each cloud's rate is drawn uniformly between 0
            and `limit`. Default: 0.5.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    limit: float = bounded_field(0, 1, default=0.5)


@dataclass(frozen=True, kw_only=True)
class PointWOLF(Step):
    """Deform a cloud smoothly by blending random affine transforms about several anchor points.

    Implements PointWOLF (Kim et al., ICCV 2021). Each anchor's transform includes a rotation, a
    scaling and a translation, each with probability 0.5. The output keeps the cloud's centroid and
    radius.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        anchors: Number of anchor points, an integer from 1 to 32. Default: 4.
        sigma: Standard deviation in radii of the Gaussian that weights each anchor's transform by
            distance, from 0.01 to 100. Default: 0.5.
        degrees: Maximum rotation about each axis in degrees, from 0 to 180. Default: 10.
        scale: Maximum scale factor along each axis, from 1 to 10. The minimum factor is 1.
            Default: 3.
        shift: Maximum translation along each axis in radii, from 0 to 10. Default: 0.25.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    anchors: int = bounded_field(1, 32, default=4)
    sigma: float = bounded_field(0.01, 100, default=0.5)
    degrees: float = bounded_field(0, 180, default=10.0)
    scale: float = bounded_field(1, 10, default=3.0)
    shift: float = bounded_field(0, 10, default=0.25)

    @property
    def changes_directions(self) -> bool:
        """True: the deformation changes normals."""
        return True
