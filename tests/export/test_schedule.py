"""Schedules, and the loop's overlap of host and device work."""

import threading
from contextlib import closing

import numpy as np
import pytest
import torch

from pointmix_cli.evaluation.schedules import PAPER_SCHEDULES
from pointmix_export.training.data import LabeledClouds, draw_same_class_rows
from pointmix_export.training.prefetch import prefetch_items
from pointmix_export.training.schedule import Schedule
from tests.support import wait_until


@pytest.mark.parametrize(
    ("schedule", "optimizer_class", "rates_by_epoch"),
    [
        (Schedule(100, 1.0), torch.optim.AdamW, {0: 0.04, 5: 0.54, 50: 0.5, 100: 0}),
        (PAPER_SCHEDULES["patchmix"], torch.optim.AdamW, {5: 5.4e-4, 150: 5e-4, 300: 0}),
        (PAPER_SCHEDULES["patchmix-pointnet"], torch.optim.Adam, {19: 1e-3, 21: 5e-4, 41: 2.5e-4}),
        (PAPER_SCHEDULES["mixswap"], torch.optim.SGD, {0: 0.01, 499: 0.01}),
    ],
)
def test_optimizer_and_learning_rates(schedule, optimizer_class, rates_by_epoch):
    assert type(schedule.build_optimizer(torch.nn.Linear(1, 1).parameters())) is optimizer_class
    rates = [schedule.compute_learning_rate(epoch / schedule.epochs) for epoch in rates_by_epoch]
    assert rates == pytest.approx(list(rates_by_epoch.values()))


def test_mix_swap_schedule_has_same_class_groups_and_a_clean_step_before_each_mixed_one():
    dataset = LabeledClouds(np.zeros((210, 1, 3), np.float32), np.arange(210) % 3)
    schedule = PAPER_SCHEDULES["mixswap"]
    batches = list(schedule.draw_batches(dataset, 1, np.random.default_rng(0)))
    assert schedule.get_steps_per_epoch(210) == 20
    assert [batch.step for batch in batches] == [*range(20, 40)]
    assert [batch.is_clean for batch in batches] == [True, False] * 10
    for clean_batch, mixed_batch in zip(batches[::2], batches[1::2], strict=True):
        assert clean_batch.indices.tolist() == mixed_batch.indices.tolist()
        assert len(set(mixed_batch.indices)) == 63
        assert not (np.bincount(mixed_batch.labels) % 3).any()
    assert sorted(row for batch in batches[::2] for row in batch.indices[:21]) == [*range(210)]


def test_drawn_rows_have_the_same_class_and_are_outside_the_batch():
    labels = np.repeat([0, 1, 2, 3], [9, 2, 1, 5])
    rows = draw_same_class_rows(labels, np.array([0, 1, 9, 11]), 2, np.random.default_rng(0))
    assert labels[rows].tolist() == [0, 0, 0, 0, 1]
    assert len(set(rows) - {0, 1, 9, 11}) == 5


def test_prefetch_runs_a_bounded_number_of_items_ahead_on_another_thread():
    threads = []

    def generate_items():
        for item in range(10):
            threads.append(threading.current_thread())
            yield item

    with closing(prefetch_items(generate_items(), 3)) as items:
        assert next(items) == 0
        wait_until(lambda: len(threads) == 4)
    assert len(threads) == 4
    assert not any(thread.is_alive() for thread in threads)


def test_prefetch_raises_an_error_after_the_earlier_items():
    items = prefetch_items((6 // divisor for divisor in (3, 2, 0)), 4)
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_only_cloud_of_a_class_is_not_alone_in_its_batch():
    dataset = LabeledClouds(np.zeros((4, 1, 3), np.float32), np.array([0, 0, 0, 1]))
    schedule = Schedule(1, 0.1, batch_size=4, group_size=3)
    batches = schedule.draw_batches(dataset, 0, np.random.default_rng(0))
    assert sorted(batch.labels.tolist() for batch in batches) == [[0, 0, 0]] * 3 + [[1, 0]]
