"""Clean installs, outside the checkout."""

import os
import shutil
import sys
from zipfile import ZipFile

import pytest

from tests.support import ROOT, find_python, run_command

pytestmark = pytest.mark.slow


def create_environment(directory, python=sys.executable):
    """Return the `bin` directory of a new virtual environment."""
    run_command(python, "-m", "venv", directory / "env")
    return directory / "env/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--outdir", output_directory, ROOT)
    return next(output_directory.glob("*.whl"))


def test_git_install_has_files_of_wheel(tmp_path, wheel):
    git_requirement = f"pointmix @ git+file://localhost{ROOT}"
    run_command(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, git_requirement
    )
    with ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if not (tmp_path / name).exists()]


def test_installed_wheel_runs_demo(tmp_path, wheel):
    bin_directory = create_environment(tmp_path)
    run_command(
        bin_directory / "pip",
        "install",
        "-c",
        ROOT / "constraints.txt",
        f"pointmix[cpu,server] @ {wheel.as_uri()}",
    )
    assert "clouds/s" in run_command(bin_directory / "pointmix", "demo", cwd=tmp_path).stdout
    assert (tmp_path / "pointmix-demo.png").exists()
    error_output = run_command(
        bin_directory / "pointmix", "export", "--out", "bundle", expect_success=False, cwd=tmp_path
    ).stderr
    assert "pip install 'pointmix[cpu,server,export]'" in error_output


@pytest.mark.parametrize(
    ("python_version", "pinned_requirements"),
    [("3.14", ["numpy==2.3.2", "protobuf==7.35.1", "grpcio==1.75.1"]), ("3.15", [])],
    ids=["oldest", "newest"],
)
def test_base_install_works_as_remote_client(
    tmp_path, wheel, server_address, python_version, pinned_requirements
):
    bin_directory = create_environment(tmp_path, find_python(python_version))
    run_command(bin_directory / "pip", "install", wheel, *pinned_requirements)
    probe = f"""
import pickle, numpy as np, pointmix
mixer = pointmix.Mixer(pointmix.PatchMix(prob=1), num_classes=2, address={server_address!r})
points = np.random.default_rng(0).random((2, 99, 3))
assert mixer(points, [0, 1]).mixed.all()
[(mixed_points, soft_labels)] = pickle.loads(pickle.dumps(mixer)).wrap([(points, [0, 1])])
assert mixed_points.shape == points.shape and soft_labels.all()
print("mixed remotely")
pointmix.Mixer([], num_classes=2)
"""
    process = run_command(bin_directory / "python", "-c", probe, expect_success=False, cwd=tmp_path)
    assert "mixed remotely" in process.stdout, process.stderr
    assert "pip install 'pointmix[cpu]'" in process.stderr
    assert (
        "pointmix[cpu,server]"
        in run_command(bin_directory / "pointmix", "--help", expect_success=False).stderr
    )


@pytest.fixture
def checkout(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def run_failing_make(directory, *arguments):
    environment = os.environ | {"MAKEFLAGS": ""}  # drop the variables of an enclosing make
    return run_command(
        "make", *arguments, expect_success=False, cwd=directory, env=environment
    ).stderr


@pytest.mark.parametrize("target", ["demo", "test"])
def test_make_reports_required_python_version(checkout, target):
    for python in (checkout / "missing", find_python("3.15")):
        assert "needs Python 3.14" in run_failing_make(checkout, target, f"PYTHON={python}")
        assert not (checkout / ".venv").exists()


def test_make_keeps_environment_of_another_python(checkout):
    run_command(find_python("3.15"), "-m", "venv", "--without-pip", checkout / ".venv")
    assert "remove it" in run_failing_make(checkout, "demo", f"PYTHON={sys.executable}")
    assert (checkout / ".venv/bin/python3.15").exists()
