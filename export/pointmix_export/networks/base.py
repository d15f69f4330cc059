"""The interface through which loading, export and the torch engine use a network."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from pointmix_proto.validation import validate_choice
from pointmix_runtime.network_spec import InputConfig, NetworkSpec

type TorchTensors = dict[str, Tensor]  # by name, with the batch axis first

_MAX_HEAD_COUNT = 64


class Network(nn.Module, ABC):
    """A network of a bundle. Its constructor takes one instance of `sizes_class`.

    Attributes:
        spec: Its role, and its named inputs and outputs.
        sizes_class: The dataclass of its architecture.
        input_settings: The fields of the input config that a checkpoint's weights do not
            determine. Each is a flag of `pointmix export`.
        size_settings: The fields of `sizes_class` that the weights do not determine, likewise.
        fp32_parameter_prefixes: The name prefixes of parameters that stay float32 in half
            precision.
        sizes: Its architecture.
    """

    spec: ClassVar[NetworkSpec]
    sizes_class: ClassVar[type[Any]]
    input_settings: ClassVar[tuple[str, ...]]
    size_settings: ClassVar[tuple[str, ...]]
    fp32_parameter_prefixes: ClassVar[tuple[str, ...]] = ()

    sizes: Any

    @abstractmethod
    def compute_outputs(self, *args: Any, **kwargs: Any) -> TorchTensors:
        """Return all outputs of `spec`. A subclass has one parameter for each input of `spec`."""

    @staticmethod
    @abstractmethod
    def validate_size_settings(sizes: Any) -> None:
        """Raise `InvalidInput` if a field in `size_settings` does not fit the rest of `sizes`."""

    def get_default_input_config(self) -> InputConfig:
        """Return the published input settings for this architecture."""
        return self.spec.config_class()


def validate_head_count(flag: str, head_count: int, width: int) -> None:
    """Raise `InvalidInput` unless `head_count` attention heads split `width` evenly."""
    divisors = [count for count in range(1, _MAX_HEAD_COUNT + 1) if width % count == 0]
    validate_choice(flag, head_count, divisors)
