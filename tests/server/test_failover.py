"""A frozen replica fails no call, and a slow one is not mistaken for a frozen one."""

import signal
import threading
from contextlib import ExitStack

import pytest

from pointmix import Mixer, Scale
from pointmix.backends.connection import Connection
from pointmix.backends.target_selector import TargetSelector
from pointmix_cli.launch import launch_server
from tests.server.harness import EmbeddedServer, make_clouds, make_mixer
from tests.server.replica_proxy import ReplicaProxy
from tests.server.test_replicas import LABELS, run_dns_server
from tests.support import assert_same_bytes, wait_until

POINTS = make_clouds(0)
CALLS = {
    "mix": lambda mixer: mixer(POINTS, LABELS, key=0).points.tobytes(),
    "analyze": lambda mixer: mixer.analyze(POINTS).scores.tobytes(),
    "describe": lambda mixer: mixer.describe(),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("address_kind", "is_connected", "method", "timeout"),
    [
        ("list", True, "mix", 3),
        ("dns", False, "mix", 3),
        slow("list", False, "analyze", 3),
        slow("dns", True, "describe", 3),
        slow("list", True, "describe", 4),
        slow("list", False, "mix", 60),
        slow("dns", True, "analyze", 10),
    ],
)
def test_no_call_fails_when_replica_freezes(
    server_address, address_kind, is_connected, method, timeout
):
    call = CALLS[method]
    with ExitStack() as stack:
        expected = call(stack.enter_context(make_mixer(server_address)))
        healthy = stack.enter_context(ReplicaProxy(server_address))
        frozen = stack.enter_context(
            ReplicaProxy(server_address, host="127.0.0.2", port=healthy.port)
        )
        address = f"{frozen.address},{healthy.address}"
        if address_kind == "dns":
            resolver = stack.enter_context(run_dns_server(["127.0.0.2", "127.0.0.1"]))
            address = f"dns://{resolver}/replicas.pointmix.test:{healthy.port}"
        mixer = stack.enter_context(make_mixer(address, timeout=timeout))
        if is_connected:
            wait_until(lambda: CALLS["mix"](mixer) and frozen.received_bytes > POINTS.nbytes)
        frozen.freeze()
        assert [call(mixer) for _ in range(3)] == [expected] * 3
        wait_until(lambda: frozen.dropped_bytes)

        # Later calls send nothing to the frozen replica, except for connection attempts.
        dropped_bytes = frozen.dropped_bytes
        for _ in range(4):
            CALLS["mix"](mixer)
        assert frozen.dropped_bytes - dropped_bytes < POINTS.nbytes


@pytest.mark.slow
def test_request_larger_than_socket_buffers_fails_over(server_address):
    points = make_clouds(0, point_count=400_000)
    expected = Mixer(Scale(), num_classes=4)(points, LABELS, key=0)
    with launch_server() as frozen:
        address = f"{frozen.address},{server_address}"
        with Mixer(Scale(), num_classes=4, address=address, timeout=20) as mixer:
            try:
                for _ in range(8):  # enlarges the flow-control windows
                    mixer(points, LABELS)
                frozen.process.send_signal(signal.SIGSTOP)
                for _ in range(2):
                    assert_same_bytes(mixer(points, LABELS, key=0), expected)
            finally:
                frozen.process.kill()


@pytest.mark.slow
def test_slow_request_succeeds_and_is_sent_once(engine_stub):
    """The request takes 4 s. A frozen replica would be abandoned after at most 3 s."""
    with (
        EmbeddedServer() as server,
        ReplicaProxy(server.address) as first,
        ReplicaProxy(server.address) as second,
        make_mixer(",".join([first.address, second.address] * 2), timeout=12) as mixer,
    ):
        engine_stub.block()
        threading.Timer(4, engine_stub.unblock).start()
        assert mixer(POINTS, LABELS).mixed.all()
        assert POINTS.nbytes < first.received_bytes + second.received_bytes < 2 * POINTS.nbytes


@pytest.mark.parametrize(
    ("address", "timeout", "ping_timeout_ms", "connect_timeout_ms", "has_bdp_probe"),
    [
        ("127.0.0.1:1", 1, 20_000, 2000, True),
        ("localhost:1", 1, 20_000, 2000, True),
        ("127.0.0.1:1,[::1]:1", 1, 250, 500, False),
        ("127.0.0.1:1,127.0.0.1:2,127.0.0.1:3", 3, 500, 1000, False),
        ("127.0.0.1:1,127.0.0.1:2", 4, 1000, 2000, True),
        ("127.0.0.1:1,127.0.0.1:2", 120, 20_000, 2000, True),
        ("127.0.0.1:1,127.0.0.1:2", 0.01, 150, 300, False),
        ("dns:///replicas.pointmix.test:1", 10, 1250, 2000, True),
    ],
)
def test_detection_time_follows_timeout_and_replica_count(
    address, timeout, ping_timeout_ms, connect_timeout_ms, has_bdp_probe
):
    options = dict(Connection(address, timeout, token="").channel_options)
    assert 2 * options["grpc.keepalive_time_ms"] == ping_timeout_ms
    assert options["grpc.keepalive_timeout_ms"] == ping_timeout_ms
    assert options["grpc.http2.ping_timeout_ms"] == ping_timeout_ms
    assert options["grpc.min_reconnect_backoff_ms"] == connect_timeout_ms
    assert options["grpc.http2.bdp_probe"] == has_bdp_probe


def test_stalled_target_comes_last_until_its_penalty_ends():
    selector = TargetSelector(3)

    def select_orders(now):
        return sorted(selector.select_order(now) for _ in range(6))

    all_rotations = sorted([[0, 1, 2], [1, 2, 0], [2, 0, 1]] * 2)
    assert select_orders(0) == all_rotations
    selector.record_failure(1, start_time=0, end_time=2)
    selector.record_failure(1, start_time=3, end_time=3)
    assert select_orders(21) == [[0, 2, 1]] * 3 + [[2, 0, 1]] * 3
    assert select_orders(22) == all_rotations
    for index in range(3):
        selector.record_failure(index, start_time=30, end_time=130)
    assert select_orders(131) == all_rotations
    selector.record_failure(0, start_time=189, end_time=190)
    assert select_orders(190) == [[1, 2, 0]] * 3 + [[2, 1, 0]] * 3
