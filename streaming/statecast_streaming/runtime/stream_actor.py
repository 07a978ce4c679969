"""The sole owner of a live stream's core.

    publisher -> SampleClock -> Scheduler (encoder) -+
                                                     +-> Mailbox -> core -> recording, store -> StreamStateCache
    commands, publisher changes and reads -----------+              |
                                                     |              | request, with frames from the FrameBuffer
                                                     +-- result -- VerificationQueue

Every input passes through the mailbox, so the core, the recording and subscribers all see one order.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from statecast_engines.engine import Array
from statecast_engines.pictures import Features
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import VerificationRecord
from statecast_streaming.core.events import Events
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import Conflict, LimitReached, NotFound, Unavailable
from statecast_streaming.ingest.inspection import Inspector
from statecast_streaming.ingest.pushed_frames import PushSession
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.commands import PreparedCommand, prepare_apply_verification, prepare_set_status
from statecast_streaming.runtime.frame_demand import FrameDemand
from statecast_streaming.runtime.mailbox import Mailbox
from statecast_streaming.runtime.sample_clock import SampleClock, StampedSample
from statecast_streaming.runtime.scheduler import Scheduler
from statecast_streaming.runtime.stream_state_cache import StreamStateCache
from statecast_streaming.runtime.verification.frame_buffer import FrameBuffer
from statecast_streaming.runtime.verification.queue import VerificationQueue
from statecast_streaming.runtime.verification.request_runner import RequestRunner
from statecast_streaming.runtime.verification.windows import BufferedVideo
from statecast_streaming.storage.recording.writer import Recording

# With this many messages queued, clients' calls are refused. The remaining inputs are bounded at their sources, and
# are never refused: one frame by the scheduler, one verification result by the core, one check by each monitor, and
# WHIP sessions by their limit.
MAX_QUEUED_MESSAGE_COUNT = 1024
# A longer interval between pushed frames counts as a pause, not as the client's frame rate.
MAX_PUSH_INTERVAL_SECONDS = 10
# Of consecutive frames that fail, only this many are logged.
MAX_LOGGED_FAILURE_COUNT = 3

log = logging.getLogger(__name__)


class Publisher(Protocol):
    """The source of a stream's video: a WHIP session or a push session."""

    def end(self) -> None:
        """Disconnect. Called on the event loop."""


class StreamActor:
    """Applies a stream's frames, commands, publisher changes and reads in order, then records, saves and publishes.

    Create it on the event loop. Coroutines queue a message and wait for it. The `_handle_*` methods, and what they
    call, run only in the mailbox, and nothing else uses the core or assigns to the actor's attributes.
    """

    def __init__(
        self,
        core: Stream,
        scheduler: Scheduler,
        inspector: Inspector,
        recording: Recording | None,
        verification_queue: VerificationQueue | None = None,
    ) -> None:
        self.name = core.name
        self.cache = StreamStateCache(core.get_state())
        self.demand = FrameDemand()
        self._core = core
        self._scheduler = scheduler
        self._inspector = inspector
        self._recording = recording
        self._loop = asyncio.get_running_loop()
        self._mailbox = Mailbox()
        self._clock = SampleClock()
        self._frame_buffer = FrameBuffer()
        self._request_runner = RequestRunner(verification_queue, core.name) if verification_queue else None
        self._publisher: Publisher | None = None
        self._save_core: Callable[[Stream], None] | None = None
        self._consecutive_failure_count = 0

    @property
    def publisher(self) -> Publisher | None:
        """The current publisher. Any thread may read it."""
        return self._publisher

    @property
    def recording(self) -> Recording | None:
        """The current recording. Any thread may read its error, or add video to it."""
        return self._recording

    @property
    def is_lock_step(self) -> bool:
        """Whether the latest frame was pushed with `lock_step`, so that the scene does not change between frames."""
        publisher = self._publisher
        return isinstance(publisher, PushSession) and publisher.is_lock_step

    @property
    def push_interval_seconds(self) -> float:
        """The time between the last two pushed frames, or 0 over WHIP. A slow client is not stalled between frames."""
        interval_seconds = self._clock.last_interval_seconds
        is_pushing = isinstance(self._publisher, PushSession) and interval_seconds < MAX_PUSH_INTERVAL_SECONDS
        return interval_seconds if is_pushing else 0

    async def initialize(self, commands: Sequence[PreparedCommand], save_core: Callable[[Stream], None]) -> None:
        """Apply the commands that set up or restore the stream. After each later change, `save_core` is called.

        Saving starts only once all of `commands` have succeeded, so that a failed restore overwrites nothing.
        """
        await self._mailbox.run_async(partial(self._handle_initialization, commands, save_core))

    def submit_sample(self, publisher: Publisher, sample: Sample) -> Future[bool] | None:
        """Send a sample to the encoder, and from there to the mailbox. Any thread may call this; it does not wait.

        Returns None unless `publisher` is the current one. Otherwise the future says whether the frame was analysed,
        or holds an `EngineError`.
        """
        if publisher is not self._publisher:
            return None
        job = _StreamFrameJob(self, publisher, self._clock.stamp_sample(publisher, sample))
        self._report_dropped_frames(sample.dropped_count)
        self.demand.start_sample()
        job.is_analysed.add_done_callback(lambda _: self.demand.finish_sample())
        self._scheduler.submit_job(self, job)
        return job.is_analysed

    async def apply_command(self, command: PreparedCommand) -> pb.StreamState:
        """Apply `command`, and return the state after it. `cache` has its events by then.

        Raises the core's errors, `NotFound` if the stream is closed, `LimitReached` if the queue is full, and
        `Unavailable` if the command was applied but could not be saved.
        """
        self._check_queue_capacity()
        return await self._mailbox.run_async(partial(self._handle_command, command))

    async def read_core[Result](self, query: Callable[[Stream], Result]) -> Result:
        """Return `query(core)`, which must not modify the core. Raises `LimitReached` if the queue is full."""
        self._check_queue_capacity()
        return await self._mailbox.run_async(partial(query, self._core))

    async def read_buffered_video(self) -> BufferedVideo:
        """Return the buffered frames, including that of every finished `PushFrame`. Raises `LimitReached`."""
        return await self.read_core(self._copy_buffered_video)

    async def wait_for_verification(self) -> None:
        """Return once no verification request is outstanding. `cache` has the results' events by then."""
        if self._request_runner:
            await self._request_runner.wait_until_idle()

    async def attach_publisher(self, publisher: Publisher) -> None:
        """Make `publisher` the current one, and end the previous one. A closed stream ends `publisher` instead."""
        await self._mailbox.run_async(partial(self._handle_attach, publisher))

    async def acquire_push_session(self, create_session: Callable[[], PushSession]) -> PushSession:
        """Return the current push session, or attach a new one. Raises `Conflict` while WHIP video is arriving."""
        publisher = self._publisher
        if isinstance(publisher, PushSession):
            return publisher
        self._check_queue_capacity()
        return await self._mailbox.run_async(partial(self._handle_push_start, create_session))

    async def detach_publisher(self, publisher: Publisher) -> None:
        """Set the status to DISCONNECTED, unless `publisher` has already been replaced."""
        await self._mailbox.run_async(partial(self._handle_detach, publisher))

    async def mark_stalled(self) -> None:
        """Set the status to STALLED, if it is LIVE."""
        await self._mailbox.run_async(partial(self._set_status, pb.StreamChange(status=pb.STREAM_STATUS_STALLED)))

    async def restart_recording(self, start_recording: Callable[[Stream], Recording]) -> None:
        """Replace the recording with `start_recording(core)`, with no frame or command in between."""
        await self._mailbox.run_async(partial(self._handle_recording_restart, start_recording))

    async def close(self, *, server_stopping: bool) -> None:
        """End the publisher, set the status to CLOSED, cancel any verification, and finish the recording."""
        await self._mailbox.run_async(partial(self._handle_close, server_stopping=server_stopping))
        if self._request_runner:
            await self._request_runner.close()
        if self._recording:
            await asyncio.to_thread(self._recording.close)

    def _check_queue_capacity(self) -> None:
        if self._mailbox.queued_count >= MAX_QUEUED_MESSAGE_COUNT:
            raise LimitReached(f"a stream takes at most {MAX_QUEUED_MESSAGE_COUNT} queued calls")

    def _submit_features(self, publisher: Publisher, stamped_sample: StampedSample, features: Features) -> bool:
        return self._mailbox.run_blocking(partial(self._handle_frame, publisher, stamped_sample, features))

    async def _submit_verification_record(self, record: VerificationRecord) -> None:
        await self._mailbox.run_async(partial(self._handle_verification_record, record))

    def _report_dropped_frames(self, frame_count: int) -> None:
        if frame_count:
            self._loop.call_soon_threadsafe(self.cache.count_dropped_frames, frame_count)

    # Every method from here on runs in the mailbox.

    def _copy_buffered_video(self, core: Stream) -> BufferedVideo:
        return BufferedVideo(self._frame_buffer.get_frames(), core.continuous_since_offset, core.get_state())

    def _handle_initialization(self, commands: Sequence[PreparedCommand], save_core: Callable[[Stream], None]) -> None:
        for command in commands:
            self._handle_command(command)
        self._save_core = save_core
        if self._core.offset is not None:
            self._clock.resume_from(self._core.offset)

    def _handle_frame(self, publisher: Publisher, stamped_sample: StampedSample, features: Features) -> bool:
        # A frame that was in the encoder when its publisher left must not make the stream LIVE again.
        if publisher is not self._publisher:
            return False
        try:
            self._analyse_frame(stamped_sample, features)
        except Exception:
            self._consecutive_failure_count += 1
            if self._consecutive_failure_count <= MAX_LOGGED_FAILURE_COUNT:
                log.exception("A frame of %r failed", self.name, extra={"stream": self.name})
            raise
        self._consecutive_failure_count = 0
        return True

    def _handle_command(self, command: PreparedCommand) -> pb.StreamState:
        if self._core.status == pb.STREAM_STATUS_CLOSED:
            raise NotFound(f"the stream {self.name!r} has been closed")
        events = self._apply_and_record(command)
        state, save_error = self._save_and_publish(events, needs_save=True)
        if save_error:
            raise Unavailable(f"done, but not saved: {save_error}")
        return state

    def _handle_verification_record(self, record: VerificationRecord) -> None:
        if self._core.status != pb.STREAM_STATUS_CLOSED:
            self._apply_internal_command(prepare_apply_verification(record))

    def _handle_attach(self, publisher: Publisher) -> None:
        if self._core.status == pb.STREAM_STATUS_CLOSED:
            self._loop.call_soon_threadsafe(publisher.end)
        else:
            self._replace_publisher(publisher)

    def _handle_push_start(self, create_session: Callable[[], PushSession]) -> PushSession:
        if isinstance(self._publisher, PushSession):
            return self._publisher
        if self._publisher and self._core.status == pb.STREAM_STATUS_LIVE:
            raise Conflict(f"stream {self.name!r} is getting its video over WHIP")
        session = create_session()
        self._handle_attach(session)
        return session

    def _handle_detach(self, publisher: Publisher) -> None:
        if publisher is self._publisher:
            self._publisher = None
            self._set_status(pb.StreamChange(status=pb.STREAM_STATUS_DISCONNECTED))

    def _handle_recording_restart(self, start_recording: Callable[[Stream], Recording]) -> None:
        if self._core.status != pb.STREAM_STATUS_CLOSED:
            self._recording = start_recording(self._core)

    def _handle_close(self, *, server_stopping: bool) -> None:
        self._replace_publisher(None)
        self._frame_buffer.clear_frames()
        self._set_status(pb.StreamChange(status=pb.STREAM_STATUS_CLOSED, server_stopping=server_stopping))

    def _analyse_frame(self, stamped_sample: StampedSample, features: Features) -> None:
        sample, discontinuity_offset = stamped_sample
        if (self._core.offset or 0) < discontinuity_offset <= sample.offset:
            sample = sample._replace(is_discontinuous=True)
        sample = self._inspector.inspect(sample)
        self._frame_buffer.add_sample(sample)
        if self._recording:
            # The core takes the features as they will be read back, so that a replay gives the same events.
            features = self._recording.add_frame(sample, features)
        events = self._core.process_encoder_features(
            sample.offset, features, sample.capture_ns, sample.assessment, is_discontinuous=sample.is_discontinuous
        )
        # Every frame gives an observation, which alone is not worth a save.
        self._save_and_publish(events, needs_save=len(events) > 1)

    def _replace_publisher(self, publisher: Publisher | None) -> None:
        if self._publisher:
            self._loop.call_soon_threadsafe(self._publisher.end)
        self._publisher = publisher

    def _set_status(self, change: pb.StreamChange) -> None:
        self._apply_internal_command(prepare_set_status(change))

    def _apply_internal_command(self, command: PreparedCommand) -> None:
        """No client waits for the command, so a failed save is left to the store, which reports and retries it."""
        events = self._apply_and_record(command)
        self._save_and_publish(events, needs_save=bool(events))

    def _apply_and_record(self, command: PreparedCommand) -> Events:
        events = command.apply(self._core)
        if self._recording:
            self._recording.add_command(command.command)
        return events

    def _save_and_publish(self, events: Events, *, needs_save: bool) -> tuple[pb.StreamState, Unavailable | None]:
        """Return the new state and any save error. Saving comes first, so that published events survive a crash."""
        save_error = None
        if needs_save and self._save_core:
            try:
                self._save_core(self._core)
            except Unavailable as error:
                save_error = error
        if self._recording:
            self._recording.add_events(events)
        state = self._core.get_state()
        self._loop.call_soon_threadsafe(self.cache.publish_events, events, state)
        self._start_verification()
        return state, save_error

    def _start_verification(self) -> None:
        """Send the core's new request, if it has one, to the verifier. Every input ends here, and none waits."""
        if self._request_runner is None or self._core.status == pb.STREAM_STATUS_CLOSED:
            return
        if request := self._core.take_verification_request():
            frames = self._frame_buffer.get_frames(request.start_offset, request.end_offset)
            start_request = self._request_runner.start_request
            self._loop.call_soon_threadsafe(start_request, request, frames, self._submit_verification_record)


@dataclass(frozen=True)
class _StreamFrameJob:
    """The scheduler's `FrameJob` for one of an actor's samples."""

    actor: StreamActor
    publisher: Publisher
    stamped_sample: StampedSample
    arrival_time: float = field(default_factory=time.monotonic)
    is_analysed: Future[bool] = field(default_factory=Future)

    @property
    def image(self) -> Array:
        return self.stamped_sample.sample.image

    def process_features(self, features: Features) -> None:
        self.is_analysed.set_result(self.actor._submit_features(self.publisher, self.stamped_sample, features))

    def drop_frame(self, error: Exception | None) -> None:
        self.actor._report_dropped_frames(1)
        if error:
            self.is_analysed.set_exception(error)
        else:
            self.is_analysed.set_result(False)
