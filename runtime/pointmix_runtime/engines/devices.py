"""Device names, and queries to the NVIDIA driver that import no framework."""

import ctypes
import re
import sys
from dataclasses import dataclass

from pointmix_proto.errors import EngineError, InvalidInput

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CUDA_ERROR_NOT_INITIALIZED, _CUDA_ERROR_NO_DEVICE = 3, 100


@dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "cuda"
    index: int = 0

    @classmethod
    def parse(cls, text: str) -> "Device":
        """Return the device for "cpu", "cuda" or "cuda:N", or raise `InvalidInput`."""
        if text == "cpu":
            return CPU
        if match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", text):
            return cls("cuda", int(match[1] or 0))
        raise InvalidInput(f"device must be auto, cpu, cuda or cuda:N, got {text!r}")

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"cuda:{self.index}"


CPU, CUDA = Device("cpu"), Device("cuda")


def load_driver() -> ctypes.CDLL:
    """Return the NVIDIA driver's library. Loading it does not initialize CUDA."""
    try:
        return ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError as error:
        raise EngineError(
            f"no NVIDIA driver ({_DRIVER_LIBRARY} does not load); install one and check it with "
            "`nvidia-smi`, or start the container with `--gpus all`"
        ) from error


def has_driver() -> bool:
    try:
        load_driver()
    except EngineError:
        return False
    return True


def check_gpu(device: Device) -> None:
    """Initialize CUDA, and raise `EngineError` unless `device` exists."""
    driver, gpu_count = load_driver(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(gpu_count))
    if status == _CUDA_ERROR_NOT_INITIALIZED:
        raise EngineError(
            "CUDA cannot initialize in a process that was forked after CUDA was used; "
            "use `mixer.wrap(loader)`, device='cpu', or multiprocessing_context='spawn'"
        )
    if status not in (0, _CUDA_ERROR_NO_DEVICE):
        raise EngineError(f"the NVIDIA driver failed with status {status}; see `nvidia-smi`")
    if device.index >= gpu_count.value:
        raise EngineError(
            f"there is no {device}: the driver reports {gpu_count.value} GPUs; "
            "see `nvidia-smi -L` and CUDA_VISIBLE_DEVICES"
        )
