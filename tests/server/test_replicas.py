"""Failover between replicas, discovery of new ones, and rejection of mismatched ones."""

import json
import multiprocessing
import pickle
import shutil
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from socketserver import BaseRequestHandler, UDPServer

import pytest
from torch.utils.data import DataLoader

from pointmix import BundleError
from pointmix.backends import remote
from pointmix.backends.server_identity import ServerIdentity
from pointmix_cli.launch import launch_server
from pointmix_runtime.bundle import Bundle
from tests.server.harness import EmbeddedServer, make_clouds, make_mixer
from tests.support import TIMEOUT_SECONDS, assert_same_bytes, wait_until

LABELS = [0, 1, 2, 3]


@contextmanager
def run_background_load(client, thread_count=6):
    """Send cold and warm requests during the block, then compare all with in-process results.

    Yields a function that waits for a number of further responses.
    """
    responses = {}
    stop_event = threading.Event()

    def make_batch(key):
        return make_clouds(key if key % 5 == 0 else key % 7, point_count=1024)

    def send_requests(first_key):
        for key in range(first_key, 1_000_000, thread_count):
            responses[key] = client(make_batch(key), LABELS, key=key)
            if stop_event.is_set():
                break

    with ThreadPoolExecutor(thread_count) as pool:
        futures = [pool.submit(send_requests, first_key) for first_key in range(thread_count)]

        def wait_for_responses(additional_count):
            target_count = len(responses) + additional_count
            wait_until(
                lambda: len(responses) >= target_count or any(future.done() for future in futures)
            )

        try:
            yield wait_for_responses
        finally:
            stop_event.set()
    for future in futures:
        future.result()
    local_mixer = make_mixer()
    for key, response in responses.items():
        assert_same_bytes(response, local_mixer(make_batch(key), LABELS, key=key))


def test_no_call_fails_when_replicas_are_killed_or_drained():
    with ExitStack() as stack:
        killed, drained, last = (stack.enter_context(launch_server()) for _ in range(3))
        client = stack.enter_context(
            make_mixer(f"{killed.address},{drained.address},{last.address}")
        )
        with run_background_load(client) as wait_for_responses:
            wait_for_responses(40)
            killed.process.kill()
            wait_for_responses(40)
            drained.process.terminate()
            assert drained.process.wait(TIMEOUT_SECONDS) == 0
            wait_for_responses(40)


def test_client_survives_restart_of_its_only_server(monkeypatch):
    with EmbeddedServer() as first, make_mixer(first.address) as client, ExitStack() as stack:
        client.describe()
        monkeypatch.setattr(remote, "FIRST_CONTACT_TIMEOUT_SECONDS", 0)
        with run_background_load(client, thread_count=2) as wait_for_responses:
            wait_for_responses(5)
            first.stop()
            first.exit_future.result(TIMEOUT_SECONDS)
            second = stack.enter_context(EmbeddedServer(port=int(first.address.rpartition(":")[2])))
            wait_for_responses(5)
        assert second.get_metric("clouds_total")


@pytest.mark.slow
def test_client_fails_over_from_frozen_replica_before_deadline(server_address):
    with (
        launch_server() as frozen,
        make_mixer(f"{frozen.address},{server_address}", timeout=10) as client,
    ):
        try:
            with run_background_load(client, thread_count=2) as wait_for_responses:
                wait_for_responses(10)
                frozen.process.send_signal(signal.SIGSTOP)
                wait_for_responses(10)
        finally:
            frozen.process.kill()


@pytest.fixture
def other_bundle_directory(tmp_path):
    bundle_directory = shutil.copytree(Bundle.open().path, tmp_path / "bundle")
    manifest = json.loads((bundle_directory / "manifest.json").read_text())
    manifest["teacher"]["view"]["normalization"] = "none"
    (bundle_directory / "manifest.json").write_text(json.dumps(manifest))
    return bundle_directory


def test_replica_with_different_bundle_raises(server_address, other_bundle_directory):
    digests = Bundle.open().digest, Bundle.open(other_bundle_directory).digest
    with (
        EmbeddedServer(bundle=Bundle.open(other_bundle_directory)) as other_server,
        make_mixer(f"{server_address},{other_server.address}") as client,
    ):
        with pytest.raises(BundleError, match="same version and bundle") as error_info:
            client(make_clouds(0), LABELS)
        assert all(digest in str(error_info.value) for digest in digests)


def test_replica_with_different_version_raises(server_address, monkeypatch):
    monkeypatch.setattr("pointmix_runtime.pipeline.__version__", "99.0")
    with (
        EmbeddedServer() as other_server,
        make_mixer(f"{server_address},{other_server.address}") as client,
    ):
        with pytest.raises(BundleError, match=r"99\.0/"):
            client(make_clouds(0), LABELS)
        assert not other_server.get_metric("clouds_total")


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_server_identity_outlives_worker(start_method):
    identity = ServerIdentity()
    worker = multiprocessing.get_context(start_method).Process(
        target=identity.set, args=("1.0/abc",)
    )
    worker.start()
    worker.join()
    identity.set("2.0/def")
    assert identity.get() == pickle.loads(pickle.dumps(identity)).get() == "1.0/abc"


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_next_epoch_rejects_changed_bundle(other_bundle_directory, start_method):
    """Only the first epoch's worker has contacted the first server."""
    dataset = list(zip(make_clouds(0), LABELS, strict=True))
    options = {
        "num_workers": 1,
        "multiprocessing_context": start_method,
        "timeout": TIMEOUT_SECONDS,
    }
    with ExitStack() as stack:
        server = stack.enter_context(launch_server())
        client = stack.enter_context(make_mixer(server.address))
        loader = DataLoader(dataset, 4, collate_fn=client.collate(), **options)
        assert len(list(loader)) == 1
        server.process.terminate()
        server.process.wait()
        flags = "--listen", server.address, "--bundle", str(other_bundle_directory)
        stack.enter_context(launch_server(*flags))
        with pytest.raises(BundleError, match="same version and bundle"):
            list(loader)


@contextmanager
def run_dns_server(hosts):
    """Yield the address of a loopback DNS server that resolves every name to `hosts`."""

    class DnsHandler(BaseRequestHandler):
        def handle(self):
            query, connection = self.request
            question = query[12 : query.index(0, 12) + 5]
            addresses = list(hosts) if question[-4:-2] == b"\0\1" else []
            records = [
                struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(host)
                for host in addresses
            ]
            header = query[:2] + struct.pack(">5H", 0x8580, 1, len(addresses), 0, 0)
            connection.sendto(header + question + b"".join(records), self.client_address)

    with UDPServer(("127.0.0.1", 0), DnsHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_connected_client_discovers_new_replica():
    hosts = ["127.0.0.1"]
    with EmbeddedServer(connection_seconds=0.5) as old_server, run_dns_server(hosts) as resolver:
        port = int(old_server.address.rpartition(":")[2])
        with make_mixer(f"dns://{resolver}/replicas.pointmix.test:{port}") as client:
            client(make_clouds(0), LABELS)
            with EmbeddedServer(host="127.0.0.2", port=port) as new_server:
                hosts.append("127.0.0.2")
                wait_until(
                    lambda: (
                        client(make_clouds(0), LABELS)
                        and new_server.get_metric("clouds_total") > 40
                    )
                )
                previous_count = old_server.get_metric("clouds_total")
                wait_until(
                    lambda: (
                        client(make_clouds(0), LABELS)
                        and old_server.get_metric("clouds_total") > previous_count
                    )
                )
