"""`Mixer.wrap`: order, concurrency, bounded read-ahead, cancellation and errors."""

import itertools
import threading

import pytest
from numpy.testing import assert_array_equal

from pointmix import InvalidInput, Mixer, PatchMix
from pointmix.backends.remote import RemoteBackend
from pointmix.monitor import PARTNER_CHECK
from pointmix_cli.launch import launch_server
from tests.support import wait_until

STEP = PatchMix(prob=1, frame="keep")


def get_prefetch_threads():
    return [thread for thread in threading.enumerate() if "prefetch" in thread.name]


def assert_threads_exit(threads):
    assert threads
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)


def test_wrap_keeps_order_and_length_over_two_passes(make_remote_mixer, batch):
    batches = [(batch[0][i : i + 3], batch[1][i : i + 3]) for i in range(9)]
    wrapped = make_remote_mixer(STEP).wrap(batches)
    batch_mixer = make_remote_mixer(STEP).on()
    assert len(wrapped) == 9
    for actual, input_batch in zip([*wrapped, *wrapped], batches * 2, strict=True):
        assert_array_equal(actual[0], batch_mixer(input_batch)[0])


def test_wrap_runs_calls_concurrently(make_remote_mixer, batch, monkeypatch):
    barrier = threading.Barrier(4, timeout=60)
    original_mix = RemoteBackend.mix

    def mix_after_barrier(backend, request):
        barrier.wait()
        return original_mix(backend, request)

    monkeypatch.setattr(RemoteBackend, "mix", mix_after_barrier)
    assert len(list(make_remote_mixer(STEP).wrap([batch] * 4, prefetch=4))) == 4


def test_wrap_bounds_read_ahead_and_stops_on_break(make_remote_mixer, batch):
    read_counter = itertools.count()

    def generate_batches():
        for _ in range(1000):
            next(read_counter)
            yield batch

    for _ in make_remote_mixer(STEP).wrap(generate_batches(), prefetch=3):
        threads = get_prefetch_threads()
        break
    assert next(read_counter) == 4
    assert_threads_exit(threads)


def test_break_cancels_retries_to_dead_server(batch):
    with launch_server() as server:
        mixer = Mixer(STEP, num_classes=4, address=server.address, timeout=600)

        def generate_batches():
            yield batch
            # Kill the server only after the first batch has been mixed.
            wait_until(lambda: PARTNER_CHECK.read_counts(mixer._session.counters).attempt_count)
            server.process.kill()
            server.process.wait()
            yield from [batch] * 3

        for _ in mixer.wrap(generate_batches(), prefetch=2):
            threads = get_prefetch_threads()
            break
    assert_threads_exit(threads)


def test_wrap_raises_error_after_earlier_batches(make_remote_mixer, batch):
    def generate_batches_then_fail():
        yield from [batch] * 2
        raise OSError("disk")

    for source, error_type in (
        (generate_batches_then_fail(), OSError),
        ([batch, batch, (batch[0], [99] * 12)], InvalidInput),
    ):
        batches = iter(make_remote_mixer(STEP).wrap(source))
        assert len([next(batches), next(batches)]) == 2
        with pytest.raises(error_type):
            next(batches)
