"""Conversion of the arguments of `Mixer.__call__` to flat arrays, and of a response to `Mixed`."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds, MixResponse
from pointmix_proto.errors import InvalidInput
from pointmix_proto.labels import POINT_LABEL_FIELDS, POINT_LABELS_REMEDY
from pointmix_proto.validation import format_value

from .arrays import convert_like, is_sequence, labels_to_numpy
from .containers import PointContainer
from .hard_labels import HardLabels, compute_hard_labels
from .point_labels import PointLabels
from .results import Mixed
from .session import MixSession


@dataclass(frozen=True)
class CallInputs:
    """A batch as a request holds it, with the caller's containers for restoring the result."""

    container: PointContainer
    clouds: Clouds
    labels: Array | None
    point_labels: dict[str, PointLabels]  # those of `POINT_LABEL_FIELDS` that were passed

    @classmethod
    def convert(
        cls,
        session: MixSession,
        points: Any,
        labels: Any = None,
        point_labels: Any = None,
        instance_ids: Any = None,
        *,
        is_donors: bool = False,
    ) -> Self:
        """Validate and flatten the arguments of a call, or the items of its `donors`."""
        session.settings.check_label_fields(
            has_classes=labels is not None, has_point_labels=point_labels is not None
        )
        varies_sizes = session.settings.varies_row_sizes
        container = PointContainer(
            "donors" if is_donors else "points",
            points,
            session.channels_first,
            has_varying_sizes=varies_sizes,
        )
        clouds = container.to_clouds()
        point_label_fields = {}
        for name, data in zip(POINT_LABEL_FIELDS, (point_labels, instance_ids), strict=True):
            if data is not None:
                display_name = f"the {name} of donors" if is_donors else name
                field = PointContainer(display_name, data, has_varying_sizes=varies_sizes)
                point_label_fields[name] = PointLabels.convert(field, clouds)
        if is_sequence(labels) and _are_ragged_point_labels(labels, clouds):
            raise InvalidInput(f"labels has a value for each point; {POINT_LABELS_REMEDY}")
        flat_labels = None if labels is None else labels_to_numpy(labels)
        return cls(container, clouds, flat_labels, point_label_fields)

    @property
    def point_label_fields(self) -> dict[str, Array]:
        """The (P,) values of `point_labels`, by name."""
        return {name: field.values for name, field in self.point_labels.items()}

    def append_donors(self, session: MixSession, donors: object) -> Self:
        """Return the batch followed by `donors`, which has the same arguments in the same order."""
        names = ["points", *(() if self.labels is None else ["labels"]), *self.point_labels]
        items = list(donors) if isinstance(donors, tuple | list) else []
        items = [item for item in items if item is not None]
        if len(items) != len(names):
            raise InvalidInput(f"donors must be ({', '.join(names)}), got {format_value(donors)}")
        if isinstance(items[0], Sized) and not len(items[0]):
            return self
        other = self.convert(session, **dict(zip(names, items, strict=True)), is_donors=True)
        channel_count, donor_channel_count = (each.clouds.points.shape[1] for each in (self, other))
        if donor_channel_count != channel_count:
            raise InvalidInput(
                f"donors must match the batch, with {channel_count} channels; "
                f"got {donor_channel_count} channels"
            )
        labels = None
        if self.labels is not None and other.labels is not None:
            expected_shape = (len(other.clouds), *self.labels.shape[1:])
            if other.labels.shape != expected_shape or not self.labels.ndim:
                raise InvalidInput(
                    f"donors must match the batch, with labels of shape {expected_shape}; "
                    f"got labels of shape {other.labels.shape}"
                )
            labels = np.concatenate([self.labels, other.labels])
        points = np.concatenate([self.clouds.points, other.clouds.points])
        clouds = Clouds.from_arrays(points, np.append(self.clouds.sizes, other.clouds.sizes))
        point_labels = {
            name: replace(field, values=np.append(field.values, other.point_labels[name].values))
            for name, field in self.point_labels.items()
        }
        return replace(self, clouds=clouds, labels=labels, point_labels=point_labels)

    def build_result(self, response: MixResponse, ignore_label: int | None) -> Mixed:
        """Convert the flat arrays of `response` to the caller's framework and layout."""
        cloud_fields = {"labels": response.labels, "mixed": response.mixed, "blend": response.blend}
        if self.labels is None or response.labels is None:
            cloud_fields |= dict.fromkeys(HardLabels._fields)
        else:
            hard_labels = compute_hard_labels(self.labels, response.labels, ignore_label)
            cloud_fields |= hard_labels._asdict()
        fields = {
            name: None if values is None else convert_like(self.container.template, values)
            for name, values in cloud_fields.items()
        }
        for name, values in response.get_point_fields().items():
            if name in self.point_labels:
                fields[name] = self.point_labels[name].restore(name, values, response.sizes)
            else:
                is_points = name == "points"
                fields[name] = self.container.restore(values, response.sizes, same_dtype=is_points)
        return Mixed(**fields, usage=response.usage)


def _are_ragged_point_labels(labels: Any, clouds: Clouds) -> bool:
    """Return whether the sequence `labels` has items of the unequal sizes of `clouds`."""
    sizes = [tuple(getattr(item, "shape", ()))[:1] for item in labels]
    return len(set(sizes)) > 1 and sizes == [(size,) for size in clouds.sizes.tolist()]
