"""Checks tf.data, Grain, and TensorFlow and JAX arrays. Takes the server address."""

import sys

import grain
import jax
import numpy as np
import tensorflow as tf
from numpy.testing import assert_array_equal

from pointmix import InvalidInput, Mix3D, Mixer, PatchMix

POINTS = np.random.default_rng(0).random((8, 200, 3), np.float32)
LABELS = np.arange(8)


def create_mixer(step=None, **options):
    return Mixer(
        step or PatchMix(prob=1, frame="keep"), num_classes=8, address=sys.argv[1], **options
    )


def check_tf_data():
    records = {"points": POINTS, "label": LABELS, "copy": POINTS, "name": list("abcdefgh")}
    dataset = tf.data.Dataset.from_tensor_slices(records).batch(4, drop_remainder=True)
    patch_output_step = PatchMix(output="patches", frame="keep")
    for mixer, point_count in (
        (create_mixer(), 200),
        (create_mixer(num_points=50), 50),
        (create_mixer(patch_output_step), 2048),
    ):
        mixed_dataset = dataset.apply(mixer.tf(carry=["copy"]))
        shapes = {name: spec.shape.as_list() for name, spec in mixed_dataset.element_spec.items()}
        assert shapes == {
            "points": [4, point_count, 3],
            "label": [4, 8],
            "copy": [4, point_count, 3],
            "name": [4],
        }
        first, second = (next(iter(mixed_dataset)) for _ in range(2))
        assert_array_equal(first["copy"], first["points"])
        assert first["name"].numpy().tolist() == [b"a", b"b", b"c", b"d"]
        assert not np.array_equal(first["points"], second["points"])
    pair_dataset = (
        tf.data.Dataset.from_tensor_slices((POINTS, LABELS))
        .batch(7)
        .apply(create_mixer().tf(target="pair"))
    )
    *_, (points, (label_a, label_b, weight)) = pair_dataset
    assert points.shape == (1, 200, 3)
    assert (label_a.numpy(), label_b.numpy(), weight.numpy()) == (7, 7, 1)


def check_nested_tf_data_from_reused_buffer():
    def generate_batches():
        points, ids = np.empty_like(POINTS), np.empty_like(LABELS)
        for index in range(8):
            points[:], ids[:] = POINTS + index, index
            yield {"id": ids, "cloud": (points, ids)}

    id_spec = tf.TensorSpec([8], tf.int64)
    signature = {"id": id_spec, "cloud": (tf.TensorSpec(POINTS.shape), id_spec)}
    dataset = tf.data.Dataset.from_generator(generate_batches, output_signature=signature)
    for fields in ({}, {"points": ("cloud", 0), "label": ("cloud", 1)}):
        batches = list(dataset.apply(create_mixer().tf(target="hard", **fields)).prefetch(4))
        assert len(batches) == 8
        for index, batch in enumerate(batches):
            points, labels = batch["cloud"]
            assert {int(np.mean(points)), *labels.numpy(), *batch["id"].numpy()} == {index}


def create_scene_mixer(**options):
    return Mixer(Mix3D(prob=1, frame="keep"), address=sys.argv[1], **options)


def check_scenes_become_ragged():
    """Each point's label is its index in the dataset."""
    segments = np.arange(8 * 200, dtype=np.int32).reshape(8, 200)
    for channels_first in (False, True):
        points = POINTS.swapaxes(1, 2) if channels_first else POINTS
        records = {"points": points, "segment": segments, "instance": segments % 2, "id": LABELS}
        dataset = tf.data.Dataset.from_tensor_slices(records).batch(4, drop_remainder=True)
        dataset = dataset.apply(create_scene_mixer(channels_first=channels_first).tf())
        specs = dataset.element_spec
        assert specs["points"].shape == ([4, 3, None] if channels_first else [4, None, 3])
        assert specs["segment"] == tf.RaggedTensorSpec([4, None], tf.int32)
        assert specs["instance"] == tf.RaggedTensorSpec([4, None], tf.int64)
        _, batch = dataset
        assert batch["id"].numpy().tolist() == [4, 5, 6, 7]
        clouds = batch["points"].to_tensor().numpy()
        assert_array_equal(
            clouds.swapaxes(1, 2) if channels_first else clouds,
            POINTS.reshape(-1, 3)[batch["segment"].to_tensor()],
        )
        assert [set(row) for row in batch["instance"].to_list()] == [{0, 1, 2, 3}] * 4


def check_ragged_input():
    sizes = [200, 50, 120, 80]

    def generate_scenes():
        for index, size in enumerate(sizes):
            yield POINTS[index, :size], 200 * index + np.arange(size), ["tag"] * index

    signature = (
        tf.TensorSpec([None, 3]),
        tf.TensorSpec([None], tf.int64),
        tf.TensorSpec([None], tf.string),
    )
    scenes = tf.data.Dataset.from_generator(generate_scenes, output_signature=signature)
    [(points, segments, tags)] = scenes.ragged_batch(4).apply(create_scene_mixer().tf())
    assert points.shape == [4, None, 3]
    assert (segments.row_lengths().numpy() > sizes).all()
    assert_array_equal(points.flat_values, POINTS.reshape(-1, 3)[segments.flat_values])
    assert tags.to_list() == [[b"tag"] * index for index in range(4)]

    dataset = scenes.ragged_batch(4).apply(create_scene_mixer(num_points=64).tf())
    assert dataset.element_spec[0] == tf.TensorSpec([None, 64, 3])
    [(points, segments, _)] = dataset
    assert_array_equal(points, POINTS.reshape(-1, 3)[segments])

    # `tf.ragged.constant` makes the channel axis ragged too.
    objects = tf.ragged.constant([POINTS[index, :size] for index, size in enumerate(sizes)])
    dataset = tf.data.Dataset.from_tensors((objects, LABELS[:4]))
    [(points, labels)] = dataset.apply(create_mixer().tf())
    assert points.row_lengths().numpy().tolist() == sizes
    assert (points.bounding_shape().numpy().tolist(), labels.shape) == ([4, 200, 3], [4, 8])

    packed = {"coord": POINTS[0], "segment": np.arange(200), "offset": np.int32([50, 200])}
    [batch] = tf.data.Dataset.from_tensors(packed).apply(create_scene_mixer().tf())
    assert batch["offset"].numpy().tolist() == [200, 400]
    assert_array_equal(batch["coord"], POINTS[0][batch["segment"]])


def check_object_method_needs_classes():
    dataset = tf.data.Dataset.from_tensor_slices((POINTS, np.zeros((8, 200), int))).batch(4)
    message = ""
    try:
        dataset.apply(create_mixer().tf())
    except InvalidInput as error:
        message = str(error)
    assert "use Mix3D, PolarMix or LaserMix" in message, message


def check_arrays():
    for array_type, points in (
        (tf.Tensor, tf.cast(POINTS, tf.bfloat16)),
        (jax.Array, jax.numpy.asarray(POINTS, "bfloat16")),
    ):
        result = create_mixer()(points, LABELS, key=0)
        assert isinstance(result.points, array_type)
        assert isinstance(result.labels, array_type)
        assert result.points.dtype == points.dtype
        rounded = np.asarray(points).astype(np.float32)
        assert_array_equal(
            np.asarray(result.points).astype(np.float32),
            create_mixer()(rounded, LABELS, key=0).points,
        )


def check_grain():
    source = (
        grain.MapDataset.source(list(zip(POINTS, LABELS, strict=True))).seed(0).repeat(3).batch(8)
    )
    dataset = source.random_map(create_mixer().on().random_map).to_iter_dataset()
    batches = iter(dataset)
    first = next(batches)
    state = batches.get_state()
    second = next(batches)
    assert not np.array_equal(first[0], second[0])
    restored = iter(dataset)
    restored.set_state(state)
    assert_array_equal(next(restored)[0], second[0])
    worker_batches = list(dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=1)))
    assert_array_equal(worker_batches[1][0], second[0])


if __name__ == "__main__":
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Grain's workers read absl's flags
    check_tf_data()
    check_nested_tf_data_from_reused_buffer()
    check_scenes_become_ragged()
    check_ragged_input()
    check_object_method_needs_classes()
    check_arrays()
    check_grain()
