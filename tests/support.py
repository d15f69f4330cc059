"""Helpers shared by the tests: subprocesses, optional dependencies and assertions on results."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

ROOT = Path(__file__).parent.parent
CLI_COMMAND = [sys.executable, "-m", "pointmix_cli"]
TIMEOUT_SECONDS = 120


def wait_until(condition):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
    return result


def require_dependency(is_available, description):
    """Skip the test if a dependency is missing. In CI, where all are installed, fail instead."""
    if is_available:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"needs {description}")
    pytest.skip(f"needs {description}")


def require_network_namespaces():
    require_dependency(shutil.which("ip"), "iproute2; see .ci/install/server.sh")
    can_unshare = subprocess.run(["unshare", "-n", "true"]).returncode == 0
    require_dependency(can_unshare, "permission to create network namespaces")


def run_command(*command, expect_success=True, **options):
    """Run `command`, assert that its success equals `expect_success`, and return the process."""
    process = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=900, **options
    )
    assert (process.returncode == 0) == expect_success, process.stdout + process.stderr
    return process


def find_python(version):
    """Return the path of the interpreter `version`, such as "3.12", or skip the test."""
    probe = ["env", f"python{version}", "-c", "import sys; print(sys.executable, end='')"]
    path = subprocess.run(probe, capture_output=True, text=True, cwd=ROOT).stdout
    require_dependency(path, f"python{version}; .ci/install/python.sh installs it")
    return path


def run_cli(*arguments, expect_success=True, **options):
    """Run `pointmix` as `run_command` does, and assert that it prints no traceback."""
    process = run_command(*CLI_COMMAND, *arguments, expect_success=expect_success, **options)
    assert "Traceback" not in process.stderr, process.stderr
    return process


def assert_same_bytes(first, second):
    """Assert that every array of two results has the same bytes, row by row."""
    for name in vars(first).keys() - {"usage"}:
        first_rows, second_rows = getattr(first, name), getattr(second, name)
        if first_rows is None:
            assert second_rows is None
            continue
        for first_row, second_row in zip(first_rows, second_rows, strict=True):
            assert np.asarray(first_row).tobytes() == np.asarray(second_row).tobytes(), name


def get_source_points(points, result):
    """Return, for each row of `result`, the input points that its source indices refer to."""
    flat_points = np.concatenate(points)
    offsets = np.cumsum([0, *map(len, points)])
    sources = zip(result.source_cloud, result.source_point, strict=True)
    return [
        flat_points[offsets[cloud_indices] + point_indices]
        for cloud_indices, point_indices in sources
    ]


def assert_labels_match_sources(points, labels, result):
    """Assert that sizes are kept, row i uses input i, and labels match the source classes."""
    assert [len(cloud) for cloud in result.points] == [len(cloud) for cloud in points]
    np.testing.assert_allclose(result.labels.sum(1), 1, atol=1e-6)
    sizes = np.array([len(cloud) for cloud in points])
    sources = zip(result.source_cloud, result.source_point, strict=True)
    for row, (cloud_indices, point_indices) in enumerate(sources):
        assert np.isfinite(result.points[row]).all()
        assert ((point_indices >= 0) & (point_indices < sizes[cloud_indices])).all()
        assert row in cloud_indices
        if result.blend is not None:
            cloud_indices = np.append(cloud_indices, result.blend_cloud[row])
        assert result.mixed[row] == (cloud_indices != row).any()
        source_classes = np.unique(np.asarray(labels)[cloud_indices])
        assert_array_equal(np.flatnonzero(result.labels[row]), source_classes)


def make_degenerate_clouds(point_count, seed=0):
    """Return, by name, float32 clouds on which geometry code tends to stall or divide by zero."""
    rng = np.random.default_rng(seed)
    lattice_size = int(np.ceil(point_count ** (1 / 3)))
    blob = rng.normal(size=(point_count, 3))
    clouds = {
        "blob": blob,
        "flat": blob * (1, 1, 0),
        "line": blob * (1, 0, 0),
        "lattice": rng.permutation(np.indices((lattice_size,) * 3).reshape(3, -1).T)[:point_count],
        "repeats": blob[rng.integers(min(point_count, 5), size=point_count)],
        "one point": np.full((point_count, 3), 0.1),
        "outlier": np.vstack([blob[1:], [1e6, 0, 0]]),
    }
    return {name: np.ascontiguousarray(cloud, np.float32) for name, cloud in clouds.items()}
