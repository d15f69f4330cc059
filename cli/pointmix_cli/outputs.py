"""Validation of the `--out` path of commands that write one file."""

from collections.abc import Sequence
from pathlib import Path

from pointmix_proto.errors import InvalidInput
from pointmix_runtime.system.atomic_write import check_writable


def validate_output_path(output_path: Path, suffixes: Sequence[str]) -> None:
    """Raise `InvalidInput` unless `output_path` has one of `suffixes` and its directory exists.

    Raises `OSError` if the directory is not writable.
    """
    if output_path.suffix.lower() not in suffixes:
        raise InvalidInput(f"--out must end in {' or '.join(suffixes)}, got {str(output_path)!r}")
    if not output_path.parent.is_dir():
        raise InvalidInput(
            f"--out is in {str(output_path.parent)!r}, which is not a directory; create it"
        )
    check_writable(output_path)
