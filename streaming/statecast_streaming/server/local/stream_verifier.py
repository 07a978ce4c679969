"""Answers `Verify` for one stream of this process, from a copy of its buffered frames."""

import asyncio
from functools import partial

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.continuity import MAX_UNSEEN_SECONDS
from statecast_streaming.core.verification.messages import Question
from statecast_streaming.errors import LimitReached
from statecast_streaming.ingest.pushed_frames import PushSession
from statecast_streaming.runtime.stream_actor import StreamActor
from statecast_streaming.runtime.verification.judgement import create_unavailable_judgement, judge_window
from statecast_streaming.runtime.verification.outcomes import Judgement
from statecast_streaming.runtime.verification.queue import VerificationQueue
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.runtime.verification.windows import Window
from statecast_streaming.server.local.encoder_executor import EncoderExecutor
from statecast_streaming.server.local.push_tracker import PushTracker
from statecast_streaming.server.pushing import LOCK_STEP_STALL_SECONDS
from statecast_streaming.server.stream_outcome import compute_stream_outcome
from statecast_streaming.server.stream_registry import StreamRegistry
from statecast_streaming.server.verification import DEFAULT_MAX_FRAME_AGE_SECONDS

# Each holds a window of frames, and has at most one job in the verification queue.
MAX_CONCURRENT_STREAM_COUNT = 32
# For all of the verdicts on one stream. The queue limits each single one.
JUDGEMENT_TIMEOUT_SECONDS = 120


class StreamVerifier:
    """Reads streams, and never changes them. Only the event loop may use it."""

    def __init__(
        self,
        streams: StreamRegistry[StreamActor],
        push_tracker: PushTracker,
        queue: VerificationQueue,
        encoder_executor: EncoderExecutor,
    ) -> None:
        self._streams = streams
        self._push_tracker = push_tracker
        self._queue = queue
        self._verifier = queue.verifier
        self._encoder_executor = encoder_executor
        self._running_count = 0

    async def verify_stream(self, request: api.VerifyRequest) -> api.VerifyResponse:
        """Return `verifier` and `streams` of the response to a validated request that names one stream.

        Raises `InvalidInput` for an instruction that the verifier does not accept, `NotFound` or `LimitReached`.
        """
        if self._running_count >= MAX_CONCURRENT_STREAM_COUNT:
            raise LimitReached(f"calls of Verify take at most {MAX_CONCURRENT_STREAM_COUNT} streams at once")
        self._running_count += 1
        try:
            stream_outcome = await self._compute_stream_outcome(request)
        finally:
            self._running_count -= 1
        return api.VerifyResponse(verifier=self._verifier.name, streams=[stream_outcome])

    async def _compute_stream_outcome(self, request: api.VerifyRequest) -> api.StreamOutcome:
        (name,) = request.streams
        await self._push_tracker.wait_for_pushes(name)
        stream = await self._streams.find_stream(name)
        # The frames and their age are read before any slow step, so that the answer is about the time of the call.
        video = await stream.read_buffered_video()
        return await compute_stream_outcome(
            request,
            video,
            self._judge_window,
            age_seconds=self._push_tracker.measure_frame_age(stream) if stream.cache.analysed_frame_count else 0,
            default_max_age_seconds=_get_default_max_age(stream),
            accepts_any_text=self._verifier.accepts_any_text,
        )

    async def _judge_window(self, window: Window, question: Question) -> Judgement:
        try:
            await self._encoder_executor.run_function(self._verifier.prepare_changes, [question.change])
        except VerifierError as error:
            return create_unavailable_judgement(str(error))
        try:
            async with asyncio.timeout(JUDGEMENT_TIMEOUT_SECONDS):
                return await judge_window(window, question, partial(self._queue.verify_frames, is_urgent=True))
        except TimeoutError:
            return create_unavailable_judgement(f"it did not finish within {JUDGEMENT_TIMEOUT_SECONDS} s")


def _get_default_max_age(stream: StreamActor) -> float:
    """A client that pushes frames may stop before it calls, so its limit in seconds exceeds that of WebRTC video."""
    if stream.is_lock_step:
        return LOCK_STEP_STALL_SECONDS
    return DEFAULT_MAX_FRAME_AGE_SECONDS if isinstance(stream.publisher, PushSession) else MAX_UNSEEN_SECONDS
