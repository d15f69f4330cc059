"""The backend that sends requests to one or more servers, with retries and failover."""

import itertools
import random
import threading
import time
from functools import partial

import grpc

from pointmix_proto import errors
from pointmix_proto.batch import AnalyzeResponse, Clouds, Description, MixRequest, MixResponse
from pointmix_proto.process_local import ProcessLocal
from pointmix_proto.wire import codec
from pointmix_proto.wire.metadata import (
    EXPECTED_IDENTITY_KEY,
    REQUEST_SIZE_KEY,
    format_server_identity,
)

from .base import CANCEL_EVENT
from .connection import Connection
from .fork_guard import ForkGuard
from .server_identity import ServerIdentity
from .target_selector import TargetSelector

FIRST_CONTACT_TIMEOUT_SECONDS = 3.0  # limits the retries while no server has ever responded

_LARGE_REQUEST_BYTES = 1 << 20  # a larger request declares its size in the metadata
# gRPC reports some broken connections as CANCELLED or UNKNOWN. A pointmix server sends neither.
_RETRYABLE_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN)
_FORK_GUARD = ForkGuard()
_JITTER_RNG = random.SystemRandom()  # does not advance the trainer's seeded global generator


class RemoteBackend:
    """A thread-safe gRPC client. It pickles as its settings; each process opens its channels."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._targets = connection.targets
        self._timeout_seconds = connection.timeout
        self._channels = ProcessLocal(connection.open_channels)
        self._selector = ProcessLocal(partial(TargetSelector, len(self._targets)))
        self._server_identity = ServerIdentity()

    def mix(self, request: MixRequest) -> MixResponse:
        return codec.decode_mix_response(self._call("Mix", codec.encode_mix_request(request)))

    def analyze(self, clouds: Clouds) -> AnalyzeResponse:
        return codec.decode_analyze_response(
            self._call("Analyze", codec.encode_analyze_request(clouds))
        )

    def describe(self) -> Description:
        return self._fetch_description(time.monotonic())

    def close(self) -> None:
        with _FORK_GUARD:
            for channel in self._channels.pop() or ():
                channel.close()

    def _fetch_description(self, start_time: float) -> Description:
        """Call `Describe`, and record the server's identity if it is the first to respond."""
        description = codec.decode_description(self._call_with_retries("Describe", b"", start_time))
        self._server_identity.set(format_server_identity(description))
        return description

    def _call(self, method: str, request: bytes) -> bytes:
        """Call `method`, after `Describe` if the identity is unknown. Both share one timeout."""
        start_time = time.monotonic()
        if not self._server_identity.get():
            self._fetch_description(start_time)
        return self._call_with_retries(method, request, start_time)

    def _call_with_retries(self, method: str, request: bytes, start_time: float) -> bytes:
        """Try the targets round-robin, and return the first response. Calls are idempotent."""
        metadata = self._connection.metadata
        expected_identity = self._server_identity.get()
        if expected_identity:
            metadata += ((EXPECTED_IDENTITY_KEY, expected_identity),)
        if len(request) > _LARGE_REQUEST_BYTES:
            metadata += ((REQUEST_SIZE_KEY, str(len(request))),)
        deadline = start_time + self._timeout_seconds
        selector = self._selector.get()
        target_indices = itertools.cycle(selector.select_order(time.monotonic()))
        for attempt_index, target_index in enumerate(target_indices):
            attempt_start_time = time.monotonic()
            with _FORK_GUARD:
                channels = self._channels.get()  # the first call in a process opens them
                rpc: grpc.UnaryUnaryMultiCallable[bytes, bytes]
                try:
                    rpc = channels[target_index].unary_unary(f"/{codec.SERVICE_NAME}/{method}")
                    return rpc(request, deadline - time.monotonic(), metadata)
                except ValueError:
                    if channels is self._channels.get():
                        raise
                    continue  # another thread closed the channels; retry on new ones
                except grpc.RpcError as error:
                    code, details = error.code(), error.details()
            if code in _RETRYABLE_CODES or code == grpc.StatusCode.DEADLINE_EXCEEDED:
                selector.record_failure(target_index, attempt_start_time, time.monotonic())
            if code not in _RETRYABLE_CODES or not self._wait_before_retry(
                attempt_index + 1, start_time, is_first_contact=not expected_identity
            ):
                raise self._convert_status(code, details, self._targets[target_index])
        raise AssertionError("unreachable")

    def _wait_before_retry(
        self, attempt_count: int, start_time: float, *, is_first_contact: bool
    ) -> bool:
        """Back off after each round of attempts on all targets, and return whether to retry.

        Returns False if the backoff would end after the timeout, or if the call is canceled.
        """
        round_count, attempts_in_round = divmod(attempt_count, len(self._targets))
        backoff_seconds = 0.0
        if attempts_in_round == 0:
            max_backoff_seconds = min(0.01 * 2 ** min(round_count, 10), 1)
            backoff_seconds = max_backoff_seconds * _JITTER_RNG.uniform(0.5, 1)
        timeout_seconds = self._timeout_seconds
        # A frozen replica behind a DNS name can use up the first-contact timeout in one round.
        if is_first_contact and round_count > 1:
            timeout_seconds = min(FIRST_CONTACT_TIMEOUT_SECONDS, timeout_seconds)
        if time.monotonic() + backoff_seconds > start_time + timeout_seconds:
            return False
        is_canceled = CANCEL_EVENT.get(threading.Event()).wait(backoff_seconds)
        return not is_canceled

    def _convert_status(
        self, code: grpc.StatusCode, details: str | None, target: str
    ) -> errors.MixError:
        """Return the exception for the gRPC status of a call's last attempt, on `target`."""
        if code in _RETRYABLE_CODES:
            if self._server_identity.get():
                remedy = f"retried for {self._timeout_seconds:g} s; add replicas or raise timeout"
            else:
                tls_mode = "with TLS" if self._connection.tls else "without TLS"
                remedy = f"check that `pointmix serve` is running {tls_mode}"
            return errors.Unavailable(
                f"no server at {', '.join(self._targets)} accepted the call; {remedy} ({details})"
            )
        match code:
            case grpc.StatusCode.INVALID_ARGUMENT:
                return errors.InvalidInput(details)
            case grpc.StatusCode.UNAUTHENTICATED:
                return errors.Unauthenticated(f"{target}: {details}")
            case grpc.StatusCode.FAILED_PRECONDITION:
                return errors.BundleError(
                    f"{target}: {details}; run all replicas with the same version and bundle, "
                    "or create a new Mixer to accept the change"
                )
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return errors.DeadlineExceeded(
                    f"{target} did not respond within {self._timeout_seconds:g} s; "
                    "raise timeout, or send smaller batches"
                )
        return errors.MixError(f"{target} returned status {code.name}: {details}")
