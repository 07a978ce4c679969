"""Implements `WaitForState`, and the lookup of the watch that a request names."""

import asyncio
from contextlib import suppress

from google.protobuf.timestamp_pb2 import Timestamp

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.language import Change
from statecast_streaming.errors import Conflict, InvalidInput, LimitReached, NotFound
from statecast_streaming.runtime.stream_state_cache import StreamStateCache

DEFAULT_TIMEOUT_SECONDS = 30
MAX_TIMEOUT_SECONDS = 3600
MAX_WAIT_COUNT = 256


def find_watch(state: pb.StreamState, name: str) -> pb.WatchState:
    """Return the watch whose id is `name`, or whose change is `name` in any wording, or the only one if it is empty.

    Raises `NotFound` if there is no match, and `InvalidInput` if `name` is ambiguous.
    """
    if not name:
        if len(state.watches) != 1:
            raise InvalidInput(f"name a watch: stream {state.stream!r} has {len(state.watches)}")
        return state.watches[0]
    matches = [watch for watch in state.watches if watch.watch_id == name]
    if not matches:
        change = Change.parse_stored(name)
        matches = [watch for watch in state.watches if Change.parse_stored(watch.change) == change]
    if len(matches) > 1:
        raise InvalidInput(f"{name!r} could be any of the watches {[watch.watch_id for watch in matches]}")
    if not matches:
        raise NotFound(f"stream {state.stream!r} has no watch {name[:200]!r}")
    return matches[0]


async def wait_for_state(cache: StreamStateCache, request: api.WaitForStateRequest) -> api.WaitForStateResponse:
    """Return once the watch satisfies `request`, the stream loses its video, or the timeout passes.

    A verdict that is awaited when the video stops is still waited for. Raises `NotFound` if the watch is removed.
    """
    timeout_seconds = seconds_of(request.timeout) if request.HasField("timeout") else DEFAULT_TIMEOUT_SECONDS
    if not 0 <= timeout_seconds <= MAX_TIMEOUT_SECONDS or not 0 <= request.min_confidence <= 1:
        raise InvalidInput(f"timeout must be from 0 to {MAX_TIMEOUT_SECONDS} s, and min_confidence from 0 to 1")
    if len(cache.listeners) >= MAX_WAIT_COUNT:
        raise LimitReached(f"a stream takes at most {MAX_WAIT_COUNT} waits at once")
    watch = find_watch(cache.state, request.watch_id)
    if watch.interpretation.error:
        raise Conflict(f"the watch {watch.watch_id!r} is not being tracked: {watch.interpretation.error}")
    watch_id = watch.watch_id
    response: asyncio.Future[api.WaitForStateResponse] = asyncio.get_running_loop().create_future()

    def check_state() -> None:
        if response.done():
            return
        state = cache.state
        if all(watch.watch_id != watch_id for watch in state.watches):
            response.set_exception(NotFound(f"the watch {watch_id!r} was removed"))
        elif _is_satisfied(request, state, find_watch(state, watch_id)):
            response.set_result(_build_response(api.WAIT_OUTCOME_REACHED, state, watch_id))
        elif _is_stream_lost(state, find_watch(state, watch_id)):
            response.set_result(_build_response(api.WAIT_OUTCOME_STREAM_LOST, state, watch_id))

    cache.listeners.add(check_state)
    try:
        check_state()
        await cache.clock.wait_for_future(response, timeout_seconds)
    finally:
        cache.listeners.discard(check_state)
    if response.done():
        return response.result()
    return _build_response(api.WAIT_OUTCOME_TIMED_OUT, cache.state, watch_id)


async def wait_for_verdicts(cache: StreamStateCache, timeout_seconds: float) -> None:
    """Return once no watch of the stream awaits a verdict, or the timeout passes."""
    is_idle = asyncio.Event()

    def check_state() -> None:
        if not any(map(_is_awaiting_verdict, cache.state.watches)):
            is_idle.set()

    cache.listeners.add(check_state)
    try:
        check_state()
        with suppress(TimeoutError):
            await asyncio.wait_for(is_idle.wait(), timeout_seconds)
    finally:
        cache.listeners.discard(check_state)


def _is_awaiting_verdict(watch: pb.WatchState) -> bool:
    return watch.verification in (pb.VERIFICATION_STATUS_PENDING, pb.VERIFICATION_STATUS_LATE)


def _is_stream_lost(state: pb.StreamState, watch: pb.WatchState) -> bool:
    if state.status in (pb.STREAM_STATUS_WAITING, pb.STREAM_STATUS_LIVE):
        return False
    return state.status == pb.STREAM_STATUS_CLOSED or not _is_awaiting_verdict(watch)


def _build_response(
    outcome: api.WaitOutcome.ValueType, state: pb.StreamState, watch_id: str
) -> api.WaitForStateResponse:
    return api.WaitForStateResponse(
        outcome=outcome,
        watch=find_watch(state, watch_id),
        sequence=state.sequence,
        offset=state.offset,
        capture_time=state.capture_time if state.HasField("capture_time") else None,
    )


def _is_satisfied(request: api.WaitForStateRequest, state: pb.StreamState, watch: pb.WatchState) -> bool:
    """Whether a frame that showed the object in the phase meets every condition of the request."""
    phase = request.phase or pb.PHASE_END
    if watch.phase != phase or watch.entered_sequence <= request.after_sequence:
        return False
    if phase == pb.PHASE_UNKNOWN:
        return True
    sighting = watch.last_sighting
    if not watch.HasField("last_sighting") or sighting.confidence < request.min_confidence:
        return False
    if request.HasField("after_offset") and seconds_of(sighting.offset) <= seconds_of(request.after_offset):
        return False
    if request.HasField("after_capture_time") and not _is_captured_after(sighting, request.after_capture_time):
        return False
    # A completion stays valid when the object leaves the view. Any other wait needs the latest frame to show the
    # phase, unless the request has a time bound.
    has_time_bound = request.HasField("after_offset") or request.HasField("after_capture_time")
    is_completion_wait = phase == pb.PHASE_END and not request.min_confidence
    return has_time_bound or is_completion_wait or sighting.offset == state.offset


def _is_captured_after(sighting: pb.Sighting, limit: Timestamp) -> bool:
    capture_time = sighting.capture_time
    is_later = (capture_time.seconds, capture_time.nanos) > (limit.seconds, limit.nanos)
    return sighting.HasField("capture_time") and is_later
