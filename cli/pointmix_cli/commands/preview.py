"""The `pointmix preview` command."""

from pathlib import Path

import click

from ..mixers import MixerFactory, add_mixer_options
from ..reader_options import DatasetReader, add_reader_options
from . import options

_OBJECT_RECIPES = ("PatchMix(prob=1)", "MixSwap(prob=1)")
_SCENE_RECIPES = ("Mix3D(prob=1)", "PolarMix(swap_prob=1)", "LaserMix()")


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
    multiple=True,
    default=["pointmix-preview.png", "pointmix-preview.html"],
    help="The preview file to write: a .png image or an interactive .html page. May be repeated.",
)
@click.option(
    "--recipe",
    multiple=True,
    help="The steps or presets to apply, in Python syntax. May be repeated; each adds a row. "
    "Scenes need Mix3D, PolarMix or LaserMix.  [default: PatchMix and MixSwap; for labeled scenes, "
    "those three]",
)
@click.option(
    "--count",
    type=click.IntRange(2, 20),
    help="The maximum number of clouds to show.  [default: 9 objects, or 4 scenes]",
)
@click.option(
    "--color",
    type=click.Choice(["label", "source"]),
    help="Color each point by its label, or by the cloud that it came from.  "
    "[default: label, if the points have different labels]",
)
@options.point_labels
@click.option(
    "--ignore-label",
    type=click.IntRange(-(2**31), 2**31 - 1),
    multiple=True,
    metavar="LABEL",
    help="A point label to draw in gray, as negative ones are. May be repeated.  "
    "[default: 0 for SemanticKITTI; otherwise 255, if it is the highest]",
)
@add_reader_options
@add_mixer_options
def preview(
    data: tuple[Path, ...],
    out: tuple[Path, ...],
    recipe: tuple[str, ...],
    count: int | None,
    color: str | None,
    point_labels: str | None,
    ignore_label: tuple[int, ...],
    read_dataset: DatasetReader,
    make_mixer: MixerFactory,
    seed: int,
    up: str,
) -> None:
    """Draw a few clouds of DATA and each recipe's output; for objects, also their analysis."""
    from ..batch_labels import has_labeled_scenes
    from ..preview import build_sheet_from_dataset, validate_preview_path, write_sheet
    from ..recipes import parse_recipe

    recipes = {text: parse_recipe(text) for text in recipe}
    for output_path in out:
        validate_preview_path(output_path)
    dataset = read_dataset(*data)
    default_recipes = _SCENE_RECIPES if has_labeled_scenes(dataset) else _OBJECT_RECIPES
    sheet = build_sheet_from_dataset(
        dataset,
        recipes or {text: parse_recipe(text) for text in default_recipes},
        make_mixer,
        count,
        seed,
        up,
        color=color,
        semantic_name=point_labels,
        ignored_labels=ignore_label,
    )
    write_sheet(out, sheet)
    for output_path in out:
        click.echo(f"wrote {output_path}")
