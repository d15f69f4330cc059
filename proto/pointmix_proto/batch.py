"""Request and response types that hold NumPy arrays. Requests are validated on construction."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from . import limits
from .arrays import Array, compute_offsets, get_read_only_view
from .errors import InvalidInput
from .labels import POINT_LABEL_FIELDS, check_labels, check_point_labels
from .normals import find_normal_channels
from .recipe import Recipe, get_mixing_steps
from .steps import ObjectStep, PatchMix, PolarMix, SceneStep
from .validation import check_limit, format_value, validate_choice, validate_float, validate_int

_BATCH_SIZE_REMEDY = "send smaller batches"
_UINT64_MAX = 2**64 - 1


def check_batch_shape(
    cloud_count: int, max_cloud_size: int, point_count: int, channel_count: int, itemsize: int
) -> None:
    """Raise `InvalidInput` if a batch's shape is outside the limits.

    It needs only counts, so it can run before the points are copied or read. `point_count` is the
    total over all clouds, and `itemsize` is the size of one value in bytes.
    """
    if not limits.MIN_CHANNELS <= channel_count <= limits.MAX_CHANNELS:
        raise InvalidInput(
            f"points must have {limits.MIN_CHANNELS} to {limits.MAX_CHANNELS} channels, x, y and z "
            f"first, got {channel_count}; the expected shape is (B, N, 3), "
            "or (B, 3, N) with channels_first=True"
        )
    if cloud_count == 0:
        raise InvalidInput("points has no clouds; send at least one")
    check_limit("the number of clouds", cloud_count, limits.MAX_CLOUDS, _BATCH_SIZE_REMEDY)
    check_limit(
        "the largest cloud's size", max_cloud_size, limits.MAX_POINTS_PER_CLOUD, "subsample it"
    )
    check_limit("the number of points", point_count, limits.MAX_POINTS, _BATCH_SIZE_REMEDY)
    size_bytes = point_count * channel_count * itemsize
    check_limit(
        "the size of points in bytes", size_bytes, limits.MAX_POINT_BYTES, _BATCH_SIZE_REMEDY
    )


@dataclass(frozen=True)
class Clouds:
    """B concatenated clouds: cloud i is points[offsets[i]:offsets[i + 1]]."""

    points: Array  # (P, D) float32 or float64, contiguous, read-only
    sizes: Array  # (B,) int64
    offsets: Array  # (B + 1,) int64

    @classmethod
    def from_arrays(cls, points: Array, sizes: Array, name: str = "points") -> "Clouds":
        """Validate (P, D) `points` and (B,) `sizes`. `name` identifies the input in errors.

        The result shares memory with `points` if that is C-contiguous and aligned.
        """
        if points.ndim != 2 or points.dtype not in (np.float32, np.float64):
            raise InvalidInput(
                f"points must be (P, D) float32 or float64, got {points.shape} {points.dtype}"
            )
        check_batch_shape(
            len(sizes), sizes.max(initial=0), len(points), points.shape[1], points.itemsize
        )
        if sizes.min() < 1:
            raise InvalidInput(f"{name}: cloud {sizes.argmin()} is empty; remove it from the batch")
        offsets = compute_offsets(sizes)
        if offsets[-1] != len(points):
            raise InvalidInput(f"sizes add up to {offsets[-1]}, but points has {len(points)} rows")
        bound = limits.MAX_MAGNITUDE
        if not -bound <= points.min() <= points.max() <= bound:
            first_invalid_index = np.argmin(np.abs(points) <= bound)
            row, channel = divmod(first_invalid_index, points.shape[1])
            cloud_index = np.searchsorted(offsets, row, "right") - 1
            raise InvalidInput(
                f"{name}: cloud {cloud_index} has {points[row, channel]} "
                f"at point {row - offsets[cloud_index]}, channel {channel}; "
                f"values must be finite and within ±{bound:g}, so drop or repair that point"
            )
        return cls(get_read_only_view(points), sizes, offsets)

    def __len__(self) -> int:
        return len(self.sizes)


@dataclass(frozen=True)
class Layout:
    """The up axis, and the indices of the three channels that hold normals.

    `normals=()` declares that there are none. With None they are undeclared, and a request is
    rejected if it has channels that look like normals and a step would leave them wrong.
    """

    up: Literal["x", "y", "z"] = "z"
    normals: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        validate_choice("up", self.up, ("x", "y", "z"))
        if self.normals is not None:
            object.__setattr__(self, "normals", _validate_normal_channels(self.normals))

    @property
    def up_axis(self) -> int:
        """The channel index of the up axis: 0, 1 or 2."""
        return "xyz".index(self.up)


def _validate_normal_channels(channels: object) -> tuple[int, ...]:
    """Return a list or tuple of zero or three distinct channels after z as a tuple of ints."""
    if isinstance(channels, list | tuple) and len(channels) in (0, 3):
        with suppress(InvalidInput):
            last_channel = limits.MAX_CHANNELS - 1
            indices = tuple(validate_int("normals", index, 3, last_channel) for index in channels)
            if len(set(indices)) == len(indices):
                return indices
    raise InvalidInput(
        "normals must be three different channels after x, y and z, such as (3, 4, 5), "
        f"or () for none; got {format_value(channels)}"
    )


@dataclass(frozen=True)
class MixSettings:
    """The request fields that are the same for every batch of a training run."""

    recipe: Recipe
    num_classes: int | None = None
    seed: int = 0
    layout: Layout = field(default_factory=Layout)
    num_points: int | None = None
    ignore_label: int | None = None

    def __post_init__(self) -> None:
        if self.num_classes is not None:
            self._validate_int_field("num_classes", 1, limits.MAX_CLASSES)
        self._validate_int_field("seed", 0, _UINT64_MAX)
        if self.ignore_label is not None:
            self._validate_int_field("ignore_label", -(2**31), 2**31 - 1)
        if self.num_points is not None:
            self._validate_int_field("num_points", 1, limits.MAX_POINTS_PER_CLOUD)
            if self.outputs_patches:
                raise InvalidInput(
                    'num_points and PatchMix(output="patches") both set the output point count; '
                    "pass only one of them"
                )

    def _validate_int_field(self, name: str, low: int, high: int) -> None:
        """Validate a field and store it as a built-in int: `labels.max() + 1` may be a uint8."""
        object.__setattr__(self, name, validate_int(name, getattr(self, name), low, high))

    @cached_property
    def is_scheduled(self) -> bool:
        """Whether any step has `until` below 1, so that requests need `progress`."""
        return any(step.until < 1 for step in (*self.recipe, *get_mixing_steps(self.recipe)))

    @cached_property
    def direction_changing_step_name(self) -> str | None:
        """The name of a step of the recipe that changes directions, or None if there is none."""
        steps = (*self.recipe, *get_mixing_steps(self.recipe))
        return next((type(step).__name__ for step in steps if step.changes_directions), None)

    @cached_property
    def outputs_patches(self) -> bool:
        """Whether every output cloud has G × K points."""
        return any(
            isinstance(step, PatchMix) and step.output == "patches"
            for step in get_mixing_steps(self.recipe)
        )

    @cached_property
    def varies_row_sizes(self) -> bool:
        """Whether the size of an output cloud depends on the random draws."""
        has_scene_step = any(isinstance(step, SceneStep) for step in get_mixing_steps(self.recipe))
        return has_scene_step and self.num_points is None and not self.outputs_patches

    @cached_property
    def uses_sensor(self) -> bool:
        """Whether the clouds are LiDAR scans with the sensor at the origin."""
        steps = get_mixing_steps(self.recipe)
        return any(isinstance(step, SceneStep) and step.uses_sensor for step in steps)

    def check_label_fields(self, *, has_classes: bool, has_point_labels: bool) -> None:
        """Raise `InvalidInput` unless a batch with these kinds of labels suits the settings."""
        for step in get_mixing_steps(self.recipe):
            if isinstance(step, ObjectStep) and not (has_classes and self.num_classes):
                raise InvalidInput(
                    f"{type(step).__name__} mixes objects, so it needs num_classes and a class for "
                    "each cloud in labels; to mix scenes that have only point_labels, use Mix3D, "
                    "PolarMix or LaserMix"
                )
            if isinstance(step, PolarMix) and step.instance_classes and not has_point_labels:
                raise InvalidInput(
                    f"PolarMix(instance_classes={format_value(step.instance_classes)}) selects "
                    "points by their labels, but the batch has none; pass point_labels"
                )
        if has_classes and self.num_classes is None:
            raise InvalidInput(
                "labels gives a class for each cloud, but num_classes is not set; set num_classes, "
                "or pass a label for each point as point_labels"
            )
        if self.num_classes and not has_classes and not has_point_labels:
            raise InvalidInput(
                f"num_classes is {self.num_classes}, but the batch has neither labels nor "
                "point_labels; pass one of them, or omit num_classes for unlabeled clouds"
            )


def _get_set_fields(record: object, names: tuple[str, ...]) -> dict[str, Array]:
    return {name: values for name in names if (values := getattr(record, name)) is not None}


@dataclass(frozen=True)
class MixRequest:
    """A batch to mix. `settings.seed` and `key` determine all random draws."""

    clouds: Clouds
    labels: Array | None  # (B,) class indices or (B, C) soft labels, donors included
    settings: MixSettings
    key: int
    donor_count: int = 0  # the last `donor_count` clouds are only partners, with no output row
    progress: float | None = None  # fraction of the training that is complete
    point_labels: Array | None = None  # (P,) int32 or int64, donors included
    instance_ids: Array | None = None  # likewise

    def __post_init__(self) -> None:
        if self.progress is not None:
            object.__setattr__(self, "progress", validate_float("progress", self.progress, 0, 1))
        elif self.settings.is_scheduled:
            raise InvalidInput(
                "a step has `until` below 1, so each call needs `progress`, the completed fraction "
                "of the training: pass progress=step / steps to the mixer, pass "
                "progress=lambda: step / steps to wrap or tf, or call "
                "loader.collate_fn.set_progress(epoch / epochs) before each epoch"
            )
        validate_int("key", self.key, 0, _UINT64_MAX)
        validate_int("donors", self.donor_count, 0, len(self.clouds) - 1)
        self._check_labels()
        self._check_normals()

    def get_point_label_fields(self) -> dict[str, Array]:
        """Return those of `point_labels` and `instance_ids` that are set, by name."""
        return _get_set_fields(self, POINT_LABEL_FIELDS)

    def _check_labels(self) -> None:
        settings, points = self.settings, self.clouds.points
        settings.check_label_fields(
            has_classes=self.labels is not None, has_point_labels=self.point_labels is not None
        )
        if self.labels is not None and settings.num_classes:
            check_labels(self.labels, len(self.clouds), settings.num_classes, settings.ignore_label)
        size_bytes = points.nbytes
        for name, values in self.get_point_label_fields().items():
            check_point_labels(name, values, len(points))
            size_bytes += values.nbytes
            check_limit(
                f"the size of points with {name} in bytes",
                size_bytes,
                limits.MAX_POINT_BYTES,
                _BATCH_SIZE_REMEDY,
            )
            object.__setattr__(self, name, get_read_only_view(values))

    def _check_normals(self) -> None:
        """Raise if declared normals are missing, or a step would leave undeclared ones wrong."""
        points = self.clouds.points
        declared_channels = self.settings.layout.normals
        if declared_channels and max(declared_channels) >= points.shape[1]:
            raise InvalidInput(
                f"normals names channel {max(declared_channels)}, "
                f"but points has {points.shape[1]} channels; "
                "include the normal channels in points, or omit the normals argument"
            )
        if (
            declared_channels is None
            and (step_name := self.settings.direction_changing_step_name)
            and (channels := find_normal_channels(points, self.clouds.offsets))
        ):
            raise InvalidInput(
                f"channels {channels} of points look like normals, and {step_name} would leave "
                "them pointing in the wrong direction; "
                f"pass normals={channels} to transform them with the points, or normals=() to "
                "copy them unchanged (in the protocol: layout.normals or layout.no_normals)"
            )


@dataclass
class Usage:
    """The counters and timings of one call. They do not affect its result.

    Attributes:
        drawn: The number of clouds selected for mixing, whether or not they found a partner.
        cache_hits: The number of clouds whose analysis was in the cache.
        cache_misses: The number of clouds for which a network ran. Both counts are 0 for methods
            that need no network.
        queue_seconds: The time that a server spent waiting for a core.
        network_seconds: The time spent waiting for the networks.
        mix_seconds: The rest of a server's time.
    """

    drawn: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    queue_seconds: float = 0.0
    network_seconds: float = 0.0
    mix_seconds: float = 0.0


@dataclass(frozen=True)
class MixResponse:
    """A mixed batch. The `MixResponse` message in `pointmix.proto` defines the fields."""

    points: Array  # (P, D)
    sizes: Array  # (B,)
    source_cloud: Array  # (P,) int32
    source_point: Array  # (P,) int32
    mixed: Array  # (B,) bool
    usage: Usage
    labels: Array | None = None  # (B, C) float32
    point_labels: Array | None = None  # (P,) in the request's dtype
    instance_ids: Array | None = None  # (P,) int64
    blend_cloud: Array | None = None  # (P,) int32
    blend_point: Array | None = None  # (P,) int32
    blend: Array | None = None  # (B,) float32

    def get_point_fields(self) -> dict[str, Array]:
        """Return the (P, ...) fields that are set, by name."""
        names = "points", "source_cloud", "source_point", "blend_cloud", "blend_point"
        return _get_set_fields(self, (*names, *POINT_LABEL_FIELDS))


@dataclass(frozen=True)
class AnalyzeResponse:
    """Patches and divisions. The `AnalyzeResponse` message in `pointmix.proto` defines them."""

    centers: Array  # (B, G) int32
    patches: Array  # (B, G, K) int32
    scores: Array  # (B, G) float32
    divisions: Array  # (P,) int32


@dataclass(frozen=True)
class Description:
    """The version, networks and limits of a mixer or its server, as `Mixer.describe` returns them.

    Attributes:
        version: Version of pointmix that does the mixing; for a remote mixer, the server's.
        bundle: Hexadecimal digest of the bundle. Replicas of a server must have the same `version`
            and `bundle`.
        engine: Inference engine and device that run the networks, such as `"onnxruntime on cpu"`.
        teacher_origin: Source of the teacher's weights, such as `"pointmix fit"`. It is
            `"starter"` for the network that ships with pointmix.
        divider_origin: Source of the divider's weights, in the same form.
        groups: G, the number of patches in each cloud.
        group_size: K, the number of points in each patch.
        divisions: R, the number of divisions in each cloud.
        steps: Supported steps, by their field names in the protocol, such as `"patch_mix"`.
        limits: Upper limits on one call, by name: `max_clouds`, `max_points_per_cloud`,
            `max_points`, `max_point_bytes`, `max_channels`, `max_classes`, `max_label_cells`
            (clouds × classes), `max_patch_cells` (clouds × G × K), `max_matching_cells`
            (cloud pairs × (G × K)², for `PatchMix(matching="points")`), `max_steps`,
            `max_work_seconds` and `max_memory_bytes` (both estimated from the recipe and sizes),
            `max_request_bytes` and `max_reply_bytes`.
    """

    version: str
    bundle: str
    engine: str
    teacher_origin: str
    divider_origin: str
    groups: int
    group_size: int
    divisions: int
    steps: tuple[str, ...]
    limits: dict[str, int]
