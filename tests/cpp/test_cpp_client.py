"""Builds and installs the library, then builds the example and a probe against the install."""

import shutil
import socket

import grpc
import numpy as np
import pytest
import trustme

from pointmix import Jitter, LaserMix, Mix3D, Mixer, MixSwap, OneOf, PatchMix, PolarMix, Scale
from pointmix_cli.launch import launch_server
from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_proto.v1 import pointmix_pb2
from pointmix_proto.wire import codec
from pointmix_proto.wire.step_codec import encode_step
from tests.server.replica_proxy import ReplicaProxy
from tests.support import ROOT, require_dependency, run_command

pytestmark = pytest.mark.slow

RECIPE = OneOf([PatchMix(prob=1), MixSwap(prob=1)]), Jitter()
LABELS = np.array([0, 1, 0, 1])
SCENE_RECIPE = OneOf([Mix3D(), PolarMix(instance_classes=(1, 2)), LaserMix()]), Jitter()


@pytest.fixture(scope="module")
def binary_directory(tmp_path_factory):
    """The directory with the example and the probe, built against an installed library."""
    has_toolchain = shutil.which("cmake") and shutil.which("grpc_cpp_plugin")
    require_dependency(has_toolchain, "CMake and gRPC for C++; .ci/install/cpp.sh installs them")
    directory = tmp_path_factory.mktemp("cpp")
    run_command("cmake", "-S", ROOT, "-B", directory / "library", "-DCMAKE_BUILD_TYPE=Debug")
    run_command("cmake", "--build", directory / "library", "-j2")
    run_command("cmake", "--install", directory / "library", "--prefix", directory / "staged")
    # The installation must be relocatable, and must not depend on the build directory.
    shutil.rmtree(directory / "library")
    prefix = (directory / "staged").rename(directory / "prefix")
    run_command(
        "cmake",
        "-S",
        ROOT / "tests/cpp",
        "-B",
        directory / "consumer",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run_command("cmake", "--build", directory / "consumer", "-j2")
    return directory / "consumer"


@pytest.fixture
def run_probe(binary_directory, tmp_path):
    """A function that runs probe.cc and returns the completed process."""

    def run_with_request(
        address,
        clouds=None,
        *,
        recipe=RECIPE,
        labels=LABELS,
        point_fields=None,
        timeout_seconds=120,
        token="",
        tls=("", "", ""),
        expect_success=True,
    ):
        clouds = clouds or list(np.random.default_rng(0).random((4, 50, 3)))
        request = MixRequest(
            clouds=Clouds.from_arrays(
                np.concatenate(clouds), np.array([len(cloud) for cloud in clouds])
            ),
            labels=None,
            settings=MixSettings(recipe=(), seed=3),
            key=0,
        )
        # `MixRequest` rejects invalid labels, so they are set in the encoded message.
        message = pointmix_pb2.MixRequest.FromString(codec.encode_mix_request(request))
        message.recipe.extend(map(encode_step, recipe))
        fields = dict(point_fields or {})
        if labels is not None:
            message.num_classes = 2
            fields["labels"] = labels
        for name, values in fields.items():
            tensor = getattr(message, name)
            tensor.type = tensor.TYPE_INT32
            tensor.shape.append(len(values))
            tensor.data = values.astype("<i4").tobytes()
        (tmp_path / "request").write_bytes(message.SerializeToString())
        return run_command(
            binary_directory / "probe",
            address,
            int(1000 * timeout_seconds),
            token,
            *tls,
            tmp_path,
            expect_success=expect_success,
        )

    return run_with_request


def assert_fails(process, status, expected_message):
    assert process.returncode == grpc.StatusCode[status].value[0], process.stderr
    assert expected_message in process.stderr


def test_example_output_matches_python_client(binary_directory, server_address, tmp_path):
    run_command(binary_directory / "example/mix_example", server_address, tmp_path / "out")
    grid = np.indices((10, 10, 10)).reshape(3, -1).T
    points = np.stack([grid * (cloud + 1, 1, 1) for cloud in range(4)]).astype(np.float32)
    expected = Mixer([PatchMix(prob=1), Scale()], num_classes=4, seed=7)(points, range(4), key=0)
    assert expected.mixed.all()
    assert (tmp_path / "out").read_bytes() == expected.points.tobytes() + expected.labels.tobytes()


def test_concurrent_calls_match_python_client_for_large_unequal_clouds(
    run_probe, server_address, closed_address, tmp_path
):
    rng = np.random.default_rng(0)
    clouds = [rng.random((size, 6)) + 5e6 for size in (90_000, 20, 1024, 3000)]
    assert sum(cloud.nbytes for cloud in clouds) > 4 << 20
    process = run_probe(f"{closed_address}, {server_address}", clouds)
    mixer = Mixer(RECIPE, num_classes=2, seed=3)
    for key in range(4):
        expected = mixer(clouds, LABELS, key=key)
        arrays = (
            *expected.points,
            expected.labels,
            *expected.source_cloud,
            *expected.source_point,
            expected.mixed,
            np.uint32([*map(len, clouds)]),
        )
        assert (tmp_path / str(key)).read_bytes() == b"".join(array.tobytes() for array in arrays)
    assert (tmp_path / "scores").read_bytes() == mixer.analyze(clouds).scores.tobytes()
    assert process.stdout == mixer.describe().bundle


def test_scenes_without_classes_match_python_client(run_probe, server_address, tmp_path):
    rng = np.random.default_rng(0)
    sizes = 900, 300, 1024, 500
    scans = [rng.normal(size=(size, 4)) * (20, 20, 3, 1) for size in sizes]
    fields = {
        name: [rng.integers(-1, 5, size) for size in sizes]
        for name in ("point_labels", "instance_ids")
    }
    flat_fields = {name: np.concatenate(values) for name, values in fields.items()}
    run_probe(server_address, scans, recipe=SCENE_RECIPE, labels=None, point_fields=flat_fields)
    mixer = Mixer(SCENE_RECIPE, seed=3)
    for key in range(4):
        expected = mixer(scans, key=key, **fields)
        expected_sizes = np.uint32([*map(len, expected.points)])
        assert (expected_sizes != sizes).any()
        arrays = (
            *expected.points,
            *expected.source_cloud,
            *expected.source_point,
            expected.mixed,
            expected_sizes,
            *expected.point_labels,
            *expected.instance_ids,
        )
        assert (tmp_path / str(key)).read_bytes() == b"".join(array.tobytes() for array in arrays)


@pytest.mark.parametrize(
    ("recipe", "name", "value_count", "message"),
    [
        ((Mix3D(),), "point_labels", 199, "point_labels has 199 values, but the clouds have 200"),
        ((Mix3D(),), "point_labels", 0, "point_labels has 0 values"),
        ((Mix3D(),), "instance_ids", 201, "instance_ids has 201 values"),
        (RECIPE, "point_labels", 200, "use Mix3D, PolarMix or LaserMix"),
    ],
)
def test_invalid_scene_batch_is_rejected(
    run_probe, server_address, recipe, name, value_count, message
):
    process = run_probe(
        server_address,
        recipe=recipe,
        labels=None,
        point_fields={name: np.zeros(value_count)},
        expect_success=False,
    )
    assert_fails(process, "INVALID_ARGUMENT", message)


def test_errors_have_status_code_and_message(run_probe, server_address, closed_address):
    assert_fails(
        run_probe(server_address, labels=LABELS + 1, expect_success=False),
        "INVALID_ARGUMENT",
        "has class 2",
    )
    assert_fails(run_probe(closed_address, expect_success=False), "UNAVAILABLE", closed_address)
    assert_fails(
        run_probe(f"{server_address},", expect_success=False), "INVALID_ARGUMENT", "host:port"
    )
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        unresponsive_address = f"127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        assert_fails(
            run_probe(unresponsive_address, timeout_seconds=0.2, expect_success=False),
            "DEADLINE_EXCEEDED",
            "200 ms",
        )
    # An IPv4-mapped address reaches loopback, but the client does not classify it as loopback.
    mapped_address = closed_address.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    assert_fails(
        run_probe(mapped_address, token="abc", expect_success=False),
        "INVALID_ARGUMENT",
        "unencrypted",
    )


@pytest.mark.parametrize("timeout_seconds", [3, 6])
@pytest.mark.parametrize("max_bytes", [0, 2000], ids=["before connecting", "during a call"])
def test_no_call_fails_when_replica_freezes(run_probe, server_address, timeout_seconds, max_bytes):
    run_probe(server_address)  # fills the cache
    with ReplicaProxy(server_address, max_bytes=max_bytes) as replica:
        run_probe(f"{replica.address},{server_address}", timeout_seconds=timeout_seconds)
        assert replica.dropped_bytes


def test_mutual_tls_with_token(run_probe, tmp_path):
    authority = trustme.CA()
    token = "t" * 32
    ca_path = tmp_path / "ca.pem"
    key_pair_path = tmp_path / "pair.pem"
    authority.cert_pem.write_to_path(ca_path)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key_pair_path)
    (tmp_path / "token").write_text(token)
    flags = "--tls-cert", key_pair_path, "--tls-key", key_pair_path, "--tls-client-ca", ca_path
    with launch_server(*map(str, (*flags, "--token-file", tmp_path / "token"))) as server:
        run_probe(server.address, token=token, tls=(ca_path, key_pair_path, key_pair_path))
        wrong_token_process = run_probe(
            server.address,
            token="other",
            tls=(ca_path, key_pair_path, key_pair_path),
            expect_success=False,
        )
        assert_fails(wrong_token_process, "UNAUTHENTICATED", "token")
        no_certificate_process = run_probe(
            server.address, token=token, tls=(ca_path, "", ""), expect_success=False
        )
        assert_fails(no_certificate_process, "UNAVAILABLE", server.address)
