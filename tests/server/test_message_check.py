"""Messages that would take long to parse are rejected unparsed."""

import pytest
from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st

from pointmix import InvalidInput
from pointmix_proto import limits
from pointmix_proto.v1 import pointmix_pb2 as pb
from pointmix_server import message_check
from pointmix_server.message_check import check_message_structure
from tests.server.harness import RawClient, encode_request, make_clouds


@pytest.mark.parametrize("method", ["Mix", "MixStream", "Analyze"])
def test_server_rejects_a_million_cloud_sizes_unparsed(server_address, method):
    request_class = pb.AnalyzeRequest if method == "Analyze" else pb.MixRequest
    request_bytes = request_class(clouds={"sizes": [1] * (1 << 20)}).SerializeToString()
    with RawClient(server_address) as client:
        call = client.start_call(request_bytes, method)
        assert call.code() == StatusCode.INVALID_ARGUMENT
        assert "outside tensor data" in call.details()


@pytest.mark.parametrize(
    "fragment",
    [{"recipe": [{}]}, {"key": 1}, {"progress": 1}, {"clouds": {"points": {"shape": [1]}}}],
)
def test_repeated_fragments_count_and_tensor_data_does_not(monkeypatch, fragment):
    monkeypatch.setattr(message_check, "_MAX_STRUCTURE_BYTES", 2 * limits.MAX_CLOUDS)
    request_bytes = encode_request(make_clouds(0, limits.MAX_CLOUDS, 2))
    check_message_structure(request_bytes, pb.MixRequest.DESCRIPTOR)
    request_bytes += pb.MixRequest(**fragment).SerializeToString() * limits.MAX_CLOUDS
    with pytest.raises(InvalidInput, match="more than 32,768 bytes are outside tensor data"):
        check_message_structure(request_bytes, pb.MixRequest.DESCRIPTOR)


@given(st.binary(min_size=33, max_size=80))
def test_malformed_message_raises_only_invalid_input(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(message_check, "_MAX_STRUCTURE_BYTES", 32)
        try:
            check_message_structure(data, pb.MixRequest.DESCRIPTOR)
        except InvalidInput as error:
            assert "outside tensor data" in str(error)  # noqa: PT017
