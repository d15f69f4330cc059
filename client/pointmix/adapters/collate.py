"""The `collate_fn` for PyTorch's DataLoader."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value, validate_float

from ..arrays import to_numpy
from ..keys import BatchKey
from ..monitor import create_counters
from .batch_mixer import BatchMixer
from .buffer_reuse import BufferReuseDetector
from .donors import SampleWithDonors
from .field_paths import FieldPaths
from .records import (
    FieldPath,
    copy_buffers,
    format_path,
    get_field,
    is_pyg_record,
    is_record,
    replace_fields,
)

_COLLATE_FN_REMEDY = "pass the loader's own function, as in mixer.collate(collate_fn)"


class Collate:
    """A `collate_fn` that collates samples, then mixes the batch. `Mixer.collate` creates it.

    It is picklable if its arguments are, and works under every start method.
    """

    def __init__(self, batch_mixer: BatchMixer, collate_fn: Callable[[Any], Any] | None) -> None:
        if collate_fn is not None and not callable(collate_fn):
            raise InvalidInput(
                "collate_fn must be a function from a list of samples to a batch, got "
                f"{format_value(collate_fn)}; pass field names as keywords, as in points=..."
            )
        if collate_fn is None and batch_mixer.fields.get("offset") is not None:
            raise InvalidInput(
                f"offset= needs a collate_fn that concatenates the clouds; {_COLLATE_FN_REMEDY}"
            )
        self._collate_fn = collate_fn
        session = replace(batch_mixer.session, counters=torch.from_numpy(create_counters()))
        self.batch_mixer = replace(batch_mixer, session=session)
        self._progress = torch.tensor(torch.nan, dtype=torch.float64)  # NaN until `set_progress`
        self._reuse_detector = BufferReuseDetector()
        self._move_to_shared_memory()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._move_to_shared_memory()

    def _move_to_shared_memory(self) -> None:
        """Let persistent workers see new progress, and the trainer see their counters."""
        self.batch_mixer.session.keys.share_worker_states()
        tensors: list[Any] = [self._progress, self.batch_mixer.session.counters]
        for tensor in tensors:
            tensor.share_memory_()

    def set_progress(self, progress: float) -> None:
        """Set the training progress in every worker, persistent workers included.

        Call it before each epoch if a step sets `until`. From the first call on, it overrides the
        `progress` that was passed to `Mixer.collate`.

        Args:
            progress: The completed fraction of training, from 0 to 1.

        Raises:
            InvalidInput: `progress` is out of range.

        Example:
            >>> for epoch in range(epoch_count):
            ...     loader.collate_fn.set_progress(epoch / epoch_count)
            ...     train_one_epoch(loader)
        """
        self._progress.fill_(validate_float("progress", progress, 0, 1))

    def __call__(self, samples: Sequence[Any]) -> Any:
        """Collate and mix one batch.

        Args:
            samples: The items of a dataset or of a `WithDonors`. Without a `collate_fn`, each
                sample is a tuple, a list or a mapping, which may be nested, with one cloud.

        Returns:
            With a `collate_fn`, its batch, mixed as by `BatchMixer.__call__`. Otherwise a batch
            with the structure of a sample, with one row for each sample. A field whose shape
            differs between rows is a list. If the recipe has a method for scenes and `num_points`
            is None, every per-point field is a list.

        Raises:
            InvalidInput: The dataset overwrites one array for all samples; or there is no
                `collate_fn`, and the samples are PyG objects or differ in their fields.
            MixError: Any error of `BatchMixer.__call__`.
        """
        is_list = isinstance(samples, list | tuple)
        if (is_list and not samples) or (not is_list and self._collate_fn is None):
            raise InvalidInput(
                f"samples must be a non-empty list, got {format_value(samples)}; if the dataset "
                "returns whole batches, use mixer.wrap(loader)"
            )
        samples, donors = _separate_donors(samples) if is_list else (samples, [])
        key = self.batch_mixer.session.keys.draw_batch_key(uses_torch=True)
        progress = None if self._progress.isnan() else self._progress.item()
        if self._collate_fn is None:
            return self._mix_samples(samples, donors, key, progress)
        batch = self._collate_fn(samples)
        if is_list and all(map(is_record, samples)):
            self._check_buffers(samples, self.batch_mixer.resolve_paths(batch))
        donor_batches = [self._collate_fn(donors)] if donors else []
        return self.batch_mixer.mix_batch(SampleWithDonors(batch, donor_batches), key, progress)

    def _check_buffers(self, samples: Sequence[Any], paths: FieldPaths) -> None:
        for path in paths.required:
            self._reuse_detector.check_field(path, [get_field(sample, path) for sample in samples])

    def _mix_samples(
        self, samples: Sequence[Any], donors: list[Any], key: BatchKey, progress: float | None
    ) -> Any:
        """Collate like `default_collate`, but with support for clouds of unequal size, and mix."""
        if is_pyg_record(samples[0]):
            raise InvalidInput(
                "PyG samples need mixer.collate(Batch.from_data_list), or mixer.wrap(loader) with "
                "PyG's DataLoader"
            )
        paths = self.batch_mixer.resolve_paths(samples[0], is_sample=True)
        rows = [paths.get_fields(sample) for sample in (*samples, *donors)]
        _require_same_fields(rows)
        self._check_buffers(samples, paths)
        is_ragged = self.batch_mixer.session.settings.varies_row_sizes
        values = _collate_inputs(rows[: len(samples)], paths, is_ragged)
        donor_values = [_collate_inputs(rows[len(samples) :], paths, True)] if donors else []
        fields, _ = self.batch_mixer.mix_fields(values, donor_values, paths, key, progress)
        for path, value in fields.items():
            if path not in paths.required:
                # Collated after mixing: `default_collate` transposes lists, which would hide an
                # undeclared list with a value for each point.
                fields[path] = _collate_unmixed(value)
            elif isinstance(value, list) and not is_ragged:
                fields[path] = _stack_tensors(value)  # `num_points` may have made the sizes equal
        return replace_fields(samples[0], fields)


def _collate_inputs(
    rows: list[dict[FieldPath, Any]], paths: FieldPaths, is_ragged: bool
) -> dict[FieldPath, Any]:
    """Return a list for each field. Per-point fields are tensors, stacked unless `is_ragged`."""
    fields = {path: [row[path] for row in rows] for path in rows[0]}
    for path in paths.per_point:
        tensors = [_to_tensor(path, value) for value in fields[path]]
        fields[path] = tensors if is_ragged else _stack_tensors(tensors)
    return fields


def _separate_donors(items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return the samples, and the donors of all those that come from a `WithDonors`."""
    samples, donors = [], []
    for item in items:
        if isinstance(item, SampleWithDonors):
            samples.append(item.sample)
            donors.extend(item.donors)
        else:
            samples.append(item)
    return samples, donors


def _require_same_fields(rows: list[dict[FieldPath, Any]]) -> None:
    for index, row in enumerate(rows):
        if differing_paths := row.keys() ^ rows[0].keys():
            raise InvalidInput(
                "all samples must have the same fields, but only one of samples 0 and "
                f"{index} has {', '.join(sorted(map(format_path, differing_paths)))}"
            )


def _to_tensor(path: FieldPath, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    name = f"field {format_path(path)}"
    array = to_numpy(name, value)
    if array.dtype.kind not in "biufc":
        raise InvalidInput(f"{name} must be a numeric array, got {format_value(value)}")
    native_dtype = array.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(array, native_dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


def _stack_tensors(tensors: list[torch.Tensor]) -> Any:
    """Return one tensor if all have the same shape, otherwise `tensors`."""
    return torch.stack(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors


def _collate_unmixed(values: list[Any]) -> Any:
    """Return `default_collate(values)`, or a list of copies if it does not support `values`."""
    if len({tuple(getattr(value, "shape", ())) for value in values}) == 1:
        with suppress(TypeError, LookupError, ValueError, RuntimeError):
            return default_collate(values)
    return copy_buffers(values)
