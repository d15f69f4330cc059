"""`MixSession`, the state that a `Mixer` shares with its adapters."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, MixRequest, MixResponse, MixSettings

from .backends.base import Backend
from .keys import KeySequence
from .monitor import create_counters, update_counters


@dataclass(frozen=True)
class MixSession:
    """Builds requests from flat NumPy arrays, sends them to a backend and counts the results."""

    backend: Backend
    settings: MixSettings
    channels_first: bool
    keys: KeySequence = field(default_factory=KeySequence)
    # The monitor's counters: an array, or a tensor that DataLoader workers share.
    counters: Any = field(default_factory=create_counters)

    def resolve_key(self, key: int | None) -> int:
        """Return `key`, or the next default key if it is None."""
        return next(self.keys) if key is None else key

    def mix(
        self,
        clouds: Clouds,
        labels: Array | None,
        key: int | None,
        donor_count: int,
        progress: float | None,
        **point_label_fields: Array,
    ) -> MixResponse:
        """Mix `clouds`, of which the last `donor_count` are used only as partners.

        `point_label_fields` are the `point_labels` and `instance_ids` of `MixRequest`.
        """
        key = self.resolve_key(key)
        request = MixRequest(
            clouds, labels, self.settings, key, donor_count, progress, **point_label_fields
        )
        response = self.backend.mix(request)
        update_counters(np.asarray(self.counters), clouds, response, self.backend)
        return response

    def get_fixed_row_size(self) -> int | None:
        """Return the point count of every output cloud, or None if the settings fix none."""
        if self.settings.outputs_patches:
            description = self.backend.describe()
            return description.groups * description.group_size
        return self.settings.num_points
