"""Supervision of `--workers`: frozen and crashing workers, and files that change."""

import asyncio
import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from pointmix import Unavailable
from pointmix.backends.connection import Tls
from pointmix_proto.wire import codec
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle
from pointmix_server import workers
from pointmix_server.health import HealthService
from pointmix_server.preload import share_clouds
from pointmix_server.watchdog import Watchdog, WatchdogConfig, read_cpu_ticks
from pointmix_server.worker_process import WorkerExit
from tests.server.harness import (
    TOKEN,
    RawClient,
    encode_request,
    launch_logged_server,
    make_clouds,
    write_credentials,
)
from tests.support import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")

CRASH = WorkerExit(1, -11, was_frozen=False, startup_error=None)
FAILED_START = WorkerExit(1, 0, was_frozen=False, startup_error="no GPU")
FROZEN_START = WorkerExit(1, -9, was_frozen=True, startup_error="killed")


@pytest.mark.parametrize(
    ("heartbeat_period", "is_busy", "is_ready", "expected_check_count"),
    [
        (1000, False, True, 10),
        (1000, False, False, 10),
        (1000, True, True, 40),
        (1000, True, False, 600),
        (10, False, True, None),
        (40, True, True, None),
    ],
)
def test_watchdog_counts_missed_heartbeats(
    heartbeat_period, is_busy, is_ready, expected_check_count
):
    watchdog = Watchdog(WatchdogConfig())
    frozen_checks = (
        check
        for check in range(1000)
        if watchdog.check_frozen(check % heartbeat_period == 0, check * is_busy, is_ready)
    )
    assert next(frozen_checks, None) == expected_check_count


def test_cpu_ticks_are_user_and_system_time():
    first, ticks, last = os.times(), read_cpu_ticks(os.getpid()), os.times()
    seconds = ticks / os.sysconf("SC_CLK_TCK")
    assert sum(first[:2]) - 0.05 <= seconds <= sum(last[:2]) + 0.05


@pytest.mark.parametrize(
    ("exits", "expected_delays"),
    [
        ([FAILED_START], []),
        ([FROZEN_START, FAILED_START], [0]),
        ([CRASH, FAILED_START, FAILED_START], [0, 0.001]),
        ([CRASH] * 4 + [FAILED_START], [0, 0.001, 0.002, 0.002]),
    ],
)
def test_restarts_back_off_until_a_startup_failure_is_fatal(
    monkeypatch, caplog, exits, expected_delays
):
    remaining_exits = list(exits)

    class WorkerStub:
        is_ready = False

        def __init__(self, *_, **__):
            self._exit = remaining_exits.pop(0)

        async def run(self, on_ready):
            self.is_ready = not self._exit.startup_error
            on_ready()
            return self._exit

    monkeypatch.setattr(workers, "WorkerProcess", WorkerStub)
    monkeypatch.setattr(workers, "RESTART_DELAYS_SECONDS", (0, 0.001, 0.002))
    config = SimpleNamespace(workers=1, metrics_port=None, host="127.0.0.1", port=1)
    with pytest.raises(Unavailable, match="no GPU"):
        asyncio.run(workers.WorkerPool(config, HealthService(), asyncio.Event(), print).run())
    assert not remaining_exits
    assert [record.fields["delay_seconds"] for record in caplog.records] == expected_delays


def test_shared_clouds_keep_coordinates_up_to_the_cache_size():
    rng = np.random.default_rng(0)
    clouds = [rng.random((5, 6)).astype(dtype) for dtype in ("f2", "f8", "f4", "f4")]
    shared_clouds = share_clouds(clouds, cache_bytes=4 * 10).get_arrays()
    for actual, expected in zip(shared_clouds, clouds[:3], strict=True):
        np.testing.assert_array_equal(actual, expected[:, :3], strict=True)


@pytest.mark.slow
def test_frozen_worker_is_replaced_without_the_original_files(tmp_path):
    credentials = write_credentials(tmp_path, "127.0.0.1")
    bundle_directory = shutil.copytree(STARTER_DIRECTORY, tmp_path / "bundle")
    np.savez(tmp_path / "data.npz", points=make_clouds(0), labels=[0, 1, 0, 1])
    flags = [
        *("--workers", 2, "--drain-seconds", 0),
        *("--bundle", bundle_directory, "--warm", tmp_path / "data.npz"),
        *("--tls-cert", credentials.cert, "--tls-key", credentials.key),
        *("--token-file", credentials.token),
    ]
    with launch_logged_server(*flags) as server:
        shutil.rmtree(bundle_directory)
        for path in (tmp_path / "data.npz", credentials.cert, credentials.key, credentials.token):
            path.write_text("replaced")
        frozen, crashed = (psutil.Process(e["pid"]) for e in server.find_log_entries("ready"))
        frozen.suspend()
        crashed.kill()
        wait_until(lambda: len(server.find_log_entries("ready")) == 4)
        exits = server.find_log_entries("a worker exited; starting a replacement")
        assert {(e["worker"], e["frozen"]) for e in exits} == {
            (frozen.pid, True),
            (crashed.pid, False),
        }
        ready_entries = server.find_log_entries("ready")
        assert {entry["bundle"] for entry in ready_entries} == {Bundle.open().digest}
        with RawClient(server.address, tls=Tls(credentials.ca)) as client:
            metadata = [("authorization", f"Bearer {TOKEN}")]
            call = client.start_call(encode_request(make_clouds(0)), metadata=metadata)
            assert codec.decode_mix_response(call.result()).usage.cache_hits == 4

        psutil.Process(ready_entries[-1]["pid"]).suspend()  # it cannot drain
        server.process.terminate()
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        assert not psutil.pid_exists(ready_entries[-1]["pid"])
