"""Operating a server: environment variables, logs, metrics, --warm and --workers."""

import json
import logging
import os
import sys
from contextlib import suppress
from http.client import HTTPConnection

import grpc
import numpy as np
import psutil
import pytest
from grpc._cython.cygrpc import ExecuteBatchError

from pointmix import Mixer, MixSwap
from pointmix_cli.commands.group import pointmix
from pointmix_cli.commands.serve import serve
from pointmix_proto import limits
from pointmix_server import logs
from tests.server.harness import (
    EmbeddedServer,
    RawClient,
    encode_request,
    launch_logged_server,
    make_clouds,
    make_mixer,
    parse_metrics,
)
from tests.support import TIMEOUT_SECONDS, assert_same_bytes, run_cli, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")


def scrape_metrics(server):
    address = server.find_log_entries("serving metrics")[0]["address"]
    connection = HTTPConnection(address, timeout=TIMEOUT_SECONDS)
    connection.request("GET", "/metrics")
    with connection.getresponse() as response:
        return parse_metrics(response.read().decode())


def test_every_flag_has_environment_variable(monkeypatch):
    parent = pointmix.make_context("pointmix", ["serve"], auto_envvar_prefix="POINTMIX")
    context = serve.make_context("serve", [], parent)
    for flag in serve.params:
        monkeypatch.setenv("POINTMIX" + flag.opts[0][1:].upper().replace("-", "_"), flag.name)
        assert flag.resolve_envvar_value(context) == flag.name


def test_metrics_and_json_log_of_preloaded_server(tmp_path):
    points = make_clouds(0, 6).astype(np.float16)
    labels = [0, 0, 1, 1, 2, 3]
    np.savez(tmp_path / "data.npz", points=points, labels=labels)
    environment = os.environ | {
        "POINTMIX_WARM": str(tmp_path / "data.npz"),
        "POINTMIX_METRICS_PORT": "0",
    }
    with launch_logged_server(env=environment) as server, RawClient(server.address) as client:
        with Mixer(MixSwap(prob=1), num_classes=4, address=server.address) as mixer:
            mixer(points[:, ::-1], labels)
        assert client.mix(encode_request(points.astype(np.float32))).usage.cache_misses == 0
        usage = client.mix(encode_request(make_clouds(1))).usage
        assert min(usage.queue_seconds, usage.network_seconds, usage.mix_seconds) > 0
        for _ in range(50):
            assert client.start_call(b"\xff").code() == grpc.StatusCode.INVALID_ARGUMENT
        metrics = scrape_metrics(server)
        expected = {
            "requests_total Mix OK": 3,
            "requests_total Mix INVALID_ARGUMENT": 50,
            "clouds_total": 16,
            "clouds_mixed_total": 14,
            "cache_hits_total": 10,
            "cache_misses_total": 4,
            "request_seconds_count queue": 3,
            "request_seconds_sum network": usage.network_seconds,
        }
        assert {name: metrics[f"pointmix_{name}"] for name in expected} == expected
        server.process.terminate()
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        messages = [json.loads(line)["message"] for line in server.read_log().splitlines()]
        assert messages.index("filled the cache") < messages.index("ready")
        assert messages[-2:] == ["draining", "stopped"]
        assert server.find_log_entries("rejected")[0]["status"] == "INVALID_ARGUMENT"


def test_rejection_log_is_rate_limited_and_escapes_newlines(monkeypatch, caplog):
    rejection_logger = logs.RejectionLogger()
    for now in (5, 5.1, 5.9, 6):
        monkeypatch.setattr(logs.time, "monotonic", lambda now=now: now)
        rejection_logger.log_rejection("Mix", "UNAVAILABLE", "peer", "one\nINFO ready")
    assert [record.fields["count"] for record in caplog.records] == [1, 3]
    for formatter in (logs._TextFormatter(), logs._JsonFormatter()):
        assert r'"one\nINFO ready"' in formatter.format(caplog.records[0])


@pytest.mark.parametrize(
    ("error", "is_logged"),
    [
        (ExecuteBatchError('Failed "execute_batch": (<SendMessageOperation>,)'), False),
        (ExecuteBatchError("Failed grpc_call_start_batch: 2"), True),
        (RuntimeError('"execute_batch"'), True),
    ],
)
def test_client_disconnect_during_send_is_not_logged(error, is_logged):
    record = logging.makeLogRecord({"exc_info": (type(error), error, None)})
    assert logs._should_log(record) == is_logged


def test_preload_warns_when_cache_is_too_small(caplog):
    with caplog.at_level(logging.WARNING), EmbeddedServer(cache_mb=0, warm=lambda: make_clouds(0)):
        assert "raise --cache-mb" in caplog.text


@pytest.mark.slow
def test_oversized_request_is_rejected_without_affecting_others():
    channel_options = [("grpc.enable_http_proxy", 0), ("grpc.max_send_message_length", -1)]
    with launch_logged_server() as server, RawClient(server.address) as client:
        client.channel = grpc.insecure_channel(server.address, channel_options)
        oversized_request = bytes(limits.MAX_REQUEST_BYTES + 1)
        for method in ("Mix", "MixStream"):
            assert (
                client.start_call(oversized_request, method).code()
                == grpc.StatusCode.RESOURCE_EXHAUSTED
            )
        assert client.mix(encode_request(make_clouds(0))).mixed.all()
        assert "Traceback" not in server.read_log()


@linux_only
@pytest.mark.slow
def test_workers_share_port_and_metrics_and_are_replaced():
    expected = make_mixer()(make_clouds(0), [0, 1, 2, 3], key=1)
    with launch_logged_server("--workers", 2, "--metrics-port", 0, "--health-port", 0) as server:
        with RawClient(server.find_log_entries("serving health")[0]["address"]) as health_client:
            assert health_client.check_health() == "SERVING"

        def call_and_count_misses():
            with make_mixer(server.address) as mixer:
                assert_same_bytes(mixer(make_clouds(0), [0, 1, 2, 3], key=1), expected)
            with suppress(ConnectionError):  # a starting worker's metrics file can still be empty
                return scrape_metrics(server)["pointmix_cache_misses_total"]

        wait_until(lambda: call_and_count_misses() == 8)  # each worker has its own cache
        result = run_cli("serve", "--workers", 2, "--listen", server.address, expect_success=False)
        assert "the port is in use" in result.stderr
        psutil.Process(server.find_log_entries("ready")[0]["pid"]).kill()
        wait_until(lambda: call_and_count_misses() == 12)
        server.process.terminate()
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        assert len(server.find_log_entries("stopped")) == 2


@linux_only
@pytest.mark.slow
def test_running_and_stopped_workers_exit_with_supervisor():
    with launch_logged_server("--workers", 2) as server:
        psutil.Process(server.find_log_entries("ready")[0]["pid"]).suspend()
        server.process.kill()
        wait_until(lambda: len(server.find_log_entries("stopped")) == 2)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=linux_only)])
def test_startup_failure_reports_its_cause(tmp_path, server_address, workers):
    (tmp_path / "data.npz").write_text("not an archive")
    command = "serve", "--workers", workers, "--listen", "127.0.0.1:0"
    assert (
        "data.npz"
        in run_cli(*command, "--warm", tmp_path / "data.npz", expect_success=False).stderr
    )
    for flag in ("--metrics-port", "--health-port"):
        result = run_cli(*command, flag, server_address.rpartition(":")[2], expect_success=False)
        assert f"cannot listen on {server_address}" in result.stderr
        assert result.stdout == ""


@pytest.mark.slow
def test_expired_calls_leak_no_reservation_and_log_no_error():
    with launch_logged_server("--metrics-port", 0, "--max-requests", 8) as server:
        with RawClient(server.address) as client:
            client.mix(encode_request(make_clouds(0, 8, 1024)))
            for index in range(60):
                request_bytes = encode_request(make_clouds(index % 2 * index, 8, 1024))
                timeout = 0.0003 * 1.1**index
                calls = [client.start_call(request_bytes, timeout=timeout) for _ in range(3)]
                calls.append(client.open_stream([request_bytes] * 20, timeout))
                with suppress(grpc.RpcError):
                    next(calls[-1])
                assert not {"INTERNAL", "UNKNOWN"} & {call.code().name for call in calls}
            wait_until(lambda: scrape_metrics(server)["pointmix_queue_requests"] == 0)
            wait_until(
                lambda: (
                    client.start_call(encode_request(make_clouds(0))).code() == grpc.StatusCode.OK
                )
            )
        assert not [name for name in scrape_metrics(server) if "INTERNAL" in name]
        assert '"ERROR"' not in server.read_log()
