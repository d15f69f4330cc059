"""A failed write gives one error that names the path, and changes no file."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pointmix_cli.commands.group import pointmix
from pointmix_export.training.data import LabeledClouds
from tests.support import CLI_COMMAND, require_dependency, run_command

MIX_ARGUMENTS = ["mix", "data.npz", "--recipe", "PointCutMix()", "--overwrite"]
FIT_ARGUMENTS = ["fit", "data.npz", "--points", "64", "--groups", "8", "--epochs", "1"]
EVALUATE_ARGUMENTS = ["evaluate", "data.npz", "--points", "64", "--epochs", "1", "--seeds", "1"]
EVALUATE_ARGUMENTS += ["--model", "pointnet", "--recipe", "none"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # a size limit truncates .pyc files
    points = np.random.default_rng(0).normal(size=(8, 256, 3))
    np.savez("data.npz", points=points, labels=np.arange(8) % 2)
    LabeledClouds.from_clouds(points, np.arange(8), 64)  # caches its kernels before any size limit


def run_pointmix(*arguments):
    result = CliRunner().invoke(pointmix, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def read_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def limit_file_size(size_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("output_name", ["out.npz", "out.h5"])
def test_mix_keeps_previous_output_at_any_size_limit(output_name):
    run_pointmix(*MIX_ARGUMENTS, "--out", output_name)
    expected_files = read_files()
    for limit_bytes in np.linspace(0, Path(output_name).stat().st_size - 1, 8, dtype=int).tolist():
        with (
            pytest.raises(OSError, match=f"^cannot write '{output_name}': File too large; raise"),
            limit_file_size(limit_bytes),
        ):
            run_pointmix(*MIX_ARGUMENTS, "--out", output_name, "--seed", "1")
        assert read_files() == expected_files


@pytest.mark.parametrize(
    "arguments",
    [pytest.param(FIT_ARGUMENTS, marks=pytest.mark.slow), ["export"]],
    ids=["fit", "export"],
)
def test_bundle_commands_keep_previous_bundle(arguments):
    run_pointmix("export", "--out", "bundle")
    expected_files = read_files()
    with pytest.raises(OSError, match=r"^cannot write '.*/bundle"), limit_file_size(128 << 10):
        run_pointmix(*arguments, "--out", "bundle", "--overwrite")
    assert read_files() == expected_files


FINALIZER_SCRIPT = """
import signal, sys, time, weakref
from pointmix_cli import main, mixed_file

def write_slowly(path, arrays):
    path.touch()
    weakref.finalize(set(), signal.raise_signal, signal_number)
    time.sleep(1)

signal.signal(signal.SIGINT, signal.default_int_handler)
signal_number = signal.Signals[sys.argv.pop()]
mixed_file._write_hdf5 = write_slowly
main.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_signal_in_finalizer_stops_write(signal_name):
    arguments = [*MIX_ARGUMENTS, "--out", "out.h5", signal_name]
    result = run_command(sys.executable, "-c", FINALIZER_SCRIPT, *arguments, expect_success=False)
    assert "Traceback" not in result.stderr
    assert list(read_files()) == [Path("data.npz")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "mount_options", "cause"),
    [
        ([*MIX_ARGUMENTS, "--out", "disk/out.h5"], "size=100k", "No space left on device"),
        (["preview", "data.npz", "--out", "disk/a.png"], "size=4k", "No space left on device"),
        ([*EVALUATE_ARGUMENTS, "--out", "disk/out"], "size=120k", "No space left on device"),
        (["loadtest", "--plot", "disk/out.pdf"], "ro", "Read-only file system"),
        (["demo", "--out", "disk/out.png"], "ro", "Read-only file system"),
    ],
)
def test_full_or_read_only_disk_gives_one_error(arguments, mount_options, cause):
    can_unshare = subprocess.run(["unshare", "-m", "true"]).returncode == 0
    require_dependency(can_unshare, "permission to create mount namespaces")
    Path("disk").mkdir()
    script = f"""
        mount -t tmpfs -o {mount_options} tmpfs disk || exit
        "$@"
        echo "status $?"
        find disk -type f ! -name settings.json ! -name lock
    """
    result = run_command("unshare", "-m", "sh", "-c", script, "sh", *CLI_COMMAND, *arguments)
    assert result.stdout == "status 1\n"
    assert "Traceback" not in result.stderr
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("error: cannot write 'disk/")
    assert cause in last_line
