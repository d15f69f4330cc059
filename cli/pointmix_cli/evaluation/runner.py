"""A complete evaluation: one run for each seed and each recipe, including the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import click
import numpy as np

from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe, build_recipe, get_mixing_steps
from pointmix_runtime.bundle import Bundle

from .jobs import complete_runs, get_default_job_count
from .metrics import compute_embeddings
from .modelnet_c import LEVELS, corrupt_clouds
from .models import build_network, check_logits
from .protocol import Task
from .runs import Run, RunDirectory, TrainingConfig
from .summary import summarize_scores

BASELINE_NAME = "baseline"


def add_baseline(recipes: Mapping[str, Recipe], base_recipe: Recipe) -> dict[str, Recipe]:
    """Return the baseline, then each recipe extended with the steps of `base_recipe`.

    A recipe does not get a base step of a class that it already has. Duplicate results are dropped.
    """
    if get_mixing_steps(base_recipe):
        raise InvalidInput(
            "the baseline must not mix; move the mixing step from --base to --recipe"
        )
    extended_recipes = {BASELINE_NAME: base_recipe}
    for name, recipe in recipes.items():
        step_classes = {type(step) for step in recipe}
        missing_steps = [step for step in base_recipe if type(step) not in step_classes]
        extended_recipe = build_recipe([*recipe, *missing_steps])
        if extended_recipe not in extended_recipes.values():
            extended_recipes[name] = extended_recipe
    return extended_recipes


@dataclass(frozen=True)
class Evaluation:
    """The run directories of each seed, by recipe. A seed's first directory is the baseline's."""

    directories_by_seed: Mapping[int, Sequence[RunDirectory]]

    @classmethod
    def open(
        cls,
        tasks: Mapping[int, Task],
        recipes: Mapping[str, Recipe],
        config: TrainingConfig,
        metric_names: Sequence[str],
        output_directory: Path,
    ) -> Self:
        """Check the model and the recipes, and create the missing directories.

        `tasks` maps each seed to its task. `recipes` is a result of `add_baseline`.
        """
        if "retrieval" in metric_names:
            _check_retrieval_supported(list(tasks.values()), config)
        if "corruptions" in metric_names:
            _check_corruptions_supported(next(iter(tasks.values())), config)

        def open_directory(name: str, seed: int) -> RunDirectory:
            run = Run(name, recipes[name], recipes[BASELINE_NAME], seed, config, tasks[seed])
            return RunDirectory.open(run, output_directory, metric_names)

        return cls({seed: [open_directory(name, seed) for name in recipes] for seed in tasks})

    @property
    def directories(self) -> list[RunDirectory]:
        """All directories, by seed and then by recipe, so that early results are comparable."""
        return list(chain.from_iterable(self.directories_by_seed.values()))

    def collect_results(self) -> dict[str, Any]:
        """Return the report's entries other than the settings. All runs must be complete."""
        directories_by_recipe = list(zip(*self.directories_by_seed.values(), strict=True))
        summaries = summarize_scores(
            [[directory.read_scores() for directory in group] for group in directories_by_recipe]
        )
        baseline_runs = [directory.run for directory in directories_by_recipe[0]]
        parts = baseline_runs[0].task.parts
        return {
            "steps": baseline_runs[0].step_count,
            "seeds": list(self.directories_by_seed),
            "classes": baseline_runs[0].task.class_count,
            **({} if parts is None else {"parts": len(parts)}),
            "training_clouds": len(baseline_runs[0].task.training_data),
            "test_clouds": round(fmean(len(run.task.test_data) for run in baseline_runs)),
            "results": [
                {
                    "recipe": directories[0].run.recipe_name,
                    "steps": [repr(step) for step in directories[0].run.recipe],
                    "runs": [directory.path.name for directory in directories],
                    "scores": summary,
                }
                for directories, summary in zip(directories_by_recipe, summaries, strict=True)
            ],
        }


def run_evaluation(
    tasks: Mapping[int, Task],
    recipes: Mapping[str, Recipe],
    config: TrainingConfig,
    metric_names: Sequence[str],
    output_directory: Path,
    job_count: int | None,
) -> dict[str, Any]:
    """Complete the runs that `output_directory` lacks, and return the results for the report."""
    if any(map(get_mixing_steps, recipes.values())):
        starter_notice = Bundle.open(config.bundle).starter_notice
        if starter_notice:
            click.echo(starter_notice, err=True)
    evaluation = Evaluation.open(tasks, recipes, config, metric_names, output_directory)
    directories = evaluation.directories
    pending_directories = [directory for directory in directories if not directory.is_complete()]
    click.echo(
        f"runs of {directories[0].run.step_count:,} steps: {len(pending_directories)} pending, "
        f"{len(directories) - len(pending_directories)} reused from {output_directory}",
        err=True,
    )
    complete_runs(pending_directories, job_count or get_default_job_count(config.device))
    return evaluation.collect_results()


def _check_retrieval_supported(tasks: Sequence[Task], config: TrainingConfig) -> None:
    """Raise `InvalidInput`, before any training, if the data or the model rules out retrieval."""
    if any(np.bincount(task.test_data.labels).max() < 2 for task in tasks):
        raise InvalidInput(
            "--retrieval needs two test clouds of the same class, but no class has more than one; "
            "pass more test data"
        )
    network = build_network(config.model, tasks[0], config.device)
    compute_embeddings(network, tasks[0].training_data.points[:2])


def _check_corruptions_supported(task: Task, config: TrainingConfig) -> None:
    """Raise `InvalidInput`, before any training, if the model needs a fixed point count."""
    network = build_network(config.model, task, config.device)
    for name in ("dropout_global", "add_local"):  # they give the smallest and the largest clouds
        points = corrupt_clouds(task.training_data.points[:2], name, LEVELS[-1])
        remedy = "--corruptions adds and removes points, so the model must accept any point count"
        check_logits(config.model, network, points, task.class_count, remedy)
