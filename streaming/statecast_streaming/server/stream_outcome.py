"""Answers `Verify` for one stream from a copy of its buffered frames, with any verifier."""

import asyncio
from collections.abc import Awaitable, Callable

from statecast_proto.durations import create_duration, seconds_of
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.verification.messages import Question
from statecast_streaming.runtime.verification.outcomes import Judgement
from statecast_streaming.runtime.verification.questions import build_question
from statecast_streaming.runtime.verification.windows import (
    DEFAULT_LOOK_BACK_SECONDS,
    BufferedVideo,
    Window,
    find_video_fault,
    select_window,
)
from statecast_streaming.server.verification import DEFAULT_MAX_FRAME_AGE_SECONDS, get_region_box


async def compute_stream_outcome(
    request: api.VerifyRequest,
    video: BufferedVideo,
    judge_window: Callable[[Window, Question], Awaitable[Judgement]],
    *,
    age_seconds: float,
    default_max_age_seconds: float,
    accepts_any_text: bool,
) -> api.StreamOutcome:
    """Return the outcome of a validated request that names one stream. Raises `InvalidInput` for its instruction.

    `age_seconds` is the time since the stream's last frame, or 0 if it has had none.
    """
    judgement = _find_fault(request, video, age_seconds, default_max_age_seconds)
    # The parser loads its dictionary on first use.
    question = await asyncio.to_thread(
        build_question, request.instruction, get_region_box(request), accepts_any_text=accepts_any_text
    )
    start_offset = None
    if judgement is None:
        look_back = seconds_of(request.look_back) if request.HasField("look_back") else DEFAULT_LOOK_BACK_SECONDS
        window = await asyncio.to_thread(select_window, video.frames, look_back, video.continuous_since_offset)
        start_offset = create_duration(window.frames[0].offset)
        judgement = await judge_window(window, question)
    return api.StreamOutcome(
        stream=request.streams[0],
        outcome=judgement.outcome,
        confidence=judgement.confidence,
        reason=judgement.reason,
        reason_code=judgement.reason_code,
        start_offset=start_offset,
        offset=create_duration(video.frames[-1].offset) if video.frames else None,
    )


def _find_fault(
    request: api.VerifyRequest, video: BufferedVideo, age_seconds: float, default_max_age_seconds: float
) -> Judgement | None:
    requested_seconds = seconds_of(request.max_frame_age)
    max_age_seconds = requested_seconds or default_max_age_seconds
    if age_seconds > max_age_seconds:
        reason = f"the video is stale: no frame for {age_seconds:.1f} s; max_frame_age is {max_age_seconds:g} s"
        return Judgement(api.REASON_CODE_VIDEO_STALE, reason)
    return find_video_fault(video.frames, video.state, requested_seconds or DEFAULT_MAX_FRAME_AGE_SECONDS)
