"""Mix3D, PolarMix and LaserMix agree with their definitions, which are written here in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.numpy_scenes import generate_scan
from pointmix import (
    Dropout,
    Flip,
    InvalidInput,
    LaserMix,
    Mix3D,
    Mixer,
    Normalize,
    PolarMix,
    Rotate,
    Scale,
    Translate,
)

RNG = np.random.default_rng(0)
SCANS, LABELS = zip(*(generate_scan(size, RNG, 0.2) for size in (3000, 2500)), strict=True)
INSTANCE_CLASSES = (0, 1, 2, 5)


def mix_first_scan(recipe, key, scans=SCANS, labels=LABELS, **options):
    """Return row 0's points, its source points and clouds, and its source indices."""
    out = Mixer(recipe, **options)(scans, point_labels=labels, key=key)
    source_cloud, source_point = out.source_cloud[0], out.source_point[0]
    flat_indices = source_point + len(scans[0]) * source_cloud
    assert_array_equal(out.point_labels[0], np.concatenate(labels)[flat_indices])
    return out.points[0], np.concatenate(scans)[flat_indices], source_cloud, source_point


def compute_azimuths(points):
    return np.degrees(np.arctan2(points[:, 1], points[:, 0], dtype=np.float64))


def compute_bands(points, band_count, low=-25, high=3):
    """Return each point's band, counted from the top."""
    x, y, z = points[:, :3].T.astype(np.float64)
    pitches = np.degrees(np.arctan2(z, np.hypot(x, y))).clip(low + 1e-9, high)
    return ((high - pitches) / (high - low) * band_count).astype(int)


@pytest.mark.parametrize("step", [LaserMix(), PolarMix(instance_classes=INSTANCE_CLASSES)])
@pytest.mark.parametrize(("before", "after"), [([], []), ([], [Rotate()]), ([Rotate()], [])])
def test_centroid_is_the_sensor_at_map_coordinates(step, before, after):
    generator = np.random.default_rng(0)
    scans = [generator.uniform(-1, 1, (len(labels), 3)) * (30, 30, 10) for labels in LABELS]
    scans = [scan - scan.mean(0) for scan in scans]
    offsets = np.array([[4e5, 5e6, 30], [7e5, 4e6, 900]])
    map_scans = [scan + offset for scan, offset in zip(scans, offsets, strict=True)]
    expected, *_ = mix_first_scan([*before, step, *after], 0, scans)
    points, _, source_cloud, _ = mix_first_scan([*before, step, *after], 0, map_scans)
    assert source_cloud.any()
    assert_allclose(points - offsets[0], expected, atol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (0.01, 40)])
def test_origin_is_the_sensor_in_millimeters_and_for_small_clusters(scale, shift):
    scans = [(scan + 5) * scale + shift for scan in SCANS]
    points, sources, *_ = mix_first_scan(PolarMix(instance_classes=INSTANCE_CLASSES), 0, scans)
    assert_allclose(np.hypot(*points.T[:2]), np.hypot(*sources.T[:2]), rtol=1e-5)


def test_instance_classes_accept_integer_collections():
    for classes in (range(3), {2, 1, 0}, dict.fromkeys(range(3)).keys(), np.arange(3)):
        assert PolarMix(instance_classes=classes).instance_classes == (0, 1, 2)
    with pytest.raises(InvalidInput, match=r"length of PolarMix\.instance_classes is 200"):
        PolarMix(instance_classes=range(200))


@pytest.mark.parametrize("frame", ["center", "keep"])
def test_mix_3d_is_the_union_of_two_scenes(frame):
    scans = SCANS[0].astype(np.float64), SCANS[1] + np.array([4e5, 5e6, 30, 0])
    points, _, source_cloud, _ = mix_first_scan(Mix3D(prob=1, frame=frame), 0, scans)
    partner = scans[1].copy()
    if frame == "center":
        partner[:, :3] += scans[0][:, :3].mean(0) - partner[:, :3].mean(0)
    assert_array_equal(points[source_cloud == 0], scans[0])
    assert_allclose(points[source_cloud == 1], partner, rtol=0, atol=1e-6)


def test_distant_outlier_does_not_displace_mix_3d_partner():
    scans = SCANS[0], SCANS[1].copy()
    scans[1][-1, :3] = 1e5
    expected, actual = (mix_first_scan(Mix3D(prob=1), 0, each)[0] for each in (SCANS, scans))
    assert_allclose(actual[:-1], expected[:-1], atol=0.3)


def test_mix_3d_mixes_four_fifths_of_the_scenes_by_default():
    out = Mixer(Mix3D())(RNG.random((2000, 4, 3)))
    assert out.mixed.mean() == pytest.approx(0.8, abs=0.03)
    assert [len(row) for row in out.points] == list(4 + 4 * out.mixed)


@pytest.mark.parametrize(("low", "high"), [(-25, 3), (-15, -5), (-70, 20)])
@pytest.mark.parametrize("band_count", [2, 3, 6, 64])
def test_laser_mix_takes_bands_of_pitch_in_turn(band_count, low, high):
    step = LaserMix(bands=[band_count], low=low, high=high)
    points, *_ = mix_first_scan(step, 0)
    expected = [
        scan[compute_bands(scan, band_count, low, high) % 2 == parity]
        for parity, scan in enumerate(SCANS)
    ]
    assert_array_equal(points, np.concatenate(expected))


def find_band_counts(points, source_cloud):
    """Return the default band counts for which the bands alternate between the two sources."""
    is_match = [compute_bands(points, count) % 2 == source_cloud for count in range(3, 7)]
    return [3 + index for index, mask in enumerate(is_match) if mask.mean() > 0.999]


def test_laser_mix_draws_three_to_six_bands():
    rows = [mix_first_scan(LaserMix(), key) for key in range(24)]
    band_counts = {tuple(find_band_counts(row[0], row[2])) for row in rows}
    assert band_counts == {(3,), (4,), (5,), (6,)}


@pytest.mark.parametrize("degrees", [30, 180, 300])
def test_polar_mix_replaces_one_sector(degrees):
    centers = []
    for key in range(12):
        step = PolarMix(swap_prob=1, degrees=degrees)
        points, sources, source_cloud, source_point = mix_first_scan(step, key)
        assert_array_equal(points, sources)
        added = np.sort(compute_azimuths(points[source_cloud == 1]))
        start = np.roll(added, -1)[np.diff(added, append=added[0] + 360).argmax()]
        for cloud_index, scan in enumerate(SCANS):
            angles = (compute_azimuths(scan) - start) % 360
            is_present = np.isin(range(len(scan)), source_point[source_cloud == cloud_index])
            # `start` is that of the first point, up to a degree inside the sector.
            assert (is_present[angles < degrees - 1.5] == cloud_index).all()
            assert (is_present[(degrees < angles) & (angles < 358.5)] != cloud_index).all()
        centers.append((start + degrees / 2) % 360)
    assert np.ptp(centers) > 200


def test_polar_mix_swaps_with_probability_one_half():
    out = Mixer(PolarMix())(RNG.normal(size=(1000, 40, 3)))
    assert out.mixed.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("rotation_count", [0, 2, 5])
def test_polar_mix_pastes_instances_and_rotated_copies(rotation_count):
    step = PolarMix(instance_classes=INSTANCE_CLASSES, swap_prob=0, rotations=rotation_count)
    instances = SCANS[1][np.isin(LABELS[1], INSTANCE_CLASSES)]
    for key in range(5):
        points, *_ = mix_first_scan(step, key)
        assert_array_equal(points[:3000], SCANS[0])
        first_copy, *copies = points[3000:].reshape(1 + rotation_count, *instances.shape)
        assert_array_equal(first_copy, instances)
        for arc, copy in enumerate(copies):
            factors = (copy[:, :2] @ [1, 1j]) / (instances[:, :2] @ [1, 1j])
            assert_allclose(factors, factors[0] / abs(factors[0]), atol=1e-5)
            assert np.angle(factors[0]) % (2 * np.pi) * (rotation_count + 1) // (2 * np.pi) == arc
            assert_array_equal(copy[:, 2:], instances[:, 2:])


def test_polar_mix_rotates_normals_and_never_pastes_the_ignored_label():
    scans = [np.hstack([scan[:, :3], scan[:, :3]]) for scan in SCANS]
    step = PolarMix(instance_classes=range(8), swap_prob=0)
    ignore_label = int(LABELS[1].min())
    mixer = Mixer(step, normals=(3, 4, 5), ignore_label=ignore_label)
    out = mixer(scans, point_labels=LABELS)
    assert_allclose(out.points[0][:, 3:], out.points[0][:, :3], atol=1e-4)
    assert set(out.point_labels[0][3000:]) == set(LABELS[1][LABELS[1] < 8]) - {ignore_label}


@pytest.mark.parametrize("step", [LaserMix(), PolarMix(instance_classes=(0, 1), swap_prob=1)])
@pytest.mark.parametrize(("up", "channels"), [("x", [2, 0, 1, 3]), ("y", [1, 2, 0, 3])])
def test_other_up_axis_gives_the_same_mix(step, up, channels):
    expected, *_ = mix_first_scan(step, 0)
    actual, *_ = mix_first_scan(step, 0, [scan[:, channels] for scan in SCANS], up=up)
    assert_allclose(actual, expected[:, channels], atol=1e-5)


def test_transforms_keep_the_sensor_at_the_origin():
    transforms = Rotate(), Flip(), Scale(per_axis=False)
    scans = [scan[scan[:, 0] > 0] for scan in SCANS]  # the centroids are far from the sensor
    labels = [np.zeros(len(scan), int) for scan in scans]
    points, sources, source_cloud, _ = mix_first_scan(
        [transforms, LaserMix(), transforms], 0, scans, labels
    )
    assert find_band_counts(points, source_cloud) == find_band_counts(sources, source_cloud) != []


@pytest.mark.parametrize("transform", [Translate(), Normalize(scale=False), Dropout()])
def test_bands_follow_a_sensor_that_a_transform_moved(transform):
    points, sources, source_cloud, _ = mix_first_scan([transform, LaserMix()], 0)
    assert find_band_counts(sources, source_cloud)
    assert np.ptp(points - sources, axis=0).max() < 1e-4


def test_dropout_before_mix_3d_thins_both_scenes():
    points, sources, source_cloud, _ = mix_first_scan([Dropout(), Mix3D(prob=1, frame="keep")], 0)
    assert_array_equal(points, sources)
    for cloud_index, scan in enumerate(SCANS):
        part = points[source_cloud == cloud_index]
        assert len(np.unique(part, axis=0)) < len(part) == len(scan)


def test_methods_keep_size_and_ground_of_a_real_scan(real_data_directory):
    scan = np.fromfile(real_data_directory / "formats/kitti_000008.bin", np.float32).reshape(-1, 4)
    scans = scan, scan * np.float32([1, -1, 1, 1])
    labels = [(scan[:, 2] > -1.4).astype(np.uint8)] * 2
    for step in (Mix3D(prob=1), LaserMix(), PolarMix(instance_classes=[1])):
        points, sources, source_cloud, _ = mix_first_scan(step, 0, scans, labels)
        assert set(source_cloud) == {0, 1}
        assert_allclose(points[:, 2:], sources[:, 2:], atol=1e-5)
