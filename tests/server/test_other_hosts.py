"""Calls from another network namespace, and from grpcurl, which has no .proto file."""

import base64
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

from pointmix_server.security import SecurityConfig
from tests.server.harness import TOKEN, EmbeddedServer, make_clouds, make_mixer, write_credentials
from tests.support import CLI_COMMAND, require_dependency, run_command

SERVER_IP = "10.99.0.1"
TRAINER_IP = "10.99.0.2"


@pytest.fixture
def namespace_prefixes():
    """The command prefixes of two network namespaces, connected only to each other."""
    namespaces = [f"pointmix-{os.getpid()}-{role}" for role in ("server", "trainer")]
    require_dependency(shutil.which("ip"), "iproute2; see .ci/install/server.sh")
    with ExitStack() as stack:
        for name in namespaces:
            result = subprocess.run(["ip", "netns", "add", name], capture_output=True)
            require_dependency(result.returncode == 0, "permission to create network namespaces")
            stack.callback(run_command, "ip", "netns", "delete", name)
        add_link = "link", "add", "name", "veth0", "type", "veth", "peer", "name", "veth0"
        run_command("ip", "-n", namespaces[0], *add_link, "netns", namespaces[1])
        for name, address in zip(namespaces, (SERVER_IP, TRAINER_IP), strict=True):
            run_command("ip", "-n", name, "address", "add", f"{address}/30", "dev", "veth0")
            run_command("ip", "-n", name, "link", "set", "veth0", "up")
        yield [["ip", "netns", "exec", name] for name in namespaces]


TRAINER_SCRIPT = """
import sys, numpy as np, pointmix
address, ca_path, input_path, output_path = sys.argv[1:]
tls = pointmix.Tls(ca_path)
mixer = pointmix.Mixer(pointmix.PatchMix(prob=1), num_classes=4, address=address, tls=tls)
np.save(output_path, mixer(np.load(input_path), np.arange(32) % 4, key=5).points)
"""


@pytest.mark.slow
def test_remote_host_mixes_with_tls_and_token(namespace_prefixes, tmp_path):
    server_prefix, trainer_prefix = namespace_prefixes
    credentials = write_credentials(tmp_path, SERVER_IP)
    serve_command = [*server_prefix, *CLI_COMMAND, "serve", "--listen", "0.0.0.0:50051"]
    assert "beyond loopback" in run_command(*serve_command, expect_success=False).stderr
    serve_command += ["--tls-cert", credentials.cert, "--tls-key", credentials.key]
    points = make_clouds(0, 32, 1024)
    input_path = tmp_path / "input.npy"
    output_path = tmp_path / "output.npy"
    np.save(input_path, points)
    train_command = [*trainer_prefix, sys.executable, "-c", TRAINER_SCRIPT, f"{SERVER_IP}:50051"]
    train_command += [credentials.ca, input_path, output_path]
    token_environment = os.environ | {"POINTMIX_TOKEN": TOKEN}
    with subprocess.Popen(
        serve_command, stdout=subprocess.PIPE, text=True, env=token_environment
    ) as server:
        try:
            assert server.stdout.readline() == "listening on 0.0.0.0:50051\n"
            assert "Unauthenticated" in run_command(*train_command, expect_success=False).stderr
            run_command(*train_command, env=token_environment)
        finally:
            server.terminate()
    expected = make_mixer()(points, np.arange(32) % 4, key=5)
    assert np.load(output_path).tobytes() == expected.points.tobytes()


def test_grpcurl_calls_methods_through_reflection(tmp_path):
    require_dependency(shutil.which("grpcurl"), "grpcurl; see .ci/install/server.sh")
    credentials = write_credentials(tmp_path, "127.0.0.1")
    points = make_clouds(0)

    def encode_tensor(array):
        data = base64.b64encode(array.tobytes()).decode()
        return {"type": f"TYPE_{array.dtype.name.upper()}", "shape": array.shape, "data": data}

    request = {
        "clouds": {"points": encode_tensor(points.reshape(-1, 3)), "sizes": [64] * 4},
        "labels": encode_tensor(np.arange(4)),
        "num_classes": 4,
        "recipe": [{"patch_mix": {"prob": 1}}],
        "key": 3,
    }
    with EmbeddedServer(
        security=SecurityConfig(credentials.cert, credentials.key, token=TOKEN)
    ) as server:

        def run_grpcurl(verb, body=None):
            flags = ["-cacert", credentials.ca, "-H", f"authorization: Bearer {TOKEN}"]
            flags += ["-d", json.dumps(body)] if body else []
            return run_command("grpcurl", *flags, server.address, verb).stdout

        assert "pointmix.v1.MixService" in run_grpcurl("list").split()
        assert "rpc MixStream" in run_grpcurl("describe")
        assert json.loads(run_grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
        assert json.loads(run_grpcurl("pointmix.v1.MixService/Describe"))["groups"] == 64
        expected = make_mixer()(points, np.arange(4), key=3).points.tobytes()
        for method in ("Mix", "MixStream"):
            response = json.loads(run_grpcurl(f"pointmix.v1.MixService/{method}", request))
            assert base64.b64decode(response["clouds"]["points"]["data"]) == expected
