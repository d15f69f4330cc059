"""A network in evaluation mode, in full or half precision."""

from torch import Tensor, nn

from .networks.base import Network, TorchTensors


class InferenceModule(nn.Module):
    """Maps a network's float32 inputs, as keyword arguments, to its named float32 outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.eval()

    def forward(self, **inputs: Tensor) -> TorchTensors:
        outputs = self.network.compute_outputs(**inputs)
        return {name: outputs[name].float() for name in self.network.spec.outputs}

    def convert_to_half(self) -> None:
        """Convert the parameters, and so the activations, to float16 in place.

        Batch norm and the network's `fp32_parameter_prefixes` stay float32.
        """
        for module_name, module in self.network.named_modules():
            if isinstance(module, nn.BatchNorm1d):
                continue
            for name, parameter in module.named_parameters(module_name, recurse=False):
                if not name.startswith(self.network.fp32_parameter_prefixes):
                    parameter.data = parameter.data.half()
