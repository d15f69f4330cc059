"""Helpers for server tests: real servers, a client without retries, and request factories."""

import asyncio
import json
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import numpy as np
import trustme
import uvloop
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from pointmix import Mixer, PatchMix
from pointmix.backends.connection import Connection
from pointmix_cli.commands.serve import serve
from pointmix_cli.launch import launch_server
from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_proto.process_local import ProcessLocal
from pointmix_proto.wire import codec
from pointmix_runtime.bundle import Bundle
from pointmix_server.config import ServerConfig
from pointmix_server.health import HealthService
from pointmix_server.metrics import Metrics
from pointmix_server.security import SecurityConfig
from pointmix_server.server import run_service
from tests.support import TIMEOUT_SECONDS, wait_until

TOKEN = "a-token-for-tests-5f1c"


def make_clouds(seed, cloud_count=4, point_count=64):
    return np.random.default_rng(seed).random((cloud_count, point_count, 3), np.float32)


def make_request(points, key=0, class_count=2):
    """Return a `MixRequest` that applies PatchMix to every cloud. Labels alternate 0 and 1."""
    clouds = Clouds.from_arrays(np.concatenate(points), np.array([len(cloud) for cloud in points]))
    settings = MixSettings((PatchMix(prob=1),), class_count)
    return MixRequest(clouds, np.arange(len(points)) % 2, settings, key)


def encode_request(points, key=0, class_count=2):
    return codec.encode_mix_request(make_request(points, key, class_count))


def make_mixer(address=None, **options):
    return Mixer(PatchMix(prob=1), num_classes=4, address=address, **options)


def write_credentials(directory, host):
    """Write TLS files and the token, and return their paths as attributes.

    `ca` signed `cert` (with `key`) and `client`; another authority signed `untrusted`. `client`
    and `untrusted` each contain a private key and a certificate.
    """
    authority = trustme.CA()
    server_cert = authority.issue_cert(host)
    contents = {
        "ca": authority.cert_pem.bytes(),
        "cert": server_cert.cert_chain_pems[0].bytes(),
        "key": server_cert.private_key_pem.bytes(),
        "client": authority.issue_cert("client.test").private_key_and_cert_chain_pem.bytes(),
        "untrusted": trustme.CA().issue_cert(host).private_key_and_cert_chain_pem.bytes(),
        "token": f"{TOKEN}\n".encode(),
    }
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    return SimpleNamespace(**{name: directory / name for name in contents})


class RawClient:
    """Sends encoded requests over one connection, without retries."""

    def __init__(self, address, **options):
        [self.channel] = Connection(address, **options).open_channels()

    def start_call(self, request_bytes, method="Mix", timeout=TIMEOUT_SECONDS, **options):
        """Start a unary call and return its future."""
        stub = self.channel.unary_unary(f"/{codec.SERVICE_NAME}/{method}")
        return stub.future(request_bytes, timeout, **options)

    def mix(self, request_bytes):
        return codec.decode_mix_response(self.start_call(request_bytes).result())

    def open_stream(self, requests, timeout=TIMEOUT_SECONDS):
        stub = self.channel.stream_stream(f"/{codec.SERVICE_NAME}/MixStream")
        return stub(iter(requests), timeout)

    def check_health(self, service=""):
        """Return the name of the service's status, such as "SERVING"."""
        response = health_pb2_grpc.HealthStub(self.channel).Check(
            health_pb2.HealthCheckRequest(service=service), TIMEOUT_SECONDS
        )
        return response.ServingStatus.Name(response.status)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()


def parse_metrics(text):
    """Return a scrape's values by name and label values: "pointmix_requests_total Mix OK"."""
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@dataclass
class LoggedServer:
    address: str
    process: subprocess.Popen
    log_path: Path

    def read_log(self):
        """Return the complete lines so far. The file is reopened, so no writer moves the offset."""
        return self.log_path.read_text().rpartition("\n")[0]

    def find_log_entries(self, message):
        lines = self.read_log().splitlines()
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["message"] == message]


@contextmanager
def launch_logged_server(*arguments, **popen_options):
    """Yield a `LoggedServer`: a server subprocess that writes its JSON log to a file."""
    with NamedTemporaryFile("a") as log_file:
        log_path = Path(log_file.name)
        try:
            flags = ["--log-format", "json", *map(str, arguments)]
            with launch_server(*flags, stderr=log_file, **popen_options) as server:
                yield LoggedServer(server.address, server.process, log_path)
        finally:
            print(log_path.read_text())


class EmbeddedServer:
    """A server on a thread of this process, so that monkeypatches and engine stubs apply to it."""

    def __init__(self, **overrides):
        default_flags = serve.make_context("serve", []).params
        settings = {name: default_flags.get(name) for name in ServerConfig.__annotations__}
        settings |= {
            "host": "127.0.0.1",
            "port": 0,
            "bundle": Bundle.open(),
            "security": SecurityConfig(),
            "metrics_port": 0,
        }
        config = ServerConfig(**settings | overrides)
        self.address = None  # set when the server is ready
        self._metrics = Metrics()
        self._stop_event = asyncio.Event()
        self._loop = _EVENT_LOOP.get()
        self.exit_future = asyncio.run_coroutine_threadsafe(
            run_service(config, HealthService(), self._metrics, self._stop_event, self._on_ready),
            self._loop,
        )

    def _on_ready(self, address):
        self.address = address

    def get_metric(self, name, **labels):
        return self._metrics.registry.get_sample_value(f"pointmix_{name}", labels)

    def stop(self):
        self._loop.call_soon_threadsafe(self._stop_event.set)

    def __enter__(self):
        wait_until(lambda: self.address or self.exit_future.done())
        assert self.address, self.exit_future.result()
        return self

    def __exit__(self, *_):
        self.stop()
        self.exit_future.result(TIMEOUT_SECONDS)


def _start_event_loop():
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


_EVENT_LOOP = ProcessLocal(_start_event_loop)
