"""Files and messages that release 0.1.0 wrote. Never regenerate the files in `release_0_1_0/`.

The bundle has small networks with random weights. All clouds are generated shapes.
"""

from pathlib import Path

import grpc
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors.numpy import load_file

from pointmix import Mixer
from pointmix_cli.launch import launch_server
from pointmix_proto.wire import codec
from pointmix_runtime.datasets import read_dataset
from tests.compatibility.pinned_cases import CLOUD_SIZES, PINNED_PATH
from tests.support import run_cli

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")
BUNDLE_DIRECTORY = RELEASE_DIRECTORY / "bundle"


def assert_analysis_matches_release(mixer):
    with np.load(PINNED_PATH) as stored:
        clouds = np.split(stored["input_points"], np.cumsum(CLOUD_SIZES)[:-1])
    actual = mixer.analyze(clouds)
    with np.load(RELEASE_DIRECTORY / "bundle_analysis.npz") as expected:
        assert_array_equal(actual.centers, expected["centers"])
        assert_array_equal(actual.patches, expected["patches"])
        assert_allclose(actual.scores, expected["scores"], atol=1e-6)
        # With random weights, some points are near a tie between two divisions.
        assert np.mean(np.concatenate(actual.divisions) == expected["divisions"]) > 0.98


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
def test_bundle_keeps_its_digest_and_analysis(engine):
    with Mixer([], num_classes=3, bundle=BUNDLE_DIRECTORY, engine=engine, device="cpu") as mixer:
        assert mixer.describe().bundle == "ae4a33325ccb964a"
        assert_analysis_matches_release(mixer)


def test_bundle_exports_again(tmp_path):
    sources = "--teacher", BUNDLE_DIRECTORY, "--divider", BUNDLE_DIRECTORY
    run_cli("export", *sources, "--out", tmp_path / "bundle")
    for filename in ("teacher.safetensors", "divider.safetensors"):
        expected = load_file(BUNDLE_DIRECTORY / filename)
        assert_equal(load_file(tmp_path / "bundle" / filename), expected)
    with Mixer([], num_classes=3, bundle=tmp_path / "bundle", device="cpu") as mixer:
        assert_analysis_matches_release(mixer)


@pytest.mark.parametrize(
    ("filename", "open_file", "cloud_sizes", "class_names"),
    [
        ("mixed_equal_sizes.npz", np.load, [32] * 8, ("0", "1")),
        ("mixed_unequal_sizes.h5", h5py.File, [48, 33, 70, 48], ("a", "b")),
    ],
)
def test_mixed_file_is_read_completely(filename, open_file, cloud_sizes, class_names):
    dataset = read_dataset(RELEASE_DIRECTORY / filename)
    assert [len(cloud) for cloud in dataset.clouds] == cloud_sizes
    assert dataset.class_names == class_names
    with open_file(RELEASE_DIRECTORY / filename) as stored:
        assert_array_equal(np.concatenate(dataset.clouds), stored["points"][:].reshape(-1, 3))
        assert_array_equal(dataset.weights, stored["labels"][:])


@pytest.mark.slow
def test_recorded_request_gets_recorded_response(tmp_path):
    """With the changelog's commands, which restore the divider of that release's starter bundle."""
    run_cli("export", "--out", tmp_path / "starter")
    divider_options = "--divider", tmp_path / "starter", "--attention-grid", "0"
    run_cli("export", *divider_options, "--out", tmp_path / "exact")
    request = (RELEASE_DIRECTORY / "mix_request.binpb").read_bytes()
    expected = codec.decode_mix_response((RELEASE_DIRECTORY / "mix_response.binpb").read_bytes())
    with (
        launch_server("--bundle", str(tmp_path / "exact"), "--device", "cpu") as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        response = channel.unary_unary("/pointmix.v1.MixService/Mix")(request, timeout=60)
    actual = codec.decode_mix_response(response)
    assert actual.usage.drawn == expected.usage.drawn
    # Cloud 4 has fewer points than a row. Rows that use it are no longer filled with its copies.
    is_comparable = (expected.source_cloud.reshape(5, 40) != 4).all(1)
    assert is_comparable.sum() == 2
    for field in vars(expected).keys() - {"usage", "point_labels", "instance_ids"}:
        values = getattr(actual, field), getattr(expected, field)
        if len(values[0]) > len(is_comparable):
            values = [point_values[is_comparable.repeat(40)] for point_values in values]
        assert_allclose(*values, rtol=0, atol=2e-6, err_msg=field, strict=True)


def test_recorded_request_encodes_to_the_same_bytes():
    request = (RELEASE_DIRECTORY / "mix_request.binpb").read_bytes()
    assert codec.encode_mix_request(codec.decode_mix_request(request)) == request
