"""Runs each framework example and probe script with the real library, in a virtual environment."""

import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from pointmix_runtime.shapes import generate_shapes
from tests.support import ROOT, run_command

pytestmark = pytest.mark.slow

TEST_DIRECTORY = Path(__file__).parent
EXAMPLE_DIRECTORY = ROOT / "examples/frameworks"
OFFLINE_VARIABLES = os.environ | {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
}


def link_site_packages(base_python, venv_directory):
    """Append the packages of `base_python` to a venv's path, to reuse its torch (several GB)."""
    shared_path = run_command(
        base_python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"
    ).stdout
    (site_packages,) = venv_directory.glob("lib/python*/site-packages")
    (site_packages / "shared.pth").write_text(shared_path)


@pytest.fixture(scope="module")
def make_environment(tmp_path_factory, request):
    """Return a function that installs pointmix and `{name}.txt` in a venv, and gives its Python."""

    @cache
    def create_environment(name):
        directory = tmp_path_factory.mktemp(name)
        base_python = request.getfixturevalue("host_python") if name == "pyg" else sys.executable
        run_command(base_python, "-m", "venv", directory)
        if name != "tensorflow_jax":
            link_site_packages(base_python, directory)
        install_command = [directory / "bin/pip", "install", "--no-compile"]
        if name == "pyg":
            install_command.append("--ignore-requires-python")
        run_command(*install_command, "-r", TEST_DIRECTORY / f"{name}.txt", ROOT)
        return directory / "bin/python"

    return create_environment


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    points, labels = generate_shapes(24 * 40, 256)
    path = tmp_path_factory.mktemp("data") / "shapes.npz"
    np.savez(path, points=points[labels < 6], labels=labels[labels < 6])
    return path


def assert_loss_decreases(output):
    first_loss, *_, last_loss = map(float, re.findall(r"epoch \d: loss ([\d.]+)", output))
    assert last_loss < 0.8 * first_loss


@pytest.mark.parametrize(
    ("environment", "example"),
    [("torch", name) for name in ("lightning", "hugging_face", "offsets", "segments")]
    + [("pyg", "pyg")]
    + [("tensorflow_jax", name) for name in ("keras", "jax")],
)
def test_example_reduces_loss_through_server(
    make_environment, dataset_path, server_address, environment, example
):
    command = [
        make_environment(environment),
        EXAMPLE_DIRECTORY / f"with_{example}.py",
        dataset_path,
    ]
    process = run_command(*command, "--address", server_address, env=OFFLINE_VARIABLES)
    assert_loss_decreases(process.stdout)


@pytest.mark.parametrize(
    ("environment", "probe"), [("pyg", "pyg"), ("tensorflow_jax", "tensorflow_jax")]
)
def test_framework_containers_are_preserved(make_environment, server_address, environment, probe):
    run_command(
        make_environment(environment),
        TEST_DIRECTORY / f"probe_{probe}.py",
        server_address,
        env=OFFLINE_VARIABLES,
    )


def run_on_two_ranks(*command):
    """Return the stdout of both ranks, run as by torchrun with the store and gloo on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    group_variables = OFFLINE_VARIABLES | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with ThreadPoolExecutor(2) as pool:
        processes = pool.map(
            lambda rank: run_command(
                sys.executable, *command, env=group_variables | {"RANK": rank}
            ),
            "01",
        )
        return [process.stdout for process in processes]


def test_ddp_example_reduces_loss_on_two_ranks(dataset_path, server_address):
    for output in run_on_two_ranks(
        EXAMPLE_DIRECTORY / "with_ddp.py", dataset_path, "--address", server_address
    ):
        assert_loss_decreases(output)


def test_two_ranks_mix_same_batch_differently(server_address):
    checksums = " ".join(
        run_on_two_ranks(TEST_DIRECTORY / "probe_ranks.py", server_address)
    ).split()
    assert len(set(checksums)) == len(checksums) == 6
