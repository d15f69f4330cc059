"""The `pointmix mix` command."""

from pathlib import Path

import click

from pointmix_proto import limits

from ..mixers import MixerFactory, add_mixer_options
from ..reader_options import DatasetReader, add_reader_options
from . import options


@click.command()
@click.argument(
    "data",
    type=options.EXISTING_PATH,
    nargs=-1,
    required=True,
    help="A dataset directory, or one or more point-cloud or mesh files.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The mixed file to write: .npz, .h5 or .hdf5.",
)
@click.option(
    "--recipe",
    default="PatchMix(prob=1)",
    help='The steps or presets to apply, in Python syntax: "MixSwap(prob=1), Scale()". '
    "Scenes need Mix3D, PolarMix or LaserMix.",
)
@click.option(
    "--copies",
    type=click.IntRange(1, 100_000),
    default=1,
    help="The number of output clouds per input cloud.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(2, 4096),
    default=32,
    help="The approximate number of clouds per batch. Partners come from the same batch.",
)
@click.option(
    "--num-points",
    type=click.IntRange(1, limits.MAX_POINTS_PER_CLOUD),
    help="The number of points per output cloud.  [default: that of the input cloud, unless a "
    "method for scenes changes it]",
)
@options.point_labels
@click.option(
    "--instance-ids",
    metavar="NAME",
    help="The point label that holds the instance ids, which stay distinct in each output cloud.  "
    "[default: found by its name]",
)
@click.option(
    "--ignore-instance",
    type=click.IntRange(0, 2**53),
    metavar="ID",
    help="The instance id of points that are in no instance, such as 0. It is stored as -1. "
    "Negative ids always mean no instance.",
)
@options.overwrite
@add_reader_options
@add_mixer_options
def mix(
    data: tuple[Path, ...],
    out: Path,
    recipe: str,
    copies: int,
    batch_size: int,
    num_points: int | None,
    point_labels: str | None,
    instance_ids: str | None,
    ignore_instance: int | None,
    overwrite: bool,
    read_dataset: DatasetReader,
    make_mixer: MixerFactory,
    seed: int,
    up: str,
) -> None:
    """Mix the clouds of DATA into one file, with their labels and the source of each point."""
    from pointmix_runtime.system.allocator import configure_allocator

    from ..batch_labels import BatchLabels
    from ..mixed_file import validate_mixed_file_path, write_mixed_file
    from ..recipes import parse_recipe

    configure_allocator()
    steps = parse_recipe(recipe)
    validate_mixed_file_path(out, data, overwrite)
    dataset = read_dataset(*data)
    # A file in an input directory may be a link to the output path.
    validate_mixed_file_path(out, [entry.path for entry in dataset.listing.entries], overwrite)
    batch_labels = BatchLabels.select(dataset, steps, point_labels, instance_ids, ignore_instance)
    with make_mixer(steps, dataset, num_points=num_points) as mixer:
        row_count, mixed_row_count = write_mixed_file(
            out,
            dataset,
            mixer,
            steps,
            batch_labels,
            pass_count=copies,
            batch_size=batch_size,
            output_point_count=num_points,
            seed=seed,
            up_axis=up,
        )
    noun = "clouds" if row_count > 1 else "cloud"
    click.echo(f"wrote {out}: {row_count:,} {noun}, {mixed_row_count:,} mixed")
