"""Selecting an engine. An explicit engine or device is never replaced; `auto` tries each one."""

import logging
from dataclasses import dataclass

import numpy as np

from pointmix_proto.errors import BundleError, EngineError, MixError
from pointmix_proto.validation import validate_choice

from ..bundle import Bundle, NetworkManifest
from ..network_spec import Role
from . import devices
from .base import DEFAULT_OPTIONS, Engine, EngineOptions, EngineProvider
from .devices import CPU, CUDA, Device
from .registry import AUTO, get_engine_choices, load_providers


@dataclass(frozen=True)
class EngineCandidate:
    """A registered engine on one device."""

    engine: str
    device: Device

    def __str__(self) -> str:
        return f"{self.engine} on {self.device}"

    @property
    def provider(self) -> EngineProvider:
        return load_providers()[self.engine]

    def check_available(self) -> None:
        """Raise `EngineError` if a package or the device is missing. It loads no network."""
        if problem := self.provider.find_installation_problem(self.device):
            raise EngineError(problem)
        if self.device != CPU:
            devices.check_gpu(self.device)

    def open(self, bundle: Bundle, role: Role, options: EngineOptions = DEFAULT_OPTIONS) -> Engine:
        """Return the engine, or raise `EngineError` with the cause and the remedy."""
        provider, network = self.provider, bundle.get_network(role)
        self.check_available()
        if network.precision not in provider.precisions:
            raise EngineError(
                f"{self.engine} does not support {network.precision}; use another engine, or "
                f"export with --precision {' or '.join(provider.precisions)}"
            )
        try:
            engine = provider.open(bundle, role, self.device, options)
            if self.device != CPU:  # only a run detects a missing library or kernel
                run_smoke_test(engine, network)
        except (EngineError, BundleError):
            raise
        except Exception as error:  # a broken installation can raise any exception
            cause = str(error) if isinstance(error, MixError) else repr(error)
            remedy = provider.find_package_conflict() or provider.get_install_command(self.device)
            raise EngineError(f"{cause}; {remedy}") from error
        return engine


def run_smoke_test(engine: Engine, network: NetworkManifest) -> None:
    """Run `engine` on one all-zero cloud."""
    shapes = network.input_shapes
    engine.run({name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()})


def list_candidates(engine: str = AUTO, device: str = AUTO) -> list[EngineCandidate]:
    """Return the candidates that `engine` and `device` allow: the GPU's first, by priority."""
    validate_choice("engine", engine, get_engine_choices())
    providers = load_providers()
    names = sorted(providers, key=lambda name: -providers[name].priority)
    candidates = [
        EngineCandidate(name, candidate_device)
        for candidate_device in ([CUDA, CPU] if device == AUTO else [Device.parse(device)])
        for name in names
        if engine in (AUTO, name) and candidate_device.kind in providers[name].device_kinds
    ]
    if not candidates:
        raise EngineError(
            f"{engine} does not run on {device}; use the device "
            f"{' or '.join(providers[engine].device_kinds)}, or another engine"
        )
    return candidates


def open_engine(
    bundle: Bundle,
    role: Role,
    engine: str = AUTO,
    device: str = AUTO,
    options: EngineOptions = DEFAULT_OPTIONS,
) -> Engine:
    """Open the first candidate that works, and log why the earlier ones were skipped."""
    candidates = list_candidates(engine, device)
    skip_reasons = []
    cpu_candidates = [candidate for candidate in candidates if candidate.device == CPU]
    if cpu_candidates and device == AUTO and not devices.has_driver():
        candidates = cpu_candidates
        skip_reasons.append("not on a GPU: there is no NVIDIA driver")
    for candidate in candidates:
        try:
            opened_engine = candidate.open(bundle, role, options)
        except EngineError as error:
            skip_reasons.append(f"not {candidate}: {error}")
            continue
        # A fallback from the GPU to the CPU must be visible at the default log level.
        is_fallback = candidate.device != candidates[0].device
        logging.getLogger("pointmix").log(
            logging.WARNING if is_fallback else logging.INFO,
            "the %s runs in %s with %s (%s)",
            role,
            bundle.get_network(role).precision,
            opened_engine.name,
            " | ".join(skip_reasons) or ("highest priority" if engine == AUTO else "as requested"),
        )
        return options.wrap_engine(opened_engine) if options.wrap_engine else opened_engine
    raise EngineError(f"no engine can run the {role}: {' | '.join(skip_reasons)}")
