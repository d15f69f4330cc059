"""`pointmix doctor`: which engines can run on this machine."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from pointmix_proto.errors import require_extra

from . import options


@click.command()
@options.bundle
@click.option("--device", default="auto", help="Test only this device: cpu, cuda or cuda:N.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def doctor(bundle: Path | None, device: str, as_json: bool) -> None:
    """Run each engine, and report the cause and the remedy if one fails.

    The exit status is 1 if no engine can run, or if installed packages conflict, as onnxruntime
    and onnxruntime-gpu do.
    """
    with require_extra("cpu,server", "pointmix doctor"):
        from pointmix_runtime.bundle import Bundle
        from pointmix_runtime.engines import diagnosis

    statuses = diagnosis.diagnose_engines(Bundle.open(bundle), device)
    versions = diagnosis.get_installed_versions()
    conflict = diagnosis.find_package_conflict()
    default_engine = next((status.engine for status in statuses if status.usable), None)
    if as_json:
        report = {
            "packages": versions,
            "clash": conflict,
            "default": default_engine,
            "engines": list(map(asdict, statuses)),
        }
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("installed: " + ", ".join(map(" ".join, versions.items())))
        if conflict:
            click.echo(f"conflict: {conflict}")
        for status in statuses:
            click.echo(f"{status.engine}: {'usable' if status.usable else 'not usable'}")
            for problem in status.problems:
                click.echo(f"    {problem}")
        click.echo(f"default: {default_engine or 'none'}")
    if conflict or not default_engine:
        sys.exit(1)
