"""Dispatch from a file's suffix to the reader of its format."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput, MixError, require_extra

from . import archives, meshes, scans, tables
from .channel_names import map_channels_to_indices
from .contents import SKIPPED_COLUMN, Columns, FileContents, Reader, parse_columns_option


def _read_npy(path: Path, columns: Columns) -> FileContents:
    """Read an npy file. Names in `columns` select and order the columns of a plain array."""
    contents = archives.read_npy(path)
    if contents.channel_names or not isinstance(columns, tuple):
        return contents
    named_indices = [index for index, name in enumerate(columns) if name != SKIPPED_COLUMN]
    indices_by_channel = map_channels_to_indices([columns[index] for index in named_indices])
    selected_indices = [named_indices[index] for index in indices_by_channel.values()]

    def select_columns(cloud: Array) -> Array:
        if cloud.shape[1] != len(columns):
            raise ValueError(
                f"--columns has {len(columns)} names, but the array has {cloud.shape[1]} columns"
            )
        return cloud[:, selected_indices]

    clouds = map(select_columns, contents.clouds)
    return replace(contents, clouds=clouds, channel_names=tuple(indices_by_channel))


_READERS: dict[str, Reader] = {
    ".npy": _read_npy,
    **meshes.READERS,
    **scans.READERS,
    **tables.READERS,
}
SUPPORTED_SUFFIXES = (*archives.ARCHIVE_SUFFIXES, *_READERS)


@contextmanager
def open_file(path: Path, columns: Columns) -> Iterator[FileContents]:
    """Yield the contents of `path`.

    An exception from the reader or from the caller's block becomes an `InvalidInput` that names
    `path`, unless it is already a `MixError`.
    """
    try:
        with require_extra("server", f"Reading {path.suffix} files"), ExitStack() as stack:
            yield _read_file(path, columns, stack)
    except MixError:
        raise
    except Exception as error:  # each format's library raises different types for a corrupt file
        cause = str(error) if type(error) is ValueError else f"the file is corrupt: {error!r}"
        raise InvalidInput(f"cannot read {str(path)!r}: {cause[:500]}") from error


def _read_file(path: Path, columns: Columns, stack: ExitStack) -> FileContents:
    """Read `path`. An archive is read lazily, so it stays open until `stack` closes."""
    suffix = path.suffix.lower()
    if suffix not in SUPPORTED_SUFFIXES:
        raise ValueError(f"the file name must end in one of {' '.join(SUPPORTED_SUFFIXES)}")
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    if suffix in archives.ARCHIVE_SUFFIXES:
        return archives.read_archive(stack.enter_context(archives.open_archive(path)))
    return _READERS[suffix](path, None if columns is None else parse_columns_option(columns))
