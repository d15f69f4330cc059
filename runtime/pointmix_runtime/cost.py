"""The terms in which each step estimates its work and memory, for the limits in `request_cost`.

An estimate assumes that every cloud draws every step and misses the cache, so that a request is
accepted or rejected regardless of its key, the server's load and the cache's contents. Times are
those of one core of an AVX2 server with the starter bundle.
"""

from typing import NamedTuple

from .bundle import Manifest
from .network_spec import InputConfig, Role

_NETWORK_SECONDS = {"teacher": 1e-3, "divider": 4e-3}  # for one cloud


class Workload(NamedTuple):
    """The sizes of a request."""

    cloud_count: int  # with donors
    input_point_count: int
    output_point_count: int  # an upper bound, if the recipe varies the sizes of rows
    max_added_point_count: int  # for one row, by a method for scenes
    point_bytes: int  # of all channels of one point
    has_normals: bool
    manifest: Manifest


class Cost(NamedTuple):
    """The CPU time and the peak temporary memory of one stage."""

    seconds: float
    size_bytes: float = 0


def estimate_core_cost(point_count: int) -> Cost:
    """Estimate the cost of finding the core points of clouds, and of selecting from them."""
    return Cost(point_count * 40e-9, point_count * 56)


def estimate_analysis_cost(
    manifest: Manifest, role: Role, cloud_count: int, point_count: int
) -> Cost:
    """Estimate the cost of `estimate_core_cost`, one network and the nearest-neighbor search."""
    config: InputConfig = getattr(manifest, role).view
    core_cost = estimate_core_cost(point_count)
    seconds = cloud_count * _NETWORK_SECONDS[role] + point_count * config.points * 0.3e-9
    return Cost(
        core_cost.seconds + seconds, core_cost.size_bytes + cloud_count * config.points * 32
    )
