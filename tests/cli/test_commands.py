"""End-to-end tests of the demo, fit, export and serve commands, and of termination."""

import re
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from pointmix import InvalidInput, Mixer, MixSwap
from pointmix_cli.commands.group import pointmix
from pointmix_cli.launch import launch_server
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle
from pointmix_runtime.shapes import generate_shapes
from tests.support import CLI_COMMAND, ROOT, run_cli, run_command


def test_demo_prints_throughput_and_writes_image(tmp_path):
    result = run_cli("demo", cwd=tmp_path)
    assert re.search(r"warm cache: [\d,]+ clouds/s", result.stdout)
    assert imread(tmp_path / "pointmix-demo.png").std() > 0.05


@pytest.mark.slow
def test_fit_resumes_after_kill_and_writes_servable_bundle(tmp_path):
    points, labels = generate_shapes(24 * 20, 200)
    points, labels = points[labels < 3] * 500 + 9000, labels[labels < 3]
    np.savez(tmp_path / "data.npz", points=points, labels=labels[:, None] * 10 + 1)
    command = ["fit", "data.npz", "--out", "bundle", "--epochs", "30"]
    command += ["--points", "128", "--groups", "16", "--divisions", "2"]
    with subprocess.Popen([*CLI_COMMAND, *command], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("bundle.partial/*.safetensors")):
            time.sleep(0.01)
        process.kill()
    result = run_cli(*command, cwd=tmp_path)
    assert "resuming after epoch" in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "data.npz"]
    assert Bundle.open(tmp_path / "bundle").manifest.teacher.accuracy >= 0.8
    with launch_server("--bundle", str(tmp_path / "bundle")) as server:
        mixer = Mixer(MixSwap(prob=1), num_classes=3, address=server.address)
        assert {len(set(row)) for row in mixer(points, labels).source_cloud} == {2}
        assert mixer.analyze(points).scores.shape == (60, 16)


def test_export_applies_options_and_defaults_to_starter_divider(tmp_path):
    result = run_cli(
        "export", "--teacher", STARTER_DIRECTORY, "--score-block", "1", "--out", tmp_path
    )
    assert "largest score error" in result.stdout
    assert "divider: from the starter" in result.stdout
    assert Bundle.open(tmp_path).manifest.teacher.architecture["score_block"] == 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"xyz": np.zeros((4, 9, 3))}, "points"),
        ({"points": np.array([None] * 4), "labels": np.arange(4)}, "plain arrays"),
        ({"points": np.zeros((4, 3, 99)), "labels": np.arange(4)}, "(4, 3, 99)"),
        ({"points": np.zeros((4, 9, 3)), "labels": np.arange(3)}, "4 integers"),
        ({"points": np.full((4, 9, 3), np.nan), "labels": np.arange(4)}, "cloud 0"),
    ],
)
def test_fit_rejects_invalid_data(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    arguments = [str(tmp_path / "data.npz"), "--out", str(tmp_path / "bundle")]
    with pytest.raises(InvalidInput, match=re.escape(message)):
        CliRunner().invoke(pointmix, ["fit", *arguments], catch_exceptions=False)


@pytest.mark.slow
def test_pytorch_example_trains_on_modelnet_through_server(real_data_directory, server_address):
    data_path = real_data_directory / "modelnet40_train_20.npz"
    result = run_command(
        sys.executable,
        ROOT / "examples/train_pytorch.py",
        data_path,
        data_path,
        "--address",
        server_address,
        "--epochs",
        2,
    )
    assert float(re.search(r"accuracy ([\d.]+)%", result.stdout)[1]) > 25


def test_reader_options_apply_to_warm_and_calibration_data(tmp_path):
    points, labels = generate_shapes(4, 256)
    (tmp_path / "scans").mkdir()
    for row, cloud in enumerate(points):
        np.pad(cloud, [(0, 0), (0, 1)]).astype("<f4").tofile(tmp_path / f"scans/{row}.bin")
    scan_arguments = [str(tmp_path / "scans"), "--columns", "4"]
    with launch_server("--workers", "2", "--warm", *scan_arguments) as server:
        mixer = Mixer(MixSwap(), num_classes=24, address=server.address)
        assert len(mixer(points, labels).points) == 4
    int8_arguments = ["--precision", "int8", "--out", tmp_path / "bundle"]
    result = run_cli(
        "export", *int8_arguments, "--calibration", *scan_arguments, expect_success=False
    )
    assert "at least 16" in result.stderr


@pytest.mark.parametrize("process_count", ["1", "2"])
def test_sigterm_stops_child_server(process_count):
    command = [*CLI_COMMAND, "loadtest", "--seconds", "90", "--rate", "2", "--clouds", "32"]
    popen_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--processes", process_count], **popen_options) as process:
        process.stdout.readline()
        time.sleep(3)  # so that the level is running
        process.terminate()
        _, stderr = process.communicate(timeout=60)  # the server keeps stderr open until it exits
    assert "stopped" in stderr
    assert process.returncode == 143
