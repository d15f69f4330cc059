"""The wire contract, tested as a client in another language would use it: with only the .proto."""

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pointmix import Dropout, Jitter, MixSwap, OneOf, PatchMix, Rotate, Scale, Translate
from pointmix_proto.v1 import pointmix_pb2 as pb
from pointmix_proto.wire.framing import serialize_with_tensors

POINTS = np.random.default_rng(0).random((4, 100, 3), np.float32)


@pytest.fixture
def rpc_caller(server_address):
    with grpc.insecure_channel(server_address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(method, request_bytes):
            stub = channel.unary_unary(f"/pointmix.v1.MixService/{method}")
            return stub(request_bytes, timeout=60)

        yield call


def encode_request(points=None, sizes=(100,) * 4, **overrides):
    tensor = {"type": "TYPE_FLOAT32", "shape": [400, 3], "data": POINTS.tobytes()} | (points or {})
    fields = {
        "clouds": {"points": tensor, "sizes": sizes},
        "labels": {"type": "TYPE_INT64", "shape": [4], "data": np.int64([0, 0, 1, 1]).tobytes()},
        "num_classes": 40,
        "key": 7,
    }
    return pb.MixRequest(**fields | overrides).SerializeToString()


@pytest.mark.parametrize(
    ("wire_step", "step"),
    [
        ({"patch_mix": {}}, PatchMix()),
        ({"patch_mix": {"prob": 0}}, PatchMix(prob=0)),
        ({"mix_swap": {"divisions": "DIVISIONS_VERTICAL"}}, MixSwap(divisions="vertical")),
        (
            {"one_of": {"steps": [{"patch_mix": {}}, {"mix_swap": {}}]}},
            OneOf([PatchMix(), MixSwap()]),
        ),
        ({"scale": {"per_axis": False}}, Scale(per_axis=False)),
        ({"translate": {}}, Translate()),
        ({"rotate": {}}, Rotate()),
        ({"jitter": {}}, Jitter()),
        ({"dropout": {}}, Dropout()),
    ],
)
def test_raw_request_matches_python_client(rpc_caller, make_remote_mixer, wire_step, step):
    response = pb.MixResponse.FromString(rpc_caller("Mix", encode_request(recipe=[wire_step])))
    expected = make_remote_mixer(step)(POINTS, [0, 0, 1, 1], key=7)
    assert response.clouds.points.data == expected.points.tobytes()
    assert response.labels.data == expected.labels.tobytes()
    assert (response.clouds.sizes, response.labels.shape) == ([100] * 4, [4, 40])
    assert_array_equal(
        np.frombuffer(response.source_point.data, "<i4"), expected.source_point.ravel()
    )


def encode_request_with_many_labels(cloud_count):
    points = {"shape": [cloud_count, 3], "data": bytes(12 * cloud_count)}
    labels = {"type": "TYPE_INT32", "shape": [cloud_count], "data": bytes(4 * cloud_count)}
    return encode_request(points, [1] * cloud_count, labels=labels, num_classes=100_000)


INVALID_REQUESTS_BY_ERROR = {
    "points.data has 4799 bytes.*needs 4800": encode_request({"data": POINTS.tobytes()[:-1]}),
    "points.data has 4800 bytes": encode_request({"shape": [2**63, 2**63]}),
    "points is empty": encode_request({"shape": [2**63, 0], "data": b""}),
    "points.type is 99": encode_request({"type": 99}),
    "float32 or float64": encode_request({"type": "TYPE_INT32"}),
    "cloud 0 has nan": encode_request({"data": b"\xff" * 4800}),
    "sizes add up to 399": encode_request(sizes=[100, 100, 100, 99]),
    "no clouds": encode_request(sizes=[]),
    "cloud 2 has class 1": encode_request(num_classes=1),
    "num_classes must be": encode_request(num_classes=2**32 - 1),
    "clouds × num_classes is 1,000,000,000": encode_request_with_many_labels(10_000),
    "PatchMix.beta": encode_request(recipe=[{"patch_mix": {"beta": -1}}]),
    "PatchMix.level": encode_request(recipe=[{"patch_mix": {"level": 9}}]),
    "no kind": encode_request(recipe=[{}]),
    "OneOf.steps": encode_request(recipe=[{"one_of": {"steps": [{"scale": {}}]}}]),
    "number of steps": encode_request(recipe=[{"scale": {}}] * 17),
    "MixRequest has field 99.*upgrade the server": encode_request() + b"\x98\x06\x01",
    "Step has field 99": encode_request(recipe=[pb.Step.FromString(b"\x9a\x06\x00")]),
    "not a pointmix.v1.MixRequest": b"\xff\xff\xff",
    "points.type is 0": b"",
}


@pytest.mark.parametrize("message", INVALID_REQUESTS_BY_ERROR)
def test_invalid_request_is_explained_and_does_not_affect_next(rpc_caller, message):
    with pytest.raises(grpc.RpcError, match=message.replace("×", ".*")) as error_info:
        rpc_caller("Mix", INVALID_REQUESTS_BY_ERROR[message])
    assert error_info.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert (
        pb.MixResponse.FromString(rpc_caller("Mix", encode_request())).clouds.points.data
        == POINTS.tobytes()
    )


def test_describe_reports_networks_limits_and_steps(rpc_caller, make_remote_mixer):
    description = pb.DescribeResponse.FromString(rpc_caller("Describe", b""))
    assert (description.groups, description.divisions, description.limits["max_channels"]) == (
        64,
        3,
        256,
    )
    assert {"patch_mix", "mix_swap"} <= set(description.steps)
    assert make_remote_mixer([]).describe() == make_remote_mixer([], address=None).describe()


def test_batch_above_default_grpc_limit_is_accepted(make_remote_mixer):
    points = np.random.default_rng(0).random((32, 8192, 6), np.float32)
    assert_array_equal(make_remote_mixer([])(points, [0] * 32).points, points)


@pytest.mark.parametrize("point_count", [1, 10, 11, 1365, 1366, 200_000])
def test_piecewise_serialization_matches_protobuf(point_count):
    """The sizes lie on both sides of each length at which a varint grows."""
    points = np.random.default_rng(0).random((3, point_count), np.float32).T
    tensor = {"type": "TYPE_FLOAT32", "shape": [point_count, 3], "data": points.tobytes()}
    request_bytes = serialize_with_tensors(
        pb.MixRequest(clouds={"sizes": [point_count]}, key=1),
        {"clouds.points": points, "labels": None},
    )
    assert pb.MixRequest.FromString(request_bytes) == pb.MixRequest(
        clouds={"sizes": [point_count], "points": tensor}, key=1
    )
