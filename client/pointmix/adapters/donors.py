"""A dataset wrapper that adds donors to each sample, so that every cloud has partners."""

from typing import Any, NamedTuple

import numpy as np

from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value, validate_int

from ..arrays import labels_to_numpy
from ..keys import KeySequence, compute_key
from ..torch_context import get_torch_rng_state
from .records import copy_buffers


class SampleWithDonors(NamedTuple):
    """An item of `WithDonors`: a sample of the dataset, and its donors. Also a batch of those."""

    sample: Any
    donors: list[Any]


class WithDonors:
    """Wraps a map-style dataset, and adds other random samples to each sample as its partners.

    `MixSwap` mixes only clouds of the same class, which a shuffled batch often lacks, and a batch
    of one or two scenes has few partners or none. `Mixer.collate` and `Mixer.wrap` use the added
    samples as partners, and do not return them. The dataset's length and indices are unchanged.
    Each item reads up to `1 + count` samples, and its donors are drawn again on every access. Each
    sample is copied before the next is read, so the dataset may reuse its buffers. A donor with the
    same points as a row of the batch is not used, so that no cloud is mixed with itself.

    Args:
        dataset: Any object that supports `len` and integer indexing.
        labels: The class of each sample, of shape (len(dataset),) or (len(dataset), 1). A sample's
            donors have its class. Default: None, which makes any other sample a donor.
        count: The number of donors for each sample, from 1 to 16, or fewer if the class has too
            few other samples. With R divisions, R − 1 donors give each division a different
            source. Default: None, which is 2 with `labels` and otherwise 1.
        seed: From 0 to 2⁶⁴ − 1. Together with the rank and torch's random state, which is
            read but not advanced, it determines the draws. Default: 0.

    Attributes:
        dataset: The wrapped dataset.

    Raises:
        InvalidInput: `dataset` has no length, `labels` has the wrong shape, or `count` or `seed`
            is out of range.

    Example:
        >>> mixer = Mixer(MixSwap(), num_classes=40)
        >>> loader = DataLoader(
        ...     WithDonors(dataset, labels), batch_size=32, shuffle=True, collate_fn=mixer.collate()
        ... )
    """

    def __init__(
        self, dataset: Any, labels: Any = None, *, count: int | None = None, seed: int = 0
    ) -> None:
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise InvalidInput(
                f"dataset must support len and integer indexing, got {format_value(dataset)}"
            )
        classes = np.zeros(len(dataset), np.int64) if labels is None else labels_to_numpy(labels)
        if classes.shape != (len(dataset),) or None in classes:
            raise InvalidInput(
                f"labels must have shape ({len(dataset)},), one class for each sample of dataset; "
                f"got {classes.shape} of {classes.dtype}"
            )
        self.dataset = dataset
        if count is None:
            count = 1 if labels is None else 2
        self._donor_count = validate_int("count", count, 1, 16)
        self._seed = validate_int("seed", seed, 0, 2**64 - 1)
        self._keys = KeySequence()
        self._rng_digest: int | None = None
        _, self._class_indices, class_sizes = np.unique(
            classes, return_inverse=True, return_counts=True
        )
        self._sample_indices_by_class = np.split(
            self._class_indices.argsort(kind="stable"), class_sizes.cumsum()[:-1]
        )

    def __len__(self) -> int:
        """Return the length of the wrapped dataset."""
        return len(self._class_indices)

    def __getitem__(self, index: int) -> SampleWithDonors:
        """Return the named tuple `(sample, donors)`: `dataset[index]` and a list of samples."""
        candidate_indices = self._sample_indices_by_class[self._class_indices[index]]
        sample_index = int(index) % len(self)  # `index` may be negative
        rng = np.random.default_rng([*self._draw_keys(), self._seed, sample_index])
        # One extra is drawn, in case the sample itself is among them.
        draw_count = min(self._donor_count + 1, len(candidate_indices))
        drawn_indices = rng.choice(candidate_indices, draw_count, replace=False)
        donor_indices = drawn_indices[drawn_indices != sample_index][: self._donor_count].tolist()
        sample, *donors = (copy_buffers(self.dataset[i]) for i in (index, *donor_indices))
        return SampleWithDonors(sample, donors)

    def _draw_keys(self) -> tuple[int, int]:
        """Return a digest of torch's random state, and a key for this access since it changed.

        A resumed run that restores or seeds that state therefore draws the same donors.
        """
        rng_digest = compute_key(get_torch_rng_state())
        if rng_digest != self._rng_digest:
            self._rng_digest = rng_digest
            self._keys.reset_call_count()
        return rng_digest, next(self._keys)
