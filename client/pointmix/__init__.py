"""Point-cloud mixing, in this process or through a server.

>>> mixer = Mixer(PatchMix(), num_classes=40)
>>> out = mixer(points, labels)  # out.points, out.labels
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from pointmix_proto import __version__
from pointmix_proto import steps as _steps
from pointmix_proto.batch import Description, Usage
from pointmix_proto.errors import (
    BundleError,
    DeadlineExceeded,
    EngineError,
    InvalidInput,
    MissingExtra,
    MixError,
    Unauthenticated,
    Unavailable,
)
from pointmix_proto.presets import PAPER_MIX_SWAP, PAPER_PATCH_MIX, RECOMMENDED, ROBUST, WOLFMIX
from pointmix_proto.steps import *  # noqa: F403

from .adapters.donors import WithDonors
from .adapters.recomputed_fields import compute_voxel_indices
from .backends.connection import Tls
from .mixer import Mixer
from .monitor import MixWarning
from .results import Analysis, Mixed

__all__ = [
    "PAPER_MIX_SWAP",
    "PAPER_PATCH_MIX",
    "RECOMMENDED",
    "ROBUST",
    "WOLFMIX",
    "Analysis",
    "BundleError",
    "DeadlineExceeded",
    "Description",
    "EngineError",
    "InvalidInput",
    "MissingExtra",
    "MixError",
    "MixWarning",
    "Mixed",
    "Mixer",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "Usage",
    "WithDonors",
    "__version__",
    "compute_voxel_indices",
]
__all__ += _steps.__all__


if not TYPE_CHECKING:  # type checkers would otherwise accept any attribute

    def __getattr__(name: str) -> object:
        """Import `pointmix.torch`, and with it PyTorch, on first use."""
        if name == "torch":
            return _import_module(f"{__name__}.torch")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
