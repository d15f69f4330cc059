"""Fixtures and global settings shared by all tests."""

import logging
import multiprocessing
import os
import socket
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from pointmix import Mixer
from pointmix_cli.launch import launch_server
from pointmix_runtime.shapes import generate_shapes
from tests.support import ROOT, require_dependency

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
multiprocessing.set_forkserver_preload(["torch"])  # once, not in every loader worker
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def reset_log_level():
    """Commands that run in process set the level of the package's logger."""
    yield
    logging.getLogger("pointmix").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def server_address():
    """The loopback address of a server subprocess that has the starter bundle."""
    with launch_server() as server:
        yield server.address


@pytest.fixture
def closed_address():
    """The address of a port that is bound but not listening, so connections to it fail."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture
def make_remote_mixer(server_address):
    """A factory of mixers that are connected to the server. They are closed after the test."""
    mixers = []

    def make_mixer(recipe, **options):
        mixers.append(Mixer(recipe, **{"num_classes": 40, "address": server_address} | options))
        return mixers[-1]

    yield make_mixer
    for mixer in mixers:
        mixer.close()


@pytest.fixture
def batch():
    """(12, 1024, 3) points and (12,) labels: three generated shapes for each of four classes."""
    points, labels = generate_shapes(72)
    return points[labels < 4], labels[labels < 4]


@pytest.fixture(scope="session")
def host_python():
    """Python 3.12 with only the packages in benchmarks/gpu_kit/host.txt."""
    require_dependency((ROOT / ".venv/host.stamp").exists(), "`make .venv/host.stamp`")
    return ROOT / ".venv/host/bin/python"


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory that POINTMIX_TEST_DATA names."""
    if "POINTMIX_TEST_DATA" not in os.environ:
        pytest.skip("set POINTMIX_TEST_DATA to the directory with ModelNet40 and the sample files")
    return Path(os.environ["POINTMIX_TEST_DATA"])


@pytest.fixture(scope="session")
def modelnet(real_data_directory):
    """Every fifth cloud of the 20% training subset."""
    with np.load(real_data_directory / "modelnet40_train_20.npz") as data:
        return data["points"][::5].astype(np.float32), data["labels"][::5]
