"""Reading a bundle: a directory with a manifest, and each network's graph and weights."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, ValidationError

from pointmix_proto.errors import BundleError

from .network_spec import (
    DIVIDER_SPEC,
    ROLES,
    TEACHER_SPEC,
    DividerInputConfig,
    InputConfig,
    NetworkSpec,
    Role,
    Shapes,
    StrictModel,
    TeacherInputConfig,
    format_validation_error,
)
from .system.shared_arrays import SharedArrays

STARTER_DIRECTORY = Path(__file__).with_name("starter")
STARTER_ORIGIN = "starter"
MANIFEST_FILENAME = "manifest.json"
FORMAT_VERSION = 1

Precision = Literal["fp32", "fp16", "int8"]
PLAN_FILENAME_PATTERN = rf"^({'|'.join(ROLES)})-(fp32|fp16|int8)-[0-9a-f]{{16}}\.plan$"
PlanFilename = Annotated[str, Field(pattern=PLAN_FILENAME_PATTERN)]


class NetworkManifest(StrictModel):
    """One network's part of the manifest. The order of the fields is part of `Bundle.digest`."""

    spec: ClassVar[NetworkSpec]

    architecture: dict[str, Any]
    origin: str
    accuracy: float | None = None  # on the validation clouds of `pointmix fit`
    graph_sha256: str
    weights_sha256: str
    precision: Precision = "fp32"  # of the graph; the weights are always float32
    # The SHA-256 of each TensorRT plan, by filename.
    plans: dict[PlanFilename, str] = Field(default_factory=dict)
    view: InputConfig

    @property
    def input_shapes(self) -> Shapes:
        return self.spec.get_input_shapes(self.view)

    @property
    def output_shapes(self) -> Shapes:
        return self.spec.get_output_shapes(self.view)


class TeacherManifest(NetworkManifest):
    spec = TEACHER_SPEC
    view: TeacherInputConfig


class DividerManifest(NetworkManifest):
    spec = DIVIDER_SPEC
    view: DividerInputConfig


class Manifest(StrictModel):
    """The content of `manifest.json`. Each role is a field."""

    format: Literal[1]
    teacher: TeacherManifest
    divider: DividerManifest


def get_graph_filename(role: Role) -> str:
    return f"{role}.onnx"


def get_weights_filename(role: Role) -> str:
    return f"{role}.safetensors"


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Bundle:
    """A bundle directory and its manifest. A file's checksum is verified each time it is used.

    Engines use the `read_*` methods, which in a snapshot do not depend on the directory.
    """

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> "Bundle":
        """Read the manifest of the bundle at `path`, or of the starter bundle.

        Raises:
            BundleError: The manifest is missing or invalid.
        """
        directory = STARTER_DIRECTORY if path is None else Path(path).expanduser().absolute()
        manifest_path = directory / MANIFEST_FILENAME
        try:
            return cls(directory, Manifest.model_validate_json(manifest_path.read_bytes()))
        except OSError as error:
            raise BundleError(
                f"{directory} is not a bundle: cannot read {MANIFEST_FILENAME} ({error.strerror}); "
                "create a bundle with `pointmix fit` or `pointmix export`"
            ) from error
        except ValidationError as error:
            raise BundleError(
                f"{manifest_path} is not a manifest of format {FORMAT_VERSION} "
                f"({format_validation_error(error)}); if a newer pointmix wrote it, upgrade"
            ) from error

    def get_network(self, role: Role) -> NetworkManifest:
        network: NetworkManifest = getattr(self.manifest, role)
        return network

    def take_snapshot(self) -> "BundleSnapshot":
        """Copy the files into memory. One that is missing or damaged fails only when it is used."""
        contents = {}
        for role in ROLES:
            plan_filenames = self.get_network(role).plans
            for filename in (get_graph_filename(role), get_weights_filename(role), *plan_filenames):
                with suppress(OSError):
                    contents[filename] = np.frombuffer(self._read_file(filename), np.uint8)
        return BundleSnapshot(
            self.path, self.manifest, tuple(contents), SharedArrays(list(contents.values()))
        )

    def read_graph(self, role: Role) -> bytes:
        """Return the serialized ONNX graph, after verifying its checksum."""
        return self._read_verified(get_graph_filename(role), self.get_network(role).graph_sha256)

    def read_weights(self, role: Role) -> bytes:
        """Return the content of the safetensors file, after verifying its checksum."""
        expected_sha256 = self.get_network(role).weights_sha256
        return self._read_verified(get_weights_filename(role), expected_sha256)

    def read_plan(self, role: Role, filename: str) -> bytes:
        """Return an exported TensorRT plan, after verifying its checksum."""
        return self._read_verified(filename, self.get_network(role).plans[filename])

    def get_graph_path(self, role: Role) -> Path:
        """Return the path of the ONNX graph, after verifying its checksum."""
        return self._verify_file(get_graph_filename(role), self.get_network(role).graph_sha256)

    def get_weights_path(self, role: Role) -> Path:
        """Return the path of the safetensors weights, after verifying their checksum."""
        return self._verify_file(get_weights_filename(role), self.get_network(role).weights_sha256)

    @property
    def digest(self) -> str:
        """A 16-digit hexadecimal identifier of the networks. TensorRT plans do not affect it."""
        excluded_fields: dict[str, set[str]] = {role: {"plans"} for role in ROLES}
        manifest_json = self.manifest.model_dump_json(exclude=excluded_fields)
        return hashlib.sha256(manifest_json.encode()).hexdigest()[:16]

    @property
    def starter_notice(self) -> str | None:
        """The message to log if a network comes from the starter bundle."""
        roles = [role for role in ROLES if self.get_network(role).origin == STARTER_ORIGIN]
        if not roles:
            return None
        return (
            f"using the starter {' and '.join(roles)}, trained on generated shapes; "
            "`pointmix fit` makes a bundle for your own data"
        )

    def _verify_file(self, filename: str, expected_sha256: str) -> Path:
        Bundle(self.path, self.manifest)._read_verified(filename, expected_sha256)
        return self.path / filename

    def _read_verified(self, filename: str, expected_sha256: str) -> bytes:
        with suppress(OSError):
            content = self._read_file(filename)
            if hashlib.sha256(content).hexdigest() == expected_sha256:
                return content
        raise BundleError(
            f"{self.path / filename} is missing or differs from its checksum; "
            "copy or export the bundle again"
        )

    def _read_file(self, filename: str) -> bytes:
        return (self.path / filename).read_bytes()


@dataclass(frozen=True)
class BundleSnapshot(Bundle):
    """A bundle whose files are in memory, so that changes to its directory do not affect it.

    Child processes share that memory. It can be pickled only to start one.
    """

    filenames: tuple[str, ...]
    contents: SharedArrays

    def _read_file(self, filename: str) -> bytes:
        if filename not in self.filenames:
            raise FileNotFoundError(filename)
        return self.contents.get_arrays()[self.filenames.index(filename)].tobytes()
