"""Exporting networks and writing their bundle atomically."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

from pointmix_proto.arrays import Array
from pointmix_proto.validation import validate_choice
from pointmix_runtime.bundle import (
    FORMAT_VERSION,
    MANIFEST_FILENAME,
    PLAN_FILENAME_PATTERN,
    Bundle,
    Manifest,
    Precision,
    compute_sha256,
    get_graph_filename,
    get_weights_filename,
)
from pointmix_runtime.engines.base import EXCLUSIVE_OPTIONS
from pointmix_runtime.engines.selection import EngineCandidate, list_candidates
from pointmix_runtime.network_spec import ROLES, Role
from pointmix_runtime.system.atomic_write import write_atomically

from .checkpoints.load import load_network
from .destination import OutputKind
from .onnx_export.graph import write_onnx_graph
from .onnx_export.parity import ParityCheck, check_graph_parity
from .onnx_export.precision.reduce import PrecisionConfig, reduce_graph_precision
from .trained_network import TrainedNetwork

_BUNDLE_FILENAMES = {
    MANIFEST_FILENAME,
    *map(get_graph_filename, ROLES),
    *map(get_weights_filename, ROLES),
}


def check_destination(directory: Path, overwrite: bool) -> None:
    """Raise `BundleError` unless `directory` is missing, empty, or a bundle to `overwrite`.

    Raises `OSError` if it cannot be written.
    """
    OutputKind("bundle", _is_bundle_file, _has_manifest).check_destination(directory, overwrite)


def _is_bundle_file(filename: str) -> bool:
    return filename in _BUNDLE_FILENAMES or bool(re.match(PLAN_FILENAME_PATTERN, filename))


def _has_manifest(directory: Path) -> bool:
    """Return whether `directory` has a manifest of any format version.

    Filenames alone do not identify a bundle: `teacher.safetensors` may be a user's checkpoint.
    """
    try:
        manifest = json.loads((directory / MANIFEST_FILENAME).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(manifest, dict) and manifest.keys() >= {"format", *ROLES}


def find_plan_engine(plans_for: str | None) -> EngineCandidate | None:
    """Return TensorRT on the device `plans_for`, if any. Raises `EngineError` if it cannot run."""
    if not plans_for:
        return None
    tensorrt = list_candidates("tensorrt", plans_for)[0]
    tensorrt.check_available()
    return tensorrt


def write_bundle(
    directory: Path,
    networks: Iterable[TrainedNetwork],
    *,
    overwrite: bool = False,
    precision: Precision = "fp32",
    calibration: Sequence[Array] | Array | None = None,
    plans_for: str | None = None,
    report: Callable[[str], None] = print,
) -> Bundle:
    """Export `networks`, check each graph against torch, and write the bundle atomically.

    Args:
        directory: The bundle's directory. It is unchanged if the export fails.
        networks: At most one network for each role. The starter bundle supplies the others.
        overwrite: Whether to replace an existing bundle.
        precision: The precision of the graphs: "fp32", "fp16" or "int8".
        calibration: At least 16 (N, 3) clouds, to calibrate int8 on and to check reduced
            precision on. Required for "int8".
        plans_for: The device, such as "cuda", to build TensorRT plans on and for.
        report: Called with each line of progress.

    Returns:
        The bundle at `directory`.

    Raises:
        BundleError: `directory` cannot be replaced, or a graph or plan exceeds its tolerance.
        InvalidInput: `precision`, `calibration` or `plans_for` is invalid.
        EngineError: TensorRT cannot run on `plans_for`.
    """
    check_destination(directory, overwrite)
    validate_choice("precision", precision, get_args(Precision))
    precision_config = PrecisionConfig(precision, calibration)
    tensorrt = find_plan_engine(plans_for)
    directory = directory.resolve()
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        entries: dict[str, Any] = {
            trained.role: _write_network(trained, temporary_directory, precision_config, report)
            for trained in networks
        }
        for role in ROLES:
            if role not in entries:
                report(f"{role}: from the starter bundle")
                entries[role] = _write_starter(role, temporary_directory, precision_config, report)
        bundle = _write_manifest(temporary_directory, entries)
        if tensorrt:
            for role in ROLES:
                plans = _write_plan(bundle, role, tensorrt, precision_config, report)
                entries[role]["plans"] = plans
            _write_manifest(temporary_directory, entries)
        check_destination(directory, overwrite)  # it may have changed during the export
    return Bundle.open(directory)


def _write_network(
    trained: TrainedNetwork,
    directory: Path,
    precision_config: PrecisionConfig,
    report: Callable[[str], None],
) -> dict[str, Any]:
    """Write and check a network's graph, write its weights, and return its manifest entry."""
    graph_path = directory / get_graph_filename(trained.role)
    weights_path = directory / get_weights_filename(trained.role)
    write_onnx_graph(trained, graph_path)
    report(check_graph_parity(trained, graph_path))
    if precision_config.precision != "fp32":
        report(reduce_graph_precision(trained, graph_path, precision_config))
    trained.save_weights(weights_path)
    return trained.get_metadata() | {
        "graph_sha256": compute_sha256(graph_path),
        "weights_sha256": compute_sha256(weights_path),
        "precision": precision_config.precision,
    }


def _write_starter(
    role: Role, directory: Path, precision_config: PrecisionConfig, report: Callable[[str], None]
) -> dict[str, Any]:
    """Copy the starter's network, or export it in reduced precision. Return its manifest entry."""
    starter = Bundle.open()
    if precision_config.precision != "fp32":
        return _write_network(load_network(starter.path, role), directory, precision_config, report)
    for path in (starter.get_graph_path(role), starter.get_weights_path(role)):
        shutil.copyfile(path, directory / path.name)
    return starter.get_network(role).model_dump()


def _write_manifest(directory: Path, entries: dict[str, Any]) -> Bundle:
    manifest = Manifest.model_validate({"format": FORMAT_VERSION} | entries)
    manifest_json = manifest.model_dump_json(indent=2) + "\n"
    (directory / MANIFEST_FILENAME).write_text(manifest_json, encoding="utf-8")
    return Bundle(directory, manifest)


def _write_plan(
    bundle: Bundle,
    role: Role,
    tensorrt: EngineCandidate,
    precision_config: PrecisionConfig,
    report: Callable[[str], None],
) -> dict[str, str]:
    """Build, check and write a TensorRT plan, and return its SHA-256 by filename."""
    engine: Any = tensorrt.open(bundle, role, EXCLUSIVE_OPTIONS)  # opening it builds the plan
    trained = load_network(bundle.path, role)
    _, validation_samples = precision_config.split_samples(trained.input_config)
    result = ParityCheck(trained, validation_samples).compare_engine(
        engine, reduced_precision=precision_config.precision != "fp32"
    )
    report(result.check_tolerance(role, "TensorRT plan"))
    plan_path = bundle.path / engine.plan_filename
    plan_path.write_bytes(engine.plan)
    return {plan_path.name: compute_sha256(plan_path)}
