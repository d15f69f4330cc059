"""What a standalone or Triton export rejects before it starts."""

import json
import shutil

import pytest
from click.testing import CliRunner
from onnx import parser

from pointmix import BundleError, InvalidInput
from pointmix_cli.commands.export import export
from pointmix_export import bundle_writer, standalone_writer
from pointmix_export.standalone_writer import LAYOUTS, write_standalone
from pointmix_runtime.bundle import STARTER_DIRECTORY

CHECKS = {"bundle": bundle_writer.check_destination} | {
    name: layout.check_destination for name, layout in LAYOUTS.items()
}


def create_output(directory, kind):
    if kind == "bundle":
        return shutil.copytree(STARTER_DIRECTORY, directory)
    graph_path = directory / LAYOUTS[kind].graph_path.format(role="teacher")
    graph_path.parent.mkdir(parents=True)
    graph_path.touch()
    (directory / "metadata.json").write_text(json.dumps({"pointmix_format": kind}))
    return directory


@pytest.mark.parametrize("kind", CHECKS)
def test_output_is_replaced_only_by_its_own_kind(tmp_path, kind):
    directory = create_output(tmp_path / "out", kind)
    CHECKS[kind](directory, overwrite=True)
    with pytest.raises(BundleError, match="--overwrite"):
        CHECKS[kind](directory, overwrite=False)
    for other_kind in CHECKS.keys() - {kind}:
        with pytest.raises(BundleError, match="not part of a"):
            CHECKS[other_kind](directory, overwrite=True)


@pytest.mark.parametrize("path", ["other_model", "teacher/2", "teacher/1/notes"])
def test_repository_with_other_content_is_not_replaced(tmp_path, path):
    directory = create_output(tmp_path / "out", "triton")
    (directory / path).mkdir()
    with pytest.raises(BundleError, match=f"contains '{path}'"):
        CHECKS["triton"](directory, overwrite=True)


@pytest.mark.parametrize("filename", ["teacher.onnx", "metadata.json"])
def test_files_of_another_program_are_not_replaced(tmp_path, filename):
    (tmp_path / filename).write_text("{}")
    with pytest.raises(BundleError, match="but no standalone export"):
        write_standalone(tmp_path, [], overwrite=True)


def test_max_points_is_validated(tmp_path):
    with pytest.raises(InvalidInput, match=r"--max-points .*1,?024"):
        write_standalone(tmp_path / "out", [], max_point_count=1000)
    arguments = ["--out", str(tmp_path / "out"), "--format", "triton", "--max-points", "2048"]
    with pytest.raises(InvalidInput, match="only to --plans"):
        CliRunner().invoke(export, arguments, catch_exceptions=False)


@pytest.mark.slow
def test_wrong_graph_fails_parity_and_changes_no_files(tmp_path, monkeypatch):
    def build_wrong_graph(bundle, role):
        return parser.parse_model("""
            <ir_version: 10, opset_import: ["": 20]>
            wrong (float[b, n, 3] points) => (int32[b, n] divisions) {
                axes = ArgMax<axis=2, keepdims=0>(points)
                divisions = Cast<to=6>(axes)
            }""")

    directory = create_output(tmp_path / "out", "standalone")
    original_paths = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(standalone_writer, "ROLES", ["divider", "teacher"])
    monkeypatch.setattr(standalone_writer, "build_standalone_graph", build_wrong_graph)
    with pytest.raises(BundleError, match=r"standalone graph disagrees with Mixer\.analyze"):
        write_standalone(directory, [], overwrite=True)
    assert sorted(tmp_path.rglob("*")) == original_paths
