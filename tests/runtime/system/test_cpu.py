"""The thread count follows the affinity mask and the cgroup's quota."""

import pytest

from pointmix_runtime.system import cpu


@pytest.mark.parametrize(
    ("quota", "expected"),
    [(None, 64), ("max 100000", 64), ("250000 100000", 3), ("9000000 100000", 64)],
)
def test_container_quota_limits_thread_count(monkeypatch, tmp_path, quota, expected):
    monkeypatch.setattr(cpu.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpu, "_CGROUP_QUOTA_PATH", tmp_path / "cpu.max")
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    assert cpu.get_thread_count() == expected
