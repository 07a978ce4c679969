"""A stream whose core is real, and whose frames come from a script. It runs on the event loop, with no thread."""

import io
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import playback_pb2 as control
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.events import Events
from statecast_streaming.core.states.continuity import MAX_UNSEEN_SECONDS
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.stream import Stream
from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.errors import NotFound
from statecast_streaming.ingest.timeline import SECOND_NS
from statecast_streaming.runtime.commands import PreparedCommand
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.stream_state_cache import STALL_MARGIN_SECONDS, StreamStateCache
from statecast_streaming.runtime.verification.frame_buffer import MAX_FRAME_COUNT, FrameBuffer
from statecast_streaming.runtime.verification.judgement import judge_window
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_streaming.runtime.verification.windows import BufferedVideo
from statecast_streaming.server.playback.clocks import PlaybackClock, round_time
from statecast_streaming.server.playback.script import Scene, Script
from statecast_streaming.server.playback.scripted_models import LAYOUTS, ScriptedEstimator, create_verdict
from statecast_streaming.server.pushing import LOCK_STEP_STALL_SECONDS, PushResult
from statecast_streaming.server.stream_outcome import compute_stream_outcome
from statecast_streaming.server.verification import DEFAULT_MAX_FRAME_AGE_SECONDS

if TYPE_CHECKING:
    from statecast_streaming.ingest.pushed_frames import PushSession

# Frames come at the full rate for this long around a key of the script, and after an event. At other times nothing
# can change, so they are this far apart, which must be less than `MAX_UNSEEN_SECONDS`.
SETTLING_SECONDS = 3
# A longer step between the capture times of pushed frames advances time by only this much.
MAX_PUSH_STEP_SECONDS = 3600
# The capture time at script time 0, until a client pushes one: 1 January 2100, so that it is fixed and never past.
DEFAULT_CAPTURE_ORIGIN_NS = 4_102_444_800 * SECOND_NS
MIN_FRAME_STEP_SECONDS = 1e-6
QUALITIES_BY_CAMERA_STATE = {
    control.CAMERA_STATE_UNSPECIFIED: pb.IMAGE_QUALITY_USABLE,
    control.CAMERA_STATE_LIVE: pb.IMAGE_QUALITY_USABLE,
    control.CAMERA_STATE_DARK: pb.IMAGE_QUALITY_TOO_DARK,
}


class ScriptedStream:
    """Implements `CoreOwner` and `Player`. Its camera ticks `rate` times a second. Times are the script's, in seconds.

    The clock is `time_shift` seconds ahead of the script. Events are numbered from `sequence + 1`.
    """

    def __init__(
        self,
        name: str,
        script: Script,
        models: Models,
        clock: PlaybackClock,
        *,
        rate: float,
        sequence: int,
        time_shift: float = 0,
    ) -> None:
        self._script = script
        self._models = models
        self._clock = clock
        self._rate = rate
        self._time_shift = round_time(time_shift)
        self._estimator = ScriptedEstimator(models.state_model.patch_probes)
        self._core = Stream(name, self._estimator, models.anticipator, sequence)
        self.cache = StreamStateCache(self._core.get_state(), clock)
        width, height = LAYOUTS.select_image_size(1)
        (encoder_features,) = models.encoder.encode_images([np.ones((height, width, 3), np.uint8)])
        self._frame_features = self._estimator.project_features(encoder_features)
        self._frame_buffer = FrameBuffer()
        self._scenes_by_offset: deque[tuple[float, Scene]] = deque(maxlen=MAX_FRAME_COUNT)
        self._next_tick_index = math.ceil(round_time(self._get_time() * rate))
        self._settled_time = self._get_time() + SETTLING_SECONDS
        self._last_frame_time = -math.inf
        self._zero_offset_time: float | None = None
        self._capture_origin_ns = DEFAULT_CAPTURE_ORIGIN_NS
        self._push_session: PushSession | None = None
        self._push_origin_time: float | None = None
        self._is_lock_step = False

    @property
    def has_pushed_frames(self) -> bool:
        """Whether a client has pushed a valid frame."""
        return self._push_origin_time is not None

    @property
    def remaining_seconds(self) -> float:
        """The time until the script can cause no further event. It is negative after that."""
        return max(self._script.end_time + SETTLING_SECONDS, self._settled_time) - self._get_time()

    async def apply_command(self, command: PreparedCommand) -> pb.StreamState:
        """Apply `command`, and return the state after it. Raises the core's errors, or `NotFound` once closed."""
        if self._core.status == pb.STREAM_STATUS_CLOSED:
            raise NotFound(f"the stream {self._core.name!r} has been closed")
        self._apply_to_core(command)
        return self.cache.state

    async def read_core[Result](self, query: Callable[[Stream], Result]) -> Result:
        """Return `query(core)`."""
        return query(self._core)

    def find_next_time(self, end_time: float) -> float:
        """Return the clock time of the next tick that is not skipped."""
        return round_time(self._find_next_tick(end_time) / self._rate + self._time_shift)

    def play_next_instant(self, end_time: float) -> None:
        """Play the next tick that is not skipped."""
        tick_index = self._find_next_tick(end_time)
        self._next_tick_index = tick_index + 1
        time = round_time(tick_index / self._rate)
        if self._plays_only_pushed_frames(time):
            self._detect_stall(time)
        else:
            self._play_frame(time)

    def push_frame(self, request: api.PushFrameRequest) -> PushResult:
        """Validate and sample a frame as a server does, and advance time to it. The script replaces its pixels."""
        if not request.HasField("capture_time"):
            next_time = max(self._get_time(), self._next_tick_index / self._rate)
            request.capture_time.FromNanoseconds(self._compute_capture_ns(next_time))
        self._is_lock_step = request.lock_step
        # In lock-step, sampling does not depend on the wall clock.
        lock_step_request = api.PushFrameRequest()
        lock_step_request.CopyFrom(request)
        lock_step_request.lock_step = True
        sample = self._get_push_session().sample_frame(lock_step_request)
        if sample is None:
            return PushResult.SKIPPED
        time = self._convert_push_offset(sample.offset)
        self._clock.follow_push(round_time(time + self._time_shift))
        return self._play_pushed_frame(time, request.capture_time.ToNanoseconds(), sample.is_discontinuous)

    async def verify_instruction(self, request: api.VerifyRequest) -> api.StreamOutcome:
        """Return the outcome that a server's judgement reaches with a verifier that reads the script."""
        scenes = dict(self._scenes_by_offset)

        async def verify_frames(frames: Sequence[BufferedFrame], questions: Sequence[Question]) -> list[Verdict]:
            return [create_verdict(scenes[frames[-1].offset], question) for question in questions]

        return await compute_stream_outcome(
            request,
            BufferedVideo(self._frame_buffer.get_frames(), self._core.continuous_since_offset, self.cache.state),
            lambda window, question: judge_window(window, question, verify_frames),
            age_seconds=self.cache.frame_age_seconds if self.cache.analysed_frame_count else 0,
            default_max_age_seconds=self._get_default_max_age(),
            accepts_any_text=self._models.accepts_any_text,
        )

    def close(self, *, server_stopping: bool) -> None:
        """Publish the status CLOSED."""
        self._handle_core_events(self._core.set_status(pb.STREAM_STATUS_CLOSED, server_stopping=server_stopping))

    def _get_time(self) -> float:
        return round_time(self._clock.get_time() - self._time_shift)

    def _plays_only_pushed_frames(self, time: float) -> bool:
        """Return whether a client pushes the video, and no scripted camera sends frames when that client stops."""
        camera_state = self._script.get_camera_state(self._core.name, time)
        return self.has_pushed_frames and camera_state == control.CAMERA_STATE_UNSPECIFIED

    def _allows_lock_step_pause(self, time: float) -> bool:
        return self._is_lock_step and self._plays_only_pushed_frames(time)

    def _get_default_max_age(self) -> float:
        if self._allows_lock_step_pause(self._get_time()):
            return LOCK_STEP_STALL_SECONDS
        return DEFAULT_MAX_FRAME_AGE_SECONDS if self.has_pushed_frames else MAX_UNSEEN_SECONDS

    def _compute_capture_ns(self, time: float) -> int:
        return self._capture_origin_ns + round(time * SECOND_NS)

    def _find_next_tick(self, end_time: float) -> int:
        """Return the index of the next tick to play. The last one up to the clock's `end_time` is never skipped."""
        previous_time = (self._next_tick_index - 1) / self._rate
        if previous_time < self._settled_time:
            return self._next_tick_index
        next_key_time = self._script.find_next_key(previous_time - SETTLING_SECONDS)
        time = min(previous_time + SETTLING_SECONDS, next_key_time - SETTLING_SECONDS, end_time - self._time_shift)
        return max(self._next_tick_index, math.floor(round_time(time * self._rate)))

    def _get_push_session(self) -> PushSession:
        # Deferred: it loads FFmpeg, which a test that pushes no frame does not need.
        from statecast_streaming.ingest.pushed_frames import PushSession

        self._push_session = self._push_session or PushSession(LAYOUTS, self._rate)
        return self._push_session

    def _convert_push_offset(self, offset: float) -> float:
        """Return the time of a pushed sample. If time has advanced without the client, its frames resume from there."""
        now = self._get_time()
        expected_time = now if self._push_origin_time is None else self._push_origin_time + offset
        last_tick_time = (self._next_tick_index - 1) / self._rate
        time = round_time(min(max(expected_time, last_tick_time, self._last_frame_time), now + MAX_PUSH_STEP_SECONDS))
        if self._zero_offset_time is not None and self._plays_only_pushed_frames(time):
            # As in a server, offsets follow the capture times, and so exclude the client's pauses.
            self._zero_offset_time += time - expected_time
        self._push_origin_time = time - offset
        return time

    def _play_pushed_frame(self, time: float, capture_ns: int, is_discontinuous: bool) -> PushResult:
        time = round_time(max(time, self._last_frame_time + MIN_FRAME_STEP_SECONDS))
        self._capture_origin_ns = capture_ns - round(time * SECOND_NS)
        self._next_tick_index = math.floor(round_time(time * self._rate)) + 1
        is_analysed = self._play_frame(time, is_discontinuous=is_discontinuous)
        return PushResult.ANALYSED if is_analysed else PushResult.DROPPED

    def _play_frame(self, time: float, *, is_discontinuous: bool = False) -> bool:
        """Give the core the frame of `time`. If the camera sends none, update the status and return False."""
        camera_state = self._script.get_camera_state(self._core.name, time)
        quality = QUALITIES_BY_CAMERA_STATE.get(camera_state)
        if camera_state == control.CAMERA_STATE_DISCONNECTED:
            self._handle_core_events(self._core.set_status(pb.STREAM_STATUS_DISCONNECTED))
        elif quality is not None:
            self._analyse_frame(time, quality, is_discontinuous=is_discontinuous)
        else:
            self._detect_stall(time)
        return quality is not None

    def _detect_stall(self, time: float) -> None:
        timeout_seconds = STALL_MARGIN_SECONDS + 1 / self._rate
        if self._allows_lock_step_pause(time):
            timeout_seconds = LOCK_STEP_STALL_SECONDS
        if time - self._last_frame_time > timeout_seconds:
            self._handle_core_events(self._core.set_status(pb.STREAM_STATUS_STALLED))

    def _analyse_frame(self, time: float, quality: pb.ImageQuality.ValueType, *, is_discontinuous: bool) -> None:
        if self._zero_offset_time is None:
            self._zero_offset_time = time
        offset = round_time(time - self._zero_offset_time)
        self._last_frame_time = time
        self._estimator.scene = self._script.build_scene(self._core.name, time)
        if quality == pb.IMAGE_QUALITY_USABLE:
            self._frame_buffer.add_frame(BufferedFrame(offset, _encode_placeholder_jpeg()))
            self._scenes_by_offset.append((offset, self._estimator.scene))
        assessment = ImageAssessment(quality=quality, correlation=1)
        frame = Frame(offset, self._frame_features, self._compute_capture_ns(time), assessment, is_discontinuous)
        self._handle_core_events(self._core.process_frame(frame))

    def _apply_to_core(self, command: PreparedCommand) -> None:
        self._handle_core_events(command.apply(self._core))

    def _handle_core_events(self, events: Events) -> None:
        if any(event.sequence for event in events):
            self._settled_time = self._get_time() + SETTLING_SECONDS
        self._publish_core_events(events)

    def _publish_core_events(self, events: Events) -> None:
        self.cache.publish_events(events, self._core.get_state())


@cache
def _encode_placeholder_jpeg() -> bytes:
    """The judgement decodes a window's frames, but only to tell whether anything moves."""
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "JPEG")
    return buffer.getvalue()
