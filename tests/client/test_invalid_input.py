"""An invalid batch or setting raises `InvalidInput`, naming the field, value and remedy."""

import pickle
import tracemalloc

import numpy as np
import pytest

from pointmix import InvalidInput, Mixer, MixError, MixSwap, OneOf, PatchMix, Scale, Step

POINTS = np.random.default_rng(0).random((4, 50, 3), np.float32)
LABELS = np.arange(4)


def make_points_with(value):
    points = POINTS.copy()
    points[2, 17, 1] = value
    return points


@pytest.mark.parametrize(
    ("points", "labels", "message"),
    [
        (
            make_points_with(np.nan),
            LABELS,
            "points: cloud 2 has nan at point 17, channel 1.*drop or repair",
        ),
        (make_points_with(-np.inf), LABELS, "cloud 2 has -inf at point 17"),
        (make_points_with(1e30), LABELS, "cloud 2 has 1.*e\\+30"),
        (POINTS.swapaxes(1, 2), LABELS, r"\(4, 3, 50\).*channels_first=True"),
        (POINTS[:, :20].swapaxes(1, 2), LABELS, "channels_first=True"),
        (list(POINTS.swapaxes(1, 2)), LABELS, "channels_first=True"),
        (POINTS[0], LABELS, r"must be \(B, N, D\), got \(50, 3\)"),
        (POINTS[..., :2], LABELS, "3 to 256 channels.*got 2"),
        (POINTS.astype(int), LABELS, "got int64; convert it"),
        (POINTS[:0], LABELS[:0], "no clouds"),
        ([], [], "no clouds"),
        ([POINTS[0], POINTS[1, :0]], [0, 1], "cloud 1 is empty"),
        ([POINTS[0], np.ones((9, 6))], [0, 1], "cloud 1 has 6 channels, but cloud 0 has 3"),
        (None, LABELS, "points must be"),
        (POINTS, [0, 1, 40, 2], "cloud 2 has class 40.*0 to 39.*raise num_classes"),
        (POINTS, [0, -7, 1, 2], "cloud 1 has class -7"),
        (POINTS, [0, 2**32, 1, 2], "cloud 1 has class 4294967296"),
        (POINTS, LABELS[:3], "labels must be 4 integers"),
        (POINTS, LABELS + 0.5, "labels must be 4 integers"),
        (POINTS, list("abcd"), "labels must be 4 integers"),
    ],
)
def test_invalid_batch_is_rejected_and_mixer_stays_usable(
    make_remote_mixer, points, labels, message
):
    mixer = make_remote_mixer(PatchMix(prob=1))
    with pytest.raises(InvalidInput, match=message) as exception_info:
        mixer(points, labels)
    unpickled_error = pickle.loads(pickle.dumps(exception_info.value))
    assert isinstance(unpickled_error, ValueError)
    assert isinstance(unpickled_error, MixError)
    assert mixer(POINTS, LABELS).mixed.all()


@pytest.mark.parametrize(
    "shape", [(20_000, 8, 3), (1, 5_000_000, 3), (100, 1_000_000, 3), (4, 1_000_000, 32)]
)
@pytest.mark.parametrize("make_container", [np.asarray, list])
def test_oversized_batch_is_rejected_before_it_is_copied(make_remote_mixer, shape, make_container):
    points = make_container(np.broadcast_to(np.float16(0), shape))
    mixer = make_remote_mixer(PatchMix())
    tracemalloc.start()
    with pytest.raises(InvalidInput, match="over the limit of"):
        mixer(points, np.zeros(shape[0], int))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1e6


@pytest.mark.parametrize(
    ("create_object", "message"),
    [
        (lambda: PatchMix(prob=1.5), "PatchMix.prob must be a number from 0 to 1, got 1.5"),
        (lambda: PatchMix(beta=float("nan")), "PatchMix.beta"),
        (lambda: PatchMix(level="blocks"), "one of 'block', 'patch', 'top', got 'blocks'"),
        (lambda: Scale(low=2, high=1), "must not exceed"),
        (lambda: Scale(per_axis="no"), "Scale.per_axis"),
        (lambda: Step(), "not a step"),
        (lambda: OneOf([]), "is empty"),
        (lambda: OneOf([Scale()]), "OneOf.steps must be a list such as"),
        (lambda: OneOf([PatchMix()], weights=[1, 2]), "must be 1 numbers"),
        (lambda: Mixer([PatchMix(), MixSwap()], num_classes=2), "put them in a OneOf"),
        (lambda: Mixer(PatchMix, num_classes=2), r"such as \[PatchMix\(\)"),
        (lambda: Mixer([Scale()] * 17, num_classes=2), "over the limit of 16"),
        (lambda: Mixer([], num_classes=0), "num_classes must be an integer from 1"),
        (lambda: Mixer([], num_classes=2, seed=-1), "seed must be"),
        (lambda: Mixer([], num_classes=2, up="w"), "up must be one of"),
        (lambda: Mixer([], num_classes=2, normals=(0, 1, 2)), "normals must be three"),
        (lambda: Mixer([], num_classes=2, normals=True), "normals must be three"),
        (lambda: Mixer([], num_classes=4, normals=(3, 4, 5))(POINTS, LABELS), "names channel 5"),
        (lambda: Mixer([], num_classes=4)(POINTS, LABELS, key=0.5), "key must be an integer"),
        (lambda: Mixer([], num_classes=2, address=""), "address must be"),
        (lambda: Mixer([], num_classes=2, address="127.0.0.1:1", bundle="b"), "server settings"),
        (lambda: Mixer([], num_classes=2, address="127.0.0.1:1", threads=1), "server settings"),
        (lambda: Mixer([], num_classes=2, threads=0), "threads must be an integer from 1 to 1024"),
        (lambda: Mixer([], num_classes=2, threads=1025), "threads must be .* got 1025"),
    ],
)
def test_invalid_setting_is_rejected(create_object, message):
    with pytest.raises(InvalidInput, match=message):
        create_object()
