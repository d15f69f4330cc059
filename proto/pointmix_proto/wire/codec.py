"""Encoding of requests and responses as protobuf bytes, and decoding with validation."""

import math
from dataclasses import asdict, fields
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from .. import limits
from ..arrays import Array
from ..batch import (
    AnalyzeResponse,
    Clouds,
    Description,
    MixRequest,
    MixResponse,
    MixSettings,
    Usage,
)
from ..errors import InvalidInput
from ..labels import POINT_LABEL_FIELDS
from ..recipe import build_recipe
from ..v1 import pointmix_pb2 as pb
from ..validation import check_limit
from .framing import DTYPE_BY_TENSOR_TYPE, serialize_with_tensors
from .step_codec import (
    decode_layout,
    decode_steps,
    encode_layout,
    encode_step,
    reject_unknown_fields,
)

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["MixService"].full_name

_RESPONSE_TENSOR_NAMES = [
    field.name
    for field in pb.MixResponse.DESCRIPTOR.fields
    if field.message_type == pb.Tensor.DESCRIPTOR
]
_LABEL_FIELDS: tuple[Any, ...] = ("labels", *POINT_LABEL_FIELDS)
_MAX_SETTINGS_BYTES = 16_384


def _parse_message[M: Message](message_class: type[M], data: bytes) -> M:
    try:
        return message_class.FromString(data)
    except DecodeError as error:
        raise InvalidInput(
            f"the payload is not a {message_class.DESCRIPTOR.full_name} message"
        ) from error


def _decode_tensor(name: str, tensor: pb.Tensor) -> Array:
    """Validate `tensor` and return a read-only array over its bytes. `name` appears in errors."""
    reject_unknown_fields(tensor)
    if tensor.type not in DTYPE_BY_TENSOR_TYPE:
        raise InvalidInput(
            f"{name}.type is {tensor.type}; set it to a Tensor.Type other than TYPE_UNSPECIFIED"
        )
    check_limit(f"the number of dimensions of {name}", len(tensor.shape), 3, "reshape it")
    dtype = DTYPE_BY_TENSOR_TYPE[tensor.type]
    shape = tuple(tensor.shape)
    data = tensor.data
    expected_bytes = math.prod(shape) * dtype.itemsize
    if len(data) != expected_bytes:
        raise InvalidInput(
            f"{name}.data has {len(data)} bytes, but shape {shape} of {dtype} "
            f"needs {expected_bytes}; send the elements packed, little-endian"
        )
    if not data:
        raise InvalidInput(f"{name} is empty, with shape {shape}; send at least one cloud")
    return np.frombuffer(data, dtype).reshape(shape)


def _decode_clouds(message: pb.Clouds) -> Clouds:
    reject_unknown_fields(message)
    check_limit(
        "the number of clouds", len(message.sizes), limits.MAX_CLOUDS, "send smaller batches"
    )
    points = _decode_tensor("points", message.points)
    return Clouds.from_arrays(points, np.array(message.sizes[:], np.int64))


@lru_cache(maxsize=64)
def _encode_settings(settings: MixSettings) -> bytes:
    return pb.MixRequest(
        recipe=map(encode_step, settings.recipe),
        num_classes=settings.num_classes,
        seed=settings.seed,
        num_points=settings.num_points,
        ignore_label=settings.ignore_label,
        layout=encode_layout(settings.layout),
    ).SerializeToString()


@lru_cache(maxsize=64)
def _decode_settings(data: bytes) -> MixSettings:
    message = pb.MixRequest.FromString(data)
    recipe = build_recipe(decode_steps(message.recipe))
    layout = decode_layout(message.layout)
    num_points = message.num_points if message.HasField("num_points") else None
    ignore_label = message.ignore_label if message.HasField("ignore_label") else None
    num_classes = message.num_classes or None
    return MixSettings(recipe, num_classes, message.seed, layout, num_points, ignore_label)


def encode_mix_request(request: MixRequest) -> bytes:
    message = pb.MixRequest.FromString(_encode_settings(request.settings))
    message.key = request.key
    message.donors = request.donor_count
    if request.progress is not None:
        message.progress = request.progress
    message.clouds.sizes.extend(request.clouds.sizes.tolist())
    labels = request.labels
    if labels is not None:
        labels = labels.astype(np.int32 if labels.ndim == 1 else np.float32)
    tensors = {"labels": labels, "clouds.points": request.clouds.points}
    return serialize_with_tensors(message, tensors | request.get_point_label_fields())


def decode_mix_request(data: bytes) -> MixRequest:
    message = _parse_message(pb.MixRequest, data)
    reject_unknown_fields(message)
    clouds = _decode_clouds(message.clouds)
    labels = {
        name: _decode_tensor(name, getattr(message, name)) if message.HasField(name) else None
        for name in _LABEL_FIELDS
    }
    key = message.key
    donor_count = message.donors
    progress = message.progress if message.HasField("progress") else None
    # The remaining fields are constant over a training run, so their decoded form is cached.
    for name in ("clouds", "progress", *_LABEL_FIELDS):
        message.ClearField(name)
    message.key = message.donors = 0
    settings_data = message.SerializeToString()
    check_limit(
        "the recipe's size in bytes", len(settings_data), _MAX_SETTINGS_BYTES, "use fewer steps"
    )
    settings = _decode_settings(settings_data)
    return MixRequest(
        clouds, settings=settings, key=key, donor_count=donor_count, progress=progress, **labels
    )


def encode_mix_response(response: MixResponse) -> bytes:
    clouds = pb.Clouds(sizes=response.sizes.tolist())
    usage = pb.Usage(**vars(response.usage))
    tensors = {name: getattr(response, name) for name in _RESPONSE_TENSOR_NAMES}
    return serialize_with_tensors(
        pb.MixResponse(clouds=clouds, usage=usage), tensors | {"clouds.points": response.points}
    )


def decode_mix_response(data: bytes) -> MixResponse:
    message = _parse_message(pb.MixResponse, data)
    return MixResponse(
        points=_decode_tensor("points", message.clouds.points).copy(),
        sizes=np.array(message.clouds.sizes[:], np.int64),
        usage=Usage(**{field.name: value for field, value in message.usage.ListFields()}),
        **{
            field.name: _decode_tensor(field.name, value).copy()
            for field, value in message.ListFields()
            if field.name in _RESPONSE_TENSOR_NAMES
        },
    )


def encode_analyze_request(clouds: Clouds) -> bytes:
    message = pb.AnalyzeRequest(clouds=pb.Clouds(sizes=clouds.sizes.tolist()))
    return serialize_with_tensors(message, {"clouds.points": clouds.points})


def decode_analyze_request(data: bytes) -> Clouds:
    message = _parse_message(pb.AnalyzeRequest, data)
    reject_unknown_fields(message)
    return _decode_clouds(message.clouds)


def encode_analyze_response(response: AnalyzeResponse) -> bytes:
    return serialize_with_tensors(pb.AnalyzeResponse(), vars(response))


def decode_analyze_response(data: bytes) -> AnalyzeResponse:
    message = _parse_message(pb.AnalyzeResponse, data)
    names = [field.name for field in fields(AnalyzeResponse)]
    return AnalyzeResponse(*(_decode_tensor(name, getattr(message, name)).copy() for name in names))


def encode_description(description: Description) -> bytes:
    return pb.DescribeResponse(**asdict(description)).SerializeToString()


def decode_description(data: bytes) -> Description:
    message = _parse_message(pb.DescribeResponse, data)
    values = {field.name: getattr(message, field.name) for field in fields(Description)}
    values.update(steps=tuple(message.steps), limits=dict(message.limits))
    return Description(**values)
