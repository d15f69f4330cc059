"""The TensorRT engine, its plan builder and its plan cache."""

from ...bundle import Bundle
from ...network_spec import Role
from ..base import Engine, EngineOptions, EngineProvider
from ..devices import Device


class TensorRtProvider(EngineProvider):
    device_kinds = ("cuda",)
    priority = 30
    required_modules = distributions = ("tensorrt", "pycuda")
    install_command = "pip install 'pointmix[tensorrt]'"

    def open(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> Engine:
        from .engine import TensorRtEngine

        return TensorRtEngine(bundle, role, device, options)


PROVIDER = TensorRtProvider()
