"""Obtaining a TensorRT plan: from the bundle, from the user's cache directory, or by a build."""

import hashlib
import logging
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Self

import platformdirs

from pointmix_proto.errors import BundleError

from ...bundle import Bundle, NetworkManifest
from ...network_spec import Role
from ...system.atomic_write import write_atomically
from ..base import DEFAULT_OPTIONS, EXCLUSIVE_OPTIONS
from .builder import build_plan

_MAX_CACHED_FILES = 32  # older files are deleted
_CHECKSUM_BYTES = hashlib.sha256().digest_size

logger = logging.getLogger("pointmix")


@dataclass(frozen=True)
class PlanCache:
    """The plans of one network, for one TensorRT version, GPU model and maximum batch size."""

    trt: ModuleType
    gpu_model: str
    bundle: Bundle
    role: Role
    max_batch_size: int
    workspace_bytes: int  # only for a build, so it is not part of the filename

    @property
    def network(self) -> NetworkManifest:
        return self.bundle.get_network(self.role)

    @property
    def filename(self) -> str:
        """The plan's filename. It hashes all that a plan depends on, so none is ever stale."""
        network = self.network
        key = self._compute_key(network.graph_sha256, network.input_shapes, self.max_batch_size)
        return f"{self.role}-{network.precision}-{key}.plan"

    def select_exported_profile(self) -> Self:
        """Return the cache for whichever default batch size the bundle has a plan, or else this."""
        for options in (EXCLUSIVE_OPTIONS, DEFAULT_OPTIONS):
            plan_cache = replace(self, max_batch_size=options.get_max_batch_size(self.network.view))
            if plan_cache.filename in self.network.plans:
                return plan_cache
        return self

    def iterate_plans(self) -> Iterator[bytes]:
        """Yield the bundle's plan and the cached one, if their checksums match, then a new one."""
        if self.filename in self.network.plans:
            try:
                yield self.bundle.read_plan(self.role, self.filename)
            except BundleError as error:
                logger.warning("%s", error)
        if cached_plan := _read_cached_file(self.filename):
            yield cached_plan
        yield self._build_and_store_plan()

    def _build_and_store_plan(self) -> bytes:
        logger.warning("building a TensorRT plan of the %s for %s, once", self.role, self.gpu_model)
        timing_filename = f"timings-{self._compute_key()}.cache"
        plan, timing_data = build_plan(
            self.trt,
            self.bundle.read_graph(self.role),
            self.network.input_shapes,
            self.max_batch_size,
            self.workspace_bytes,
            _read_cached_file(timing_filename),
        )
        try:
            _write_cached_file(timing_filename, timing_data)
            _write_cached_file(self.filename, plan)
        except OSError as error:
            logger.warning("cannot cache the plan (%s); XDG_CACHE_HOME sets the directory", error)
        return plan

    def _compute_key(self, *parts: object) -> str:
        machine = (self.trt.__version__, self.gpu_model, platform.system(), platform.machine())
        return hashlib.sha256(repr((machine, parts)).encode()).hexdigest()[:16]


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("pointmix") / "tensorrt"


def _read_cached_file(filename: str) -> bytes:
    """Return a file's content, or b"" if it is missing or corrupt.

    TensorRT does not validate a plan, so each file starts with the SHA-256 of its content.
    """
    with suppress(OSError):
        data = (get_cache_directory() / filename).read_bytes()
        checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return b""


def _write_cached_file(filename: str, content: bytes) -> None:
    directory = get_cache_directory()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with write_atomically(directory / filename) as temporary_path:
        temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
    with suppress(FileNotFoundError):  # another process is deleting old files too
        cached_paths = filter(Path.is_file, directory.glob("[!.]*"))  # not the lock files of writes
        paths = sorted(cached_paths, key=lambda path: path.stat().st_mtime)
        for path in paths[:-_MAX_CACHED_FILES]:
            path.unlink()
