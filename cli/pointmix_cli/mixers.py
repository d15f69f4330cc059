"""The command-line options that configure a `Mixer`, in process or on a server."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from .commands import options

if TYPE_CHECKING:
    from pointmix import Mixer
    from pointmix_proto.recipe import Recipe
    from pointmix_runtime.datasets import Dataset

MixerFactory = Callable[..., "Mixer"]  # takes a recipe, a dataset and further `Mixer` options

_BACKEND_OPTION_NAMES = ("address", "token", "tls", "bundle", "engine", "device")


class _DuplicateMessageFilter(logging.Filter):
    """Drops repeated messages: every mixer of a command logs the same bundle and engine."""

    def __init__(self) -> None:
        self._seen_messages: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in self._seen_messages
        self._seen_messages.add(message)
        return is_new


def add_mixer_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of a `Mixer` to `command`, which receives `make_mixer`, `seed` and `up`."""

    @options.seed
    @options.up
    @options.bundle
    @options.engine
    @options.device
    @click.option(
        "--address",
        metavar="HOST:PORT",
        help="The address of the server to mix on.  [default: mix in process]",
    )
    @options.add_credential_options
    @functools.wraps(command)
    def run_with_mixer(**arguments: Any) -> None:
        from pointmix import Mixer

        from .batch_labels import uses_classes

        mixer_options = {name: arguments.pop(name) for name in _BACKEND_OPTION_NAMES}
        mixer_options |= {"seed": arguments["seed"], "up": arguments["up"]}

        def make_mixer(recipe: "Recipe", dataset: "Dataset", **extra_options: Any) -> Mixer:
            return Mixer(
                recipe,
                num_classes=len(dataset.class_names) if uses_classes(dataset, recipe) else None,
                normals=dataset.normal_channel_indices or (),
                **mixer_options,
                **extra_options,
            )

        with ExitStack() as stack:
            for handler in logging.getLogger().handlers:
                duplicate_filter = _DuplicateMessageFilter()
                handler.addFilter(duplicate_filter)
                stack.callback(handler.removeFilter, duplicate_filter)
            command(make_mixer=make_mixer, **arguments)

    return run_with_mixer
