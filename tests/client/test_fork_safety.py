"""A fork is safe while other threads compile kernels or use gRPC."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc._channel import Channel
from numba.core.compiler_lock import global_compiler_lock
from torch.utils.data import DataLoader

from pointmix import Mixer, PatchMix


def test_fork_while_another_thread_holds_compiler_lock():
    Mixer([], num_classes=1)  # imports the runtime, which registers the lock's fork handlers
    lock_acquired = threading.Event()

    def hold_compiler_lock():
        with global_compiler_lock:
            lock_acquired.set()
            time.sleep(0.3)

    def acquire_compiler_lock(_):
        with global_compiler_lock:
            return "acquired"

    loader = DataLoader(
        [0],
        num_workers=1,
        collate_fn=acquire_compiler_lock,
        multiprocessing_context="fork",
        timeout=30,
    )
    threading.Thread(target=hold_compiler_lock).start()
    lock_acquired.wait()
    assert list(loader) == ["acquired"]


@pytest.mark.parametrize("operation", ["open", "close"])
def test_fork_waits_for_channel_operation(make_remote_mixer, batch, monkeypatch, operation):
    """gRPC skips its fork handlers while any other thread is inside it."""
    started, finished = threading.Event(), threading.Event()
    target, name = (grpc, "insecure_channel") if operation == "open" else (Channel, "close")
    original = getattr(target, name)

    def run_with_delay(*arguments):
        started.set()
        time.sleep(0.3)
        result = original(*arguments)
        finished.set()
        return result

    def mix_and_close():
        with make_remote_mixer(PatchMix()) as mixer:
            mixer(*batch)

    monkeypatch.setattr(target, name, run_with_delay)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(mix_and_close)
        assert started.wait(60)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(not finished.is_set())
        )
        child.start()
        child.join()
        future.result()
    assert child.exitcode == 0


def test_fork_during_remote_calls_of_other_threads(make_remote_mixer, batch):
    """This happens when a second loader starts while `wrap` prefetches from the first."""
    mixer = make_remote_mixer(PatchMix(prob=1))
    stop_event = threading.Event()

    def mix_until_stopped():
        while not stop_event.is_set():
            mixer(*batch)

    dataset = list(zip(*batch, strict=True))
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(mix_until_stopped) for _ in range(3)]
        try:
            for _ in range(8):
                [(points, _)] = DataLoader(dataset, 12, collate_fn=mixer.collate(), **options)
                assert points.shape == batch[0].shape
        finally:
            stop_event.set()
    assert [future.exception() for future in futures] == [None] * 3
