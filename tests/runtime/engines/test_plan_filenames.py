"""Bundles store TensorRT plans by filename, so a changed hash would force a rebuild of each."""

import platform
from types import SimpleNamespace

import pytest

from pointmix_runtime.bundle import Bundle
from pointmix_runtime.engines.base import DEFAULT_OPTIONS
from pointmix_runtime.engines.tensorrt.plan_cache import PlanCache
from tests.support import ROOT


@pytest.mark.parametrize(
    ("role", "expected_filename"),
    [
        ("teacher", "teacher-fp32-d0e7e6b7691b9bcd.plan"),
        ("divider", "divider-fp32-a98233e5b0e698f5.plan"),
    ],
)
def test_plan_filename_of_released_bundle_is_unchanged(monkeypatch, role, expected_filename):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    bundle = Bundle.open(ROOT / "tests/compatibility/release_0_1_0/bundle")
    plan_cache = PlanCache(
        trt=SimpleNamespace(__version__="11.1.0"),
        gpu_model="g",
        bundle=bundle,
        role=role,
        max_batch_size=DEFAULT_OPTIONS.get_max_batch_size(bundle.get_network(role).view),
        workspace_bytes=1,
    )
    assert plan_cache.filename == expected_filename
