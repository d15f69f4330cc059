"""Seeded mixing: planning methods, gathering of the planned points, and transforms."""

# Importing these modules runs their decorators, so `registry` is complete for every importer.
from . import methods, transforms

__all__ = ["methods", "transforms"]
