"""The top-level click group, with one subcommand for each command module of this package."""

import importlib
import pkgutil

import click

from pointmix_proto import __version__

from .. import commands

_NON_COMMAND_MODULES = {"group", "options"}


def _import_commands() -> list[click.Command]:
    """Return the command of each module, which has the same name as the module."""
    return [
        getattr(importlib.import_module(f".{module.name}", __package__), module.name)
        for module in pkgutil.iter_modules(commands.__path__)
        if module.name not in _NON_COMMAND_MODULES
    ]


@click.group(
    commands=_import_commands(),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="pointmix")
def pointmix() -> None:
    """Point-cloud mixing as a service."""
