"""The bundle of an in-process mixer, which stays the same whatever happens to its directory."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from pointmix_proto.errors import BundleError
from pointmix_proto.shared_memory import is_starting_process
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle

# The snapshots that this process's mixers hold, by directory and digest.
_SNAPSHOTS: WeakValueDictionary[tuple[Path | None, str], Bundle] = WeakValueDictionary()


class PinnedBundle:
    """A snapshot of a bundle. It pickles as its absolute path and its digest.

    A pickle that starts a child process also carries the snapshot. Any other pickle finds the
    bundle again when it is loaded. If it cannot, `get` raises, not `pickle.loads`: a checkpoint
    that contains a mixer still loads, and a pool's worker reports the error instead of exiting.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        bundle = Bundle.open(path)
        # The starter bundle is part of the installation, whose path differs between hosts.
        self._path = None if bundle.path == STARTER_DIRECTORY else bundle.path
        self._digest = bundle.digest
        self._bundle: Bundle | None = self._take_snapshot(bundle)

    def get(self) -> Bundle:
        """Return the bundle. Raises `BundleError` if an unpickled copy cannot find it."""
        if self._bundle is None:
            self._bundle = _SNAPSHOTS.get((self._path, self._digest)) or self._reopen_bundle()
        return self._bundle

    def __getstate__(self) -> dict[str, Any]:
        if self._bundle is not None:  # a later mixer may have replaced the entry, and been deleted
            _SNAPSHOTS[self._path, self._digest] = self._bundle
        return vars(self) if is_starting_process() else vars(self) | {"_bundle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with suppress(BundleError):
            _SNAPSHOTS[self._path, self._digest] = self.get()

    def _take_snapshot(self, bundle: Bundle) -> Bundle:
        if self._path is not None:
            _SNAPSHOTS[self._path, self._digest] = bundle = bundle.take_snapshot()
        return bundle

    def _reopen_bundle(self) -> Bundle:
        prefix = f"this mixer was pickled with the bundle {self._digest}, but"
        try:
            bundle = Bundle.open(self._path)
        except BundleError as error:
            raise BundleError(f"{prefix} {error}") from error
        if bundle.digest != self._digest:
            raise BundleError(
                f"{prefix} {bundle.path} now contains the bundle {bundle.digest}; "
                "restore that directory, or create a new Mixer to accept the change"
            )
        return self._take_snapshot(bundle)
