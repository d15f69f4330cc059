"""The `pointmix export` command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from pointmix_proto.errors import InvalidInput, require_extra

from ..reader_options import DatasetReader, add_reader_options
from . import options


@click.command()
@click.option(
    "--teacher",
    type=options.EXISTING_PATH,
    help="A Point-MAE, ACT or Point-BERT classifier checkpoint, or a bundle directory.",
)
@click.option(
    "--divider",
    type=options.EXISTING_PATH,
    help="A Point MixSwap checkpoint, or a bundle directory.",
)
@click.option("--out", type=options.ANY_PATH, required=True, help="The output directory.")
@click.option(
    "--points",
    type=int,
    help="The number of points per cloud that the networks were trained on, from 64 to 65,535.  "
    "[published: 1024]",
)
@click.option(
    "--normalization",
    type=click.Choice(["unit_sphere", "none"]),
    help="How clouds were normalized when the networks were trained.  [published: unit_sphere]",
)
@click.option(
    "--groups",
    type=int,
    help="The teacher's number of patches per cloud (G), from 2 to 2,048 and at most --points.  "
    "[published: 64]",
)
@click.option(
    "--group-size",
    type=int,
    help="The number of points per patch (K), from 1 to --points.  [published: 32]",
)
@click.option(
    "--heads",
    type=int,
    help="The teacher's number of attention heads: a divisor of its width, at most 64.  "
    "[published: 6]",
)
@click.option(
    "--score-block",
    type=int,
    help="The index of the teacher's transformer block that scores patches, from 0; a negative "
    "index counts from the end.  [default: -1, the last]",
)
@click.option(
    "--neighbours",
    type=int,
    help="The number of nearest neighbors (k) in the divider's DGCNN, from 1 to 64.  "
    "[published: 20]",
)
@click.option(
    "--encoder-heads",
    type=int,
    help="The number of attention heads in the divider's encoder (ATTENTION.N_HEAD in training): "
    "a divisor of its width, at most 64.  [published: 1]",
)
@click.option(
    "--attention-grid",
    type=int,
    help="The cells per axis, from 1 to 8, of a grid that the divider's self-attention reads in "
    "place of the points, which is faster and approximate; 0 reads the points.  [published: 0]",
)
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    default="fp32",
    help="The precision of the ONNX graphs. fp16 is faster only on a GPU; int8 needs "
    "--calibration.",
)
@click.option(
    "--calibration",
    type=options.EXISTING_PATH,
    help="A dataset on which int8 is calibrated and reduced precision is checked.",
)
@add_reader_options
@click.option(
    "--format",
    "kind",
    type=click.Choice(["onnx", "tensorrt", "standalone", "triton"]),
    default="onnx",
    help="onnx writes a bundle; tensorrt is onnx with --plans; standalone writes graphs that take "
    "raw points and need no pointmix; triton writes a Triton model repository of those graphs.",
)
@click.option("--plans", is_flag=True, help="Also write TensorRT plans for the local GPU.")
@click.option(
    "--max-points",
    type=int,
    help="The largest cloud that the plans of a standalone or triton export accept, from --points "
    "to 1,048,576.  [default: 4 times --points]",
)
@click.option("--device", default="auto", help="The GPU to build TensorRT plans for, as cuda:N.")
@options.overwrite
def export(
    teacher: Path | None,
    divider: Path | None,
    out: Path,
    precision: Literal["fp32", "fp16", "int8"],
    calibration: Path | None,
    read_dataset: DatasetReader,
    kind: Literal["onnx", "tensorrt", "standalone", "triton"],
    plans: bool,
    max_points: int | None,
    device: str,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Convert checkpoints to a bundle, to standalone graphs or to a Triton repository.

    If --teacher or --divider is omitted, that network comes from the starter bundle.
    """
    with require_extra("cpu,server,export", "pointmix export"):
        from pointmix_export.bundle_writer import check_destination, write_bundle
        from pointmix_export.checkpoints.load import load_networks
        from pointmix_export.standalone_writer import LAYOUTS, write_standalone

    if max_points is not None and not (plans and kind in LAYOUTS):
        raise InvalidInput(
            "--max-points applies only to --plans with --format standalone or triton, whose ONNX "
            "graphs take clouds of any size; remove it, or pass those options"
        )
    write_output: Callable[..., object]
    if kind in LAYOUTS:
        LAYOUTS[kind].check_destination(out, overwrite)
        write_output = partial(write_standalone, layout=LAYOUTS[kind], max_point_count=max_points)
    else:
        check_destination(out, overwrite)
        write_output = write_bundle
    overrides = {name: value for name, value in settings.items() if value is not None}
    networks = load_networks({"teacher": teacher, "divider": divider}, overrides, click.echo)
    write_output(
        out,
        networks,
        overwrite=overwrite,
        precision=precision,
        calibration=read_dataset(calibration).clouds if calibration else None,
        plans_for=device if plans or kind == "tensorrt" else None,
        report=click.echo,
    )
    click.echo(f"wrote {out}")
