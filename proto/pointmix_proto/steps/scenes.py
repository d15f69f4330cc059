"""The methods that mix scenes: clouds with a label for each point, which need no class."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Literal

from ..errors import InvalidInput
from ..limits import MAX_CLASSES
from ..validation import validate_int, validate_list
from .base import MixingStep, bounded_field

MAX_LIST_LENGTH = 128  # of any list in a step
_MAX_BAND_COUNT = 64


@dataclass(frozen=True, kw_only=True)
class SceneStep(MixingStep):
    """Base class of the mixing steps that rescale nothing, and may change a row's size.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
    """

    @property
    def uses_sensor(self) -> bool:
        """Whether the step measures angles about a sensor, which is at the origin of each scan."""
        return False

    def _validate_integers(self, name: str, low: int, high: int) -> tuple[int, ...]:
        """Validate the field `name`, a collection of integers, and store it as a tuple."""
        qualified_name, values = f"{type(self).__name__}.{name}", getattr(self, name)
        if isinstance(values, range):
            values = list(values[: MAX_CLASSES + 1])  # longer ones are as invalid, but cost memory
        elif isinstance(values, Set):
            values = sorted(validate_int(qualified_name, value, low, high) for value in values)
        elif hasattr(values, "tolist"):  # an array or a tensor
            values = values.tolist()
        items = validate_list(qualified_name, values, object, MAX_LIST_LENGTH, example="(3, 4)")
        integers = tuple(validate_int(qualified_name, item, low, high) for item in items)
        self._set_field(name, integers)
        return integers


@dataclass(frozen=True, kw_only=True)
class Mix3D(SceneStep):
    """Add all points of another scene to a scene.

    Implements Mix3D (Nekrasov et al., 3DV 2021). List transforms before it to augment each scene on
    its own, as the paper does.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 0.8.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        frame: `"center"` translates the partner's centroid onto the base scene's. `"keep"` leaves
            its coordinates unchanged, for scenes that already share an origin and a ground level.
            Default: `"center"`.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    prob: float = bounded_field(0, 1, default=0.8)
    frame: Literal["center", "keep"] = "center"


@dataclass(frozen=True, kw_only=True)
class PolarMix(SceneStep):
    """Replace an azimuth sector of a LiDAR scan with another scan's, and paste that scan's objects.

    Implements PolarMix (Xiao et al., NeurIPS 2022). The sensor is at the origin of each scan. For a
    scan at map coordinates, the centroid is used instead.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        instance_classes: Up to 128 point labels of objects, such as cars and pedestrians, each from
            0 to 99,999. The partner's points with these labels are appended as they are, and again
            in each of `rotations` copies. Default: (), which appends nothing.
        swap_prob: Probability of replacing the sector, from 0 to 1. Default: 0.5.
        degrees: Width of the sector in degrees, from 1 to 359. Its position is drawn uniformly.
            Default: 180.
        rotations: Number of copies that are rotated about the sensor's up axis, an integer
            from 0 to 8. The circle is cut into `rotations` + 1 equal arcs, and the angle of copy k
            is drawn from arc k. Default: 2.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    instance_classes: Sequence[int] = ()
    swap_prob: float = bounded_field(0, 1, default=0.5)
    degrees: float = bounded_field(1, 359, default=180.0)
    rotations: int = bounded_field(0, 8, default=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_integers("instance_classes", 0, MAX_CLASSES - 1)

    @property
    def uses_sensor(self) -> bool:
        """True: azimuths are measured about the sensor."""
        return True

    @property
    def changes_directions(self) -> bool:
        """Whether rotated copies are appended."""
        return bool(self.instance_classes and self.rotations)


@dataclass(frozen=True, kw_only=True)
class LaserMix(SceneStep):
    """Cut two LiDAR scans into bands of pitch, and take the bands from the two scans in turn.

    Implements LaserMix (Kong et al., CVPR 2023). The sensor is located as for `PolarMix`. The base
    scan supplies the top band. Points outside the range of pitch are in the nearest band.

    Args:
        prob: Probability of applying the step to each cloud, from 0 to 1. Default: 1.
        until: Fraction of the training after which the step is skipped, from 0 to 1. Default: 1.
        bands: The numbers of equal bands, each from 2 to 64, of which one is drawn for each row.
            Default: (3, 4, 5, 6).
        low: The sensor's lowest pitch in degrees, from -90 to 90. Default: -25.
        high: The sensor's highest pitch in degrees, from -90 to 90. The defaults are
            SemanticKITTI's range. Default: 3.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range, `bands` is empty, or
            `low` is not below `high`.
    """

    bands: Sequence[int] = (3, 4, 5, 6)
    low: float = bounded_field(-90, 90, default=-25.0)
    high: float = bounded_field(-90, 90, default=3.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._validate_integers("bands", 2, _MAX_BAND_COUNT):
            raise InvalidInput("LaserMix.bands is empty; write bands=(3, 4, 5, 6)")
        if self.low >= self.high:
            raise InvalidInput(
                f"LaserMix.low ({self.low}) must be below LaserMix.high ({self.high})"
            )

    @property
    def uses_sensor(self) -> bool:
        """True: pitch is measured about the sensor."""
        return True
