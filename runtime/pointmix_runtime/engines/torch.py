"""The provider of the PyTorch engine, which is in `pointmix_export` with the torch networks."""

from pkgutil import resolve_name

from ..bundle import Bundle
from ..network_spec import Role
from . import packages
from .base import Engine, EngineOptions, EngineProvider
from .devices import CPU, Device


class TorchProvider(EngineProvider):
    precisions = ("fp32", "fp16")
    priority = 10
    required_modules = ("torch", "safetensors")
    distributions = ("torch",)
    install_command = "pip install 'pointmix[export]'"

    def open(self, bundle: Bundle, role: Role, device: Device, options: EngineOptions) -> Engine:
        engine_class = resolve_name("pointmix_export.torch_engine:TorchEngine")
        engine: Engine = engine_class(bundle, role, device, options)
        return engine

    def find_installation_problem(self, device: Device) -> str | None:
        if problem := super().find_installation_problem(device):
            return problem
        if device != CPU and (version := packages.get_version("torch") or "").endswith("+cpu"):
            remedy = "pip uninstall -y torch && pip install torch"
            return f"torch {version} is a build without CUDA; {remedy}"
        return None


PROVIDER = TorchProvider()
