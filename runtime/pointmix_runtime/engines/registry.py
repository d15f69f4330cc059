"""The registry of engines, which selection, `pointmix doctor` and `--engine` all read.

Another distribution adds an engine with an entry point in the group `pointmix.engines`. Its name is
the engine's name, and its object is an `EngineProvider`.
"""

import logging
import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata

from pointmix_proto.errors import EngineError

from .. import engines
from ..bundle import Bundle
from ..network_spec import Role
from .base import Engine, EngineOptions, EngineProvider
from .devices import Device

AUTO = "auto"
ENTRY_POINT_GROUP = "pointmix.engines"


@cache
def load_providers() -> dict[str, EngineProvider]:
    """Return the provider of each engine by name: the built-in ones, then the entry points."""
    providers: dict[str, EngineProvider] = {}
    # Built-in engines are found as modules, since an uninstalled checkout has no entry points.
    for module_info in pkgutil.iter_modules(engines.__path__):
        module = import_module(f"{engines.__name__}.{module_info.name}")
        if provider := getattr(module, "PROVIDER", None):
            providers[module_info.name] = provider
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        if entry_point.name in (AUTO, *providers):
            logging.getLogger("pointmix").warning(
                "ignoring the entry point %s: the engine name %r is already in use",
                entry_point.value,
                entry_point.name,
            )
        else:
            providers[entry_point.name] = _load_entry_point(entry_point)
    return providers


def get_engine_choices() -> list[str]:
    """Return the valid values of the setting `engine`."""
    return [AUTO, *load_providers()]


def _load_entry_point(entry_point: metadata.EntryPoint) -> EngineProvider:
    try:
        provider = entry_point.load()
    except Exception as error:  # a broken plugin must not disable the other engines
        return _BrokenProvider(f"the entry point {entry_point.value} failed to load: {error!r}")
    if not isinstance(provider, EngineProvider):
        return _BrokenProvider(
            f"the entry point {entry_point.value} must be an instance of EngineProvider, "
            f"got {provider!r}"
        )
    return provider


@dataclass
class _BrokenProvider(EngineProvider):
    """Reports why an entry point is unusable, when it is selected or diagnosed."""

    problem: str

    def find_installation_problem(self, device: Device) -> str:
        return f"{self.problem}; {self.install_command}"

    def open(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> Engine:
        raise EngineError(self.problem)
