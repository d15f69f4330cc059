"""The `pointmix fit` command."""

from pathlib import Path
from typing import Any

import click

from pointmix_proto.errors import require_extra

from ..reader_options import DatasetReader, add_reader_options
from . import options


@click.command()
@click.argument(
    "data", type=options.EXISTING_PATH, help="Labeled training clouds: a file or directory."
)
@options.bundle_output
@click.option(
    "--validation",
    type=options.EXISTING_PATH,
    help="Labeled clouds to validate on. From a directory with splits, the val split is read.  "
    "[default: a tenth of DATA, held out]",
)
@click.option(
    "--preset",
    type=click.Choice(["compact", "published"]),
    default="compact",
    help="The network sizes and training schedule: small networks, or those of the papers.",
)
@click.option(
    "--epochs",
    type=click.IntRange(1),
    help="The number of training epochs per network.  "
    "[default: depends on --preset and the size of DATA]",
)
@click.option(
    "--points",
    default=1024,
    help="The number of points that each cloud is sampled to, from 64 to 65,535.",
)
@click.option(
    "--groups",
    default=64,
    help="The number of patches per cloud (G), from 2 to 2,048 and at most --points.",
)
@click.option(
    "--group-size", default=32, help="The number of points per patch (K), from 1 to --points."
)
@click.option("--divisions", default=3, help="The number of divisions per cloud (R), from 2 to 8.")
@click.option(
    "--joint", is_flag=True, help="Train the divider with feature-level MixSwap, as its paper does."
)
@click.option(
    "--warm-up",
    type=click.IntRange(0),
    help="With --joint, the number of epochs before feature swapping starts; less than --epochs.  "
    "[default: a fifth of the epochs, at most 20]",
)
@click.option("--device", default="cpu", help="The torch device to train on, such as cuda:0.")
@options.seed
@options.overwrite
@add_reader_options
def fit(
    read_dataset: DatasetReader,
    data: Path,
    out: Path,
    validation: Path | None,
    points: int,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Train a teacher and a divider on DATA, and write them as a bundle.

    After an interruption, the same command resumes from the last completed epoch.
    """
    with require_extra("cpu,server,export", "pointmix fit"):
        from pointmix_export.bundle_writer import check_destination
        from pointmix_export.training.fit import FitSettings, fit_bundle
        from pointmix_export.training.loop import check_device

        from ..training_data import read_training_data

    check_device(settings["device"])
    check_destination(out, overwrite)
    training_data, validation_data = read_training_data(
        read_dataset, data, validation, "val", points
    )
    fit_bundle(
        training_data,
        out,
        FitSettings(**settings),
        validation_data,
        overwrite=overwrite,
        report=click.echo,
    )
    click.echo(f"wrote {out}")
