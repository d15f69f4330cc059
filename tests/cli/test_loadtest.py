"""Tests of `pointmix loadtest`: traffic, scheduling, response validation and reports."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import grpc
import numpy as np
import pynvml
import pytest
from click.testing import CliRunner
from PIL import Image

from pointmix import Mix3D, PatchMix
from pointmix.backends.connection import Connection
from pointmix.backends.remote import RemoteBackend
from pointmix_cli.commands.loadtest import loadtest
from pointmix_cli.loadtest.driver import (
    CALL_DTYPE,
    LoadConfig,
    LoadLevel,
    LoadResult,
    run_load_level,
)
from pointmix_cli.loadtest.gpus import GpuUsage, monitor_gpus
from pointmix_cli.loadtest.plot import plot_summaries
from pointmix_cli.loadtest.responses import InvalidResponse, check_response
from pointmix_cli.loadtest.summary import summarize_load
from pointmix_cli.loadtest.table import format_notes
from pointmix_cli.loadtest.traffic import TrafficGenerator
from pointmix_proto.errors import MixError
from pointmix_proto.wire import codec
from pointmix_proto.wire.step_codec import STEP_CLASSES
from pointmix_runtime.analysis.core_points import find_core_indices
from pointmix_runtime.shapes import generate_shapes
from tests.support import run_cli

SMALL_LOAD_ARGUMENTS = "--seconds", "0.3", "--batch-size", "4", "--clouds", "8"


def run_loadtest(*arguments):
    return CliRunner().invoke(loadtest, [*SMALL_LOAD_ARGUMENTS, *map(str, arguments)])


def run_loadtest_levels(*arguments):
    result = run_loadtest("--json", *arguments)
    assert result.exit_code == 0, (result.output, result.exception)
    return json.loads(result.stdout)["levels"]


def make_single_batch_traffic():
    points, labels = generate_shapes(4, 100)
    return TrafficGenerator.from_clouds(
        points, labels + 1, recipe=(PatchMix(prob=1),), batch_size=4, pool_size=4, cold_fraction=0
    )


def test_moved_point_of_a_cold_request_is_never_an_outlier():
    directions = np.random.default_rng(0).normal(size=(1, 200, 3))
    sphere = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    traffic = TrafficGenerator.from_clouds(
        sphere, np.zeros(1, int), recipe=(), batch_size=1, pool_size=1, cold_fraction=1
    )
    rng = np.random.default_rng(0)
    for _ in range(200):
        assert 0 in find_core_indices(traffic.draw_request(rng).batch.clouds.points)


@contextmanager
def run_proxy(address, transform):
    """Yield the address of a proxy for `address` that applies `transform` to each mix response."""
    with Connection(address).open_channels()[0] as channel, ThreadPoolExecutor(4) as executor:

        def forward_call(method_name, request):
            return channel.unary_unary(f"/{codec.SERVICE_NAME}/{method_name}")(request, timeout=60)

        def handle_mix(request, context):
            return transform(forward_call("Mix", request), context)

        handlers = {
            "Describe": grpc.unary_unary_rpc_method_handler(
                lambda request, _: forward_call("Describe", request)
            ),
            "Mix": grpc.unary_unary_rpc_method_handler(handle_mix),
            "MixStream": grpc.stream_stream_rpc_method_handler(
                lambda requests, context: (handle_mix(request, context) for request in requests)
            ),
        }
        server = grpc.server(
            executor, [grpc.method_handlers_generic_handler(codec.SERVICE_NAME, handlers)]
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(0).wait()


def test_loadtest_launches_server_and_writes_table_json_and_plot(tmp_path):
    result = run_cli(
        *("loadtest", *SMALL_LOAD_ARGUMENTS, "--concurrency", "1,3", "--processes", 2, "--json"),
        *("--plot", tmp_path / "load.png", "--serve", "--cache-mb 8"),
    )
    report = json.loads(result.stdout)
    assert [level["concurrency"] for level in report["levels"]] == [1, 3]
    for level in report["levels"]:
        assert level["clouds_per_second"] == pytest.approx(4 * level["calls"] / level["seconds"])
        assert 0 < level["latency_ms"]["p50"] <= level["latency_ms"]["p99"]
        assert level["stage_ms"]["mix"] > 0 < level["stage_ms"]["transport"]
        assert (level["errors"], level["cache_hit_share"]) == ({}, 1)
        assert f"{level['clouds_per_second']:,.0f}" in result.stderr
    assert np.asarray(Image.open(tmp_path / "load.png")).std() > 10


@pytest.mark.parametrize("call_flags", [(), ("--stream",)], ids=["unary", "stream"])
def test_cold_traffic_misses_the_cache_on_every_run(server_address, call_flags):
    for _ in range(2):
        (level,) = run_loadtest_levels(
            server_address, "--traffic", "cold", "--concurrency", 2, *call_flags
        )
        assert (level["errors"], level["cache_hit_share"]) == ({}, 0)
        assert level["stage_ms"]["network"] > 0


def test_mixed_traffic_has_cold_fraction_of_unique_requests():
    rng = np.random.default_rng(0)
    traffic = make_single_batch_traffic()
    traffic.cold_fraction = 0.25
    requests = [traffic.draw_request(rng) for _ in range(400)]
    cold_payloads = [request.payload for request in requests if request.is_cold]
    assert 70 < len(cold_payloads) == len(set(cold_payloads)) < 130
    warm_payloads = {request.payload for request in requests if not request.is_cold}
    assert warm_payloads == {traffic.pool[0].payload}


def test_data_option_sends_dataset_clouds(server_address, tmp_path):
    points = np.random.default_rng(0).random((3, 50, 3)) + 5e6
    np.savez(tmp_path / "data.npz", points=points, labels=[0, 1, 7])
    result = run_loadtest(
        server_address, "--data", tmp_path / "data.npz", "--concurrency", 1, "--json"
    )
    assert result.exit_code == 0, result.exception
    assert 0 < json.loads(result.stdout)["request_bytes"] - 4 * points[0].nbytes < 200


def test_fixed_rate_accounts_for_every_scheduled_call(server_address):
    (level,) = run_loadtest_levels(server_address, "--rate", 50, "--concurrency", 4)
    assert level["calls"] + level["errors"].get("UNSENT", 0) == 15


def test_latency_includes_delay_from_stalled_calls(server_address):
    def delay_response(response, _):
        time.sleep(0.1)
        return response

    level = LoadLevel(duration_seconds=0.4, concurrency=1, calls_per_second=100)
    with run_proxy(server_address, delay_response) as proxy_address:
        result = run_load_level(
            LoadConfig(Connection(proxy_address), make_single_batch_traffic()), level
        )
    calls = result.calls
    np.testing.assert_allclose(calls["scheduled_time"], np.arange(len(calls)) / 100)
    assert result.error_counts == {"UNSENT": 40 - len(calls)}
    summary = summarize_load(level, result)
    assert summary.latency_ms["p99"] >= 90 * len(calls)
    assert summary.clouds_per_second <= 40


def test_summary_of_known_calls():
    calls = np.zeros(100, CALL_DTYPE)
    calls["send_time"] = 0.01
    calls["receive_time"] = np.arange(1, 101) / 25
    calls["queue_seconds"] = 0.001
    calls["network_seconds"] = 0.002
    calls["mix_seconds"] = 0.003
    calls["cloud_count"] = 8
    calls["cache_hits"] = 6
    calls["cache_misses"] = 2
    calls["is_cold"][50:] = True
    summary = summarize_load(LoadLevel(2, 1), LoadResult(calls))
    assert (summary.clouds_per_second, summary.cache_hit_share) == (200, 0.75)
    assert summary.latency_ms == pytest.approx({"p50": 2000, "p95": 3800, "p99": 3960})
    assert summary.warm_latency_ms["p99"] == 2000 < summary.cold_latency_ms["p50"]
    assert summary.stage_ms == pytest.approx(
        {"late": 10, "queue": 1, "network": 2, "mix": 3, "transport": 2004}
    )


@pytest.mark.parametrize("use_stream", [False, True])
def test_rejections_are_counted_and_not_retried(server_address, use_stream):
    success_flags = []  # one per call: 1 if it succeeded, 0 if it was rejected

    def reject_every_other_call(response, context):
        success_flags.append(len(success_flags) % 2)
        if not success_flags[-1]:
            context.abort(grpc.StatusCode.UNAVAILABLE, "full")
        return response

    with run_proxy(server_address, reject_every_other_call) as proxy_address:
        result = run_load_level(
            LoadConfig(Connection(proxy_address), make_single_batch_traffic(), use_stream),
            LoadLevel(0.5, 1),
        )
    assert result.error_counts == {"UNAVAILABLE": success_flags.count(0)}
    assert len(result.calls) == sum(success_flags)
    assert result.error_messages == {"UNAVAILABLE": "full"}


def test_invalid_responses_fail_command(server_address):
    def shift_points(payload, _):
        response = codec.decode_mix_response(payload)
        return codec.encode_mix_response(replace(response, points=response.points + 1))

    with run_proxy(server_address, shift_points) as proxy_address:
        result = run_loadtest(proxy_address, "--concurrency", 1)
    assert "responses were invalid" in str(result.exception)
    assert "WRONG_REPLY: 'a point differs from its source point in the request'" in result.output


@pytest.mark.parametrize(
    ("field", "transform", "message"),
    [
        ("points", lambda points: points[1:], "shapes"),
        ("points", lambda points: points * np.nan, "not finite"),
        ("labels", lambda labels: labels / 2, "sum to 1"),
        ("labels", lambda labels: np.roll(labels, 1, 1), "not sent"),
        ("mixed", np.logical_not, "not mixed"),
        ("source_cloud", lambda clouds: clouds - 9, "index outside the request"),
        ("source_point", lambda points: points + 100, "index outside the request"),
        ("source_point", np.zeros_like, "differs from its source"),
    ],
)
def test_check_response_rejects_altered_field(server_address, field, transform, message):
    batch = make_single_batch_traffic().pool[0].batch
    response = RemoteBackend(Connection(server_address)).mix(batch)
    check_response(batch, response)
    with pytest.raises(InvalidResponse, match=message):
        check_response(batch, replace(response, **{field: transform(getattr(response, field))}))


@pytest.mark.parametrize(
    "recipe",
    [
        f"{step_class.__name__}(prob=0.8)"
        for name, step_class in STEP_CLASSES.items()
        if name != "one_of"
    ]
    + ["PatchMix(output='patches')", "none"],
)
def test_valid_responses_pass_for_every_step(server_address, recipe):
    (level,) = run_loadtest_levels(
        *(server_address, "--recipe", recipe, "--concurrency", 1, "--seconds", 0.1),
        *("--batch-size", 30, "--clouds", 30, "--points", 100),
    )
    assert level["errors"] == {}


@pytest.mark.slow
@pytest.mark.parametrize("has_data", [False, True])
def test_scene_recipe_is_sent_point_labels(server_address, tmp_path, has_data):
    points = generate_shapes(4, 100)[0]
    np.savez(tmp_path / "a.npz", points=points, segment=np.uint8(points[..., 2] > 0))
    arguments = ["--recipe", "OneOf([LaserMix(), PolarMix(instance_classes=(1, 30))])"]
    arguments += ["--data", tmp_path / "a.npz"] if has_data else []
    (level,) = run_loadtest_levels(server_address, "--concurrency", 1, *arguments)
    assert level["errors"] == {}


def test_wrong_point_labels_make_response_invalid(server_address):
    points = generate_shapes(4, 100)[0]
    traffic = TrafficGenerator.from_clouds(
        points,
        None,
        recipe=(Mix3D(),),
        batch_size=4,
        pool_size=4,
        cold_fraction=0,
        point_labels=points[..., 2] > 0,
    )
    request = traffic.pool[0].batch
    with closing(RemoteBackend(Connection(server_address))) as backend:
        response = backend.mix(request)
    check_response(request, response)
    with pytest.raises(InvalidResponse, match="label of its source"):
        check_response(request, replace(response, point_labels=1 - response.point_labels))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--point-labels", "segment"], "a field of --data"),
        (["--concurrency", "1,x"], "'x' is not a valid integer"),
        (["--concurrency", "0"], "--concurrency"),
        (["--rate", "nan"], "--rate"),
        (["--seconds", "inf"], "--seconds"),
        (["--rate", "5", "--concurrency", "1,2"], "one number"),
        (["--cold-share", "0.5"], "--traffic mixed"),
        (["--points", "999999999"], "--points is"),
        (["--clouds", "999999"], "lower --clouds"),
        (["--plot", "load.txt"], ".png"),
        (["--serve", "--workers 2"], "omit ADDRESS"),
        (["--tls-cert", __file__], "both cert and key"),
    ],
)
def test_invalid_options_are_rejected(server_address, arguments, message):
    result = run_loadtest(server_address, *arguments)
    assert isinstance(result.exception, MixError | SystemExit)
    assert message in result.output + str(result.exception)


def test_gpus_are_sampled_through_fake_nvml(monkeypatch, tmp_path):
    utilization_samples = [20, 60, 40]
    samples_exhausted = threading.Event()

    def get_utilization(handle):
        if handle == 1 or not utilization_samples:
            if not utilization_samples:
                samples_exhausted.set()
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=utilization_samples.pop())

    fake_functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": int,
        "nvmlDeviceGetName": "card {}".format,
        "nvmlDeviceGetUtilizationRates": get_utilization,
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(
            used=(1 + len(utilization_samples)) << 20
        ),
    }
    for name, fake_function in fake_functions.items():
        monkeypatch.setattr(pynvml, name, fake_function)
    with monitor_gpus() as gpu_usages:
        assert samples_exhausted.wait(60)
    assert gpu_usages == [GpuUsage(0, "card 0", 40, 3), GpuUsage(1, "card 1", None, 3)]
    summary = summarize_load(LoadLevel(1, 1), LoadResult(), gpu_usages)
    assert "GPU 0 (card 0): 40% busy, at most 3 MiB" in next(format_notes(summary))
    plot_summaries(tmp_path / "load.svg", "$x", [summary])
    assert "GPU 1" in (tmp_path / "load.svg").read_text()
