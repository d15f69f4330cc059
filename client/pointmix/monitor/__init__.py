"""Warnings about a low rate of mixed clouds or of cache hits, each issued once."""

from .checks import CACHE_CHECK, PARTNER_CHECK, create_counters, update_counters
from .rates import Counts, MixWarning

__all__ = [
    "CACHE_CHECK",
    "PARTNER_CHECK",
    "Counts",
    "MixWarning",
    "create_counters",
    "update_counters",
]
