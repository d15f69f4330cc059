"""Detecting a divider whose divisions are nearly empty, which leaves MixSwap nothing to swap."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import MixError

MIN_POINT_FRACTION = 0.05  # of a cloud's points in each division, for it to be well divided
MIN_CLOUD_FRACTION = 0.9  # of the clouds that must be well divided


class CollapsedDivisions(MixError):
    """Too many clouds have a nearly empty division."""


def compute_well_divided_fraction(divisions: Array, division_count: int) -> float:
    """Return the fraction of (B, N) rows with `MIN_POINT_FRACTION` or more in each division."""
    point_fractions = (divisions[:, :, None] == np.arange(division_count)).mean(1)
    return float(np.mean(point_fractions.min(1) >= MIN_POINT_FRACTION))


def check_divisions(divisions: Array, division_count: int) -> float:
    """Return the fraction of well-divided (B, N) rows, or raise `CollapsedDivisions`."""
    cloud_fraction = compute_well_divided_fraction(divisions, division_count)
    if cloud_fraction < MIN_CLOUD_FRACTION:
        raise CollapsedDivisions(
            f"the divisions collapsed: only {cloud_fraction:.0%} of clouds have "
            f"{MIN_POINT_FRACTION:.0%} of their points in each of the {division_count} divisions, "
            f"expected at least {MIN_CLOUD_FRACTION:.0%}; raise --epochs or lower --divisions"
        )
    return cloud_fraction
