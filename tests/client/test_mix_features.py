"""`pointmix.torch.mix_features`: values, gradients, errors and imports."""

import sys

import numpy as np
import pytest
import torch

from pointmix import InvalidInput, LaserMix, Mix3D, Mixer, MixSwap, PatchMix, PointMixup, PolarMix
from pointmix.torch import mix_features
from tests.support import run_command

STEPS = [step_type(prob=1, frame="keep") for step_type in (MixSwap, PatchMix, PointMixup)]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
@pytest.mark.parametrize("layout", ["stacked", "channels first", "list"])
def test_mixing_coordinates_as_features_gives_mixed_clouds(make_remote_mixer, batch, step, layout):
    points, labels = torch.from_numpy(batch[0]), batch[1]
    if layout == "list":
        points = [cloud[: 300 + 50 * row] for row, cloud in enumerate(points)]
    elif layout == "channels first":
        points = points.transpose(1, 2)
    options = {"channels_first": layout == "channels first"}
    result = make_remote_mixer(step, **options)(
        points[:4], labels[:4], key=0, donors=(points[4:], labels[4:])
    )
    assert result.mixed.all()
    mixed_features = mix_features(points[:4], result, donors=points[4:], **options)
    torch.testing.assert_close(mixed_features, result.points)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    ("step", "point_count"),
    [
        (Mix3D(prob=1), None),
        (Mix3D(prob=1), 500),
        (LaserMix(prob=1), None),
        (PolarMix(prob=1, instance_classes=(1,)), None),
        (PatchMix(prob=1, output="patches"), None),
        (PointMixup(prob=1, frame="keep"), 100),
    ],
)
def test_result_with_other_sizes_needs_the_input_points(batch, step, point_count, channels_first):
    """The feature is z. Its copy in channel 3 is gathered, but neither moved nor interpolated."""
    points = torch.from_numpy(batch[0][:4, :256])[..., [0, 1, 2, 2]]
    features = points[..., 3:]
    if channels_first:
        features, points = features.mT, points.mT
    options = {"channels_first": channels_first}
    mixer = Mixer(step, num_classes=4, num_points=point_count, **options)
    result = mixer(points, batch[1][:4], point_labels=torch.arange(1024).view(4, 256) % 2, key=0)
    mixed_features = mix_features(features, result, points=points, **options)
    assert type(mixed_features) is type(result.points)
    channel = 3 if result.blend is None else 2
    expected = [cloud.narrow(0 if channels_first else 1, channel, 1) for cloud in result.points]
    torch.testing.assert_close(list(mixed_features), expected)
    with pytest.raises(InvalidInput, match="pass its input as points="):
        mix_features(features, result, **options)
    with pytest.raises(InvalidInput, match="4 clouds, 1,024 points"):
        mix_features(mixed_features, result, points=points, **options)


def test_gradient_of_each_feature_equals_its_use_count(batch):
    result = Mixer(MixSwap(prob=1), num_classes=4)(*batch, key=0)
    features = torch.zeros(12, 1024, 2, dtype=torch.float64, requires_grad=True)
    mix_features(features, result).sum().backward()
    use_counts = np.zeros((12, 1024))
    np.add.at(use_counts, (result.source_cloud, result.source_point), 1)
    assert use_counts.max() > 1
    np.testing.assert_array_equal(features.grad[..., 1], use_counts)


@pytest.mark.parametrize(
    ("feature_shape", "donor_shape", "message"),
    [
        ((4, 1024, 5), None, "donors="),
        ((4, 1024, 5), (8, 100, 5), "no features for its point"),
        ((4, 1024, 5), (8, 1024, 6), "same number of channels"),
        ((4, 5, 1024), (8, 5, 1024), "channels_first=True"),
        ((3, 1024, 5), (8, 1024, 5), "4 clouds"),
        ((4, 1024), None, r"\(B, N, F\)"),
    ],
)
def test_mismatched_features_are_rejected(batch, feature_shape, donor_shape, message):
    points, labels = batch
    mixer = Mixer(MixSwap(prob=1), num_classes=4)
    result = mixer(points[:4], labels[:4], key=0, donors=(points[4:], labels[4:]))
    donor_features = None if donor_shape is None else torch.zeros(donor_shape)
    with pytest.raises(InvalidInput, match=message):
        mix_features(torch.zeros(feature_shape), result, donors=donor_features)


def test_import_needs_no_optional_dependency():
    packages = "{'pointmix_runtime', 'pointmix_export', 'numba', 'pydantic'}"
    run_command(
        sys.executable,
        "-c",
        f"import sys, pointmix; pointmix.torch; assert not {packages} & set(sys.modules)",
    )
