"""Sends malformed and extreme requests, generated from the .proto's descriptors, to a server.

    python -m tests.server.fuzz --count 100000

It starts its own server on loopback. Each request depends only on the seed and its index, so
`--start N --count 1` reproduces one. To also check array bounds in the kernels, set
NUMBA_BOUNDSCHECK=1 and set NUMBA_CACHE_DIR to an empty directory.
"""

import argparse
import math
import random
import sys
from collections import Counter

import grpc
import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from pointmix_cli.launch import launch_server
from pointmix_proto import limits
from pointmix_proto.v1 import pointmix_pb2 as pb
from pointmix_proto.wire import codec
from tests.server.harness import RawClient
from tests.support import make_degenerate_clouds

BOUNDARY_PROBABILITIES = [0, -0.0, 5e-324, 1e-300, 0.001, 0.01, 0.1, 1 - 1e-16, 1]
BOUNDARY_FLOATS = [*BOUNDARY_PROBABILITIES, 10, 100, 180, 1000, 1e9]
EXTREME_FLOATS = [-1, 1e300, -1e300, math.inf, -math.inf, math.nan]
INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}
CLOUDS_BY_SIZE = {
    size: make_degenerate_clouds(size) for size in (1, 2, 3, 5, 31, 33, 64, 200, 1025, 2049)
}
MAX_MESSAGE_DEPTH = 5


def is_repeated(message, field):
    return hasattr(getattr(message, field.name), "extend")


def generate_scalar(rng, field, extreme):
    """Return a typical or boundary value, or with `extreme` any value that the type allows."""
    if field.enum_type:
        valid_values = list(field.enum_type.values_by_number)
        return rng.choice([-1, 99, 2**31 - 1] if extreme else valid_values)
    if field.cpp_type in (FieldDescriptor.CPPTYPE_DOUBLE, FieldDescriptor.CPPTYPE_FLOAT):
        if extreme:
            return rng.choice(EXTREME_FLOATS + BOUNDARY_FLOATS)
        boundaries = BOUNDARY_PROBABILITIES if field.name == "prob" else BOUNDARY_FLOATS
        return rng.choice([1, 1, rng.random(), rng.choice(boundaries)])
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        return rng.random() < 0.5
    if field.type == FieldDescriptor.TYPE_BYTES:
        return rng.randbytes(rng.randrange(50))
    if field.type == FieldDescriptor.TYPE_STRING:
        return "\n%s\0é"
    if not extreme:
        return rng.choice([0, 1, 1, 2, 3, 4, 32, 100])
    low, high = INTEGER_RANGES[field.cpp_type]
    near_limit = rng.choice(list(limits.get_limits().values())) + (rng.random() > 0.02)
    return min(max(rng.choice([low, high, -1, 0, 1, 33, 2**31, near_limit]), low), high)


def randomize_field(rng, message, field, extreme=False, depth=0):
    if is_repeated(message, field):
        values = getattr(message, field.name)
        del values[:]
        for _ in range(rng.choice([0, 1, 3, 16, 17, 300] if extreme else [1, 1, 2, 3])):
            if field.message_type:
                randomize_message(rng, values.add(), depth + 1)
            else:
                values.append(generate_scalar(rng, field, extreme and rng.random() < 0.5))
    elif field.message_type:
        randomize_message(rng, getattr(message, field.name), depth + 1)
    else:
        setattr(message, field.name, generate_scalar(rng, field, extreme))


def randomize_message(rng, message, depth=0):
    """Set one field of each `oneof`, and a random subset of the other fields."""
    message.SetInParent()
    oneofs = [oneof.fields for oneof in message.DESCRIPTOR.oneofs if len(oneof.fields) > 1]
    selected_fields = [rng.choice(list(fields)) for fields in oneofs]
    for field in message.DESCRIPTOR.fields:
        is_in_oneof = any(field in fields for fields in oneofs)
        if not is_in_oneof and rng.random() < (0.9 if field.message_type else 0.45):
            selected_fields.append(field)
    if depth < MAX_MESSAGE_DEPTH:
        for field in selected_fields:
            randomize_field(rng, message, field, depth=depth)


def walk_messages(message):
    """Yield `message` and every message nested in it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if is_repeated(message, field) else [value]:
                yield from walk_messages(child)


def set_tensor(tensor, array):
    tensor.type = pb.Tensor.Type.Value(f"TYPE_{array.dtype.name.upper()}")
    tensor.shape[:] = array.shape
    tensor.data = array.tobytes()


def generate_cloud(rng, channel_count):
    """Return an (N, channel_count) float64 degenerate cloud, sometimes at an extreme scale."""
    size = rng.choices(list(CLOUDS_BY_SIZE), [8] * 8 + [1, 0.3])[0]
    xyz = rng.choice(list(CLOUDS_BY_SIZE[size].values())).astype(np.float64)
    if rng.random() < 0.25:
        xyz *= rng.choice([1e-320, 1e-160, 1e-44, 1e-22, 1e6, 1e13, 1e19])
        xyz += rng.choice([0, 0, 4e6, -9e19])
    return np.hstack([xyz, np.resize(xyz, (size, channel_count - 3)) * rng.choice([0, 1, 1])])


def generate_plausible_message(rng, message_class):
    """Return a request that is often valid, with degenerate clouds and boundary settings."""
    message = message_class()
    channel_count = rng.choice([3, 3, 6, 32])
    clouds = [generate_cloud(rng, channel_count) for _ in range(rng.choice([1, 2, 2, 3, 5]))]
    set_tensor(message.clouds.points, np.vstack(clouds).astype(rng.choice(["f4", "f8"])))
    message.clouds.sizes[:] = map(len, clouds)
    if message_class is pb.MixRequest:
        for field in message_class.DESCRIPTOR.fields:
            if field.name == "recipe" or (field.name != "clouds" and rng.random() < 0.15):
                randomize_field(rng, message, field)
        class_count = rng.choice([1, 2, 2, 40])
        message.num_classes = class_count
        labels = np.array(
            [rng.randrange(min(class_count, 2)) for _ in clouds], rng.choice(["i4", "i8"])
        )
        if rng.random() < 0.2:
            weights = [rng.choice([1, 1, 1, 0]) for _ in clouds]
            labels = (np.eye(class_count)[labels] * 0.5 + 0.5 / class_count) * np.c_[weights]
        set_tensor(message.labels, labels)
        for name in ("point_labels", "instance_ids"):
            message.ClearField(name)
            if rng.random() < 0.5:
                values = rng.choices([-(2**31), -1, 0, 1, 2, 255, 2**31 - 1], k=7)
                values = np.resize(values, sum(map(len, clouds))).astype(rng.choice(["i4", "i8"]))
                set_tensor(getattr(message, name), values)
        if rng.random() < 0.1:
            message.ClearField("labels")
        if channel_count > 3 and rng.random() < 0.8:
            message.layout.normals[:] = 3, 4, 5
        elif rng.random() < 0.8:
            del message.layout.normals[:]
    return message


def corrupt_bytes(rng, request_bytes):
    buffer = bytearray(request_bytes)
    offset = rng.randrange(len(buffer) + 1)
    match rng.randrange(6):
        case 0:
            del buffer[offset:]
        case 1:
            buffer[offset : offset + 1] = rng.randbytes(1)
        case 2:
            buffer[offset:offset] = rng.randbytes(rng.randrange(1, 12))
        case 3:  # the settings are at the end
            buffer[max(len(buffer) - rng.randrange(1, 40), 0) :] = rng.randbytes(rng.randrange(8))
        case 4:
            buffer *= 2
        case 5:
            step = b""
            for _ in range(rng.choice([3, 40, 200])):  # deeply nested `OneOf` steps
                step = encode_delimited_field(1, encode_delimited_field(2, step))
            buffer += encode_delimited_field(4, step)
    return bytes(buffer)


def encode_delimited_field(field_number, payload):
    """Return a length-delimited protobuf field. `Tensor.data` supplies the varint length."""
    length_and_payload = pb.Tensor(data=payload).SerializeToString()[1:] or b"\0"
    return bytes([field_number << 3 | 2]) + length_and_payload


def generate_request(seed, request_index):
    """Return a method name and an encoded request for it."""
    rng = random.Random(f"{seed}/{request_index}")
    method = rng.choices(["Mix", "MixStream", "Analyze", "Describe"], [85, 8, 6, 1])[0]
    message_class = pb.AnalyzeRequest if method == "Analyze" else pb.MixRequest
    message = generate_plausible_message(rng, message_class)
    for _ in range(rng.choice([0, 0, 0, 1, 1, 3])):
        target = rng.choice(list(walk_messages(message)))
        field = rng.choice(list(target.DESCRIPTOR.fields))
        if rng.random() < 0.15:
            target.ClearField(field.name)
        elif field.type == FieldDescriptor.TYPE_BYTES and rng.random() < 0.8:
            size = len(getattr(target, field.name))  # a valid length with arbitrary content
            content = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size)])
            setattr(target, field.name, content)
        else:
            randomize_field(rng, target, field, extreme=True)
    request_bytes = message.SerializeToString()
    if rng.random() < 0.15:
        request_bytes = corrupt_bytes(rng, request_bytes)
    return method, request_bytes


def send_and_check(client, method, request_bytes):
    """Return the call's status name, and a description of the server's failure or None."""
    try:
        if method == "MixStream":
            response_bytes = next(client.open_stream([request_bytes]))
        else:
            response_bytes = client.start_call(request_bytes, method).result()
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT and error.details():
            return error.code().name, None
        return error.code().name, error.details() or "no message"
    return "OK", find_response_defect(method, request_bytes, response_bytes)


def find_response_defect(method, request_bytes, response_bytes):
    """Return the invariant that the response violates, or None."""
    if method.startswith("Mix"):
        response = codec.decode_mix_response(response_bytes)
        request = codec.decode_mix_request(request_bytes)
        labels = np.ones((1, 1)) if request.labels is None else response.labels
        label_sums = labels.sum(1)
        if not np.isfinite(response.points).all():
            return "points are not finite"
        are_sums_valid = ((abs(label_sums - 1) < 0.01) | (label_sums == 0)).all()
        if not are_sums_valid or (labels < 0).any():
            return f"labels sum to {label_sums}"
        source_sizes = request.clouds.sizes[response.source_cloud]
        if not ((response.source_point >= 0) & (response.source_point < source_sizes)).all():
            return "a source point does not exist"
        if request.point_labels is not None:
            source_indices = request.clouds.offsets[response.source_cloud] + response.source_point
            if not np.array_equal(response.point_labels, request.point_labels[source_indices]):
                return "a point label is not that of its source"
    elif method == "Analyze":
        scores = codec.decode_analyze_response(response_bytes).scores
        if not np.isfinite(scores).all():
            return "scores are not finite"
    return None


def run_fuzzer(address, seed, request_indices):
    """Send the requests. Return their counts by status name, and of failures under "faults"."""
    counts = Counter()
    with RawClient(address) as client:
        for request_index in request_indices:
            method, request_bytes = generate_request(seed, request_index)
            status, failure = send_and_check(client, method, request_bytes)
            counts[status] += 1
            if failure:
                counts["faults"] += 1
                print(f"request {request_index}, {method}: {status}: {failure}", flush=True)
                if status == "UNAVAILABLE":
                    break
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--count": 100_000, "--start": 0, "--seed": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    request_indices = range(options.start, options.start + options.count)
    with launch_server() as server:
        counts = run_fuzzer(server.address, options.seed, request_indices)
    print(dict(counts))
    sys.exit(bool(counts["faults"] or server.process.returncode))


if __name__ == "__main__":
    main()
