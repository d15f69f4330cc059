"""Previews of mixing: a sheet of point-cloud panels, written as a PNG or an interactive page."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pointmix_proto.errors import InvalidInput
from pointmix_runtime.system.atomic_write import write_atomically

from ..outputs import validate_output_path
from .objects import build_sheet
from .selection import build_sheet_from_dataset
from .sheet import GENERATOR_TAG, Sheet

__all__ = ["build_sheet", "build_sheet_from_dataset", "validate_preview_path", "write_sheet"]

PREVIEW_SUFFIXES = (".png", ".html")


def validate_preview_path(output_path: Path) -> None:
    """Raise `InvalidInput` unless a preview may be written at `output_path`.

    An existing file must be an earlier preview, which has `GENERATOR_TAG` in its first 256 bytes.
    """
    validate_output_path(output_path, PREVIEW_SUFFIXES)
    if output_path.exists():
        with output_path.open("rb") as file:
            if GENERATOR_TAG.encode() not in file.read(256):
                raise InvalidInput(
                    f"{str(output_path)!r} exists and is not a pointmix preview; "
                    "choose another --out"
                )


def write_sheet(output_paths: Sequence[Path], sheet: Sheet) -> None:
    """Write `sheet` to each path, as PNG or HTML by its suffix. A failed write changes none."""
    from .page import write_html
    from .png import write_png

    with ExitStack() as stack:
        for output_path in output_paths:
            write_file = write_png if output_path.suffix.lower() == ".png" else write_html
            write_file(stack.enter_context(write_atomically(output_path)), sheet)
