"""Mixing a dataset into an npz or HDF5 file. docs/mixed-files.md describes the format."""

import json
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pointmix import Mixed, Mixer
from pointmix_proto import __version__
from pointmix_proto.arrays import Array, compute_offsets
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe, get_mixing_steps
from pointmix_runtime.datasets import Dataset
from pointmix_runtime.datasets.archives import (
    ARCHIVE_SUFFIXES,
    FORMAT_VERSION,
    FORMAT_VERSION_KEY,
    HDF5_SUFFIXES,
    POINT_LABEL_NAMES_KEY,
    open_archive,
)
from pointmix_runtime.datasets.spool import ArraySpool
from pointmix_runtime.system.atomic_write import report_write_errors, write_atomically

from . import partners
from .batch_labels import BatchLabels, has_scene_step
from .origins import FINGERPRINTS_KEY, INPUT_ORIGINS_KEY, trace_origins
from .outputs import validate_output_path

_PER_POINT_FIELDS = ("points", "source_cloud", "source_point", "blend_cloud", "blend_point")
_LABEL_FIELDS = ("labels", "valid", "label_a", "label_b", "weight")
# The fields of `Mixed` that are stored under their own names, unless they are None.
_RESULT_FIELDS = (*_PER_POINT_FIELDS, *_LABEL_FIELDS, "mixed", "blend")
_CLASS_ARRAY_NAMES = ("class_names", "input_labels")


@dataclass(frozen=True)
class _ChunkedArray:
    """One array of the output file, as consecutive chunks along its first axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Iterable[Array]

    @classmethod
    def from_array(cls, array: Array) -> "_ChunkedArray":
        return cls(array.shape, array.dtype, [array])


def validate_mixed_file_path(
    output_path: Path, input_paths: Sequence[Path], overwrite: bool
) -> None:
    """Raise `InvalidInput` unless a mixed file may be written at `output_path`.

    The path must not be an input or be inside one. `overwrite` allows replacing only a mixed file.
    """
    validate_output_path(output_path, ARCHIVE_SUFFIXES)
    resolved_path = output_path.parent.resolve() / output_path.name
    for input_path in input_paths:
        is_inside_input = resolved_path.is_relative_to(input_path.resolve())
        if is_inside_input or (output_path.exists() and output_path.samefile(input_path)):
            raise InvalidInput(
                f"--out {str(output_path)!r} is the input or is inside it; choose another path"
            )
    if output_path.exists() and not (overwrite and _is_mixed_file(output_path)):
        remedy = "pointmix mix did not write it, so remove it" if overwrite else "pass --overwrite"
        raise InvalidInput(f"{str(output_path)!r} exists; {remedy} or choose another path")


def _is_mixed_file(path: Path) -> bool:
    try:
        with open_archive(path) as archive:
            return FORMAT_VERSION_KEY in archive
    except (OSError, zipfile.BadZipFile):
        return False


def write_mixed_file(
    output_path: Path,
    dataset: Dataset,
    mixer: Mixer,
    recipe: Recipe,
    batch_labels: BatchLabels,
    *,
    pass_count: int,
    batch_size: int,
    output_point_count: int | None,
    seed: int,
    up_axis: str,
) -> tuple[int, int]:
    """Mix `dataset` `pass_count` times, and write the rows of each pass in dataset order.

    Batches are shuffled, and the array shapes are known only after the last one, so results are
    spooled to disk in the directory of `output_path` until then.

    Returns:
        The number of rows written, and the number of those that were mixed with another cloud.
    """
    cloud_count = len(dataset.clouds)
    row_count = cloud_count * pass_count
    partners.check_cloud_sizes(dataset, range(cloud_count))
    description = mixer.describe()
    metadata = {
        "pointmix": __version__,
        "recipe": ", ".join(map(repr, recipe)),
        "seed": seed,
        "batch_size": batch_size,
        "up": up_axis,
        "split": dataset.listing.split,
        "bundle": description.bundle,
        "engine": description.engine,
    }
    origins = trace_origins(dataset)
    metadata_arrays = {
        FORMAT_VERSION_KEY: np.array(FORMAT_VERSION),
        "about": np.array(json.dumps(metadata)),
        "class_names": np.array(dataset.class_names),
        "channels": np.array(dataset.channel_names),
        "input_ids": np.array(dataset.ids),
        "input_labels": dataset.labels,
        "base_cloud": np.tile(np.arange(cloud_count, dtype=np.int32), pass_count),
        FINGERPRINTS_KEY: origins.fingerprints,
        INPUT_ORIGINS_KEY: origins.indices,
    }
    if cloud_count == 1 and get_mixing_steps(recipe):
        dataset = partners.add_rotated_copy(dataset, [recipe], up_axis)
    array_names = _name_point_label_arrays(dataset.point_labels, metadata_arrays)
    if array_names:
        metadata_arrays[POINT_LABEL_NAMES_KEY] = np.array(list(array_names.values()))
    if not batch_labels.has_classes:
        for name in _CLASS_ARRAY_NAMES:
            del metadata_arrays[name]
    fields_by_name = {name: field for field, name in batch_labels.get_names_by_argument().items()}
    instance_channel = None
    if has_scene_step(recipe) and batch_labels.instance_name in dataset.channel_names:
        instance_channel = dataset.channel_names.index(batch_labels.instance_name)

    mixed_row_count = 0
    spools: dict[str, ArraySpool] = {}
    with report_write_errors(output_path), ExitStack() as stack:
        progress_bar = stack.enter_context(tqdm(desc="mixing", total=row_count, unit="cloud"))
        rng = np.random.default_rng(seed)
        batches = (
            (pass_index, cloud_indices)
            for pass_index in range(pass_count)
            for cloud_indices in partners.generate_batches(
                dataset, recipe, batch_size, output_point_count, rng
            )
        )
        for key, (pass_index, cloud_indices) in enumerate(batches):
            clouds = [dataset.clouds[index] for index in cloud_indices]
            labels = batch_labels.get_arguments(dataset, cloud_indices)
            result = mixer(clouds, **labels, key=key, progress=0)
            # A rotated copy has the index `cloud_count`. It gets no row, and its points are
            # attributed to the original cloud.
            input_indices = cloud_indices % cloud_count
            for batch_row in np.flatnonzero(cloud_indices < cloud_count).tolist():
                output_row = pass_index * cloud_count + int(cloud_indices[batch_row])
                row = _extract_row(result, batch_row, input_indices)
                for name, array_name in array_names.items():
                    if name in fields_by_name:
                        row[array_name] = getattr(result, fields_by_name[name])[batch_row]
                    else:
                        row[array_name] = _gather_point_labels(dataset.point_labels[name], row)
                if instance_channel is not None:
                    row["points"][:, instance_channel] = result.instance_ids[batch_row]
                for name, array in row.items():
                    if name not in spools:
                        spools[name] = stack.enter_context(closing(ArraySpool(output_path.parent)))
                    spools[name].write(output_row, array)
                mixed_row_count += bool(result.mixed[batch_row])
                progress_bar.update()

        arrays = {name: _ChunkedArray.from_array(array) for name, array in metadata_arrays.items()}
        per_point_names = {*_PER_POINT_FIELDS, *array_names.values()}
        arrays |= _build_result_arrays(spools, row_count, per_point_names)
        write_arrays = _write_hdf5 if output_path.suffix.lower() in HDF5_SUFFIXES else _write_npz
        with write_atomically(output_path) as temporary_path:
            write_arrays(temporary_path, arrays)
    return row_count, mixed_row_count


def _name_point_label_arrays(names: Iterable[str], metadata_names: Iterable[str]) -> dict[str, str]:
    """Return each point label's array name. One that the format uses gets the prefix `point_`."""
    reserved_names = {*_RESULT_FIELDS, *metadata_names, "offsets", POINT_LABEL_NAMES_KEY}
    array_names: dict[str, str] = {}
    for name in names:
        array_name = re.sub(r"[/\\]", "_", name)  # a separator would create a group
        while array_name in reserved_names or array_name in array_names.values():
            array_name = f"point_{array_name}"
        array_names[name] = array_name
    return array_names


def _gather_point_labels(labels_per_cloud: Sequence[Array], row: Mapping[str, Array]) -> Array:
    """Return the (N,) label of each point of `row`: that of its source point."""
    cloud_indices, source_slots = np.unique(row["source_cloud"], return_inverse=True)
    source_labels = [labels_per_cloud[index] for index in cloud_indices]
    offsets = compute_offsets(np.array([len(labels) for labels in source_labels]))
    labels: Array = np.concatenate(source_labels)[offsets[source_slots] + row["source_point"]]
    return labels


def _extract_row(result: Mixed, batch_row: int, input_indices: Array) -> dict[str, Array]:
    """Return one row of `_RESULT_FIELDS`, with batch rows mapped to `input_indices`."""
    row = {
        name: np.asarray(value[batch_row])
        for name, value in vars(result).items()
        if value is not None and name in _RESULT_FIELDS
    }
    for name in row.keys() & {"source_cloud", "blend_cloud"}:
        row[name] = input_indices[row[name]].astype(np.int32)
    return row


def _build_result_arrays(
    spools: Mapping[str, ArraySpool], row_count: int, per_point_names: set[str]
) -> dict[str, _ChunkedArray]:
    """Return an array for each spooled field, which reads its rows lazily.

    If the clouds differ in size, per-point fields are concatenated and `offsets` is added.
    """
    point_entries = spools["points"].entries
    point_counts = np.array([point_entries[row].shape[0] for row in range(row_count)])
    offsets = compute_offsets(point_counts)
    has_equal_sizes = (point_counts == point_counts[0]).all()
    arrays = {} if has_equal_sizes else {"offsets": _ChunkedArray.from_array(offsets)}
    for name, spool in spools.items():
        row_shape = next(iter(spool.entries.values())).shape
        if name in per_point_names and not has_equal_sizes:
            shape = (int(offsets[-1]), *row_shape[1:])
        else:
            shape = (row_count, *row_shape)
        dtype = np.result_type(*{entry.dtype for entry in spool.entries.values()})
        arrays[name] = _ChunkedArray(shape, dtype, map(spool.read, range(row_count)))
    return arrays


def _write_npz(path: Path, arrays: Mapping[str, _ChunkedArray]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for chunk in array.chunks:
                    member.write(chunk.astype(array.dtype, copy=False).tobytes())


def _write_hdf5(path: Path, arrays: Mapping[str, _ChunkedArray]) -> None:
    import h5py  # type: ignore[import-untyped]

    # With its own file driver, HDF5 crashes the process when it closes a file after a failed write.
    with path.open("w+b") as file, h5py.File(file, "w") as archive:
        for name, array in arrays.items():
            is_text = array.dtype.kind == "U"
            if is_text or not array.shape:
                (chunk,) = array.chunks
                dtype = h5py.string_dtype() if is_text else array.dtype
                archive.create_dataset(name, data=chunk.tolist(), dtype=dtype)
                continue
            hdf5_dataset = archive.create_dataset(name, array.shape, array.dtype)
            start = 0
            for chunk in array.chunks:
                rows = chunk.reshape(-1, *array.shape[1:])
                hdf5_dataset[start : start + len(rows)] = rows
                start += len(rows)
