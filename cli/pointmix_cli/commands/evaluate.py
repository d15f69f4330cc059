"""The `pointmix evaluate` command."""

import json
import logging
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click

from pointmix_proto import __version__
from pointmix_proto.errors import require_extra
from pointmix_proto.validation import validate_float

from ..reader_options import DatasetReader, add_reader_options
from . import options

_FRACTION = click.FloatRange(0, 1, min_open=True)
_PART_TASK = "part-segmentation"
_DEFAULTS_BY_TASK: dict[str, dict[str, Any]] = {
    "classification": {"recipes": ["PatchMix()", "MixSwap()"], "model": "transformer", "donors": 0},
    _PART_TASK: {"recipes": ["MixSwap()"], "model": "pointnet", "donors": 2},
}
_CLASSIFICATION_METRICS = ("retrieval", "robustness", "corruptions")


@click.command()
@click.argument(
    "data", type=options.EXISTING_PATH, help="Labeled training clouds: a file or directory."
)
@click.option(
    "--task",
    type=click.Choice(list(_DEFAULTS_BY_TASK)),
    default="classification",
    help="What to predict: the class of each cloud, or the part of each point.",
)
@click.option(
    "--point-labels",
    metavar="NAME",
    help="For part segmentation, the name of the point labels that hold the part ids.  "
    "[default: the only point labels of DATA]",
)
@click.option(
    "--ignore-label",
    type=click.IntRange(-(2**31), 2**31 - 1),
    multiple=True,
    metavar="LABEL",
    help="For part segmentation, a point label to omit from the loss and the score, as negative "
    "ones are. May be repeated.  [default: 255, if it is the only label from 254 upward]",
)
@click.option(
    "--test",
    type=options.EXISTING_PATH,
    help="Labeled clouds to score on. From a directory with splits, the test split is read.  "
    "[default: a tenth of DATA, held out]",
)
@click.option(
    "--validation",
    type=options.EXISTING_PATH,
    help="Labeled clouds to score on while tuning, instead of --test. From a directory with "
    "splits, the val split is read.",
)
@click.option(
    "--recipe",
    "recipes",
    multiple=True,
    help="A recipe to compare with the baseline, in Python syntax. Repeat the option for each "
    "recipe; 'none' runs only the baseline.  "
    "[default: PatchMix() and MixSwap(); for part segmentation, MixSwap()]",
)
@click.option(
    "--base",
    default="Scale(), Translate()",
    help="The baseline's steps, which must not mix. Each is also appended to every recipe that "
    "has no step of its class.",
)
@click.option(
    "--model",
    help="The network: transformer, pointnet, published-transformer, published-pointnet, "
    "dgcnn, or module:factory, where the factory takes the number of classes and returns a torch "
    "module. For part segmentation: pointnet, or a factory that also takes the number of parts.  "
    "[default: transformer; for part segmentation, pointnet]",
)
@click.option(
    "--schedule",
    type=click.Choice(["patchmix", "patchmix-pointnet", "mixswap"]),
    help="Train as a paper's code does: its optimizer, epochs, batches and label smoothing.  "
    "[default: AdamW with cosine decay]",
)
@click.option(
    "--epochs",
    type=click.IntRange(1),
    help="The number of training epochs per run.  [default: depends on --schedule or --model]",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, 10, min_open=True),
    help="The peak learning rate.  [default: depends on --schedule or --model]",
)
@click.option(
    "--batch-size",
    type=click.IntRange(4, 1024),
    help="The maximum number of clouds per training batch.  [default: 32, or that of --schedule]",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 1000),
    default=3,
    help="The number of runs per recipe, with consecutive seeds.",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**62), default=0, help="The seed of each recipe's first run."
)
@click.option(
    "--donors",
    type=click.IntRange(0, 7),
    help="The number of same-class clouds from outside the batch to mix from, per cloud.  "
    "[default: 0; for part segmentation, 2]",
)
@options.bundle
@options.up
@click.option(
    "--points",
    default=1024,
    help="The number of points that each cloud is sampled to, from 64 to 65,535.",
)
@click.option(
    "--subset", type=_FRACTION, default=1.0, help="The fraction of each class to train on."
)
@click.option(
    "--test-subset", type=_FRACTION, default=1.0, help="The fraction of each class to score on."
)
@click.option(
    "--rotated",
    type=click.Choice(["up", "any"]),
    help="Rotate every training and test cloud once at random, about the up axis or any axis.",
)
@click.option(
    "--few-shot",
    type=(click.IntRange(2), click.IntRange(1)),
    metavar="WAYS SHOTS",
    help="Make each seed a few-shot episode: WAYS classes (at least 2), with SHOTS training "
    "clouds each (at least 1).",
)
@click.option(
    "--retrieval", is_flag=True, help="Also measure the mean average precision of retrieval."
)
@click.option(
    "--corruptions",
    is_flag=True,
    help="Also run ModelNet-C's seven corruptions at five levels, and report each CE and the mCE.",
)
@click.option(
    "--robustness", is_flag=True, help="Also measure accuracy under PointPatchMix's corruptions."
)
@click.option("--device", default="cpu", help="The torch device to train on, such as cuda:0.")
@click.option(
    "--amp",
    is_flag=True,
    help="Train in bfloat16, which is faster on processors that support it natively.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    help="The number of concurrent runs, each in a single-threaded process.  "
    "[default: on the CPU, one run at a time on all threads; on a GPU, up to 4]",
)
@click.option(
    "--out",
    type=options.ANY_PATH,
    default="pointmix-evaluation",
    help="The output directory for runs and reports.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, not as a table.")
@add_reader_options
def evaluate(
    read_dataset: DatasetReader,
    data: Path,
    task: str,
    point_labels: str | None,
    ignore_label: tuple[int, ...],
    test: Path | None,
    validation: Path | None,
    out: Path,
    jobs: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a network on DATA with and without each recipe, and compare the final scores.

    Runs are stored in --out. Completed runs are reused, and interrupted runs resume.
    """
    from pointmix_runtime.system.atomic_write import check_writable, write_atomically

    from ..recipes import parse_recipe

    if test and validation:
        raise click.UsageError("pass --test or --validation, not both")
    with_parts = task == _PART_TASK
    part_options = {"--point-labels": point_labels, "--ignore-label": ignore_label}
    _check_task_options(with_parts, part_options, settings)
    for name, default in _DEFAULTS_BY_TASK[task].items():
        if settings[name] in (None, ()):
            settings[name] = default
    base_recipe = parse_recipe(settings["base"])
    recipes = {" ".join(text.split()): parse_recipe(text) for text in settings["recipes"]}
    for name in ("subset", "test_subset", "learning_rate"):  # click.FloatRange accepts NaN
        validate_float(name, settings[name] or 0, 0, 10)
    with require_extra("cpu,server,export", "pointmix evaluate"):
        from pointmix_export.training.loop import check_device

        from ..evaluation.parts import find_default_ignored_labels, mask_point_labels
        from ..evaluation.plot import plot_report
        from ..evaluation.protocol import EvaluationProtocol
        from ..evaluation.report import format_report
        from ..evaluation.runner import add_baseline, run_evaluation
        from ..evaluation.runs import TrainingConfig, compute_json_digest
        from ..training_data import read_training_data

    check_device(settings["device"])
    check_writable(out / "runs")
    training_data, test_data = read_training_data(
        read_dataset,
        data,
        test or validation,
        "test" if test else "val",
        settings["points"],
        with_parts=with_parts,
        point_label_name=point_labels,
        suggest_parts=not with_parts,
    )
    part_settings: dict[str, Any] = {}
    if with_parts:
        ignored_labels = ignore_label or find_default_ignored_labels(training_data, test_data)
        training_data = mask_point_labels(training_data, ignored_labels)
        test_data = test_data and mask_point_labels(test_data, ignored_labels)
        part_settings = {"task": task, "point_labels": point_labels, "ignore_label": ignored_labels}
    logging.getLogger("pointmix").setLevel(logging.WARNING)  # each Mixer logs its bundle at INFO
    with redirect_stdout(sys.stderr):  # a user's model may print, and stdout is for the report
        protocol = EvaluationProtocol(
            **{field.name: settings[field.name] for field in fields(EvaluationProtocol)}
        )
        seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
        tasks = protocol.build_tasks(training_data, test_data, seeds)
        config = TrainingConfig.from_settings(
            settings, len(tasks[seeds[0]].training_data), for_parts=with_parts
        )
        metric_names = ["parts" if with_parts else "accuracy"]
        metric_names += [name for name in _CLASSIFICATION_METRICS if settings[name]]
        recipes = add_baseline(recipes, base_recipe)
        results = run_evaluation(tasks, recipes, config, metric_names, out, jobs)

    report = {
        "version": __version__,
        "settings": {
            **part_settings,
            "data": data,
            "test": test,
            "validation": validation,
            "base": settings["base"],
            "points": settings["points"],
            **asdict(protocol),
            **asdict(config),
        },
        **results,
    }
    report_json = json.dumps(report, indent=2, default=str)
    json_path = out / f"report-{compute_json_digest(report_json)[:8]}.json"
    plot_path = json_path.with_suffix(".png")
    with write_atomically(json_path) as temporary_path:
        temporary_path.write_text(report_json + "\n")
        plot_report(report, plot_path)  # if this fails, neither file is written
    click.echo(report_json if as_json else format_report(report))
    click.echo(f"wrote {json_path} and {plot_path}", err=True)


def _check_task_options(
    with_parts: bool, part_options: dict[str, Any], settings: dict[str, Any]
) -> None:
    """Raise `click.UsageError` for an option that does not apply to the task."""
    for option, value in part_options.items():
        if value and not with_parts:
            raise click.UsageError(f"{option} needs --task {_PART_TASK}; add that, or omit it")
    for name in (*_CLASSIFICATION_METRICS, "few_shot"):
        if with_parts and settings[name]:
            raise click.UsageError(
                f"--{name.replace('_', '-')} applies only to classification; omit it, or omit "
                f"--task {_PART_TASK}"
            )
