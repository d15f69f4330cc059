"""Loading networks for export from checkpoints, with the user's settings applied."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pointmix_proto.errors import BundleError, InvalidInput
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.network_spec import Role

from ..networks.registry import NETWORK_CLASSES
from ..trained_network import METADATA_KEY, TrainedNetwork
from .files import read_checkpoint
from .published import convert_published_state


def load_networks(
    paths: Mapping[Role, Path | None], settings: Mapping[str, Any], report: Callable[[str], None]
) -> list[TrainedNetwork]:
    """Load the network of each role that has a path, and apply `settings` to it.

    Args:
        paths: A checkpoint file, a bundle directory or None, by role.
        settings: Values that the weights do not determine, by the names in a network's
            `input_settings` and `size_settings`.
        report: Called once for each network, with its origin and the values of those settings.

    Raises:
        InvalidInput: A setting is invalid, or applies to none of the networks.
        BundleError: A checkpoint cannot be loaded in its role.
    """
    checkpoint_paths = {role: path for role, path in paths.items() if path}
    valid_names = {name for role in checkpoint_paths for name in _get_setting_names(role)}
    if unused_names := sorted(settings.keys() - valid_names):
        raise InvalidInput(
            f"{_format_flag(unused_names[0])} applies to none of the checkpoints given; "
            "remove it, or pass the checkpoint that it belongs to"
        )
    networks = []
    for role, path in checkpoint_paths.items():
        trained = _apply_settings(load_network(path, role), settings)
        values = trained.input_config.model_dump() | asdict(trained.network.sizes)
        flags = [f"{_format_flag(name)} {values[name]}" for name in _get_setting_names(role)]
        report(f"{role}: {trained.origin}, loaded with {' '.join(flags)}")
        networks.append(trained)
    return networks


def load_network(path: Path, role: Role) -> TrainedNetwork:
    """Load a bundle's weights, or a published checkpoint with the published settings.

    Raises:
        BundleError: `path` is unreadable, or does not contain a valid network of `role`.
    """
    weights_path = Bundle.open(path).get_weights_path(role) if path.is_dir() else path
    state, metadata = read_checkpoint(weights_path)
    try:
        for key, tensor in state.items():
            if not tensor.isfinite().all():
                raise BundleError(f"its key {key!r} contains NaN or infinity")
        if METADATA_KEY in metadata:
            trained = TrainedNetwork.from_saved_weights(state, metadata[METADATA_KEY])
        else:
            network, family = convert_published_state(state)
            origin = f"{family} checkpoint {path.name}"
            trained = TrainedNetwork(network, network.get_default_input_config(), origin)
        if trained.role != role:
            raise BundleError(f"it is a {trained.role}; pass it as --{trained.role}")
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise BundleError(f"{path} cannot be the {role}: {error}") from error
    return trained


def _apply_settings(trained: TrainedNetwork, settings: Mapping[str, Any]) -> TrainedNetwork:
    """Return a copy of `trained` with those of `settings` that belong to its network."""
    network_class = type(trained.network)
    input_overrides = {
        name: settings[name] for name in network_class.input_settings if name in settings
    }
    size_overrides = {
        name: settings[name] for name in network_class.size_settings if name in settings
    }
    input_fields = trained.input_config.model_dump() | input_overrides
    input_config = network_class.spec.config_class.from_settings(**input_fields)
    sizes = replace(trained.network.sizes, **size_overrides)
    network_class.validate_size_settings(sizes)
    network = network_class(sizes)
    network.load_state_dict(trained.network.state_dict())
    return replace(trained, network=network.eval(), input_config=input_config)


def _get_setting_names(role: Role) -> tuple[str, ...]:
    network_class = NETWORK_CLASSES[role]
    return network_class.input_settings + network_class.size_settings


def _format_flag(setting_name: str) -> str:
    return f"--{setting_name.replace('_', '-')}"
