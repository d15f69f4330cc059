"""The torch engine in a process that also trains on the GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader

from pointmix import EngineError, Mixer, PatchMix
from pointmix_export.onnx_export.parity import compare_outputs
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.engines.base import EngineOptions
from pointmix_runtime.engines.selection import open_engine
from pointmix_runtime.shapes import generate_shapes

pytestmark = pytest.mark.gpu

STARTER_BUNDLE = Bundle.open()
POINTS, LABELS = generate_shapes(64)


def open_divider(device="cuda", **options):
    return open_engine(STARTER_BUNDLE, "divider", "torch", device, EngineOptions(**options))


def train_until_stopped(stop_event, started_event, synchronize):
    """Take steps that draw random numbers, allocate memory and wait for the GPU."""
    model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(0.5), nn.Linear(64, 1)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    try:
        for step_count in range(1, 100_000):
            loss = model(torch.randn(8 + step_count % 512, 64, device="cuda")).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            assert np.isfinite(loss.item())
            synchronize()
            started_event.set()
            if stop_event.is_set():
                return step_count
    finally:
        started_event.set()


@pytest.mark.parametrize("action", ["none", "synchronize", "empty_cache"])
def test_engine_opens_and_runs_while_another_thread_trains(action):
    expected = open_divider("cpu").run({"points": POINTS[:5]})
    stop_event, started_event = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        synchronize = getattr(torch.cuda, action, lambda: None)
        training = pool.submit(train_until_stopped, stop_event, started_event, synchronize)
        try:
            started_event.wait()
            outputs = [open_divider().run({"points": POINTS[:5]}) for _ in range(5)]
        finally:
            stop_event.set()
    assert training.result() > 1
    for actual in outputs:
        assert compare_outputs(expected, actual).error_ratio <= 1


def test_engine_leaves_random_stream_unchanged():
    torch.manual_seed(0)
    expected = torch.rand(8, device="cuda")
    torch.manual_seed(0)
    open_divider().run({"points": POINTS})
    assert torch.equal(torch.rand(8, device="cuda"), expected)


@pytest.mark.parametrize("exclusive_process", [False, True])
def test_out_of_memory_reduces_batch_size(exclusive_process):
    expected = open_divider("cpu").run({"points": POINTS})
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_reserved()
    open_divider().run({"points": POINTS})
    required_bytes = torch.cuda.max_memory_reserved() - baseline_bytes
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + required_bytes // 2
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        engine = open_divider(exclusive_process=exclusive_process)
        actual = engine.run({"points": POINTS})
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine._chunk_size < engine.max_batch_size
    assert compare_outputs(expected, actual).error_ratio <= 1


def test_wrap_on_gpu_matches_cpu():
    batches = [(POINTS[start::4], LABELS[start::4]) for start in range(4)]
    with (
        Mixer(PatchMix(prob=1), num_classes=24) as gpu_mixer,
        Mixer(PatchMix(prob=1), num_classes=24, device="cpu") as cpu_mixer,
    ):
        for actual, expected in zip(gpu_mixer.wrap(batches), cpu_mixer.wrap(batches), strict=True):
            assert_array_equal(actual[0], expected[0])
            assert_allclose(actual[1], expected[1], atol=1e-4)
        assert "on cuda" in gpu_mixer.describe().engine


def test_forked_worker_uses_cpu_or_names_remedy():
    def load_first_batch(device):
        with Mixer(PatchMix(prob=1), num_classes=24, device=device) as mixer:
            mixer(POINTS[8:16], LABELS[8:16])  # initializes CUDA in the parent
            samples = list(zip(POINTS[:8], LABELS[:8], strict=True))
            options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
            return next(iter(DataLoader(samples, 8, collate_fn=mixer.collate(), **options)))

    assert load_first_batch("auto")[0].shape == (8, 1024, 3)
    with pytest.raises(EngineError, match=r"mixer\.wrap"):
        load_first_batch("cuda")
