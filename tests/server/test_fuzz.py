"""The first 1,000 requests of the fuzzer."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from pointmix_proto.v1 import pointmix_pb2 as pb
from tests.server import fuzz

REQUEST_INDICES = range(1000)


def test_generated_requests_succeed_or_are_rejected_with_message(server_address):
    counts = fuzz.run_fuzzer(server_address, seed=0, request_indices=REQUEST_INDICES)
    assert counts.keys() == {"OK", "INVALID_ARGUMENT"}
    assert min(counts.values()) > 150


def test_generated_requests_cover_every_field():
    uncovered_fields = set()
    unvisited_messages = [pb.MixRequest.DESCRIPTOR]
    while unvisited_messages:
        fields = set(unvisited_messages.pop().fields) - uncovered_fields
        uncovered_fields |= fields
        unvisited_messages += [field.message_type for field in fields if field.message_type]
    for request_index in REQUEST_INDICES:
        _, request_bytes = fuzz.generate_request(0, request_index)
        with suppress(DecodeError):
            for message in fuzz.walk_messages(pb.MixRequest.FromString(request_bytes)):
                uncovered_fields -= {field for field, _ in message.ListFields()}
    assert not [field.full_name for field in uncovered_fields]
