"""The command-line options of `read_dataset`, for every command that reads data."""

import functools
from collections.abc import Callable
from typing import Any

import click

from pointmix_proto import limits
from pointmix_runtime.datasets.contents import Columns, parse_columns_option
from pointmix_runtime.datasets.dataset import DEFAULT_MESH_POINT_COUNT, Dataset, read_dataset
from pointmix_runtime.datasets.layouts.listing import SPLITS

DatasetReader = Callable[..., Dataset]


def add_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--split`, `--columns` and `--mesh-points` to `command`.

    `command` does not receive them. It receives `read_dataset`, with these options bound.
    """

    @click.option(
        "--split",
        type=click.Choice([*SPLITS, "all"]),
        help="The split to read from a dataset directory that has splits.  [default: train]",
    )
    @click.option(
        "--columns",
        type=parse_columns_option,
        metavar="NAMES|COUNT",
        help="The names of the columns of text, .npy and .bin files in file order, such as "
        "id,x,y,z, with _ to skip one. For .bin files, a count also works: 4 for KITTI, 5 for "
        "nuScenes.",
    )
    @click.option(
        "--mesh-points",
        type=click.IntRange(1, limits.MAX_POINTS_PER_CLOUD),
        default=DEFAULT_MESH_POINT_COUNT,
        help="The number of points to sample from the surface of each mesh.",
    )
    @functools.wraps(command)
    def run_with_reader(
        split: str | None, columns: Columns, mesh_points: int, **arguments: Any
    ) -> None:
        reader = functools.partial(
            read_dataset, split=split, columns=columns, mesh_point_count=mesh_points
        )
        command(read_dataset=reader, **arguments)

    return run_with_reader
