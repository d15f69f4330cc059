"""The work of one request: decode it, run the pipeline and encode the response."""

import time
from abc import ABC, abstractmethod

from pointmix_proto.batch import Clouds, MixRequest
from pointmix_proto.v1 import pointmix_pb2 as pb
from pointmix_proto.wire import codec
from pointmix_runtime.pipeline import Pipeline
from pointmix_runtime.request_context import RequestContext
from pointmix_runtime.request_cost import (
    check_analyze_cost,
    check_mix_cost,
    estimate_response_bytes,
    measure_workload,
)

from .admission import Reservation
from .message_check import check_message_structure

_ELEMENT_BYTES = 4  # float32 or int32
# The pipeline checks every request's cost. With a larger response, it is also checked before the
# reservation grows: a request past the limits must not displace others, or be told to retry.
_LARGE_RESPONSE_BYTES = 8 << 20


class Job[Request](ABC):
    """One admitted request. `run` is called once; `cancel` may be called from another thread."""

    def __init__(
        self,
        pipeline: Pipeline,
        connection: str,
        request_bytes: bytes,
        reservation: Reservation,
        cold_reservation: Reservation | None = None,
    ) -> None:
        self.connection = connection
        self.context = RequestContext()
        self.start_time = time.perf_counter()
        self.size_bytes = len(request_bytes)  # includes the response once the request is decoded
        self.cold_reservation = cold_reservation  # otherwise set at the first cache miss
        self.output_cloud_count = 0
        self.mixed_cloud_count = 0
        self._pipeline = pipeline
        self._request_bytes = request_bytes
        self._reservation = reservation
        reservation.resize(self.size_bytes)

    def run(self) -> bytes:
        """Return the encoded response. Raises `Unavailable` if there is no capacity for it."""
        request = self._decode_request(self._request_bytes)
        self._request_bytes = b""
        response_bytes = self._estimate_response_bytes(request)
        if response_bytes > _LARGE_RESPONSE_BYTES:
            self._check_cost(request)
        self.size_bytes += response_bytes
        self._reservation.resize(self.size_bytes)
        return self._compute_response(request)

    def cancel(self) -> None:
        """Stop the work, and free the request: the pool's queue keeps a cancelled job alive."""
        self.context.cancel()
        self._request_bytes = b""

    def _record_mix_seconds(self) -> None:
        """Set `mix_seconds` so that the three timings add up to the time since `start_time`."""
        usage = self.context.usage
        elapsed_seconds = time.perf_counter() - self.start_time
        usage.mix_seconds = elapsed_seconds - usage.queue_seconds - usage.network_seconds

    @abstractmethod
    def _decode_request(self, request_bytes: bytes) -> Request: ...

    @abstractmethod
    def _estimate_response_bytes(self, request: Request) -> int: ...

    @abstractmethod
    def _check_cost(self, request: Request) -> None: ...

    @abstractmethod
    def _compute_response(self, request: Request) -> bytes: ...


class MixJob(Job[MixRequest]):
    """A `Mix` call, or one request of a `MixStream` call."""

    def _decode_request(self, request_bytes: bytes) -> MixRequest:
        check_message_structure(request_bytes, pb.MixRequest.DESCRIPTOR)
        return codec.decode_mix_request(request_bytes)

    def _estimate_response_bytes(self, request: MixRequest) -> int:
        fixed_row_size = self._pipeline.get_fixed_row_size(request.settings)
        workload = measure_workload(request, self._pipeline.bundle.manifest, fixed_row_size)
        return estimate_response_bytes(request, workload)

    def _check_cost(self, request: MixRequest) -> None:
        fixed_row_size = self._pipeline.get_fixed_row_size(request.settings)
        check_mix_cost(request, self._pipeline.bundle.manifest, fixed_row_size)

    def _compute_response(self, request: MixRequest) -> bytes:
        response = self._pipeline.mix(request, self.context)
        self.output_cloud_count = len(response.mixed)
        self.mixed_cloud_count = response.mixed.tobytes().count(1)
        self.context.check_cancelled()
        self._record_mix_seconds()
        return codec.encode_mix_response(response)


class AnalyzeJob(Job[Clouds]):
    """An `Analyze` call."""

    def _decode_request(self, request_bytes: bytes) -> Clouds:
        check_message_structure(request_bytes, pb.AnalyzeRequest.DESCRIPTOR)
        return codec.decode_analyze_request(request_bytes)

    def _estimate_response_bytes(self, request: Clouds) -> int:
        # Each point has a division. Each patch has its point indices, a center and a score.
        input_config = self._pipeline.bundle.manifest.teacher.view
        patch_count = len(request) * input_config.groups
        return _ELEMENT_BYTES * (len(request.points) + patch_count * (input_config.group_size + 2))

    def _check_cost(self, request: Clouds) -> None:
        check_analyze_cost(request, self._pipeline.bundle.manifest)

    def _compute_response(self, request: Clouds) -> bytes:
        response = self._pipeline.analyze(request, self.context)
        self.context.check_cancelled()
        self._record_mix_seconds()
        return codec.encode_analyze_response(response)
