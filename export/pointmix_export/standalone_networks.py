"""The networks with their geometry: from raw (B, N, 3) points to the results of `Mixer.analyze`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from pointmix_proto.limits import MAX_MAGNITUDE
from pointmix_runtime.network_spec import (
    DividerInputConfig,
    InputConfig,
    Role,
    TeacherInputConfig,
)

from .geometry.network_sample import NetworkSample, find_nearest_sampled, sample_network_input
from .geometry.patches import extract_patches
from .networks.base import TorchTensors

INPUT_NAME = "points"
POINT_AXIS = "point_count"  # N, which is dynamic


class TensorSpec(NamedTuple):
    """A tensor's NumPy type, and its axes after the batch axis."""

    dtype: str
    axes: tuple[str | int, ...]  # each is a size, `POINT_AXIS` or a field of the input config

    def get_shape(self, config: InputConfig, point_count: int) -> tuple[int, ...]:
        sizes = config.model_dump() | {POINT_AXIS: point_count}
        return tuple(sizes[axis] if isinstance(axis, str) else axis for axis in self.axes)


class StandaloneNetwork(nn.Module, ABC):
    """Maps raw float32 points to `outputs`, around a `network` from named to named tensors.

    A cloud that `Mixer.analyze` would reject, for its coordinates or for the network's non-finite
    output, gets -1 for every index and NaN for every score. The other clouds are unaffected.
    """

    inputs: ClassVar[Mapping[str, TensorSpec]] = {
        INPUT_NAME: TensorSpec("float32", (POINT_AXIS, 3))
    }
    outputs: ClassVar[Mapping[str, TensorSpec]]

    def __init__(self, network: Callable[..., TorchTensors], config: InputConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self.eval()

    def forward(self, points: Tensor) -> TorchTensors:
        is_valid = _is_in_range(points)
        points = torch.where(is_valid[:, None, None], points.transpose(1, 2), 0.0)
        outputs, network_output = self._analyze_sample(sample_network_input(points, self.config))
        is_valid = is_valid & _is_in_range(network_output)
        return {name: _mask_clouds(outputs[name], is_valid) for name in self.outputs}

    @abstractmethod
    def _analyze_sample(self, sample: NetworkSample) -> tuple[TorchTensors, Tensor]:
        """Return the `outputs`, and the network's own output."""


class StandaloneTeacher(StandaloneNetwork):
    outputs: ClassVar[Mapping[str, TensorSpec]] = {
        "centers": TensorSpec("int32", ("groups",)),
        "patches": TensorSpec("int32", ("groups", "group_size")),
        "scores": TensorSpec("float32", ("groups",)),
    }
    config: TeacherInputConfig

    def _analyze_sample(self, sample: NetworkSample) -> tuple[TorchTensors, Tensor]:
        patches = extract_patches(sample.points, self.config.groups, self.config.group_size)
        inputs = {"patches": patches.relative_positions, "centers": patches.center_positions}
        scores = self.network(**inputs)["scores"]
        member_indices = sample.indices.gather(1, patches.member_indices.flatten(1))
        outputs = {
            "centers": sample.indices.gather(1, patches.center_indices).int(),
            "patches": member_indices.view_as(patches.member_indices).int(),
            "scores": scores,
        }
        return outputs, scores


class StandaloneDivider(StandaloneNetwork):
    outputs: ClassVar[Mapping[str, TensorSpec]] = {"divisions": TensorSpec("int32", (POINT_AXIS,))}
    config: DividerInputConfig

    def _analyze_sample(self, sample: NetworkSample) -> tuple[TorchTensors, Tensor]:
        log_map = self.network(points=sample.points.transpose(1, 2))["log_map"]
        divisions = log_map.argmax(1).gather(1, find_nearest_sampled(sample))
        return {"divisions": divisions.int()}, log_map


STANDALONE_CLASSES: dict[Role, type[StandaloneNetwork]] = {
    "teacher": StandaloneTeacher,
    "divider": StandaloneDivider,
}


def _is_in_range(values: Tensor) -> Tensor:
    """Return the (B,) mask of the clouds without NaN and without a magnitude above the limit."""
    return (values.abs() <= MAX_MAGNITUDE).float().flatten(1).amin(1) > 0


def _mask_clouds(values: Tensor, is_valid: Tensor) -> Tensor:
    fill_value = torch.nan if values.is_floating_point() else -1
    return torch.where(is_valid.view(-1, *[1] * (values.ndim - 1)), values, fill_value)
