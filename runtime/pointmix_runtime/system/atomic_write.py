"""Atomic replacement of a file or a directory, and the temporary directories that it needs.

A temporary directory `.pointmix-<id>` has a lock file `.pointmix-<id>.lock` beside it. Its process
holds the lock, and the operating system releases it if that process is killed. A directory is
therefore abandoned exactly if its lock can be acquired.
"""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ID_DIGIT_COUNT = 16
_LOCK_FILE_PATTERN = f".pointmix-{'[0-9a-f]' * _ID_DIGIT_COUNT}.lock"
_REMEDIES = {
    errno.ENOSPC: "free some space, or write to another file system",
    errno.EDQUOT: "free some space, or write to another file system",
    errno.EFBIG: "raise the file size limit (ulimit -f), or write to another file system",
}


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    The block creates a file or a directory at the temporary path, which has the name of `path`.
    If the block or the rename fails, `path` keeps its content and nothing temporary remains.
    Missing parent directories are created only after the block succeeds. Permissions are those
    that the block sets, so by default they follow the umask.

    A file replaces the old one in one step. A directory takes two renames, between which `path`
    does not exist. The next write in the same directory cleans up after a killed process, and
    restores the old directory if the process was killed between those renames.

    Raises:
        OSError: A system call failed. The message names `path`, the cause and the remedy.
    """
    with report_write_errors(path):
        # With the name "..", the temporary path would be outside the temporary directory.
        path = path.resolve() if path.name == ".." else path.absolute()
        with create_temporary_directory(_find_existing_ancestor(path)) as directory:
            temporary_path = directory / path.name
            yield temporary_path
            _sync_files(temporary_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            if temporary_path.is_dir() and path.is_dir():
                path.rename(directory / f"{path.name}.old")
            temporary_path.replace(path)


def check_writable(path: Path) -> None:
    """Raise the `OSError` of `write_atomically` now if the directory of `path` is not writable."""
    ancestor = _find_existing_ancestor(path.absolute())
    with report_write_errors(path), create_temporary_directory(ancestor):
        pass


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Reword a failed system call in the block as a failure to write `path`, with a remedy.

    An `OSError` that already has its own message, such as that of a nested block, is unchanged.
    """
    try:
        yield
    except OSError as error:
        if error.errno is None or error.strerror is None:
            raise
        remedy = _REMEDIES.get(error.errno, "choose a writable path")
        raise type(error)(f"cannot write {str(path)!r}: {error.strerror}; {remedy}") from error


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new private directory in `parent`, and delete it after the block.

    The abandoned temporary directories in `parent` are deleted first.
    """
    remove_abandoned_directories(parent)
    directory = parent / f".pointmix-{secrets.token_hex(_ID_DIGIT_COUNT // 2)}"
    lock_path = directory.with_suffix(".lock")
    try:
        with lock_path.open("xb") as lock_file:
            with suppress(OSError):  # without lock support, no directory counts as abandoned
                _acquire_lock(lock_file, blocking=True)
            try:
                directory.mkdir(mode=0o700)
                yield directory
            finally:
                _remove_temporary_directory(directory)
    finally:
        with suppress(OSError):  # a lock file must outlive its directory
            if not directory.exists():
                lock_path.unlink()


def remove_abandoned_directories(parent: Path) -> None:
    """Delete the temporary directories in `parent` whose processes no longer exist."""
    for lock_path in parent.glob(_LOCK_FILE_PATTERN):
        with suppress(OSError):  # the directory is in use, already deleted, or another user's
            with lock_path.open("rb+") as lock_file:
                _acquire_lock(lock_file, blocking=False)
                _remove_temporary_directory(lock_path.with_suffix(""))
            lock_path.unlink()  # Windows cannot delete an open file


def _acquire_lock(file: BinaryIO, *, blocking: bool) -> None:
    """Lock `file` until it is closed, against other threads too, or raise `OSError`."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if blocking else msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))


def _remove_temporary_directory(directory: Path) -> None:
    """Delete `directory`, after moving back an old output whose replacement did not complete."""
    if directory.is_symlink() or not directory.is_dir():
        return
    for backup_path in directory.glob("*.old"):
        output_path = directory.parent / backup_path.stem
        if (directory / backup_path.stem).exists() and not output_path.exists():
            backup_path.rename(output_path)
    shutil.rmtree(directory)


def _find_existing_ancestor(path: Path) -> Path:
    """Return the directory for the temporary files of `path`: renames cannot cross file systems."""
    return next(parent for parent in path.parents if parent.exists())


def _sync_files(path: Path) -> None:
    """Flush the file `path`, or each file under it, so that a power loss truncates none."""
    for file_path in filter(Path.is_file, (path, *path.rglob("*"))):
        with file_path.open("rb+") as file:
            os.fsync(file.fileno())
