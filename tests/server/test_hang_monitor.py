"""A server exits if an engine run or a computation hangs, and not if it is only busy."""

import asyncio
import queue
import threading
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.pipeline import Pipeline
from pointmix_server import hang_monitor, server
from tests.server.harness import EmbeddedServer, RawClient, encode_request, make_clouds
from tests.support import TIMEOUT_SECONDS


@pytest.mark.parametrize(
    ("target_class", "method", "limit_name", "expected_reason"),
    [
        (OnnxRuntimeEngine, "run", "MAX_ENGINE_CHECKS", "an engine run took 0.03 s"),
        (Pipeline, "mix", "MAX_COMPUTE_CHECKS", "a request computed for 0.03 s"),
    ],
)
def test_server_exits_when_thread_hangs(
    monkeypatch, caplog, target_class, method, limit_name, expected_reason
):
    exit_codes, resume_event = queue.Queue(), threading.Event()
    original_method = getattr(target_class, method)

    def wait_and_call(*arguments):
        assert resume_event.wait(TIMEOUT_SECONDS)
        return original_method(*arguments)

    monkeypatch.setattr(server, "os", SimpleNamespace(_exit=exit_codes.put))
    monkeypatch.setattr(hang_monitor, "CHECK_SECONDS", 0.01)
    monkeypatch.setattr(hang_monitor, limit_name, 3)
    with EmbeddedServer() as embedded_server, RawClient(embedded_server.address) as client:
        monkeypatch.setattr(target_class, method, wait_and_call)
        call = client.start_call(encode_request(make_clouds(0)))
        assert exit_codes.get(timeout=TIMEOUT_SECONDS) == 1
        assert caplog.records[-1].fields == {"reason": expected_reason}
        resume_event.set()
        assert call.code() == StatusCode.OK


def test_only_consecutive_checks_of_one_job_count(monkeypatch):
    monkeypatch.setattr(hang_monitor, "CHECK_SECONDS", 0)
    monkeypatch.setattr(hang_monitor, "MAX_COMPUTE_CHECKS", 3)
    holder_lists = iter(["a", "ab", "bc", "ac", "a", "ad", "e"])
    compute_slots = SimpleNamespace(get_holders=holder_lists.__next__)
    asyncio.run(hang_monitor.HangMonitor().wait_for_hang(compute_slots))
    assert list(holder_lists) == ["e"]
