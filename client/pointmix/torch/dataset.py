"""`PointCloudDataset`, a map-style dataset over the files that the commands read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.utils.data import Dataset

from pointmix_proto import limits
from pointmix_proto.errors import InvalidInput, require_extra
from pointmix_proto.validation import format_value, validate_choice, validate_int

from ..arguments import validate_bool

Frame = Literal["auto", "keep", "normalize"]
InputPath = str | os.PathLike[str]


class PointCloudDataset(Dataset[tuple[Any, ...]]):
    """The clouds of a directory or of files, in any format and layout that the commands read.

    An item is `(points, label)`: an (N, D) float32 tensor and an integer class. If the files have
    soft labels, as mixed files do, the label is a (C,) float32 tensor. An item has the same values
    in every epoch and process, so it hits the analysis cache. Its tensors are newly allocated.

    The constructor reads and samples all files, and removes zero padding. DataLoader workers share
    one copy of the samples under every start method. Any other pickle holds only the arguments and
    labels, and loading it reads the files again.

    Args:
        path: A dataset directory, a file, or a list of files.
        split: For a directory with splits: `"train"`, `"val"`, `"test"` or `"all"`. Default: None,
            which is the only split, or `"train"` if there are several.
        num_points: N, from 1 to 4,194,304, or None to keep the size of each cloud. A larger cloud
            is sampled uniformly, and a smaller one repeats its points evenly. A mesh is sampled by
            area, at 2,048 points for None. Default: 1024.
        frame: `"auto"` keeps a cloud's coordinates, unless they are map coordinates, which float32
            would quantize. It then translates the cloud's median to the origin. `"normalize"`
            applies the step `Normalize`. `"keep"` always keeps the coordinates, and returns float64
            if any cloud has map coordinates. Default: `"auto"`.
        channels: The names of the channels that follow x, y and z, such as `["nx", "ny", "nz"]`,
            or `"all"`, which omits point labels such as `classification`. Default: none.
        point_labels: The name of a per-point label, such as `"parts"`, or a list of names. Each
            adds an (N,) int64 tensor to the end of an item. Default: none.
        class_label: Whether an item has its class. Pass False for scenes. Default: True.
        class_names: The classes to number the labels by. For validation data at a separate path,
            pass those of the training data. Default: None, which uses those of `path`.
        columns: For files that do not describe their columns, their number, or their names, such
            as `"id,x,y,z"`. Default: None.
        seed: From 0 to 2⁶⁴ − 1. It selects the sampled points. Default: 0.

    Attributes:
        labels: (S,) int64, the class of each item, as `WithDonors` takes it. For a soft label, it
            is the class with the largest weight.
        class_names: The C names of the classes, which are the same in every split of a directory.
        num_classes: C.
        channel_names: The D names of the channels of `points`.
        normal_channels: The indices of the channels nx, ny and nz, or `()`, for
            `Mixer(normals=...)`.
        ids: The file or name of each item.
        splits: The names of all splits that `path` has.

    Raises:
        InvalidInput: An argument is invalid, or a file cannot be read.
        MissingExtra: `pointmix[cpu]` is not installed, or a format needs a library of
            `pointmix[server]`.

    Example:
        >>> dataset = PointCloudDataset("ModelNet40/", split="train", frame="normalize")
        >>> mixer = Mixer(RECOMMENDED, num_classes=dataset.num_classes)
        >>> loader = DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=mixer.collate())
    """

    def __init__(
        self,
        path: InputPath | Sequence[InputPath],
        *,
        split: Literal["train", "val", "test", "all"] | None = None,
        num_points: int | None = 1024,
        frame: Frame = "auto",
        channels: str | Sequence[str] = (),
        point_labels: str | Sequence[str] = (),
        class_label: bool = True,
        class_names: Sequence[str] | None = None,
        columns: int | str | Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        with require_extra("cpu", "PointCloudDataset"):
            from .samples import SampleOptions, Samples

        validate_choice("frame", frame, get_args(Frame))
        if split is not None:
            validate_choice("split", split, ("train", "val", "test", "all"))
        if num_points is not None:
            num_points = validate_int("num_points", num_points, 1, limits.MAX_POINTS_PER_CLOUD)
        options = SampleOptions(
            paths=_validate_paths(path),
            split=split,
            columns=columns,
            class_names=None if class_names is None else _parse_names("class_names", class_names),
            point_count=num_points,
            frame=frame,
            channel_names=_parse_names("channels", channels),
            point_label_names=_parse_names("point_labels", point_labels),
            seed=validate_int("seed", seed, 0, 2**64 - 1),
        )
        self._has_class_label = validate_bool("class_label", class_label)
        self._samples = samples = Samples(options)
        self.labels = samples.labels
        self.class_names = samples.class_names
        self.num_classes = len(samples.class_names)
        self.channel_names = samples.channel_names
        self.normal_channels = samples.normal_channels
        self.ids = samples.ids
        self.splits = samples.splits

    def __len__(self) -> int:
        """Return the number of clouds."""
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """Return `(points, label, *point_labels)`, without `label` unless `class_label` is true."""
        index = range(len(self))[index]
        points, *point_labels = map(torch.from_numpy, self._samples.copy_point_fields(index))
        if not self._has_class_label:
            return points, *point_labels
        weights = self._samples.weights
        label: int | Tensor = (
            int(self.labels[index]) if weights is None else torch.tensor(weights[index])
        )
        return points, label, *point_labels


def _validate_paths(path: Any) -> tuple[Path, ...]:
    """Return absolute paths, so that a pickle is independent of the working directory."""
    paths = path if isinstance(path, list | tuple) else [path]
    if not paths or not all(isinstance(item, str | os.PathLike) for item in paths):
        raise InvalidInput(
            f"path must be a directory, a file or a list of files, got {format_value(path)}"
        )
    absolute_paths = tuple(Path(item).expanduser().absolute() for item in paths)
    for absolute_path in absolute_paths:
        if not absolute_path.exists():
            raise InvalidInput(f"path {str(absolute_path)!r} does not exist")
    return absolute_paths


def _parse_names(argument_name: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    is_text = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_text or len(set(names)) < len(names):
        raise InvalidInput(
            f"{argument_name} must be a name or a list of distinct names, got {format_value(value)}"
        )
    return tuple(names)
