"""A subscriber's position in a stream, and its reconnection policy. It does no I/O."""

import logging
import random
import time

from grpc import StatusCode

from statecast_client.errors import StatecastError
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api

INITIAL_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 2.0
NON_RETRYABLE_CODES = {
    StatusCode.INVALID_ARGUMENT,
    StatusCode.UNAUTHENTICATED,
    StatusCode.PERMISSION_DENIED,
    StatusCode.UNIMPLEMENTED,
}

log = logging.getLogger("statecast_client")


class SubscriptionCursor:
    """Keeps `request` such that sending it again resumes after the last received event."""

    def __init__(self, stream: str, after_sequence: int | None, include_observations: bool) -> None:
        self.request = api.SubscribeRequest(
            stream=stream, after_sequence=after_sequence, observations=include_observations
        )
        self.is_stream_deleted = False
        self._backoff_seconds = INITIAL_BACKOFF_SECONDS
        self._last_disconnect_time = float("-inf")

    def record_event(self, event: pb.Event) -> None:
        """Move the position past `event`. An observation has no sequence number, and does not move it."""
        if not event.HasField("observation"):
            self.request.after_sequence = event.sequence
        stream_change = event.stream_changed
        self.is_stream_deleted = stream_change.status == pb.STREAM_STATUS_CLOSED and not stream_change.server_stopping

    def handle_disconnect(self, error: StatecastError | None) -> float:
        """Return the seconds to wait before subscribing again, with exponential backoff and jitter.

        Raises `error` if a retry cannot succeed, or if there is no sequence number to resume from.
        """
        if error and (error.code in NON_RETRYABLE_CODES or not self.request.HasField("after_sequence")):
            raise error
        now = time.monotonic()
        is_new_outage = now - self._last_disconnect_time > 2 * MAX_BACKOFF_SECONDS
        if is_new_outage:
            log.warning("reconnecting to stream %r: %s", self.request.stream, error or "the server ended the call")
            self._backoff_seconds = INITIAL_BACKOFF_SECONDS
        self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)
        self._last_disconnect_time = now
        return self._backoff_seconds * random.uniform(0.5, 1)
