"""The `pointmix serve` command."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.limits import DEFAULT_CACHE_MB
from pointmix_proto.wire.metadata import TOKEN_VARIABLE

from ..reader_options import DatasetReader, add_reader_options
from . import options

_PORT = click.IntRange(0, 65_535)
_POSITIVE_INT = click.IntRange(1)


@click.command(context_settings={"auto_envvar_prefix": "POINTMIX"})
@options.bundle
@click.option(
    "--listen",
    default="127.0.0.1:50051",
    metavar="HOST:PORT",
    help="The address to listen on. Port 0 selects a free port.",
)
@click.option(
    "--cache-mb",
    type=click.IntRange(0),
    default=DEFAULT_CACHE_MB,
    help="The capacity of the analysis cache, in MiB per worker.",
)
@options.engine
@options.device
@click.option(
    "--workers",
    type=_POSITIVE_INT,
    default=1,
    help="The number of server processes, each with a separate cache and separate limits. "
    "More than one needs Linux.",
)
@click.option(
    "--warm",
    type=options.EXISTING_PATH,
    metavar="DATA",
    help="A dataset to analyze and cache before the server reports ready.",
)
@add_reader_options
@click.option("--metrics-port", type=_PORT, help="Serve Prometheus metrics on this port.")
@click.option(
    "--health-port", type=_PORT, help="Also serve gRPC health checks on this port, without TLS."
)
@click.option(
    "--tls-cert", type=options.EXISTING_FILE, help="The server's certificate chain, as PEM."
)
@click.option(
    "--tls-key", type=options.EXISTING_FILE, help="The private key of --tls-cert, as PEM."
)
@click.option(
    "--tls-client-ca",
    type=options.EXISTING_FILE,
    help="Require client certificates signed by the certificate authority in this PEM file.",
)
@click.option(
    "--token-file",
    type=options.EXISTING_FILE,
    help=f"Require the bearer token in this file.  [default: ${TOKEN_VARIABLE}]",
)
@click.option(
    "--insecure",
    is_flag=True,
    help="Allow a non-loopback --listen address without TLS and client authentication.",
)
@click.option(
    "--max-requests",
    type=_POSITIVE_INT,
    default=256,
    help="The maximum number of requests in flight per worker. Further requests are rejected.",
)
@click.option(
    "--max-mb",
    type=_POSITIVE_INT,
    default=512,
    help="The maximum total size of the requests and responses in flight, in MiB per worker.",
)
@click.option(
    "--drain-seconds",
    default=10.0,
    help="The time that running calls get to finish after SIGTERM or SIGINT, in seconds, "
    "from 0 to 86,400.",
)
@click.option(
    "--connection-seconds",
    default=60.0,
    help="The maximum age of a connection, in seconds, from 0.1 to 86,400. Clients then "
    "reconnect, and so discover new replicas.",
)
@click.option(
    "--transfer-seconds",
    default=3600.0,
    help="The time that a client gets to send a unary request or to read a response, in seconds, "
    "from 1 to 86,400. The server then closes its connection.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="The log format: text with name=value fields, or one JSON object per line.",
)
def serve(
    bundle: Path | None,
    listen: str,
    warm: Path | None,
    read_dataset: DatasetReader,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    token_file: Path | None,
    insecure: bool,
    **settings: Any,
) -> None:
    """Serve mixing over gRPC.

    Prints `listening on HOST:PORT` on standard output when ready. Logs go to standard error.

    Every flag has an environment variable: --cache-mb is POINTMIX_CACHE_MB.
    """
    if sys.platform == "win32":
        raise InvalidInput("serving needs Linux or macOS; use WSL, or mix in process")
    import uvloop

    from pointmix_runtime.bundle import Bundle
    from pointmix_server import logs, server, workers
    from pointmix_server.config import ServerConfig, parse_listen_address
    from pointmix_server.security import SecurityConfig

    host, port = parse_listen_address(listen)
    token = token_file.read_text("latin-1") if token_file else os.environ.get(TOKEN_VARIABLE)
    config = ServerConfig(
        host=host,
        port=port,
        security=SecurityConfig(tls_cert, tls_key, tls_client_ca, token, insecure),
        bundle=Bundle.open(bundle).take_snapshot(),
        warm=partial(_read_clouds, read_dataset, warm) if warm else None,
        **settings,
    )
    logs.configure_logging(config.log_format)
    run_server = workers.supervise_workers if config.workers > 1 else server.serve
    uvloop.run(run_server(config, lambda address: click.echo(f"listening on {address}")))


def _read_clouds(read_dataset: DatasetReader, path: Path) -> Sequence[Array]:
    return read_dataset(path).clouds
