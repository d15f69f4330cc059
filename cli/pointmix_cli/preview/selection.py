"""Selecting and mixing the clouds of a dataset for a preview."""

from collections.abc import Mapping, Sequence

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe
from pointmix_runtime.datasets import Dataset

from .. import partners
from ..batch_labels import (
    BatchLabels,
    find_object_step,
    find_semantic_name,
    has_scene_step,
    uses_classes,
)
from ..mixers import MixerFactory
from .captions import format_source_caption
from .colors import LabelColors, PointColors, SourceColors
from .objects import build_sheet
from .scenes import build_scene_sheet
from .sheet import Sheet

_DEFAULT_OBJECT_COUNT = 9
_DEFAULT_SCENE_COUNT = 4
_USUAL_IGNORED_LABEL = 255


def build_sheet_from_dataset(
    dataset: Dataset,
    recipes: Mapping[str, Recipe],
    make_mixer: MixerFactory,
    cloud_count: int | None,
    seed: int,
    up_axis: str,
    *,
    color: str | None = None,
    semantic_name: str | None = None,
    ignored_labels: Sequence[int] = (),
) -> Sheet:
    """Select up to `cloud_count` clouds that can be mixed together, and apply each recipe.

    The keys of `recipes` are the row titles. The other arguments are the options of
    `pointmix preview`; None and () select their defaults.
    """
    has_classes = {title: uses_classes(dataset, recipe) for title, recipe in recipes.items()}
    semantic_name = find_semantic_name(dataset, recipes.values(), semantic_name)
    are_scenes = not any(map(find_object_step, recipes.values())) and (
        dataset.has_only_point_labels or any(map(has_scene_step, recipes.values()))
    )
    if len(dataset.clouds) == 1:
        dataset = partners.add_rotated_copy(dataset, recipes.values(), up_axis)
    cloud_count = cloud_count or (_DEFAULT_SCENE_COUNT if are_scenes else _DEFAULT_OBJECT_COUNT)
    rng = np.random.default_rng(seed)
    cloud_indices = partners.select_preview_rows(dataset.labels, cloud_count, rng)
    partners.check_cloud_sizes(dataset, cloud_indices)
    colors = _select_colors(dataset, cloud_indices, color, semantic_name, ignored_labels)
    clouds = [dataset.clouds[index] for index in cloud_indices]
    results = {}
    for title, recipe in recipes.items():
        batch_labels = BatchLabels(has_classes[title], semantic_name)
        labels = batch_labels.get_arguments(dataset, cloud_indices)
        with make_mixer(recipe, dataset) as mixer:
            results[title] = mixer(clouds, **labels, key=0, progress=0)
    captions = [format_source_caption(dataset, index) for index in cloud_indices]
    if are_scenes:
        captions = captions if any(has_classes.values()) else [lines[-1:] for lines in captions]
        return build_scene_sheet(clouds, captions, dataset.class_names, results, up_axis, colors)
    with make_mixer((), dataset) as mixer:
        analysis = mixer.analyze(clouds)
    return build_sheet(clouds, captions, dataset.class_names, analysis, results, up_axis, colors)


def _select_colors(
    dataset: Dataset,
    cloud_indices: Array,
    color: str | None,
    semantic_name: str | None,
    ignored_labels: Sequence[int],
) -> PointColors:
    """Return colors by `color`. By default, they are by label if the clouds have several."""
    if semantic_name is None and color == "label":
        raise InvalidInput(
            "--color label needs semantic or part labels, but the data has none; pass --color "
            "source, or select another point label with --point-labels"
        )
    if semantic_name is None or color == "source":
        return SourceColors()
    labels_per_cloud = [dataset.point_labels[semantic_name][index] for index in cloud_indices]
    labels = np.unique(np.concatenate(labels_per_cloud))
    if color is None and len(labels) == 1:
        return SourceColors()
    if not ignored_labels:
        if any(entry.is_semantic_kitti_scan for entry in dataset.listing.entries):
            ignored_labels = [0]  # there, 255 is a moving motorcyclist
        elif labels[-1] == _USUAL_IGNORED_LABEL:
            ignored_labels = [_USUAL_IGNORED_LABEL]
    return LabelColors(semantic_name, labels_per_cloud, ignored_labels)
