"""The `pointmix inspect` command."""

import json
from pathlib import Path
from typing import Any

import click

from pointmix_runtime.datasets import Dataset

from ..reader_options import DatasetReader, add_reader_options
from . import options


@click.command()
@click.argument(
    "path",
    type=options.EXISTING_PATH,
    nargs=-1,
    required=True,
    help="A dataset directory, or one or more point-cloud or mesh files.",
)
@add_reader_options
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
def inspect(path: tuple[Path, ...], read_dataset: DatasetReader, as_json: bool) -> None:
    """Summarize the files or the dataset at PATH, as the other commands read it."""
    summary = _summarize_dataset(read_dataset(*path))
    if as_json:
        click.echo(json.dumps(summary))
        return
    class_names = summary.pop("class_names")
    class_counts = summary.pop("class_counts")
    for name, value in summary.items():
        if value or name in ("dropped", "classes"):
            formatted_value = f"{value:,}" if type(value) is int else repr(value)
            click.echo(f"{name.replace('_', ' '):<15}{formatted_value}")
    for class_name, cloud_count in zip(class_names, class_counts, strict=True):
        click.echo(f"{cloud_count:>13,}  {class_name!r}")


def _summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the object that `--json` prints. Its keys are a public interface."""
    import numpy as np

    statistics = dataset.statistics
    listing = dataset.listing
    point_counts = [len(cloud) for cloud in dataset.clouds]
    class_names = () if dataset.has_only_point_labels else dataset.class_names
    class_counts = np.bincount(dataset.labels, minlength=len(class_names))[: len(class_names)]
    return {
        "files": len(listing.entries),
        "ignored": listing.ignored_files,
        "ignored_arrays": sorted(statistics.ignored_arrays),
        "split": listing.split,
        "splits": list(listing.splits),
        "clouds": len(point_counts),
        "meshes": statistics.mesh_count,
        "points": statistics.point_count,
        "dropped": statistics.dropped_point_count,
        "zeroed": statistics.zeroed_value_count,
        "smallest_cloud": min(point_counts),
        "largest_cloud": max(point_counts),
        "channels": list(dataset.channel_names),
        "point_labels": list(dataset.point_labels),
        "bbox_min": statistics.bbox_min.tolist(),
        "bbox_max": statistics.bbox_max.tolist(),
        "soft_labels": dataset.weights is not None,
        "classes": len(class_names),
        "class_names": list(class_names),
        "class_counts": class_counts.tolist(),
    }
