"""The definition of each network: its input settings, and its named inputs and outputs.

Export, parity checks and engines read these definitions, so none of them names a network.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

Role = Literal["teacher", "divider"]

type Tensors = Mapping[str, Array]  # by name; each is float32, with the batch axis first
type Shapes = dict[str, tuple[int, ...]]  # by tensor name, without the batch axis


class StrictModel(BaseModel):
    """An immutable model that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def format_validation_error(error: ValidationError) -> str:
    """Return the first failure in `error` as one line: the field's path, then the message."""
    failure = error.errors()[0]
    return f"{'.'.join(map(str, failure['loc']))}: {failure['msg']}".removeprefix(": ")


class InputConfig(StrictModel):
    """How a cloud is sampled and normalized for a network. Field names are keys of the manifest."""

    points: int = Field(default=1024, ge=64, le=65_535)
    normalization: Literal["unit_sphere", "none"] = "unit_sphere"

    @classmethod
    def from_settings(cls, **settings: Any) -> Self:
        """Return the config for a user's `settings`, or raise `InvalidInput`."""
        try:
            return cls(**settings)
        except ValidationError as error:
            raise InvalidInput(format_validation_error(error)) from error

    @property
    def activation_scale(self) -> float:
        """The memory of one cloud's activations, relative to that at the default settings."""
        return self.points / 1024


class TeacherInputConfig(InputConfig):
    """The teacher reads G = `groups` patches of K = `group_size` points."""

    groups: int = Field(default=64, ge=2, le=2048)
    group_size: int = Field(default=32, ge=1)

    @model_validator(mode="after")
    def _check_patch_sizes(self) -> Self:
        if max(self.groups, self.group_size) > self.points:
            raise ValueError(f"groups and group_size must not exceed points ({self.points})")
        return self

    @property
    def activation_scale(self) -> float:
        return self.groups * self.group_size / 2048


class DividerInputConfig(InputConfig):
    """The divider assigns each point to one of R = `divisions` divisions."""

    divisions: int = Field(default=3, ge=2, le=8)

    @property
    def activation_scale(self) -> float:
        return (self.points / 1024) ** 2  # attention is quadratic in the point count


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """The signature of a network.

    Attributes:
        role: The network's name in a bundle.
        config_class: The type of its input settings.
        inputs: The axes of each input after the batch axis, in the graph's order. An axis is a
            fixed size, or the name of a field of `config_class`, which is also its name in ONNX.
        outputs: The axes of each output, likewise.
    """

    role: Role
    config_class: type[InputConfig]
    inputs: Mapping[str, tuple[str | int, ...]]
    outputs: Mapping[str, tuple[str | int, ...]]

    def get_input_shapes(self, config: InputConfig) -> Shapes:
        """Return the shape of each input for one cloud."""
        return {name: _resolve_axes(axes, config) for name, axes in self.inputs.items()}

    def get_output_shapes(self, config: InputConfig) -> Shapes:
        """Return the shape of each output for one cloud."""
        return {name: _resolve_axes(axes, config) for name, axes in self.outputs.items()}


def _resolve_axes(axes: tuple[str | int, ...], config: InputConfig) -> tuple[int, ...]:
    return tuple(getattr(config, axis) if isinstance(axis, str) else axis for axis in axes)


TEACHER_SPEC = NetworkSpec(
    role="teacher",
    config_class=TeacherInputConfig,
    inputs={"patches": ("groups", "group_size", 3), "centers": ("groups", 3)},
    outputs={"scores": ("groups",)},
)
DIVIDER_SPEC = NetworkSpec(
    role="divider",
    config_class=DividerInputConfig,
    inputs={"points": ("points", 3)},
    outputs={"log_map": ("divisions", "points")},
)

NETWORK_SPECS = {spec.role: spec for spec in (TEACHER_SPEC, DIVIDER_SPEC)}
ROLES = tuple(NETWORK_SPECS)
