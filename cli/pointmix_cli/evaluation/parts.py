"""The parts of each category, and the part mIoU of ShapeNetPart (Yi et al., 2016)."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import numpy as np

from pointmix_export.training.data import LabeledClouds
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput

IGNORED_PART = -1
_UINT8_IGNORED_LABEL = 255


@dataclass(frozen=True)
class PartTable:
    """The P parts of a dataset, numbered by category and then by id.

    A part is a pair of a category and an id, so ids may be global or restart in each category.
    """

    categories: Array  # (P,) int64
    ids: Array  # (P,) int64, the point label of each part

    @classmethod
    def from_splits(cls, *splits: LabeledClouds) -> Self:
        """Return the parts that have a point in any of `splits`."""
        pairs = {
            (category, part_id)
            for split in splits
            for category, cloud_ids in zip(split.labels, split.get_point_labels(), strict=True)
            for part_id in np.unique(cloud_ids[cloud_ids >= 0])
        }
        return cls(*np.array(sorted(pairs), np.int64).reshape(-1, 2).T)

    def __len__(self) -> int:
        return len(self.ids)

    def find_category_parts(self, category: int) -> Array:
        """Return the ascending indices of the parts of `category`."""
        return np.flatnonzero(self.categories == category)

    def find_part_indices(self, data: LabeledClouds) -> Array:
        """Return the (S, N) part index of each point, or `IGNORED_PART` for a negative label."""
        point_labels = data.get_point_labels()
        part_indices = np.full(point_labels.shape, IGNORED_PART, np.int64)
        for category in np.unique(data.labels):
            parts = self.find_category_parts(category)
            is_selected = (data.labels == category)[:, None] & (point_labels >= 0)
            part_indices[is_selected] = parts[
                self.ids[parts].searchsorted(point_labels[is_selected])
            ]
        return part_indices

    def predict_parts(self, logits: Array, categories: Array) -> Array:
        """Return the (B, N) argmax of (B, N, P) `logits` over the parts of (B,) `categories`."""
        is_own_part = self.categories == categories[:, None, None]
        predictions: Array = np.where(is_own_part, logits, -np.inf).argmax(2)
        return predictions


def find_default_ignored_labels(*splits: LabeledClouds | None) -> list[int]:
    """Return [255] if that is the only point label from 254 upward, and otherwise no labels."""
    ids = np.concatenate([np.unique(split.get_point_labels()) for split in splits if split])
    if set(ids[ids >= _UINT8_IGNORED_LABEL - 1]) != {_UINT8_IGNORED_LABEL}:
        return []
    logging.getLogger("pointmix").warning(
        "ignoring the point label %d; if it is a part, pass --ignore-label -1", _UINT8_IGNORED_LABEL
    )
    return [_UINT8_IGNORED_LABEL]


def mask_point_labels(data: LabeledClouds, ignored_labels: Sequence[int]) -> LabeledClouds:
    """Return `data` with `IGNORED_PART` for each point label in `ignored_labels`."""
    labels = data.get_point_labels()
    return replace(
        data, point_labels=np.where(np.isin(labels, ignored_labels), IGNORED_PART, labels)
    )


def check_part_labels(training_data: LabeledClouds, test_data: LabeledClouds) -> None:
    """Raise `InvalidInput` if a split has no labeled point, and log parts that training lacks."""
    for split_name, data in {"training": training_data, "held-out": test_data}.items():
        if (data.get_point_labels() < 0).all():
            raise InvalidInput(
                f"every point label of the {len(data):,} {split_name} clouds is negative or "
                "ignored; pass clouds whose parts have ids from 0 upward"
            )
    part_count = len(PartTable.from_splits(training_data, test_data))
    if untrained_count := part_count - len(PartTable.from_splits(training_data)):
        logging.getLogger("pointmix").warning(
            "%d of the %d parts occur only in the held-out clouds, and cannot be learned; if that "
            "is unexpected, check that both splits number their parts in the same way",
            untrained_count,
            part_count,
        )


def compute_part_miou(
    table: PartTable, predictions: Array, data: LabeledClouds
) -> tuple[float, float]:
    """Return the instance mIoU and the category mIoU of the (S, N) part indices `predictions`.

    A shape's IoU is the mean over its category's parts, in which a part that is absent from both
    the prediction and the truth counts as 1. Points with a negative label are left out of both, and
    so are shapes with no other point.
    """
    ious_by_category: dict[int, list[float]] = {}
    shapes = zip(data.labels.tolist(), predictions, table.find_part_indices(data), strict=True)
    for category, predicted_parts, true_parts in shapes:
        is_labeled = true_parts != IGNORED_PART
        if is_labeled.any():
            parts = table.find_category_parts(category)[:, None]
            is_predicted = predicted_parts[is_labeled] == parts
            is_true = true_parts[is_labeled] == parts
            intersections, unions = (is_predicted & is_true).sum(1), (is_predicted | is_true).sum(1)
            part_ious = np.divide(intersections, unions, out=np.ones(len(parts)), where=unions > 0)
            ious_by_category.setdefault(category, []).append(float(part_ious.mean()))
    category_ious = ious_by_category.values()
    return fmean(iou for ious in category_ious for iou in ious), fmean(map(fmean, category_ious))
