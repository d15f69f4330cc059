"""The papers' comparisons at their published size, in resumable time slices.

    python -m benchmarks.papers --data TRAIN [--test TEST] [--out DIRECTORY]

Each call works for `--minutes`, prints the tables of the complete runs, and exits with status 75
if runs remain. The same command then continues.
"""

import argparse
import json
import logging
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pointmix import PAPER_MIX_SWAP, PAPER_PATCH_MIX, ROBUST, WOLFMIX, MixError, Scale, Translate
from pointmix_cli.evaluation.jobs import call_in_workers, complete_runs, get_default_job_count
from pointmix_cli.evaluation.protocol import EvaluationProtocol
from pointmix_cli.evaluation.report import format_report
from pointmix_cli.evaluation.runner import BASELINE_NAME, Evaluation, add_baseline
from pointmix_cli.evaluation.runs import TrainingConfig
from pointmix_cli.training_data import read_training_data
from pointmix_export.training.fit import FitSettings, fit_bundle
from pointmix_export.training.loop import check_device
from pointmix_proto.recipe import build_recipe
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.system.atomic_write import check_writable, write_atomically

# Both papers' code scales and translates by these ranges. They replace those of the presets.
BASE_RECIPE = Scale(low=2 / 3, high=1.5), Translate(limit=0.2)
PRESETS = {
    "PAPER_PATCH_MIX": PAPER_PATCH_MIX,
    "PAPER_MIX_SWAP": PAPER_MIX_SWAP,
    "WOLFMIX": WOLFMIX,
    "ROBUST": ROBUST,
}
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
INCOMPLETE_STATUS = 75  # EX_TEMPFAIL
RESERVED_SECONDS = 20  # of each slice, for the imports before `main` and for the report
MAX_MINUTES = 100_000


class Comparison(NamedTuple):
    model: str
    schedule: str
    paper_preset: str  # the preset whose published gain this model and schedule test
    priority: int  # lower values run first


COMPARISONS = (
    Comparison("published-transformer", "patchmix", "PAPER_PATCH_MIX", 0),
    Comparison("dgcnn", "mixswap", "PAPER_MIX_SWAP", 0),
    Comparison("published-pointnet", "patchmix-pointnet", "PAPER_PATCH_MIX", 1),
)


def build_recipes():
    recipes = {
        name: tuple(
            step for step in build_recipe(preset) if not isinstance(step, Scale | Translate)
        )
        for name, preset in PRESETS.items()
    }
    return add_baseline(recipes, BASE_RECIPE)


def plan_runs(seeds):
    """Return each (comparison, seed, recipe name), the most informative first.

    A seed starts with the pairs that test the papers' claims, and then adds the rivals.
    """

    def get_rank(planned_run):
        comparison, seed, name = planned_run
        return comparison.priority, seed, name not in (BASELINE_NAME, comparison.paper_preset)

    names = [BASELINE_NAME, *PRESETS]
    return sorted(product(COMPARISONS, seeds, names), key=get_rank)


def write_fitted_bundle(training_data, bundle_directory, settings):
    fit_bundle(training_data, bundle_directory, settings, report=partial(print, file=sys.stderr))


def ensure_bundle(training_data, arguments, timeout_seconds):
    """Return the directory of a bundle that is fitted on `training_data` alone.

    Raises `TimeoutError` if fitting exceeds `timeout_seconds`. The next call resumes it.
    """
    bundle_directory = arguments.out / f"bundle-{training_data.compute_digest()[:16]}"
    if not bundle_directory.exists():
        settings = FitSettings(device=arguments.device)
        fit = partial(write_fitted_bundle, training_data, bundle_directory, settings)
        call_in_workers([fit], 1, timeout_seconds)
    return bundle_directory


def get_checkpoint_times(output_directory):
    """Return the modification time of each training state and each run's last score file."""
    patterns = "bundle-*/*.safetensors", "runs/*/*.safetensors", "runs/*/corruptions-*.json"
    paths = (path for pattern in patterns for path in output_directory.glob(pattern))
    return {path: path.stat().st_mtime_ns for path in paths}


def select_complete_runs(evaluation):
    """Yield evaluations of only complete runs: each has the recipes that share the same seeds."""
    directories_by_seed = evaluation.directories_by_seed
    indices_by_seeds = {}
    for index in range(1, len(PRESETS) + 1):
        seeds = tuple(
            seed
            for seed, directories in directories_by_seed.items()
            if directories[0].is_complete() and directories[index].is_complete()
        )
        if seeds:
            indices_by_seeds.setdefault(seeds, [0]).append(index)
    for seeds, indices in indices_by_seeds.items():
        yield Evaluation({seed: [directories_by_seed[seed][i] for i in indices] for seed in seeds})


def write_reports(evaluations, output_directory):
    """Print the tables of the complete runs, and write their reports to papers.json."""
    reports = [
        {"settings": asdict(evaluation.directories[0].run.config), **selection.collect_results()}
        for evaluation in evaluations
        for selection in select_complete_runs(evaluation)
    ]
    for report in reports:
        print(format_report(report), end="\n\n")
    with write_atomically(output_directory / "papers.json") as temporary_path:
        temporary_path.write_text(json.dumps(reports, indent=2, default=str))


def run_slice(arguments):
    """Work until the slice ends, and return whether all runs are complete."""
    deadline = time.monotonic() + 60 * arguments.minutes - RESERVED_SECONDS
    check_device(arguments.device)
    check_writable(arguments.out / "runs")
    if arguments.bundle:
        Bundle.open(arguments.bundle)  # rejects a bad path before the data is read
    point_count = 64 if arguments.small else 1024
    held_out = (arguments.test, "test") if arguments.test else (arguments.validation, "val")
    splits = read_training_data(read_dataset, arguments.data, *held_out, point_count)
    tasks = EvaluationProtocol().build_tasks(*splits, range(arguments.seeds))
    training_data = tasks[0].training_data
    bundle = arguments.bundle
    if not (bundle or arguments.small):
        try:
            bundle = ensure_bundle(training_data, arguments, deadline - time.monotonic())
        except TimeoutError:
            print("the bundle is not fitted yet")
            return False

    settings = {"bundle": bundle, "device": arguments.device, "amp": arguments.device != "cpu"}
    settings["epochs"] = 1 if arguments.small else arguments.epochs
    recipes = build_recipes()
    evaluations = {}
    for comparison in COMPARISONS:
        config = TrainingConfig.from_settings(settings | comparison._asdict(), len(training_data))
        metric_names = "accuracy", "corruptions"
        evaluations[comparison] = Evaluation.open(
            tasks, recipes, config, metric_names, arguments.out
        )
    directories = [
        evaluations[comparison].directories_by_seed[seed][list(recipes).index(name)]
        for comparison, seed, name in plan_runs(tasks)
    ]
    pending_directories = [directory for directory in directories if not directory.is_complete()]
    job_count = arguments.jobs or get_default_job_count(arguments.device) or 1
    with suppress(TimeoutError):
        complete_runs(pending_directories, job_count, deadline - time.monotonic())
    write_reports(evaluations.values(), arguments.out)
    complete_count = sum(directory.is_complete() for directory in directories)
    print(f"{complete_count} of {len(directories)} runs are complete in {arguments.out}")
    return complete_count == len(directories)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the training clouds")
    held_out_group = parser.add_mutually_exclusive_group()
    held_out_group.add_argument("--test", type=Path, help="default: a tenth of --data, held out")
    held_out_group.add_argument("--validation", type=Path, help="as --test, but the val split")
    parser.add_argument("--out", type=Path, default=Path("pointmix-papers"))
    parser.add_argument("--bundle", type=Path, help="default: one is fitted on the training clouds")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=8, help="the slice's length; default: 8")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="default: each paper's")
    parser.add_argument("--jobs", type=int, help="concurrent runs; default: up to 4")
    parser.add_argument("--small", action="store_true", help="1 epoch, 64 points, starter bundle")
    arguments = parser.parse_args(argv)
    for name in ("seeds", "epochs", "jobs"):
        if (value := getattr(arguments, name)) is not None and value < 1:
            parser.error(f"--{name} must be at least 1, got {value}")
    for name in ("data", "test", "validation"):
        if (path := getattr(arguments, name)) and not path.exists():
            parser.error(f"--{name} {str(path)!r} does not exist")
    if not 1 <= arguments.minutes <= MAX_MINUTES:
        parser.error(f"--minutes must be from 1 to {MAX_MINUTES:,}, got {arguments.minutes:g}")
    logging.getLogger("pointmix").setLevel(logging.WARNING)
    try:
        checkpoint_times = get_checkpoint_times(arguments.out)
        is_complete = run_slice(arguments)
    except (MixError, OSError) as error:
        sys.exit(f"error: {error}")
    if is_complete:
        return
    if get_checkpoint_times(arguments.out) == checkpoint_times:
        sys.exit(
            f"error: nothing was saved within --minutes {arguments.minutes:g}, so the same command "
            "would make no progress; raise --minutes or lower --jobs"
        )
    print("run the same command again to continue")
    sys.exit(INCOMPLETE_STATUS)


def exit_on_signal(signal_number, _):
    """Unwind the stack once. The archive follows a terminal's SIGINT with its own SIGTERM."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + signal_number)


if __name__ == "__main__":
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, exit_on_signal)
    main()
