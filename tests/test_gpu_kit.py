"""CPU tests of the GPU kit, and of the source under an older GPU host's Python and torch."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import psutil
import pytest

from benchmarks import gpu
from benchmarks.gpu_kit.build import KIT_DIRECTORY
from pointmix_runtime.shapes import generate_shapes
from tests.support import ROOT, find_python, require_network_namespaces, run_command, wait_until

BUILD_COMMAND = [sys.executable, "-m", "benchmarks.gpu_kit.build"]
PART_NAMES = ["doctor", "tests", "benchmark", "geometry", "export", "cold", "warm"]

IMPORT_SCRIPT = """
import importlib, sys
from unittest.mock import MagicMock

assert sys.version_info[:2] == (3, 12)
for name in ("tensorflow", "tensorrt", "pycuda", "pycuda.driver"):  # absent from the host
    sys.modules[name] = MagicMock()
for name in sys.argv[1:]:
    importlib.import_module(name)
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kit")
    points, labels = generate_shapes(24)
    np.savez(directory / "my shapes.npz", points=points, labels=labels)
    run_command(
        *BUILD_COMMAND, directory / "my shapes.npz", "--out", directory / "kit.pyz", cwd=ROOT
    )
    return directory / "kit.pyz"


@pytest.mark.slow
def test_archive_runs_offline(host_python, archive, tmp_path):
    require_network_namespaces()
    offline_prefix = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    output = run_command(
        *offline_prefix,
        host_python,
        archive,
        "--device=cpu",
        "--small",
        "--timeout-factor=4",
        cwd=tmp_path,
    ).stdout
    assert re.findall(r"^(\w+) +\d+ s  passed$", output, re.MULTILINE) == PART_NAMES
    assert re.findall(r" (\d+)% +0$", output, re.MULTILINE) == ["0", "100"]  # cache hit rates
    assert "torch on cpu: usable" in output
    assert archive.stat().st_size < 40e6
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_archive_runs_the_papers_comparison(host_python, archive, tmp_path):
    points, labels = generate_shapes(24 * 3, 64)
    np.savez(tmp_path / "data.npz", points=points[labels < 2], labels=labels[labels < 2])
    options = ["--data=data.npz", "--device=cpu", "--small", "--seeds=1", "--jobs=2"]
    output = run_command(host_python, archive, "papers", *options, cwd=tmp_path).stdout
    assert "15 of 15 runs are complete" in output
    reports = json.loads((tmp_path / "pointmix-papers/papers.json").read_text())
    assert [(report["settings"]["model"], report["steps"]) for report in reports] == [
        ("published-transformer", 1),
        ("dgcnn", 2),
        ("published-pointnet", 1),
    ]
    for report in reports:
        assert len(report["results"]) == 5
        assert report["results"][0]["scores"]["mCE"]["mean"] == pytest.approx(1)
    shutil.rmtree(tmp_path / "pointmix-papers")  # over 1 GB of training state


@pytest.mark.slow
def test_archive_reports_wrong_python_and_missing_packages(archive):
    assert "HOST_PYTHON=3.14" in run_command(sys.executable, archive, expect_success=False).stderr
    assert re.search(
        "pip install .*torch",
        run_command(find_python("3.12"), "-S", archive, expect_success=False).stderr,
    )


@pytest.mark.slow
def test_every_module_imports_from_checkout(host_python, tmp_path):
    requirements = ["-r", KIT_DIRECTORY / "wheels.txt", "-c", ROOT / "constraints.txt"]
    run_command(
        host_python, "-m", "pip", "install", "--no-deps", "--target", tmp_path, *requirements
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel_config = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    packages = [ROOT / path for path in wheel_config["packages"]]
    module_names = [
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for package in packages
        for path in package.rglob("*.py")
        if path.stem != "__main__"
    ]
    assert len(module_names) > 150
    import_path = os.pathsep.join(map(str, [*(package.parent for package in packages), tmp_path]))
    environment = os.environ | {"PYTHONPATH": import_path}
    run_command(host_python, "-c", IMPORT_SCRIPT, *module_names, env=environment)


@pytest.mark.slow
def test_gpu_tests_fail_without_gpu():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "benchmarks.gpu", "tests"]
    assert (
        "needs torch with CUDA"
        in run_command(*command, expect_success=False, cwd=ROOT, env=environment).stdout
    )


def test_oversized_data_is_rejected(tmp_path):
    (tmp_path / "data.npz").touch()
    os.truncate(tmp_path / "data.npz", 41_000_000)
    arguments = [tmp_path / "data.npz", "--out", tmp_path / "kit.pyz"]
    assert (
        "under 40 MB"
        in run_command(*BUILD_COMMAND, *arguments, expect_success=False, cwd=ROOT).stderr
    )
    assert not (tmp_path / "kit.pyz").exists()


def test_timeouts_total_under_nine_minutes():
    parts = gpu.plan_parts("cuda", None, False, Path())
    assert [part.name for part in parts] == PART_NAMES
    assert sum(part.timeout_seconds + gpu.GRACE_SECONDS for part in parts) < 9 * 60 - 5


def test_failed_and_hung_parts_do_not_stop_others(capfd):
    hanging_script = "import os; os.system('echo pid $$; exec sleep 600')"
    parts = [
        gpu.Part("failing", 60, ["-c", "exit(3)"]),
        gpu.Part("hung", 2, ["-c", hanging_script]),
        gpu.Part("last", 60, ["-c", "print(6 * 7)"]),
    ]
    assert not gpu.run_parts(parts)
    output = capfd.readouterr().out
    assert re.search(r"42\n.*exit status 3\n.*timeout of 2 s\n.*passed\n", output, re.DOTALL)

    def has_exited(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: has_exited(int(re.search(r"pid (\d+)", output)[1])))
