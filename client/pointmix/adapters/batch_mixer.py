"""Mixing of a batch with named fields, on which every framework adapter is built."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array

from ..keys import BatchKey
from ..session import MixSession
from .donors import SampleWithDonors
from .field_arguments import Fields, validate_field_arguments
from .field_checks import FieldChecker
from .field_mixing import mix_flat_batch
from .field_paths import FieldPaths, resolve_field_paths
from .flat_batch import FlatBatch
from .records import FieldPath, contains_tensor, replace_fields, update_pyg_metadata


@dataclass(frozen=True)
class BatchMixer:
    """A callable from a batch to a new, mixed batch of the same type. `Mixer.on` creates it.

    It is thread-safe, and picklable if its `progress` is. It shares the backend and the sequence
    of default keys of its `Mixer`.
    """

    session: MixSession
    fields: Fields
    checker: FieldChecker = field(default_factory=FieldChecker, repr=False, compare=False)

    def __post_init__(self) -> None:
        validate_field_arguments(self.fields, self.session.settings)

    def __call__(self, batch: Any, *, key: int | None = None, progress: float | None = None) -> Any:
        """Mix one batch. The input is not modified.

        Args:
            batch: A tuple, a list, a mapping or a PyG `Batch`, with the fields named in `Fields`;
                or the collated items of a `WithDonors`.
            key: From 0 to 2⁶⁴ − 1, as for `Mixer.__call__`. Default: None, which derives a new
                key for each call.
            progress: The completed fraction of training, from 0 to 1. Default: None, which uses
                the `progress` that was passed to `Mixer.on`.

        Returns:
            A batch of the same type (a `dict` for an immutable mapping), with mixed per-point
            fields and the label in the form of `target`. Other fields are passed through without
            a copy. If the recipe has a method for scenes and `num_points` is None, stacked
            per-point fields become lists.

        Raises:
            InvalidInput: A named field is missing or has the wrong shape, a field with a
                per-point shape is not named, or a field that is derived from the coordinates would
                be stale.
            MixError: Any error of `Mixer.__call__`.
        """
        if key is None:
            batch_key = self.session.keys.draw_batch_key(uses_torch=contains_tensor(batch))
            return self.mix_batch(batch, batch_key, progress)
        return self.mix_batch(batch, key, progress)

    def random_map(self, batch: Any, rng: np.random.Generator) -> Any:
        """Mix one batch with a key drawn from `rng`, for Grain's `random_map`.

        Grain derives `rng` from the element's index, so a run that is restored from a checkpoint
        gives the same batches. The errors are those of `__call__`.

        Args:
            batch: As for `__call__`.
            rng: The generator from which one key is drawn.

        Returns:
            The mixed batch, as from `__call__`.

        Example:
            >>> mixed_dataset = dataset.seed(0).batch(32).random_map(mixer.on().random_map)
        """
        return self(batch, key=int(rng.integers(2**63)))

    def get_progress(self) -> float | None:
        """Return the current value of the `progress` keyword, or None if it was not passed.

        :meta private:
        """
        progress = self.fields.get("progress")
        return progress() if callable(progress) else progress

    def resolve_paths(self, record: Any, *, is_sample: bool = False) -> FieldPaths:
        """Return the field paths for a batch, or a sample, with the structure of `record`.

        :meta private:
        """
        return resolve_field_paths(self.fields, record, self.session, is_sample=is_sample)

    def mix_batch(self, batch: Any, key: int | BatchKey, progress: float | None) -> Any:
        """Return the result of `__call__` for a key that has already been drawn.

        :meta private:
        """
        batch, donor_batches = batch if isinstance(batch, SampleWithDonors) else (batch, [])
        paths = self.resolve_paths(batch)
        donor_values = [paths.get_fields(donor_batch) for donor_batch in donor_batches]
        values, sizes = self.mix_fields(paths.get_fields(batch), donor_values, paths, key, progress)
        mixed_batch = replace_fields(batch, values)
        if paths.is_pyg:
            update_pyg_metadata(mixed_batch, paths.per_point, sizes)
        return mixed_batch

    def mix_fields(
        self,
        values: dict[FieldPath, Any],
        donor_values: list[dict[FieldPath, Any]],
        paths: FieldPaths,
        key: int | BatchKey,
        progress: float | None,
    ) -> tuple[dict[FieldPath, Any], Array]:
        """Return all fields after mixing, and the (B,) sizes of the output clouds.

        Each item of `donor_values` has the fields of a batch whose clouds are only partners.

        :meta private:
        """
        settings = self.session.settings
        batch = FlatBatch.convert(values, paths, settings)
        self.checker.check_unmixed_fields(values, paths, batch.clouds, settings)
        donors = [FlatBatch.convert(each, paths, settings, "the donors' ") for each in donor_values]
        row_count = len(batch.clouds)
        batch = batch.append_donors(donors)
        donor_count = len(batch.clouds) - row_count
        del donors  # frees their arrays, which `batch` has copied
        if progress is None:
            progress = self.get_progress()
        flat_fields, response = mix_flat_batch(
            self.session, self.checker, batch, key, donor_count, progress
        )
        outputs = values | batch.restore_fields(flat_fields, response)
        if paths.label is not None:
            target = self.fields.get("target", "soft")
            outputs[paths.label] = batch.build_label(response, target, settings.ignore_label)
        return outputs, response.sizes
