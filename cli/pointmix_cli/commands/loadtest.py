"""The `pointmix loadtest` command."""

import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pointmix_proto import limits
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput, MixError
from pointmix_proto.validation import check_limit, format_value, validate_float

from ..reader_options import DatasetReader, add_reader_options
from . import options

_DEFAULT_CONCURRENCY_LEVELS = [1, 2, 4, 8]
_DEFAULT_FIXED_RATE_CONCURRENCY = 64
_MAX_CONCURRENCY = 2048
_DEFAULT_COLD_FRACTIONS = {"warm": 0.0, "mixed": 0.1, "cold": 1.0}
_DEFAULT_POINT_COUNT = 1024
_GENERATED_POINT_LABEL_COUNT = 32


def _make_list_parser[T](
    item_type: type[T], minimum: float, maximum: float
) -> Callable[..., list[T]]:
    """Return a click callback that parses comma-separated numbers in [`minimum`, `maximum`]."""
    convert_item = click.types.convert_type(item_type)

    def parse_list(_: click.Context, option: click.Parameter, text: str | None) -> list[T]:
        if text is None:
            return []
        values = [convert_item(item, option) for item in text.split(",")]
        for value in values:
            validate_float(option.opts[0], value, minimum, maximum)
        return values

    return parse_list


def _validate_plot_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path and not (path.suffix.lower() in (".png", ".svg", ".pdf") and path.parent.is_dir()):
        raise click.BadParameter(f"{path} must be a .png, .svg or .pdf in an existing directory")
    return path


def _split_shell_arguments(_: click.Context, __: click.Parameter, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(f"{format_value(text)}: {error}") from error


@click.command()
@click.argument(
    "address",
    required=False,
    help="The server as HOST:PORT, or several separated by commas.  "
    "[default: a new server on loopback]",
)
@click.option(
    "--concurrency",
    metavar="N,...",
    callback=_make_list_parser(int, 1, _MAX_CONCURRENCY),
    help="The number of calls in flight, from 1 to 2,048; each value is one load level. With "
    "--rate, a single value: the maximum in flight.  [default: 1,2,4,8; with --rate, 64]",
)
@click.option(
    "--rate",
    metavar="R,...",
    callback=_make_list_parser(float, 0.001, 1e6),
    help="Calls per second, from 0.001 to 1,000,000; each value is one load level. Calls are "
    "scheduled at this rate regardless of the responses.",
)
@click.option(
    "--seconds", default=2.0, help="The duration of each level, in seconds, from 0.01 to 3,600."
)
@click.option(
    "--traffic",
    type=click.Choice(["warm", "cold", "mixed"]),
    default="warm",
    help="Send clouds that the server has cached (warm), new clouds (cold), or both (mixed).",
)
@click.option(
    "--cold-share",
    type=float,
    help="With --traffic mixed, the fraction of calls that are cold, from 0 to 1.  [default: 0.1]",
)
@click.option(
    "--stream", is_flag=True, help="Use one MixStream per call in flight, instead of unary calls."
)
@click.option(
    "--processes",
    type=click.IntRange(1, 256),
    default=1,
    help="The number of client processes that generate the load.",
)
@click.option(
    "--recipe", default="PatchMix(prob=1)", help="The steps of each request, in Python syntax."
)
@click.option(
    "--data", type=options.EXISTING_PATH, help="The dataset to send.  [default: generated shapes]"
)
@add_reader_options
@options.point_labels
@click.option(
    "--batch-size",
    type=click.IntRange(1, limits.MAX_CLOUDS),
    default=32,
    help="The number of clouds per request.",
)
@click.option(
    "--clouds",
    type=click.IntRange(1, 1 << 20),
    default=256,
    help="The number of clouds in the request pool, rounded up to whole batches.",
)
@click.option(
    "--points",
    type=click.IntRange(1),
    help="The number of points per generated cloud; not allowed with --data.  [default: 1024]",
)
@click.option(
    "--timeout", default=30.0, help="The timeout of each call, in seconds, from 0.001 to 86,400."
)
@options.add_credential_options
@click.option(
    "--serve",
    default="",
    metavar="FLAGS",
    callback=_split_shell_arguments,
    help="Without ADDRESS, flags for `pointmix serve`, such as '--bundle DIR --workers 2'.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the report as JSON on standard output, and the table on standard error.",
)
@click.option(
    "--plot",
    type=options.ANY_PATH,
    callback=_validate_plot_path,
    help="Save a plot of throughput and latency to this .png, .svg or .pdf file.",
)
def loadtest(
    address: str | None,
    concurrency: list[int],
    rate: list[float],
    seconds: float,
    traffic: str,
    cold_share: float | None,
    stream: bool,
    processes: int,
    recipe: str,
    data: Path | None,
    read_dataset: DatasetReader,
    point_labels: str | None,
    batch_size: int,
    clouds: int,
    points: int | None,
    serve: list[str],
    as_json: bool,
    plot: Path | None,
    **connection_options: Any,
) -> None:
    """Measure the throughput and latency of the servers at ADDRESS, or of a new local server.

    Every timed response is validated. The exit status is 1 if a response is invalid, or if a level
    has no successful call.
    """
    import numpy as np

    from pointmix.backends.connection import Connection
    from pointmix.backends.remote import RemoteBackend
    from pointmix_runtime.system.atomic_write import check_writable

    from ..batch_labels import find_object_step, find_semantic_name, has_scene_step, uses_classes
    from ..launch import launch_server
    from ..loadtest.driver import WRONG_REPLY_STATUS, LoadConfig, LoadLevel
    from ..loadtest.sweep import run_load_sweep
    from ..loadtest.table import format_header, format_level_name, format_notes, format_row
    from ..loadtest.traffic import TrafficGenerator
    from ..recipes import parse_recipe

    if address is not None and serve:
        raise InvalidInput("--serve configures a new local server; omit ADDRESS or --serve")
    if data and points:
        raise InvalidInput("--points is for generated clouds, and --data is sent as is; omit one")
    if point_labels and not data:
        raise InvalidInput("--point-labels names a field of --data; pass both, or neither")
    if cold_share is not None and traffic != "mixed":
        raise InvalidInput(f"--cold-share needs --traffic mixed, got --traffic {traffic}")
    if rate and len(concurrency) > 1:
        raise InvalidInput(
            "with --rate, --concurrency must be one number, the maximum of calls in flight; "
            f"got {len(concurrency)} numbers"
        )
    validate_float("--seconds", seconds, 0.01, 3600)
    cold_fraction = _DEFAULT_COLD_FRACTIONS[traffic] if cold_share is None else cold_share
    validate_float("--cold-share", cold_fraction, 0, 1)
    validate_float("--timeout", connection_options["timeout"], 0.001, 86_400)
    if plot:
        check_writable(plot)

    if rate:
        max_concurrency = concurrency[0] if concurrency else _DEFAULT_FIXED_RATE_CONCURRENCY
        levels = [LoadLevel(seconds, max_concurrency, level_rate) for level_rate in rate]
    else:
        levels = [LoadLevel(seconds, count) for count in concurrency or _DEFAULT_CONCURRENCY_LEVELS]
    steps = parse_recipe(recipe)
    input_clouds: Sequence[Array] | Array
    labels_per_point: Sequence[Array] | Array | None = None
    if data:
        dataset = read_dataset(data)
        input_clouds = dataset.clouds
        labels = dataset.labels if uses_classes(dataset, steps) else None
        semantic_name = find_semantic_name(dataset, [steps], point_labels)
        if semantic_name and (point_labels or labels is None or has_scene_step(steps)):
            labels_per_point = dataset.point_labels[semantic_name]
        normals = dataset.normal_channel_indices or ()
    else:
        point_count = points or _DEFAULT_POINT_COUNT
        input_clouds, labels = _generate_clouds(max(clouds, batch_size), point_count)
        normals = ()
        if has_scene_step(steps):
            cloud_labels = np.arange(point_count, dtype=np.int32) % _GENERATED_POINT_LABEL_COUNT
            labels_per_point = [cloud_labels] * len(input_clouds)
            labels = labels if find_object_step(steps) else None
    generator = TrafficGenerator.from_clouds(
        input_clouds,
        labels,
        recipe=steps,
        batch_size=batch_size,
        pool_size=clouds,
        cold_fraction=cold_fraction,
        normals=normals,
        point_labels=labels_per_point,
    )

    call_type = "stream" if stream else "unary"
    summaries = []
    with ExitStack() as stack:
        if address is None:
            address = stack.enter_context(launch_server(*serve)).address
        connection = Connection(address, **connection_options)
        server = stack.enter_context(closing(RemoteBackend(connection))).describe()
        title = (
            f"{recipe}: {traffic}, {call_type}, batches of {batch_size}; {address}, {server.engine}"
        )
        click.echo(f"{title}\n{format_header(is_fixed_rate=bool(rate))}", err=as_json)
        for summary in run_load_sweep(LoadConfig(connection, generator, stream), levels, processes):
            summaries.append(summary)
            click.echo(format_row(summary), err=as_json)
    for summary in summaries:
        for note in format_notes(summary):
            click.echo(f"at {format_level_name(summary)}: {note}", err=as_json)
    if as_json:
        pool_bytes = sum(len(request.payload) for request in generator.pool)
        report = {
            "address": address,
            "server": {name: getattr(server, name) for name in ("version", "bundle", "engine")},
            "recipe": recipe,
            "call": call_type,
            "traffic": traffic,
            "cold_share": cold_fraction,
            "batch_size": batch_size,
            "request_bytes": pool_bytes // len(generator.pool),
            "processes": processes,
            "levels": [asdict(summary) for summary in summaries],
        }
        click.echo(json.dumps(report, indent=2))
    if plot:
        from ..loadtest.plot import plot_summaries

        plot_summaries(plot, title, summaries)
    if any(WRONG_REPLY_STATUS in summary.errors for summary in summaries):
        raise MixError(f"some responses were invalid; see the {WRONG_REPLY_STATUS} lines above")
    if not all(summary.calls for summary in summaries):
        raise MixError("a level had no successful call; see the error statuses above")


def _generate_clouds(cloud_count: int, point_count: int) -> tuple[Array, Array]:
    """Check the size limits, then return (B, N, 3) generated shapes and their (B,) labels."""
    from pointmix_runtime.shapes import generate_shapes

    from ..loadtest.traffic import check_pool_size

    check_limit("--points", point_count, limits.MAX_POINTS_PER_CLOUD, "send smaller clouds")
    check_pool_size(cloud_count * point_count)
    return generate_shapes(cloud_count, point_count)
