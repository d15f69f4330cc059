"""Mixing inside a `tf.data` pipeline."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.errors import InvalidInput

from .batch_mixer import BatchMixer
from .field_paths import FieldPaths
from .records import FieldPath, copy_buffers, format_path, replace_fields


def mix_dataset(batch_mixer: BatchMixer, dataset: Any) -> Any:
    """Return a dataset of the mixed batches of `dataset`, with static shapes.

    The map is sequential, so that keys are assigned in the order of the batches.
    """
    input_specs = dataset.element_spec
    paths = batch_mixer.resolve_paths(input_specs)  # once, so that every batch matches the specs
    field_specs = _compute_output_specs(batch_mixer, paths, input_specs)
    output_specs = replace_fields(input_specs, field_specs)
    component_specs = _flatten_components(output_specs)

    def mix_arrays(*arrays: Array) -> list[Array]:
        # A tensor may share the memory of a generator's array, and unmixed fields are returned.
        remaining_arrays = iter(copy_buffers(arrays))
        leaves = [
            _Components(spec, [next(remaining_arrays) for _ in _flatten_components(spec)])
            for spec in tf.nest.flatten(input_specs)
        ]
        fields = paths.get_fields(tf.nest.pack_sequence_as(input_specs, leaves))
        values = {path: tf.nest.map_structure(_Components.decode, fields[path]) for path in fields}
        key = batch_mixer.session.keys.draw_batch_key(uses_torch=False)
        values, _ = batch_mixer.mix_fields(values, [], paths, key, None)
        for path in paths.required:
            if isinstance(field_specs[path], tuple):  # `target="pair"`
                fields[path] = tuple(map(_Components.encode, field_specs[path], values[path]))
            else:
                fields[path] = _Components.encode(field_specs[path], values[path])
        leaves = tf.nest.flatten(replace_fields(input_specs, fields))
        return [array for leaf in leaves for array in leaf.arrays]

    def mix_tensors(*batch: Any) -> Any:
        dtypes = [spec.dtype for spec in component_specs]
        outputs = tf.numpy_function(mix_arrays, _flatten_components(batch), dtypes)
        shaped_outputs = [
            tf.ensure_shape(output, spec.shape)
            for output, spec in zip(tf.nest.flatten(outputs), component_specs, strict=True)
        ]
        return tf.nest.pack_sequence_as(output_specs, shaped_outputs, expand_composites=True)

    return dataset.map(mix_tensors)


def _flatten_components(structure: Any) -> list[Any]:
    return list(tf.nest.flatten(structure, expand_composites=True))


class _Components:
    """A tensor as the arrays that `tf.numpy_function` passes.

    Those of a `tf.RaggedTensor` are its flat values, and then the row splits of each ragged axis.
    """

    def __init__(self, spec: Any, arrays: list[Array]) -> None:
        self.spec = spec
        self.arrays = arrays

    @classmethod
    def encode(cls, spec: Any, value: Any) -> "_Components":
        """Convert an array, or a list with an array for each cloud, to a tensor of `spec`."""
        if not isinstance(spec, tf.RaggedTensorSpec):
            return cls(spec, [np.asarray(value)])
        arrays = [
            np.concatenate([row.reshape(-1, *row.shape[spec.ragged_rank :]) for row in value])
        ]
        for axis in range(spec.ragged_rank):
            lengths = np.repeat(
                [row.shape[axis] for row in value], [math.prod(row.shape[:axis]) for row in value]
            )
            arrays.append(compute_offsets(lengths).astype(spec.row_splits_dtype.as_numpy_dtype))
        return cls(spec, arrays)

    def decode(self) -> Any:
        """Return a dense tensor's array, a ragged tensor's list of rows, or otherwise None."""
        if not isinstance(self.spec, tf.RaggedTensorSpec) or not self.spec.ragged_rank:
            return self.arrays[0] if len(self.arrays) == 1 else None
        return [self._decode_row(index) for index in range(len(self.arrays[1]) - 1)]

    def _decode_row(self, index: int) -> Array:
        """Return a view of one row. If the row is itself ragged, return its flat values."""
        flat_values, *nested_splits = self.arrays
        start, end, shape, is_uniform = index, index + 1, [], True
        for splits in nested_splits:
            lengths = np.diff(splits[start : end + 1])
            shape.append(lengths.max(initial=0))
            is_uniform &= bool((lengths == shape[-1]).all())
            start, end = splits[start], splits[end]
        row = flat_values[start:end]
        return row.reshape(*shape, *row.shape[1:]) if is_uniform else row


def _compute_output_specs(
    batch_mixer: BatchMixer, paths: FieldPaths, input_specs: Any
) -> dict[FieldPath, Any]:
    """Return the spec of each field of the mixed dataset, from the input's `element_spec`."""
    settings = batch_mixer.session.settings
    specs = paths.get_fields(input_specs)
    point_count = batch_mixer.session.get_fixed_row_size()
    for path, points_last in paths.per_point.items():
        spec = specs[path]
        dtype = tf.int64 if path == paths.point_labels.get("instance_ids") else spec.dtype
        ragged_rank = getattr(spec, "ragged_rank", 0)
        shape = None if spec.shape.rank is None else spec.shape.as_list()
        if paths.offsets is not None:
            if shape and (point_count or settings.varies_row_sizes):
                shape[-1 if points_last else 0] = None
        elif point_count or settings.varies_row_sizes:
            if shape and len(shape) > 1:
                point_axis = len(shape) - 1 if points_last else 1
                shape[point_axis] = point_count
                ragged_rank = 0 if point_count else max(ragged_rank, point_axis)
            elif settings.varies_row_sizes:
                raise InvalidInput(
                    f"field {format_path(path)} must have a static shape (B, N, ...) to become a "
                    f"RaggedTensor, got {spec.shape}; batch the dataset, and set an unknown rank "
                    "with tf.ensure_shape"
                )
        if ragged_rank:
            splits_dtype = getattr(spec, "row_splits_dtype", tf.int64)
            specs[path] = tf.RaggedTensorSpec(shape, dtype, ragged_rank, splits_dtype)
        else:
            specs[path] = tf.TensorSpec(shape, dtype)

    if paths.label is not None:
        label_shape = specs[paths.label].shape
        row_count = label_shape[0] if label_shape.rank else None
        class_spec = tf.TensorSpec([row_count], tf.int64)
        specs[paths.label] = {
            "soft": tf.TensorSpec([row_count, settings.num_classes], tf.float32),
            "pair": (class_spec, class_spec, tf.TensorSpec([row_count], tf.float32)),
            "hard": class_spec,
        }[batch_mixer.fields.get("target", "soft")]
    return specs
