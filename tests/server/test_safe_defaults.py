"""Safe defaults: loopback only, deadlines on calls, no proxies and no telemetry."""

import socket
import sys

import psutil
import pytest

from pointmix import DeadlineExceeded, Mixer, PatchMix, Unavailable
from pointmix_cli.commands.serve import serve
from pointmix_cli.launch import launch_server
from tests.support import run_cli, run_command


def test_default_address_is_loopback():
    assert serve.make_context("serve", []).params["listen"] == "127.0.0.1:50051"


def test_server_opens_one_socket_logs_starter_notice_and_exits_cleanly(capfd):
    with launch_server() as server:
        [connection] = psutil.Process(server.process.pid).net_connections()
        assert connection.laddr.ip.endswith("127.0.0.1")
    assert server.process.returncode == 0
    assert "using the starter" in capfd.readouterr().err


def test_port_in_use_is_an_error(server_address):
    assert (
        "the port is in use"
        in run_cli("serve", "--listen", server_address, expect_success=False).stderr
    )


def test_unreachable_address_is_named_in_error(batch):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"no server at {address}"):
            Mixer(PatchMix(), num_classes=4, address=address)(*batch)


def test_unresponsive_server_raises_deadline_exceeded(batch):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        address = f"127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        with pytest.raises(DeadlineExceeded, match=f"{address} did not respond within 0.3 s"):
            Mixer(PatchMix(), num_classes=4, address=address, timeout=0.3)(*batch)


def test_client_skips_dead_replica_and_ignores_proxy_variable(server_address, batch, monkeypatch):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        dead_address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", f"http://{dead_address}")
        mixer = Mixer(
            PatchMix(prob=1), num_classes=4, address=f"{dead_address}, dns:///{server_address}"
        )
        assert all(mixer(*batch).mixed.all() for _ in range(4))


def test_import_loads_no_framework_and_mixing_disables_telemetry():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
import pointmix
assert not {"torch", "numba", "onnxruntime", "grpc"} & set(sys.modules)
pointmix.Mixer([], num_classes=1).describe()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "torch" not in sys.modules
"""
    run_command(sys.executable, "-c", script)
