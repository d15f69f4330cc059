"""The order and the slices of `benchmarks.papers`. `test_gpu_kit.py` runs it to completion."""

import json
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import papers
from pointmix import Scale
from pointmix_export.training.data import LabeledClouds
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.shapes import generate_shapes
from tests.support import TIMEOUT_SECONDS, wait_until


@pytest.fixture
def data_path(tmp_path):
    points, labels = generate_shapes(24 * 4, 64)
    np.savez(tmp_path / "data.npz", points=points[labels < 2], labels=labels[labels < 2])
    return tmp_path / "data.npz"


def test_runs_that_test_the_papers_claims_come_first():
    runs = [(comparison.model, seed, name) for comparison, seed, name in papers.plan_runs(range(3))]
    assert len(set(runs)) == 45
    assert runs[:4] == [
        ("published-transformer", 0, "baseline"),
        ("published-transformer", 0, "PAPER_PATCH_MIX"),
        ("dgcnn", 0, "baseline"),
        ("dgcnn", 0, "PAPER_MIX_SWAP"),
    ]
    assert {model for model, _, _ in runs[30:]} == {"published-pointnet"}


def test_every_recipe_has_the_baseline_scaling():
    recipes = papers.build_recipes()
    assert list(recipes) == ["baseline", "PAPER_PATCH_MIX", "PAPER_MIX_SWAP", "WOLFMIX", "ROBUST"]
    for recipe in recipes.values():
        assert [step for step in recipe if isinstance(step, Scale)] == [papers.BASE_RECIPE[0]]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--minutes=0.2", "--minutes must be from 1 to 100,000, got 0.2"),
        ("--minutes=nan", "--minutes must be from 1 to 100,000, got nan"),
        ("--data=missing.npz", "--data 'missing.npz' does not exist"),
        ("--validation=missing.npz", "--validation 'missing.npz' does not exist"),
        ("--bundle=missing", "missing is not a bundle"),
    ],
)
def test_invalid_option_is_rejected(data_path, tmp_path, option, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        papers.main([f"--data={data_path}", f"--out={tmp_path}", "--device=cpu", option])
    assert message in f"{capsys.readouterr().err}{exit_info.value}"


@pytest.mark.slow
def test_stop_signals_end_the_fit_worker_without_a_traceback(data_path, tmp_path):
    command = [sys.executable, "-m", "benchmarks.papers", f"--data={data_path}"]
    command += [f"--out={tmp_path}", "--device=cpu"]
    root = Path(papers.__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: papers.get_checkpoint_times(tmp_path))
        finally:
            for signal_number in papers.STOP_SIGNALS:
                process.send_signal(signal_number)
        _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)  # until the worker exits too
    assert process.returncode - 128 in papers.STOP_SIGNALS
    assert "Traceback" not in stderr
    assert [path.suffix for path in tmp_path.glob("bundle-*")] == [".partial"]


@pytest.mark.slow
def test_bundle_is_fitted_after_a_timeout_and_then_reused(tmp_path, monkeypatch):
    data = LabeledClouds(*generate_shapes(24 * 2, 64))
    monkeypatch.setattr(papers, "FitSettings", partial(papers.FitSettings, epochs=30, groups=8))
    ensure_bundle = partial(papers.ensure_bundle, data, Namespace(out=tmp_path, device="cpu"))
    with pytest.raises(TimeoutError):
        ensure_bundle(timeout_seconds=0)
    bundle_directory = ensure_bundle(timeout_seconds=300)
    assert Bundle.open(bundle_directory).manifest.teacher.view.groups == 8
    assert ensure_bundle(timeout_seconds=0) == bundle_directory
    assert list(tmp_path.iterdir()) == [bundle_directory]


@pytest.mark.slow
def test_slices_stop_at_the_deadline_and_report_complete_runs(
    data_path, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(papers, "RESERVED_SECONDS", 60)
    monkeypatch.setattr(papers, "COMPARISONS", [papers.COMPARISONS[1]._replace(model="pointnet")])
    complete_runs = papers.complete_runs

    def run_slice(minutes, expected_exit):
        arguments = [f"--data={data_path}", f"--out={tmp_path}", f"--minutes={minutes}"]
        with pytest.raises(SystemExit, match=expected_exit):
            papers.main([*arguments, "--device=cpu", "--small", "--seeds=2"])
        return capsys.readouterr().out

    assert "0 of 10 runs are complete" in run_slice(1, "nothing was saved .* raise --minutes")
    monkeypatch.setattr(papers, "complete_runs", lambda runs, *_: complete_runs(runs[:7], None))
    assert "7 of 10 runs are complete" in run_slice(8, "^75$")
    reports = json.loads((tmp_path / "papers.json").read_text())
    assert [
        (report["seeds"], [result["recipe"] for result in report["results"]]) for report in reports
    ] == [
        ([0], ["baseline", "PAPER_PATCH_MIX", "WOLFMIX", "ROBUST"]),
        ([0, 1], ["baseline", "PAPER_MIX_SWAP"]),
    ]
