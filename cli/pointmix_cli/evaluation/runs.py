"""A run, which trains a network with one recipe and one seed, and its directory on disk."""

import hashlib
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import click
import numpy as np
import torch
from filelock import FileLock

from pointmix import Mixer
from pointmix_export.classifiers import ModelSpec
from pointmix_export.training.data import LabeledClouds, TrainingBatch
from pointmix_export.training.loop import train_network
from pointmix_export.training.schedule import DEFAULT_BATCH_SIZE, Schedule
from pointmix_proto import __version__
from pointmix_proto.batch import MixSettings
from pointmix_proto.recipe import Recipe, get_mixing_steps
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.system.atomic_write import (
    remove_abandoned_directories,
    report_write_errors,
    write_atomically,
)

from .metrics import ACCURACY_KEY, INSTANCE_MIOU_KEY, METRICS, MIXED_FRACTION_KEY
from .models import build_network, compute_source_digests, resolve_model
from .objective import ClassifierWithMixCount, MixedObjective, PartObjective
from .protocol import Task, UpAxis
from .schedules import PAPER_SCHEDULES

_SCHEDULE_OPTIONS = ("epochs", "learning_rate", "batch_size")  # the fields that users can override


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that all runs of an evaluation share. Field names are keys of the report."""

    model: str
    epochs: int
    learning_rate: float
    batch_size: int = DEFAULT_BATCH_SIZE
    schedule: str | None = None  # a key of `PAPER_SCHEDULES`
    donors: int = 0  # same-class clouds from outside the batch, per cloud
    bundle: Path | None = None
    up: UpAxis = "z"
    device: str = "cpu"
    amp: bool = False  # train in bfloat16

    @classmethod
    def from_settings(
        cls, settings: Mapping[str, Any], training_cloud_count: int, *, for_parts: bool = False
    ) -> Self:
        """Return the fields in `settings`. A None takes the default of the schedule or model."""
        names = [field.name for field in fields(cls)]
        options = {name: settings[name] for name in names if settings.get(name) is not None}
        if "schedule" in options:
            schedule = PAPER_SCHEDULES[options["schedule"]]
        else:
            model = resolve_model(options["model"], for_parts=for_parts)
            batch_size = options.get("batch_size", DEFAULT_BATCH_SIZE)
            epoch_count = model.get_epoch_count(training_cloud_count, batch_size)
            schedule = Schedule(epoch_count, model.learning_rate)
        return cls(**{name: getattr(schedule, name) for name in _SCHEDULE_OPTIONS} | options)


@dataclass(frozen=True)
class Run:
    """One training of a network: a recipe and a seed, on a task."""

    recipe_name: str
    recipe: Recipe
    base_recipe: Recipe  # the baseline's steps
    seed: int
    config: TrainingConfig
    task: Task

    @property
    def schedule(self) -> Schedule:
        config = self.config
        options = {name: getattr(config, name) for name in _SCHEDULE_OPTIONS}
        if config.schedule is None:
            return Schedule(seed=self.seed, **options)
        return replace(PAPER_SCHEDULES[config.schedule], seed=self.seed, **options)

    @property
    def step_count(self) -> int:
        return self.schedule.get_steps_per_epoch(len(self.task.training_data)) * self.config.epochs

    @property
    def has_mixing_step(self) -> bool:
        return bool(get_mixing_steps(self.recipe))

    @property
    def model(self) -> ModelSpec:
        return resolve_model(self.config.model, for_parts=self.task.has_parts)

    @property
    def main_score_key(self) -> str:
        return INSTANCE_MIOU_KEY if self.task.has_parts else ACCURACY_KEY

    def get_row_size(self, recipe: Recipe) -> int | None:
        """Return the `num_points` of a mixer of `recipe`, with which all rows have one size."""
        settings = MixSettings(recipe)
        point_count: int = self.task.training_data.points.shape[1]
        max_point_count = self.model.training_point_count
        if max_point_count and not settings.outputs_patches:
            return min(point_count, max_point_count)
        return point_count if settings.varies_row_sizes else None

    def build_objective(self, mixer_thread_count: int | None = None) -> MixedObjective:
        """Return an objective with a newly initialized classifier, to use as a context manager."""
        config = self.config
        torch.manual_seed(self.seed)
        classifier = build_network(config.model, self.task, config.device)
        build_mixer = partial(
            Mixer,
            num_classes=self.task.class_count,
            seed=self.seed,
            bundle=config.bundle,
            up=config.up,
            normals=(),
            device="cpu",
            threads=mixer_thread_count,
        )
        data = self.task.training_data
        create_objective: Callable[..., MixedObjective] = MixedObjective
        if self.task.parts is not None:
            part_indices = self.task.parts.find_part_indices(data)
            create_objective = partial(PartObjective, part_indices=part_indices)
        return create_objective(
            ClassifierWithMixCount(classifier).to(config.device),
            build_mixer(self.recipe, num_points=self.get_row_size(self.recipe)),
            build_mixer(self.base_recipe, num_points=self.get_row_size(self.base_recipe)),
            data,
            donors_per_cloud=config.donors if self.has_mixing_step else 0,
            label_smoothing=self.schedule.label_smoothing,
            use_bfloat16=config.amp,
        )

    def compute_identity(self) -> dict[str, Any]:
        """Return everything that determines the trained weights, as a JSON-serializable dict.

        Its digest names the run directory, so changing a key or a value here orphans existing
        runs. This builds the model and mixes one batch, so an invalid model or recipe raises
        before any training.
        """
        config = self.config
        data = self.task.training_data
        objective = self.build_objective()
        classifier = objective.network.classifier
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(data))[: config.batch_size]
        batch = TrainingBatch(
            data.points[rows], data.labels[rows], rows, epoch=0, step=0, progress=0
        )
        with objective:
            mixed_batch, _ = objective.mix_batch(batch, rng)
        tensor_shapes = {name: tensor.shape for name, tensor in classifier.state_dict().items()}
        source_digests = compute_source_digests(config.model, self.model, classifier)
        identity = {
            "version": __version__,
            "data": data.compute_digest(),
            "model": config.model,
            "model_code": compute_json_digest([tensor_shapes, source_digests]),
            "schedule": asdict(self.schedule),
            "recipe": [repr(step) for step in self.recipe],
            "clean_recipe": repr(self.base_recipe) if self.schedule.has_clean_steps else None,
            # Distinguishes runs if a step's code has changed and the version has not.
            "trial_batch": LabeledClouds(mixed_batch.points, mixed_batch.labels).compute_digest(),
            "bundle": Bundle.open(config.bundle).digest if self.has_mixing_step else None,
            "donors": objective.donors_per_cloud,
            "up": config.up,
            "amp": config.amp,
        }
        if (parts := self.task.parts) is not None:
            identity["parts"] = compute_json_digest([parts.categories.tolist(), parts.ids.tolist()])
        return identity


@dataclass(frozen=True)
class RunDirectory:
    """The directory with a run's settings, training state and scores.

    There is one score file per metric and test set, so new test data needs no new training.
    """

    run: Run
    path: Path
    metric_names: Sequence[str]  # keys of `METRICS`

    @classmethod
    def open(cls, run: Run, output_directory: Path, metric_names: Sequence[str]) -> Self:
        """Return the directory of `run` under `output_directory`, and create it if necessary."""
        identity = run.compute_identity()
        path = output_directory / "runs" / compute_json_digest(identity)
        remove_abandoned_directories(path)  # a complete run gets no further write
        settings_path = path / "settings.json"
        if not settings_path.exists():
            with write_atomically(settings_path) as temporary_path:
                temporary_path.write_text(json.dumps(identity, indent=2))
        return cls(run, path, metric_names)

    def _get_score_paths(self) -> dict[str, Path]:
        test_digest = self.run.task.test_data.compute_digest()[:16]
        return {name: self.path / f"{name}-{test_digest}.json" for name in self.metric_names}

    def is_complete(self) -> bool:
        return all(path.exists() for path in self._get_score_paths().values())

    def read_scores(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for path in self._get_score_paths().values():
            scores |= json.loads(path.read_text())
        return scores

    def complete_run(
        self, *, show_progress: bool = True, mixer_thread_count: int | None = None
    ) -> None:
        """Train the remaining epochs, and write the missing score files.

        Blocks while another process holds this directory's lock.
        """
        run = self.run
        title = f"{run.recipe_name}, seed {run.seed}"
        training_data = run.task.training_data
        state_path = self.path / "state.safetensors"
        with report_write_errors(self.path):
            acquired_lock = FileLock(self.path / "lock").acquire()
        with acquired_lock, redirect_stdout(sys.stderr):
            missing_score_paths = {
                name: path for name, path in self._get_score_paths().items() if not path.exists()
            }
            objective = run.build_objective(mixer_thread_count)
            with objective:
                train_network(
                    title,
                    objective,
                    training_data,
                    run.schedule,
                    state_path,
                    show_progress=show_progress,
                )
            network = objective.network
            for metric_name, score_path in missing_score_paths.items():
                torch.manual_seed(run.seed)  # for models that sample even in evaluation mode
                scores = METRICS[metric_name](network.classifier, run.task)
                if run.main_score_key in scores:
                    scores[MIXED_FRACTION_KEY] = int(network.mixed) / int(network.trained)
                with write_atomically(score_path) as temporary_path:
                    temporary_path.write_text(json.dumps(scores))
        key = run.main_score_key
        click.echo(f"{title}: {key} {self.read_scores()[key]:.1%}", err=True)


def compute_json_digest(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
