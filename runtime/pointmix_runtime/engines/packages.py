"""Queries about installed packages that import none of them."""

import sys
from importlib import metadata, util


def get_version(distribution: str) -> str | None:
    """Return the installed version of `distribution`, or None if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def is_importable(module: str) -> bool:
    return sys.modules.get(module) is not None or util.find_spec(module) is not None
