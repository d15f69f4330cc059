"""Tests of `write_atomically`, for files and for directories."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from pointmix_runtime.system.atomic_write import check_writable, write_atomically
from tests.support import run_command


def write_file(path, text):
    path.write_text(text)


def write_directory(path, text):
    """Write a file named after `text`, so that a merge of two directories is detectable."""
    (path / "nested").mkdir(parents=True)
    (path / "nested" / f"{text}.txt").write_text(text)


def read_tree(root):
    """Return the text of each file under `root`, and None for each directory, by relative path."""
    return {
        path.relative_to(root): path.read_text() if path.is_file() else None
        for path in root.rglob("*")
    }


@pytest.fixture(params=[write_file, write_directory], ids=["file", "directory"])
def write_output(request):
    return request.param


@pytest.fixture
def expected_tree(tmp_path_factory, write_output):
    """The tree of a directory that contains only the new output."""
    root = tmp_path_factory.mktemp("expected")
    write_output(root / "output", "new")
    return read_tree(root)


@pytest.fixture(params=[False, True], ids=["absent", "existing"])
def output_path(request, tmp_path, write_output):
    if request.param:
        write_output(tmp_path / "output", "old")
    return tmp_path / "output"


def test_output_changes_only_after_block(tmp_path, output_path, write_output, expected_tree):
    initial_tree = read_tree(tmp_path)
    with write_atomically(output_path) as temporary_path:
        assert temporary_path.name == output_path.name
        write_output(temporary_path, "new")
        visible_tree = {
            path: text
            for path, text in read_tree(tmp_path).items()
            if not path.parts[0].startswith(".")
        }
        assert visible_tree == initial_tree
    assert read_tree(tmp_path) == expected_tree


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt, SystemExit])
def test_failure_in_block_changes_nothing(tmp_path, output_path, write_output, error_type):
    initial_tree = read_tree(tmp_path)
    with pytest.raises(error_type), write_atomically(output_path) as temporary_path:  # noqa: PT012
        write_output(temporary_path, "new")
        raise error_type
    assert read_tree(tmp_path) == initial_tree


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt])
def test_failure_in_rename_changes_nothing(
    tmp_path, output_path, write_output, error_type, monkeypatch
):
    def fail_for_temporary_path(rename):
        def rename_or_fail(source, destination):
            if source == temporary_path:
                raise error_type
            return rename(source, destination)

        return rename_or_fail

    initial_tree = read_tree(tmp_path)
    monkeypatch.setattr(Path, "rename", fail_for_temporary_path(Path.rename))
    monkeypatch.setattr(Path, "replace", fail_for_temporary_path(Path.replace))
    with pytest.raises(error_type), write_atomically(output_path) as temporary_path:
        write_output(temporary_path, "new")
    assert read_tree(tmp_path) == initial_tree


@pytest.mark.parametrize(
    ("write_old", "write_new", "error_type"),
    [
        (write_directory, write_file, IsADirectoryError),
        (write_file, write_directory, NotADirectoryError),
    ],
)
def test_file_and_directory_do_not_replace_each_other(tmp_path, write_old, write_new, error_type):
    write_old(tmp_path / "output", "old")
    initial_tree = read_tree(tmp_path)
    with pytest.raises(error_type), write_atomically(tmp_path / "output") as temporary_path:
        write_new(temporary_path, "new")
    assert read_tree(tmp_path) == initial_tree


def test_missing_parents_are_created_after_block(tmp_path, write_output, expected_tree):
    with write_atomically(tmp_path / "a/b/output") as temporary_path:
        write_output(temporary_path, "new")
        assert not (tmp_path / "a").exists()
    assert read_tree(tmp_path / "a/b") == expected_tree
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


def test_missing_parents_are_not_created_after_failure(tmp_path, write_output):
    with (  # noqa: PT012
        pytest.raises(OSError, match="disk full"),
        write_atomically(tmp_path / "a/b/output") as temporary_path,
    ):
        write_output(temporary_path, "new")
        raise OSError("disk full")
    assert read_tree(tmp_path) == {}


def test_relative_path_is_written(tmp_path, write_output, expected_tree, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with write_atomically(Path("output")) as temporary_path:
        write_output(temporary_path, "new")
    assert read_tree(tmp_path) == expected_tree


def test_path_ending_in_parent_reference_is_resolved(tmp_path):
    write_directory(tmp_path / "output", "old")
    with write_atomically(tmp_path / "output/nested/..") as temporary_path:
        write_directory(temporary_path, "new")
    assert list(tmp_path.rglob("*.txt")) == [tmp_path / "output/nested/new.txt"]


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077], ids=oct)
def test_permissions_follow_umask(tmp_path, write_output, umask):
    original_umask = os.umask(umask)
    try:
        with write_atomically(tmp_path / "parent/output") as temporary_path:
            write_output(temporary_path, "new")
    finally:
        os.umask(original_umask)
    for path in tmp_path.rglob("*"):
        default_mode = 0o777 if path.is_dir() else 0o666
        assert stat.S_IMODE(path.stat().st_mode) & 0o777 == default_mode & ~umask, path


def test_error_names_innermost_output_once(tmp_path):
    with (
        pytest.raises(OSError, match="No space") as raised,
        write_atomically(tmp_path / "outer"),
        write_atomically(tmp_path / "inner"),
    ):
        raise OSError(errno.ENOSPC, "No space")
    assert str(raised.value) == (
        f"cannot write '{tmp_path}/inner': No space; "
        "free some space, or write to another file system"
    )


def test_check_writable_creates_nothing_and_names_path(tmp_path):
    (tmp_path / "file").touch()
    check_writable(tmp_path / "a/b")
    with pytest.raises(NotADirectoryError, match=r"cannot write '.*/file/output'"):
        check_writable(tmp_path / "file/output")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


WRITER_SCRIPT = """
import pathlib, sys
from pointmix_runtime.system.atomic_write import write_atomically

def pause(*_):
    print(flush=True)
    input()

pathlib.Path.replace = pause  # the last rename
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.mkdir()
    (path / "new.txt").touch()
"""


@pytest.mark.parametrize("has_old_output", [False, True])
def test_next_write_cleans_up_only_after_writer_is_killed(tmp_path, has_old_output):
    if has_old_output:
        write_directory(tmp_path / "output", "old")
    write_directory(tmp_path / ".pointmix-0123456789abcdef", "user")
    write_file(tmp_path / ".pointmix-notes.lock", "user")
    initial_tree = read_tree(tmp_path)
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "output"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        live_tree = read_tree(tmp_path)
        check_writable(tmp_path / "other")
        assert read_tree(tmp_path) == live_tree != initial_tree
        process.kill()
        process.wait()
    with write_atomically(tmp_path / "other") as temporary_path:
        write_file(temporary_path, "new")
    assert read_tree(tmp_path) == initial_tree | {Path("other"): "new"}


@pytest.mark.parametrize("supports_locks", [True, False])
def test_concurrent_writes_of_one_process_both_succeed(tmp_path, monkeypatch, supports_locks):
    def fail_to_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not supports_locks:
        monkeypatch.setattr("fcntl.flock", fail_to_lock)
    with write_atomically(tmp_path / "a") as first, write_atomically(tmp_path / "b") as second:
        write_file(first, "a")
        write_file(second, "b")
    assert read_tree(tmp_path) == {Path("a"): "a", Path("b"): "b"}


def test_import_needs_no_third_party_package():
    """The commands import the module even if the runtime's dependencies are not installed."""
    probe = (
        "import sys, pointmix_runtime.system.atomic_write; "
        "assert not {'numpy', 'numba', 'pydantic', 'onnxruntime'} & set(sys.modules)"
    )
    run_command(sys.executable, "-c", probe)
