"""A kernel runs even if its machine code cannot be written to the cache."""

import errno

import numba
from numba.core.caching import IndexDataCacheFile

from pointmix_runtime.kernels.jit import kernel


def increment(value):
    return value + 1


def test_full_disk_fails_no_call_and_leaves_no_index(monkeypatch, tmp_path):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
        assert kernel(increment)(1) == 2
    assert list(tmp_path.rglob("*.nb?")) == []
    assert kernel(increment)(1) == 2
    assert sorted(path.suffix for path in tmp_path.rglob("*.nb?")) == [".nbc", ".nbi"]
