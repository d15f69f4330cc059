"""Batches with point labels through `on`, `wrap` and `collate`, and rows that change size."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.utils.data import DataLoader, default_collate

from pointmix import InvalidInput, LaserMix, Mix3D, MixSwap, PatchMix, PolarMix, WithDonors
from pointmix.monitor import PARTNER_CHECK

POINTS = np.float32(np.random.default_rng(0).normal(size=(4, 200, 3)) * [9, 9, 1])
SEGMENTS = np.int16(np.digitize(POINTS[..., 2], [-1, 0, 1]) - 1)  # -1 to 2, by height
INSTANCES = np.tile(np.int32(np.arange(200) % 3 - 1), (4, 1))  # -1, 0 and 1
INDICES = np.arange(800).reshape(4, 200)  # of each point in the dataset
POLAR_MIX = PolarMix(instance_classes=(2,))


@pytest.fixture
def make_mixer(make_remote_mixer):
    return partial(make_remote_mixer, num_classes=None)


def collate_flat(samples):
    """Concatenate each field, and modify the samples, so that they can be collated only once."""
    names = [sample.pop("name") for sample in samples]
    batch = {key: torch.cat([sample[key] for sample in samples]) for key in samples[0]}
    sizes = torch.tensor([len(sample["coord"]) for sample in samples])
    return batch | {"name": names, "offset": sizes.cumsum(0).int()}


def make_flat_samples():
    fields = {"coord": POINTS, "segment": SEGMENTS, "instance": INSTANCES, "source": INDICES}
    return [
        {"name": f"n{i}"} | {key: torch.tensor(fields[key][i, 10 * i :]) for key in fields}
        for i in range(4)
    ]


def assert_rows_equal(actual_rows, expected_rows):
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("num_classes", [None, 3])
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (1, {}),
        (1, {"carry": [1]}),
        ("label", {}),
        ("point_labels", {}),
        ("segment", {}),
        ("segment", {"carry": ["segment"]}),
        ("semantic", {"label": "semantic"}),
        ("semantic", {"point_labels": "semantic"}),
    ],
)
def test_point_labels_are_found_and_sent(make_mixer, num_classes, name, fields):
    mixer = make_mixer(POLAR_MIX, num_classes=num_classes)
    ids = np.arange(4) + 50
    batch = (POINTS, SEGMENTS, ids) if name == 1 else {"points": POINTS, name: SEGMENTS, 2: ids}
    mixed = mixer.on(**fields)(batch, key=0)
    expected = mixer(POINTS, point_labels=SEGMENTS, key=0)
    assert_rows_equal(mixed[0 if name == 1 else "points"], expected.points)
    assert_rows_equal(mixed[name], expected.point_labels)
    assert mixed[2] is ids


def test_integer_rows_of_num_classes_values_are_class_weights(make_mixer):
    one_hot = np.eye(4, 200, dtype=int)
    assert make_mixer(Mix3D(), num_classes=200).on()((POINTS, one_hot))[1].shape == (4, 200)


def test_per_cloud_fields_with_per_point_names_pass_through(make_mixer):
    batch = {"points": POINTS, "segment": np.arange(4), "instance_ids": np.ones((4, 7), int)}
    mixed = make_mixer(Mix3D()).on()(batch)
    assert all(mixed[name] is batch[name] for name in ("segment", "instance_ids"))


@pytest.mark.parametrize("prob", [0, 1])
@pytest.mark.parametrize("num_points", [None, 64])
def test_container_type_does_not_depend_on_draw(make_mixer, prob, num_points):
    mixer = make_mixer(Mix3D(prob=prob, frame="keep"), num_points=num_points)
    samples = list(zip(POINTS, INDICES, POINTS.swapaxes(1, 2), INDICES, strict=True))
    fields = {"carry_last": [2], "keep": [3]}
    batch = default_collate(samples)
    for *mixed_fields, kept in (
        mixer.collate(**fields)(samples),
        mixer.on(**fields).random_map(batch, np.random.default_rng(0)),
        *mixer.wrap([batch], **fields),
    ):
        assert {type(field) for field in mixed_fields} == {torch.Tensor if num_points else list}
        assert_array_equal(kept, INDICES)
        for cloud, indices, copy in zip(*mixed_fields, strict=True):
            assert len(cloud) == (num_points or 200 * (1 + prob))
            assert_array_equal(cloud, POINTS.reshape(-1, 3)[indices])
            assert torch.equal(copy.T, cloud)


@pytest.mark.parametrize("num_classes", [None, 3])
@pytest.mark.parametrize(
    ("sample", "fields"),
    [
        ((POINTS[0], SEGMENTS[0]), {}),
        ((POINTS[0],), {}),
        ({"points": POINTS[0], "segment": SEGMENTS[0]}, {}),
        ({"points": POINTS[0], "segment": SEGMENTS[0]}, {"label": "segment"}),
        ({"points": POINTS[0], "segment": SEGMENTS[0]}, {"carry": ["segment"]}),
    ],
)
def test_object_method_without_classes_names_scene_methods(make_mixer, num_classes, sample, fields):
    mixer = make_mixer(PatchMix(), num_classes=num_classes)
    for mix_samples in (
        mixer.collate(**fields),
        mixer.collate(default_collate, **fields),
        lambda samples: list(mixer.wrap(DataLoader(samples, 4), **fields)),
    ):
        with pytest.raises(InvalidInput, match="use Mix3D, PolarMix or LaserMix"):
            mix_samples([sample] * 4)


@pytest.mark.parametrize("cloud_count", [1, 4])
def test_object_method_on_lists_of_scenes_names_the_scene_methods(make_mixer, cloud_count):
    points, segments = list(POINTS[:cloud_count]), list(SEGMENTS[:cloud_count])
    for batch in ((points, segments), {"points": points, "seg": segments}):
        with pytest.raises(InvalidInput, match="use Mix3D, PolarMix or LaserMix"):
            make_mixer(PatchMix(), num_classes=5).on()(batch)


def test_label_can_be_none(make_mixer):
    _, segments = make_mixer(Mix3D(prob=1)).on(label=None, point_labels=1)((POINTS, SEGMENTS))
    assert [len(row) for row in segments] == [400] * 4


@pytest.mark.parametrize(
    ("batch", "fields", "message"),
    [
        ((POINTS, SEGMENTS[:, 1:]), {}, "field 1: cloud 0 has 199 values, but 200 points"),
        ((POINTS, np.float32(SEGMENTS)), {}, "field 1 must be integers"),
        ((POINTS, np.arange(4)), {"label": 1}, "num_classes is not set"),
        ((POINTS, SEGMENTS, np.full(4, 200)), {}, "field 2 holds the sizes"),
        ((POINTS, SEGMENTS), {"point_labels": 1, "instance_ids": 1}, "separate field"),
        (
            {"points": POINTS, "instance": INSTANCES, "inst_id": INSTANCES},
            {"carry": ["instance", "inst_id"]},
            "'instance' and 'inst_id' both seem to hold instance ids",
        ),
    ],
)
def test_invalid_scene_batch_is_rejected(make_mixer, batch, fields, message):
    with pytest.raises(InvalidInput, match=message):
        make_mixer(Mix3D()).on(**fields)(batch)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("instance", {}),
        ("instance", {"carry": ["instance"]}),
        ("instance_labels", {"carry_last": ["instance_labels"]}),
        ("thing", {"instance_ids": "thing"}),
    ],
)
def test_instance_ids_stay_distinct(make_mixer, name, fields):
    mixed = make_mixer(Mix3D(prob=1)).on(**fields)({"points": POINTS, name: INSTANCES})
    shifted = np.where(INSTANCES < 0, -1, INSTANCES + 2)
    assert_rows_equal(mixed[name], np.hstack([INSTANCES, shifted], dtype=np.int64))


def test_carried_labels_that_follow_height_are_accepted(make_mixer):
    floors = np.int64(POINTS[..., 2] // 0.05)
    batch = {"points": POINTS, "segment": SEGMENTS, "floor_label": floors, "source": INDICES}
    mixed = make_mixer(Mix3D(prob=1)).on(carry=["floor_label", "source"])(batch)
    assert_array_equal(mixed["floor_label"], floors.ravel()[np.stack(mixed["source"])])


@pytest.mark.parametrize("step", [Mix3D(prob=1), POLAR_MIX, LaserMix()])
def test_packed_batch_gets_new_offsets(make_mixer, step):
    mixer, samples = make_mixer(step), make_flat_samples()
    mixed = mixer.on(carry=["source"])(collate_flat(samples), key=0)
    clouds, segments, instances = (
        [sample[name] for sample in samples] for name in ("coord", "segment", "instance")
    )
    expected = mixer(clouds, point_labels=segments, instance_ids=instances, key=0)
    ends = np.int32(np.cumsum([len(cloud) for cloud in expected.points]))
    assert_array_equal(mixed["offset"], ends, strict=True)
    assert torch.equal(mixed["coord"], torch.cat(expected.points))
    assert torch.equal(mixed["instance"], torch.cat(expected.instance_ids))
    assert_array_equal(mixed["segment"], SEGMENTS.ravel()[mixed["source"]], strict=True)


@pytest.mark.slow
def test_collate_fn_in_worker_has_donors_progress_and_counters(make_mixer):
    mixer = make_mixer(Mix3D(prob=1, until=0.5))
    collate = mixer.collate(collate_fn=collate_flat, offset="offset", carry=["source"])
    collate = pickle.loads(pickle.dumps(collate))
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(WithDonors(make_flat_samples()), collate_fn=collate, timeout=120, **options)
    for progress, source_count in ((0, 2), (1, 1)):
        collate.set_progress(progress)
        for index, batch in enumerate(loader):
            assert batch["name"] == [f"n{index}"]
            assert batch["offset"].tolist() == [len(batch["coord"])]
            assert len((batch["source"] // 200).unique()) == source_count
            assert_array_equal(batch["segment"], SEGMENTS.ravel()[batch["source"]])
    assert PARTNER_CHECK.read_counts(collate.batch_mixer.session.counters) == (4, 4, False)


def test_collate_fn_does_not_hide_overwritten_buffer(make_mixer):
    collate, buffer = make_mixer(Mix3D()).collate(default_collate), POINTS[0].copy()
    collate([(buffer,)] * 2)
    buffer += 1
    with pytest.raises(InvalidInput, match="field 0 is one array"):
        collate([(buffer,)] * 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"collate_fn": "xyz"}, "must be a function"), ({"offset": "end"}, "needs a collate_fn")],
)
def test_invalid_collate_arguments_are_rejected(make_mixer, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        make_mixer(Mix3D()).collate(**arguments)


def test_batch_of_one_scene_mixes_with_any_other_sample(make_mixer):
    dataset = WithDonors(list(zip(POINTS, INDICES, strict=True)))
    mixer = make_mixer(Mix3D(prob=1))
    for loader in (
        DataLoader(dataset, collate_fn=mixer.collate()),
        mixer.wrap(DataLoader(dataset)),
    ):
        for index, (_, [sources]) in enumerate(loader):
            assert_array_equal(sources[:200], INDICES[index])
            assert len(sources.unique()) == 400
    dataset = WithDonors(range(4))
    assert {tuple(dataset[2].donors) for _ in range(60)} == {(0,), (1,), (3,)}


@pytest.mark.parametrize("collate_fn", [None, default_collate])
def test_parts_stay_within_their_category(make_mixer, collate_fn):
    categories = [0, 1, 0, 1]
    dataset = WithDonors(list(zip(POINTS, categories, INDICES, strict=True)), categories)
    mixer = make_mixer(MixSwap(prob=1, frame="keep"), num_classes=2)
    collate = mixer.collate(collate_fn, point_labels=2, target="hard")
    points, labels, parts = collate([dataset[0], dataset[1]])
    assert labels.tolist() == [0, 1]
    assert [(row // 200).unique().tolist() for row in parts] == [[0, 2], [1, 3]]
    assert_array_equal(points, POINTS.reshape(-1, 3)[parts])


@pytest.mark.parametrize("adapter", ["collate", "on"])
def test_row_is_not_mixed_with_itself_as_a_donor(make_mixer, adapter):
    dataset = WithDonors(list(zip(POINTS, SEGMENTS, INDICES, strict=True)), count=3)
    mixer, items = make_mixer(Mix3D(prob=1, frame="keep")), [dataset[1], dataset[2]]
    collate = mixer.collate(carry=[2])
    mix_batch = mixer.on(carry=[2])
    partners = set()
    for _ in range(12):
        batch = collate(items) if adapter == "collate" else mix_batch(default_collate(items))
        for base, points, segments, indices in zip((1, 2), *batch, strict=True):
            assert_array_equal(points, POINTS.reshape(-1, 3)[indices])
            assert_array_equal(segments, SEGMENTS.ravel()[indices])
            assert len(indices.unique()) == 400
            partners.add((base, int(indices[-1]) // 200))
    assert {partner for _, partner in partners} >= {0, 3}


def test_third_item_is_point_labels_only_if_it_has_an_integer_for_each_point(make_mixer):
    mixer, classes = make_mixer(POLAR_MIX, num_classes=4), np.arange(4)
    expected = mixer(POINTS, classes, point_labels=SEGMENTS, key=0)
    _, labels, segments = mixer.on()((POINTS, classes, SEGMENTS), key=0)
    assert_array_equal(labels, expected.labels)
    assert_rows_equal(segments, expected.point_labels)
    mix_batch, attributes = make_mixer(Mix3D()).on(), SEGMENTS[:, :5]
    assert mix_batch((POINTS, classes, attributes))[2] is attributes
    with pytest.raises(InvalidInput, match="field 2 seems to hold a value for each point"):
        mix_batch((POINTS, classes, POINTS[..., 0]))
    specs = [  # as in `tf.data`, with clouds of unknown size
        SimpleNamespace(shape=shape, dtype=dtype)
        for shape, dtype in [((4, None, 3), "float32"), ((4,), "int64"), ((4, 5), "int64")]
    ]
    assert mix_batch.resolve_paths(specs).point_labels == {}


def test_wrapped_loader_is_hashable(make_mixer):
    loader = make_mixer(Mix3D()).wrap([(POINTS, SEGMENTS)])
    assert {loader: "train"}[loader] == "train"
