"""The `pointmix demo` command."""

import time
from pathlib import Path

import click

from . import options

_BATCH_SIZE = 32
_TIMED_BATCH_COUNT = 8


@click.command()
@options.bundle
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="pointmix-demo.png",
    help="The preview file to write: a .png image or an interactive .html page.",
)
def demo(bundle: Path | None, out: Path) -> None:
    """Start a server, mix generated shapes on it, print the throughput and write a preview."""
    from pointmix import Mixer, MixSwap, PatchMix
    from pointmix_runtime.shapes import CLASS_NAMES, generate_shapes

    from ..launch import launch_server
    from ..preview import build_sheet, validate_preview_path, write_sheet

    validate_preview_path(out)
    class_count = len(CLASS_NAMES)
    timed_cloud_count = _BATCH_SIZE * _TIMED_BATCH_COUNT
    points, labels = generate_shapes(_BATCH_SIZE + timed_cloud_count)
    server_arguments = ["--bundle", str(bundle)] if bundle else []
    with launch_server(*server_arguments) as server:
        click.echo(f"server listening on {server.address}")
        patch_mix = Mixer(PatchMix(prob=1), num_classes=class_count, address=server.address)
        mix_swap = Mixer(MixSwap(prob=1), num_classes=class_count, address=server.address)
        with patch_mix, mix_swap:
            patch_mix(points[:_BATCH_SIZE], labels[:_BATCH_SIZE])  # an untimed warm-up batch
            for cache_state in ("cold", "warm"):
                start_time = time.perf_counter()
                for start in range(_BATCH_SIZE, len(points), _BATCH_SIZE):
                    batch = slice(start, start + _BATCH_SIZE)
                    patch_mix(points[batch], labels[batch])
                throughput = timed_cloud_count / (time.perf_counter() - start_time)
                click.echo(f"PatchMix over gRPC, {cache_state} cache: {throughput:,.0f} clouds/s")

            # Three clouds from each of three classes. The labels repeat every `class_count` clouds.
            preview_indices = [label + class_count * i for label in range(3) for i in range(3)]
            points, labels = points[preview_indices], labels[preview_indices]
            results = {
                "PatchMix": patch_mix(points, labels, key=1),
                "MixSwap": mix_swap(points, labels, key=1),
            }
            captions = [[CLASS_NAMES[label]] for label in labels]
            sheet = build_sheet(points, captions, CLASS_NAMES, patch_mix.analyze(points), results)
    write_sheet([out], sheet)
    click.echo(f"wrote {out}")
