"""Options that several commands share."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from pointmix_proto.errors import require_extra

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
ANY_PATH = click.Path(path_type=Path)


class _EngineChoice(click.Choice[str]):
    """The registered engines. The registry is loaded on first use, which keeps start-up fast."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        with require_extra("cpu,server", "--engine"):
            from pointmix_runtime.engines.registry import get_engine_choices
        return get_engine_choices()


bundle = click.option(
    "--bundle", type=EXISTING_PATH, help="The bundle directory.  [default: the starter bundle]"
)
bundle_output = click.option(
    "--out", type=ANY_PATH, required=True, help="The output directory for the bundle."
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the output of an earlier run at --out."
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="The seed of all random draws."
)
engine = click.option(
    "--engine",
    type=_EngineChoice(),
    default="auto",
    help="The engine that runs the networks; auto selects the first that works.",
)
device = click.option(
    "--device",
    default="auto",
    help="The device that runs the networks: auto, cpu, cuda, cuda:N, or several "
    "separated by commas.",
)
up = click.option(
    "--up", type=click.Choice(["x", "y", "z"]), default="z", help="The vertical axis of the data."
)
point_labels = click.option(
    "--point-labels",
    metavar="NAME",
    help="The point label that holds the semantic or part labels, if the data has several.  "
    "[default: found by its name]",
)


def add_credential_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a client's token and TLS options, and pass the command `token` and `tls`."""

    @click.option(
        "--token-file",
        type=EXISTING_FILE,
        help="A file with the server's bearer token; or set POINTMIX_TOKEN.",
    )
    @click.option("--tls", is_flag=True, help="Connect with TLS. Each --tls-* option implies it.")
    @click.option(
        "--tls-ca",
        type=EXISTING_FILE,
        help="The PEM certificate of the CA that signed the server's certificate.  "
        "[default: gRPC's root certificates]",
    )
    @click.option(
        "--tls-cert", type=EXISTING_FILE, help="This client's PEM certificate, for mutual TLS."
    )
    @click.option("--tls-key", type=EXISTING_FILE, help="The PEM private key of --tls-cert.")
    @functools.wraps(command)
    def pass_credentials(token_file: Path | None, tls: bool, **parameters: Any) -> None:
        from pointmix import Tls

        tls_paths = [parameters.pop(name) for name in ("tls_ca", "tls_cert", "tls_key")]
        token = token_file.read_text("latin-1") if token_file else None
        command(token=token, tls=Tls(*tls_paths) if tls or any(tls_paths) else None, **parameters)

    return pass_credentials
