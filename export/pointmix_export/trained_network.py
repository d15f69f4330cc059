"""A network with its weights and the metadata that a bundle stores about it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from pointmix_runtime.network_spec import InputConfig, Role

from .networks.base import Network
from .networks.registry import NETWORK_CLASSES

METADATA_KEY = "pointmix"  # in the header of a safetensors file


@dataclass(frozen=True)
class TrainedNetwork:
    """A network that is ready for export.

    Attributes:
        network: The module, with its weights.
        input_config: How clouds are sampled and normalized for it.
        origin: Where the weights came from, such as "pointmix fit".
        accuracy: Its validation accuracy, from 0 to 1, if `pointmix fit` measured one.
    """

    network: Network
    input_config: InputConfig
    origin: str
    accuracy: float | None = None

    @property
    def role(self) -> Role:
        return self.network.spec.role

    def get_metadata(self) -> dict[str, Any]:
        """Return the fields of a `NetworkManifest` that do not depend on the exported files."""
        return {
            "architecture": asdict(self.network.sizes),
            "view": self.input_config.model_dump(),
            "origin": self.origin,
            "accuracy": self.accuracy,
        }

    def save_weights(self, path: Path) -> None:
        """Write the weights as safetensors, with the role and the metadata in the header."""
        state = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        metadata_json = json.dumps({"role": self.role} | self.get_metadata())
        path.write_bytes(safetensors.torch.save(state, {METADATA_KEY: metadata_json}))

    @classmethod
    def from_saved_weights(cls, state: dict[str, Tensor], metadata_json: str) -> Self:
        """Rebuild a network from the tensors and the metadata that `save_weights` wrote."""
        metadata = json.loads(metadata_json)
        network_class = NETWORK_CLASSES[metadata["role"]]
        sizes = TypeAdapter(network_class.sizes_class).validate_python(metadata["architecture"])
        with torch.device("meta"):  # random initialization would advance a trainer's generator
            network = network_class(sizes)
        input_config = network.spec.config_class.from_settings(**metadata["view"])
        network.load_state_dict(state, assign=True)
        return cls(network.eval(), input_config, metadata["origin"], metadata["accuracy"])
