"""Kernel compilation in a new process: read-only installs, generic CPUs and bounds checking."""

import os
import shutil
import sys

import pytest

from tests.support import ROOT, run_command

pytestmark = pytest.mark.slow

MIX_SCRIPT_TEMPLATE = """
import hashlib, numpy as np, pointmix as pm
points = np.random.default_rng(0).random((4, 300, 3), np.float32)
for recipe in {recipes}:
    result = pm.Mixer(recipe, num_classes=2)(points, [0, 1, 0, 1], key=0)
    print(hashlib.sha256(result.points.tobytes()).hexdigest())
"""
TRANSLATE_COMMAND = sys.executable, "-c", MIX_SCRIPT_TEMPLATE.format(recipes="[pm.Translate()]")


@pytest.fixture
def read_only_environment(tmp_path):
    """Environment variables that select a copy of the runtime in which Numba cannot cache.

    Regular files named `__pycache__` prevent even root from creating the cache directories.
    """
    package_directory = tmp_path / "site/pointmix_runtime"
    shutil.copytree(
        ROOT / "runtime/pointmix_runtime", package_directory, ignore=lambda *_: ["__pycache__"]
    )
    for init_path in list(package_directory.rglob("__init__.py")):
        init_path.with_name("__pycache__").touch()
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    return environment | {"PYTHONPATH": str(package_directory.parent)}


def test_read_only_install_compiles_and_logs_once(read_only_environment, tmp_path):
    user_directories = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    environment = read_only_environment | user_directories
    first_run, second_run = (run_command(*TRANSLATE_COMMAND, env=environment) for _ in range(2))
    assert [run.stderr.count("compiling its kernels") for run in (first_run, second_run)] == [1, 0]
    assert first_run.stdout == second_run.stdout


def test_kernels_run_without_a_writable_cache_directory(read_only_environment):
    environment = read_only_environment | {"XDG_CACHE_HOME": os.devnull, "HOME": os.devnull}
    assert "compiling its kernels" in run_command(*TRANSLATE_COMMAND, env=environment).stderr


def test_generic_cpu_target_gives_identical_points(tmp_path):
    recipes = "[pm.PatchMix(prob=1), pm.PointCutMix(prob=1), [pm.RSMix(prob=1), pm.Scale()]]"
    command = sys.executable, "-c", MIX_SCRIPT_TEMPLATE.format(recipes=recipes)
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_command(*command, env=environment).stdout == run_command(*command).stdout


def test_no_kernel_reads_out_of_bounds(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    suites = ["tests/runtime", "tests/client/test_any_size.py", "--ignore=tests/runtime/engines"]
    run_command(
        sys.executable, "-m", "pytest", "-x", "-m", "not slow", *suites, env=environment, cwd=ROOT
    )
