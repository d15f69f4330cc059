"""Deciding whether an export may replace a directory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pointmix_proto.errors import BundleError
from pointmix_runtime.system.atomic_write import check_writable


@dataclass(frozen=True)
class OutputKind:
    """A kind of directory that an export writes. It replaces only directories of the same kind.

    Attributes:
        name: Its name in error messages, after "a".
        is_member: Whether an export writes the file or directory at a relative POSIX path.
        has_manifest: Whether a directory has the file that identifies this kind.
    """

    name: str
    is_member: Callable[[str], bool]
    has_manifest: Callable[[Path], bool]

    def check_destination(self, directory: Path, overwrite: bool) -> None:
        """Raise `BundleError` unless `directory` is missing, empty, or of this kind to `overwrite`.

        Raises `OSError` if it cannot be written.
        """
        name = self.name
        if directory.exists() and not directory.is_dir():
            raise BundleError(f"{directory} is a file; choose a new directory for the {name}")
        if directory.exists() and (directory.samefile(".") or os.path.ismount(directory.resolve())):
            raise BundleError(
                f"{directory} is the current directory or a mount point, which a {name} cannot "
                f"replace; choose a directory inside it, such as {directory / name.split()[-1]}"
            )
        check_writable(directory.resolve())
        filenames = sorted(path.name for path in directory.iterdir()) if directory.exists() else []
        if not filenames:
            return
        for path in directory.rglob("*"):
            if not self.is_member(relative_path := path.relative_to(directory).as_posix()):
                raise BundleError(
                    f"{directory} contains {relative_path!r}, which is not part of a {name}; "
                    "choose a new directory"
                )
        if not self.has_manifest(directory):
            raise BundleError(
                f"{directory} contains {filenames[0]!r}, but no {name}; choose a new directory"
            )
        if not overwrite:
            raise BundleError(
                f"{directory} already contains a {name}; choose a new directory, "
                "or pass --overwrite"
            )
