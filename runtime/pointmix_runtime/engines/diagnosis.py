"""The checks of `pointmix doctor`: which engines work on this machine, found by running them."""

from dataclasses import dataclass

from pointmix_proto.errors import EngineError

from ..bundle import Bundle
from ..network_spec import ROLES
from . import devices, packages
from .registry import AUTO, load_providers
from .selection import EngineCandidate, list_candidates, run_smoke_test


@dataclass(frozen=True)
class EngineStatus:
    """The result for one engine on one device. Field names are keys of `doctor --json`."""

    engine: str
    usable: bool
    problems: list[str]  # each has a cause and its remedy


def diagnose_engines(bundle: Bundle, device: str = AUTO) -> list[EngineStatus]:
    """Return the status of each candidate, in the order in which `auto` tries them."""
    statuses = []
    for candidate in list_candidates(device=device):
        problems = _find_problems(candidate, bundle)
        statuses.append(EngineStatus(str(candidate), not problems, problems))
    return statuses


def get_installed_versions() -> dict[str, str]:
    """Return the version of each installed distribution that an engine may use."""
    names = [name for provider in load_providers().values() for name in provider.distributions]
    return {name: version for name in names if (version := packages.get_version(name))}


def find_package_conflict() -> str | None:
    """Return the first conflict between installed packages that any engine reports."""
    conflicts = (provider.find_package_conflict() for provider in load_providers().values())
    return next(filter(None, conflicts), None)


def _find_problems(candidate: EngineCandidate, bundle: Bundle) -> list[str]:
    installation_problem = candidate.provider.find_installation_problem(candidate.device)
    problems = [installation_problem] if installation_problem else []
    try:
        if candidate.device != devices.CPU:  # reported even if a package is missing too
            devices.check_gpu(candidate.device)
        if not installation_problem:
            for role in ROLES:
                run_smoke_test(candidate.open(bundle, role), bundle.get_network(role))
    except EngineError as error:
        problems.append(str(error))
    return problems
