"""Connects video sources to streams: WHIP sessions, and clients that push frames."""

import asyncio
import logging
import time
from concurrent.futures import Future
from contextlib import suppress

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming import metrics
from statecast_streaming.errors import LimitReached, NotFound, StatecastError
from statecast_streaming.ingest.annex_b import AccessUnit, H264Normalizer
from statecast_streaming.ingest.pushed_frames import PushSession
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.ingest.webrtc.whip_session import WhipOffer, WhipSession
from statecast_streaming.runtime.mailbox import wait_for_thread_result
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.stream_actor import StreamActor
from statecast_streaming.server.backend import WhipAnswer
from statecast_streaming.server.pushing import PushResult, build_push_response, validate_push_request
from statecast_streaming.server.stream_registry import StreamRegistry
from statecast_streaming.settings import Settings

# A replaced session may still be closing while its successor runs.
MAX_SESSIONS_PER_STREAM = 2
# For each stream. Each waiting call holds a frame.
MAX_LOCK_STEP_WAITER_COUNT = 16
# The verification queue limits each request. One frame leads to a few at most, unless another client adds frames.
LOCK_STEP_VERIFICATION_TIMEOUT_SECONDS = 300

log = logging.getLogger(__name__)


class PublisherManager:
    """Creates publishers, attaches them to their streams' actors, and owns the task of each WHIP session."""

    def __init__(self, streams: StreamRegistry[StreamActor], settings: Settings, models: Models) -> None:
        self.sessions: dict[WhipSession, asyncio.Task[None]] = {}
        self._lock_step_tasks: set[asyncio.Task[api.PushFrameResponse]] = set()
        self._streams = streams
        self._settings = settings
        self._layouts = models.encoder.layouts
        self._includes_jpeg = models.verifier is not None
        metrics.PUBLISHERS.set_function(lambda: len(self.sessions))

    async def open_session(self, offer: WhipOffer) -> WhipAnswer:
        """Answer `offer`. Its session replaces the stream's publisher, which may have lost its network unnoticed."""
        if len(self.sessions) >= MAX_SESSIONS_PER_STREAM * self._settings.max_streams:
            raise LimitReached("the server is at its limit of publishers")

        # Media arrives only after the publisher has the answer, and `stream` is assigned by then.
        def submit_sample(sample: Sample) -> None:
            stream.submit_sample(session, sample)

        # It sees every frame, since a recording may restart after the only parameter sets were sent.
        normalizer = H264Normalizer()

        def record_frame(codec: str, data: bytes, time_ns: int) -> None:
            if not self._settings.record:
                return
            codec = codec.lower()
            frame = normalizer.normalize_frame(data) if codec == "h264" else AccessUnit(data, is_playable=False)
            if stream.recording and stream.publisher is session:
                stream.recording.add_video(
                    codec, frame.data, time_ns, is_playable=frame.is_playable, is_keyframe=frame.is_keyframe
                )

        session = WhipSession(
            self._layouts, self._settings, offer, submit_sample, record_frame, includes_jpeg=self._includes_jpeg
        )
        answer_sdp = await session.create_answer()
        try:
            # The stream is opened last, so that a refused offer creates none.
            stream = await self._streams.open_stream(offer.stream_name)
        except StatecastError:
            session.end()
            await session.run()
            raise
        await stream.attach_publisher(session)
        self.sessions[session] = asyncio.create_task(self._run_session(stream, session))
        log.info("%r has a publisher", stream.name, extra={"stream": stream.name})
        return WhipAnswer(session.id, answer_sdp)

    def get_session(self, stream_name: str, session_id: str) -> WhipSession:
        """Return the session if it is the stream's current publisher. Raises `NotFound` otherwise."""
        stream = self._streams.by_name.get(stream_name)
        publisher = stream.publisher if stream else None
        if not isinstance(publisher, WhipSession) or publisher.id != session_id:
            raise NotFound("there is no such WHIP session")
        return publisher

    async def close_session(self, stream_name: str, session_id: str) -> None:
        """End a session, and wait until its stream is DISCONNECTED. Raises `NotFound`."""
        session = self.get_session(stream_name, session_id)
        session.end()
        await self.sessions[session]

    async def push_frame(self, request: api.PushFrameRequest) -> api.PushFrameResponse:
        """Handle `PushFrame`: return once the frame has been analysed, skipped or dropped."""
        validate_push_request(request)
        async with self._streams.open_with_rollback(request.stream) as stream:
            session = await stream.acquire_push_session(self._create_push_session)
            if request.lock_step:
                return await self._run_lock_step(stream, session, request)
            return build_push_response(request, stream.cache, await _analyse_frame(stream, session, request))

    async def close(self) -> None:
        """End every WHIP session and lock-step push, and wait for its task."""
        for session in self.sessions:
            session.end()
        for task in self._lock_step_tasks:
            task.cancel()
        await asyncio.gather(*self.sessions.values(), *self._lock_step_tasks, return_exceptions=True)

    async def _run_lock_step(
        self, stream: StreamActor, session: PushSession, request: api.PushFrameRequest
    ) -> api.PushFrameResponse:
        """The task outlives a cancelled caller and keeps the lock, so that the next frame cannot overtake it."""
        if session.lock_step_waiter_count >= MAX_LOCK_STEP_WAITER_COUNT:
            raise LimitReached(f"at most {MAX_LOCK_STEP_WAITER_COUNT} lock_step frames can wait; await each reply")
        session.lock_step_waiter_count += 1
        try:
            await session.lock_step_lock.acquire()
        finally:
            session.lock_step_waiter_count -= 1
        task = asyncio.create_task(_push_in_lock_step(stream, session, request))
        self._lock_step_tasks.add(task)
        task.add_done_callback(self._lock_step_tasks.discard)
        task.add_done_callback(lambda _: session.lock_step_lock.release())
        return await asyncio.shield(task)

    def _create_push_session(self) -> PushSession:
        return PushSession(self._layouts, self._settings.rate, includes_jpeg=self._includes_jpeg)

    async def _run_session(self, stream: StreamActor, session: WhipSession) -> None:
        try:
            await session.run()
            await stream.detach_publisher(session)
        finally:
            del self.sessions[session]


async def _push_in_lock_step(
    stream: StreamActor, session: PushSession, request: api.PushFrameRequest
) -> api.PushFrameResponse:
    result = await _analyse_frame(stream, session, request)
    with suppress(TimeoutError):
        await asyncio.wait_for(stream.wait_for_verification(), LOCK_STEP_VERIFICATION_TIMEOUT_SECONDS)
    return build_push_response(request, stream.cache, result)


async def _analyse_frame(stream: StreamActor, session: PushSession, request: api.PushFrameRequest) -> PushResult:
    arrival_ns = time.time_ns()
    if not request.HasField("capture_time"):
        request.capture_time.CopyFrom(create_timestamp(arrival_ns))
    future = await asyncio.to_thread(_submit_pushed_frame, stream, session, request, arrival_ns)
    if future is None:
        return PushResult.SKIPPED
    # The scheduler sets the future's result, which fails if the future has been cancelled.
    is_analysed = await asyncio.shield(wait_for_thread_result(future))
    return PushResult.ANALYSED if is_analysed else PushResult.DROPPED


def _submit_pushed_frame(
    stream: StreamActor, session: PushSession, request: api.PushFrameRequest, arrival_ns: int
) -> Future[bool] | None:
    """Record the frame, and decode and submit it if a sample is due; blocks."""
    with session.lock:
        sample = session.sample_frame(request)
        if stream.recording:
            stream.recording.add_pushed_frame(request, arrival_ns)
        if sample is None:
            return None
        return stream.submit_sample(session, sample._replace(video_ns=arrival_ns))
