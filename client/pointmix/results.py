"""The result types of `Mixer`."""

from dataclasses import dataclass, field
from typing import Any

from pointmix_proto.batch import Usage


@dataclass(frozen=True)
class Mixed:
    """A mixed batch. Row i is built on input cloud i, its base cloud.

    Every field is newly allocated, in the framework and on the device of the input points. If the
    input was a list of clouds, the per-point fields are lists with one entry for each cloud. They
    are also lists if the recipe has a method for scenes and `num_points` is None. Without input
    `labels`, the fields `labels`, `valid`, `label_a`, `label_b` and `weight` are None.

    Attributes:
        points: (B, N, D), with the container type, layout and dtype of the input. Each cloud
            keeps its size, unless `num_points`, `PatchMix(output="patches")` or a method for scenes
            changes it.
        labels: (B, C) float32 soft labels. A row sums to 1, or is all zeros where `valid` is
            false.
        source_cloud: (B, N) int32, the index of the input cloud that each point came from.
            Indices from B upward refer to the donors.
        source_point: (B, N) int32, the index of each point within its source cloud.
        mixed: (B,) bool. Where false, the row has only the points and the label of its base
            cloud. Transforms such as `Scale` may still have been applied.
        valid: (B,) bool, false for a cloud whose label is `ignore_label` or a row of zeros.
        label_a: (B,) int64, the class of the base cloud. For soft input labels, that is the class
            with the largest weight. Where `valid` is false, it is `ignore_label`, or -1 if
            `ignore_label` is None.
        label_b: (B,) int64, the other class with the largest weight, or `label_a` if there is no
            other class.
        weight: (B,) float32 from 0 to 1, the weight of `label_a` relative to both classes. The
            loss for hard labels is `weight * loss(label_a) + (1 - weight) * loss(label_b)`.
        blend_cloud: (B, N) int32, the cloud of the point that each point was moved toward. None
            unless the recipe contains `PointMixup`.
        blend_point: (B, N) int32, the index of that point within `blend_cloud`. None unless the
            recipe contains `PointMixup`.
        blend: (B,) float32 from 0 to 1, the fraction of the distance that the row's points were
            moved. None unless the recipe contains `PointMixup`.
        point_labels: (B, N), the label of each point, with the container type and dtype of the
            input `point_labels`. None without those.
        instance_ids: (B, N) int64. The base cloud keeps its ids. Those of each partner, and of each
            copy of one, are shifted past all earlier ones. An id that is negative or `ignore_label`
            is unchanged. None without input `instance_ids`.
        usage: The call's counters, such as `cache_hits` and `cache_misses`.
    """

    points: Any
    labels: Any
    source_cloud: Any
    source_point: Any
    mixed: Any
    valid: Any
    label_a: Any
    label_b: Any
    weight: Any
    blend_cloud: Any = None
    blend_point: Any = None
    blend: Any = None
    point_labels: Any = None
    instance_ids: Any = None
    usage: Usage = field(default_factory=Usage, compare=False)


@dataclass(frozen=True)
class Analysis:
    """The outputs of the teacher and the divider for a batch, from `Mixer.analyze`.

    Every field is newly allocated, in the framework and on the device of the input points. Point
    indices refer to the clouds as they were passed. The bundle sets the number of patches G, the
    patch size K and the number of divisions R; `Mixer.describe` reports them.

    Attributes:
        centers: (B, G) int32, the index of the point at the center of each patch.
        patches: (B, G, K) int32, the indices of the points of each patch.
        scores: (B, G) float32, the teacher's score of each patch. A row sums to 1.
        divisions: (B, N) int32, the division of each point, from 0 to R − 1. If the input was a
            list of clouds, it is a list of (N_i,) arrays.
    """

    centers: Any
    patches: Any
    scores: Any
    divisions: Any
