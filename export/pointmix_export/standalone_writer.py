"""Writing standalone graphs atomically, side by side or as a Triton model repository."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.validation import validate_int
from pointmix_runtime.bundle import Bundle, Precision, compute_sha256
from pointmix_runtime.engines.base import DEFAULT_OPTIONS
from pointmix_runtime.engines.devices import Device
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine
from pointmix_runtime.network_spec import ROLES, Role
from pointmix_runtime.system.atomic_write import write_atomically

from .bundle_writer import find_plan_engine, write_bundle
from .destination import OutputKind
from .onnx_export.standalone import build_standalone_graph, get_metadata
from .onnx_export.standalone_parity import StandaloneParityCheck
from .onnx_export.standalone_plan import PlanProfile, build_checked_plan
from .onnx_export.triton import format_model_config
from .standalone_networks import INPUT_NAME
from .trained_network import TrainedNetwork

METADATA_FILENAME = "metadata.json"
_DEFAULT_MAX_POINT_SCALE = 4  # of a plan's largest cloud, relative to the networks' point count
_MAX_PLAN_POINT_COUNT = 1 << 20


@dataclass(frozen=True)
class Layout:
    """The files of an export. Each path is relative to its directory, with a `{role}` field."""

    format: str
    name: str
    graph_path: str
    plan_path: str
    test_vector_path: str
    triton_config_path: str | None = None

    def check_destination(self, directory: Path, overwrite: bool) -> None:
        """Raise `BundleError` unless `directory` is missing, empty, or this layout to `overwrite`.

        Raises `OSError` if it cannot be written.
        """
        templates = self.graph_path, self.plan_path, self.test_vector_path, self.triton_config_path
        paths = [PurePosixPath(x.format(role=role)) for x in templates if x for role in ROLES]
        members = {METADATA_FILENAME, *(str(x) for path in paths for x in (path, *path.parents))}
        output_kind = OutputKind(self.name, members.__contains__, self._has_metadata)
        output_kind.check_destination(directory, overwrite)

    def _has_metadata(self, directory: Path) -> bool:
        try:
            metadata = json.loads((directory / METADATA_FILENAME).read_bytes())
        except (OSError, ValueError):
            return False
        return isinstance(metadata, dict) and metadata.get("pointmix_format") == self.format


STANDALONE_LAYOUT = Layout(
    "standalone", "standalone export", "{role}.onnx", "{role}.plan", "{role}_test_vector.npz"
)
TRITON_LAYOUT = Layout(
    "triton",
    "Triton repository",
    "{role}/1/model.onnx",
    "{role}/1/model.plan",
    "{role}/test_vector.npz",
    "{role}/config.pbtxt",
)
LAYOUTS = {layout.format: layout for layout in (STANDALONE_LAYOUT, TRITON_LAYOUT)}


def write_standalone(
    directory: Path,
    networks: Iterable[TrainedNetwork],
    *,
    layout: Layout = STANDALONE_LAYOUT,
    overwrite: bool = False,
    precision: Precision = "fp32",
    calibration: Sequence[Array] | Array | None = None,
    plans_for: str | None = None,
    max_point_count: int | None = None,
    report: Callable[[str], None] = print,
) -> None:
    """Export graphs that take raw points, check them against `Mixer.analyze`, and write them.

    The other arguments and the errors are those of `write_bundle`.

    Args:
        layout: The arrangement of the files.
        max_point_count: The largest cloud that the plans accept. By default it is four times the
            networks' point count.
    """
    layout.check_destination(directory, overwrite)
    networks = list(networks)
    max_point_count = _resolve_max_point_count(networks, max_point_count)
    tensorrt = find_plan_engine(plans_for)
    directory = directory.resolve()
    with write_atomically(directory) as temporary_directory:
        bundle = write_bundle(
            temporary_directory.with_name(f"{directory.name}.bundle"),  # deleted after the block
            networks,
            precision=precision,
            calibration=calibration,
            report=report,
        )
        parity_check = StandaloneParityCheck(bundle, max_point_count)
        writer = _ModelWriter(temporary_directory, layout, bundle, parity_check, report)
        metadata: dict[str, Any] = {"pointmix_format": layout.format}
        for role in ROLES:
            device = tensorrt.device if tensorrt else None
            metadata[role] = writer.write_model(role, device, max_point_count)
        metadata["sha256"] = {
            path.relative_to(temporary_directory).as_posix(): compute_sha256(path)
            for path in sorted(filter(Path.is_file, temporary_directory.rglob("*")))
        }
        metadata_json = json.dumps(metadata, indent=2) + "\n"
        (temporary_directory / METADATA_FILENAME).write_text(metadata_json, encoding="utf-8")
        layout.check_destination(directory, overwrite)  # it may have changed during the export


def _resolve_max_point_count(networks: list[TrainedNetwork], max_point_count: int | None) -> int:
    configs = {role: Bundle.open().get_network(role).view for role in ROLES}
    configs |= {trained.role: trained.input_config for trained in networks}
    point_count = max(config.points for config in configs.values())
    if max_point_count is None:
        return _DEFAULT_MAX_POINT_SCALE * point_count
    validate_int("--max-points", max_point_count, point_count, _MAX_PLAN_POINT_COUNT)
    return max_point_count


@dataclass(frozen=True)
class _ModelWriter:
    directory: Path
    layout: Layout
    bundle: Bundle
    parity_check: StandaloneParityCheck
    report: Callable[[str], None]

    def write_model(self, role: Role, device: Device | None, max_points: int) -> dict[str, Any]:
        """Check and write the files of `role`, with a plan for `device`. Return its metadata."""
        layout, check_runner = self.layout, self.parity_check.check_runner
        config = self.bundle.get_network(role).view
        max_batch_size = DEFAULT_OPTIONS.get_max_batch_size(config)
        metadata = get_metadata(self.bundle, role)

        graph = build_standalone_graph(self.bundle, role).SerializeToString()
        engine = OnnxRuntimeEngine(graph)
        self.report(check_runner(role, engine.run, "standalone graph"))
        self._prepare_path(layout.graph_path, role).write_bytes(graph)

        inputs = {INPUT_NAME: self.parity_check.batches[0][:max_batch_size]}
        test_vector_path = self._prepare_path(layout.test_vector_path, role)
        np.savez(test_vector_path, allow_pickle=False, **inputs, **engine.run(inputs))

        if device:
            plan, metadata["plan"] = build_checked_plan(
                graph,
                PlanProfile(role, config, max_batch_size, max_points),
                device,
                lambda run: self.report(check_runner(role, run, "TensorRT plan")),
            )
            self._prepare_path(layout.plan_path, role).write_bytes(plan)
        if layout.triton_config_path:
            text = format_model_config(role, config, max_batch_size, has_plan=device is not None)
            self._prepare_path(layout.triton_config_path, role).write_text(text, encoding="utf-8")
        return metadata

    def _prepare_path(self, template: str, role: Role) -> Path:
        """Return the path of a file of `role`, after creating its directory."""
        path = self.directory / template.format(role=role)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
