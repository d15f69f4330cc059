"""Exporting graphs, and writing or replacing a bundle."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose

from pointmix import BundleError, Mixer
from pointmix_export import bundle_writer
from pointmix_export.checkpoints.load import load_network
from pointmix_export.networks.divider import Divider, DividerSizes
from pointmix_export.networks.teacher import Teacher, TeacherSizes
from pointmix_export.onnx_export.parity import check_graph_parity
from pointmix_export.trained_network import TrainedNetwork
from pointmix_runtime.bundle import STARTER_DIRECTORY
from pointmix_runtime.network_spec import ROLES, DividerInputConfig
from tests.support import ROOT, assert_same_bytes


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_small_dgcnn_divider():
    torch.manual_seed(0)
    sizes = DividerSizes(
        5, 4, widths=(8, 8, 16), encoder=16, encoder_depth=2, decoder=16, head=(8,)
    )
    return Divider(sizes)


@pytest.mark.parametrize("role", ROLES)
def test_starter_graph_is_standard_dynamic_and_matches_weights(role):
    graph_path = STARTER_DIRECTORY / f"{role}.onnx"
    check_graph_parity(load_network(STARTER_DIRECTORY, role), graph_path)
    model = onnx.load(graph_path)
    assert {node.domain for node in model.graph.node} == {""}
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    assert all(value.type.tensor_type.shape.dim[1].dim_param for value in model.graph.input)
    assert str(ROOT).encode() not in graph_path.read_bytes()


@pytest.mark.parametrize("role", ROLES)
def test_parity_fails_for_other_weights(role):
    trained = load_network(STARTER_DIRECTORY, role)
    with pytest.raises(BundleError, match="disagrees with torch"):
        check_graph_parity(
            replace(trained, network=type(trained.network)(trained.network.sizes)),
            STARTER_DIRECTORY / f"{role}.onnx",
        )


def test_dgcnn_divider_is_bundled_with_starter_teacher(tmp_path, batch):
    divider = TrainedNetwork(
        build_small_dgcnn_divider().eval(), DividerInputConfig(points=256, divisions=4), "test"
    )
    bundle = bundle_writer.write_bundle(tmp_path / "new" / "bundle", [divider])
    assert "starter teacher," in bundle.starter_notice
    analysis = Mixer([], num_classes=1, bundle=bundle.path).analyze(batch[0])
    assert set(np.unique(analysis.divisions)) <= {0, 1, 2, 3}
    starter_analysis = Mixer([], num_classes=1).analyze(batch[0])
    assert_same_bytes(replace(analysis, divisions=starter_analysis.divisions), starter_analysis)
    assert load_network(bundle.path, "divider").network.sizes == divider.network.sizes


@pytest.mark.parametrize("role", ROLES)
def test_folded_batch_norm_matches_training_mode(role):
    torch.manual_seed(0)
    if role == "teacher":
        network = Teacher(TeacherSizes(5, (8, 8, 8, 8), 16, 2, 2, 16, (8,)))
        inputs = torch.randn(8, 16, 64, 3), torch.randn(8, 16, 3)
    else:
        network = build_small_dgcnn_divider()
        inputs = (torch.randn(8, 512, 3),)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0  # so that evaluation uses this batch's statistics
            torch.nn.init.normal_(module.weight)
    with torch.no_grad():
        expected = network.compute_outputs(*inputs)
        actual = network.eval().compute_outputs(*inputs)
    for name in network.spec.outputs:
        assert_allclose(actual[name], expected[name], atol=1e-3)


def test_failed_export_changes_no_files(tmp_path, monkeypatch):
    def raise_parity_error(*_):
        raise BundleError("no parity")

    shutil.copytree(STARTER_DIRECTORY, tmp_path / "old")
    original_files = read_files(tmp_path)
    monkeypatch.setattr(bundle_writer, "write_onnx_graph", raise_parity_error)
    for destination in ("old", "new/deep"):
        with pytest.raises(BundleError, match="no parity"):
            bundle_writer.write_bundle(
                tmp_path / destination, [load_network(STARTER_DIRECTORY, "divider")], overwrite=True
            )
    assert read_files(tmp_path) == original_files
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_overwrite_is_required_and_replaces_only_bundles(tmp_path):
    bundle_writer.write_bundle(tmp_path, [])
    with pytest.raises(BundleError, match="--overwrite"):
        bundle_writer.write_bundle(tmp_path, [])
    bundle_writer.write_bundle(tmp_path, [], overwrite=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BundleError, match=r"notes\.txt"):
        bundle_writer.write_bundle(tmp_path, [], overwrite=True)


@pytest.mark.parametrize("name", ["teacher.safetensors", "divider.onnx", "manifest.json"])
def test_bundle_filename_without_manifest_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"name": "mine"}')
    with pytest.raises(BundleError, match="but no bundle"):
        bundle_writer.write_bundle(tmp_path, [], overwrite=True)
    assert read_files(tmp_path) == {tmp_path / name: b'{"name": "mine"}'}


def test_current_directory_and_mount_point_are_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for destination in (tmp_path, tmp_path.parents[-1]):
        with pytest.raises(BundleError, match="current directory or a mount point"):
            bundle_writer.check_destination(destination, overwrite=True)
