"""Handles `Verify`: the backend judges each stream where it runs, and the answers are combined here."""

import asyncio
from typing import cast

from statecast_proto.durations import create_duration, seconds_of
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.language import MAX_TEXT_LENGTH
from statecast_streaming.core.states.continuity import MAX_UNSEEN_SECONDS
from statecast_streaming.core.states.geometry import Box, is_in_frame
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.stream_state_cache import StreamStateCache
from statecast_streaming.runtime.verification.outcomes import Judgement, combine_judgements
from statecast_streaming.server.backend import Backend

MAX_STREAM_COUNT = 8
DEFAULT_MAX_FRAME_AGE_SECONDS = 10
# Frames of two streams whose capture times differ by this much at most show the same moment.
MAX_SIMULTANEOUS_SECONDS = 1


async def verify_streams(backend: Backend, request: api.VerifyRequest) -> api.VerifyResponse:
    """Return the response to `request`. An error on one stream is raised, and cancels the work on the others."""
    _validate_request(request)
    tasks = [asyncio.create_task(backend.execute_request(part)) for part in _split_request(backend, request)]
    try:
        responses = cast("list[api.VerifyResponse]", await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
    stream_outcomes = [response.streams[0] for response in responses]
    judgement = combine_judgements(
        {result.stream: Judgement(result.reason_code, result.reason, result.confidence) for result in stream_outcomes}
    )
    return api.VerifyResponse(
        outcome=judgement.outcome,
        confidence=judgement.confidence,
        reason=judgement.reason,
        reason_code=judgement.reason_code,
        verifier=responses[0].verifier,
        streams=stream_outcomes,
    )


def get_region_box(request: api.VerifyRequest) -> Box | None:
    """Return the request's region, or None if it has none."""
    region = request.region
    return (region.left, region.top, region.right, region.bottom) if request.HasField("region") else None


def _validate_request(request: api.VerifyRequest) -> None:
    stream_count = len(request.streams)
    if not 1 <= stream_count <= MAX_STREAM_COUNT:
        raise InvalidInput(f"streams takes 1 to {MAX_STREAM_COUNT} names; got {stream_count}")
    if len(set(request.streams)) < stream_count:
        raise InvalidInput("streams must not have the same name twice")
    if not request.instruction.strip() or len(request.instruction) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"instruction takes 1 to {MAX_TEXT_LENGTH} characters, which are not all white space")
    if seconds_of(request.look_back) < 0:
        raise InvalidInput(f"look_back must be at least 0 seconds; got {seconds_of(request.look_back):g}")
    if request.HasField("max_frame_age") and seconds_of(request.max_frame_age) <= 0:
        raise InvalidInput(f"max_frame_age must be more than 0 seconds; got {seconds_of(request.max_frame_age):g}")
    region = get_region_box(request)
    if region and not is_in_frame(region):
        raise InvalidInput("region is fractions of the frame, with 0 <= left < right <= 1 and 0 <= top < bottom <= 1")
    if region and stream_count > 1:
        raise InvalidInput(f"region is a part of one camera's frame, so it needs 1 stream; got {stream_count}")


def _split_request(backend: Backend, request: api.VerifyRequest) -> list[api.VerifyRequest]:
    """Return a request for each stream.

    A client may push one camera's episode, and then another's. A stream is therefore not stale if its last frame was
    captured together with a frame that has just arrived on another.
    """
    streams = backend.streams.by_name
    caches = {name: streams[name].cache for name in request.streams if name in streams}
    current_caches = [cache for cache in caches.values() if cache.frame_age_seconds <= MAX_UNSEEN_SECONDS]
    stream_requests = []
    for name in request.streams:
        stream_request = api.VerifyRequest()
        stream_request.CopyFrom(request)
        stream_request.streams[:] = [name]
        cache = caches.get(name)
        is_eligible = cache not in current_caches and not request.HasField("max_frame_age")
        if cache and is_eligible and any(_is_simultaneous(cache, current_cache) for current_cache in current_caches):
            max_age_seconds = cache.frame_age_seconds + DEFAULT_MAX_FRAME_AGE_SECONDS
            stream_request.max_frame_age.CopyFrom(create_duration(max_age_seconds))
        stream_requests.append(stream_request)
    return stream_requests


def _is_simultaneous(first: StreamStateCache, second: StreamStateCache) -> bool:
    if not first.state.HasField("capture_time") or not second.state.HasField("capture_time"):
        return False
    difference_seconds = seconds_of(first.state.capture_time) - seconds_of(second.state.capture_time)
    return abs(difference_seconds) <= MAX_SIMULTANEOUS_SECONDS
