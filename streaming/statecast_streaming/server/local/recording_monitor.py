"""Tells a stream's clients when its recording stops, and starts a new file once there is disk space."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import NotFound, Unavailable
from statecast_streaming.ingest.webrtc.whip_session import WhipSession
from statecast_streaming.runtime.commands import prepare_set_recording_error
from statecast_streaming.runtime.stream_actor import StreamActor
from statecast_streaming.server.stream_registry import log_stream_errors
from statecast_streaming.storage.recording.recorder import Recorder
from statecast_streaming.storage.recording.writer import Recording

CHECK_INTERVAL_SECONDS = 0.25
MIN_RESTART_DELAY_SECONDS = 2
MAX_RESTART_DELAY_SECONDS = 300

log = logging.getLogger(__name__)


class _Restart(NamedTuple):
    monotonic_time: float
    delay_seconds: float
    """The minimum time until the stream's next restart."""


class RecordingMonitor:
    """Polls the recordings of `streams`. `build_commands` returns the commands that rebuild a core in a replay."""

    def __init__(
        self, recorder: Recorder, streams: Mapping[str, StreamActor], build_commands: Callable[[Stream], list[Command]]
    ) -> None:
        self._recorder = recorder
        self._streams = streams
        self._build_commands = build_commands
        self._last_restarts: WeakKeyDictionary[StreamActor, _Restart] = WeakKeyDictionary()
        self._next_capacity_check_time = 0.0

    async def run(self) -> None:
        """Poll until cancelled."""
        while True:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            for stream in list(self._streams.values()):
                with log_stream_errors(stream.name):
                    await _publish_recording_error(stream)
            await self._restart_stopped_recordings()

    async def _restart_stopped_recordings(self) -> None:
        stopped_streams = [stream for stream in self._streams.values() if self._is_restart_due(stream)]
        if not stopped_streams or time.monotonic() < self._next_capacity_check_time:
            return
        self._next_capacity_check_time = time.monotonic() + MIN_RESTART_DELAY_SECONDS
        if await asyncio.to_thread(self._recorder.has_capacity):
            for stream in stopped_streams:
                with log_stream_errors(stream.name):
                    await self._restart_recording(stream)

    def _is_restart_due(self, stream: StreamActor) -> bool:
        last_restart = self._last_restarts.get(stream)
        is_backing_off = last_restart and time.monotonic() < last_restart.monotonic_time + last_restart.delay_seconds
        return bool(stream.cache.state.recording_error) and not is_backing_off

    async def _restart_recording(self, stream: StreamActor) -> None:
        # Exponential backoff: a cause that `has_capacity` cannot detect, such as a slow disk, must not fill the
        # directory with short files.
        now = time.monotonic()
        delay_seconds: float = MIN_RESTART_DELAY_SECONDS
        last_restart = self._last_restarts.get(stream)
        if last_restart and now - last_restart.monotonic_time < 2 * MAX_RESTART_DELAY_SECONDS:
            delay_seconds = min(2 * last_restart.delay_seconds, MAX_RESTART_DELAY_SECONDS)
        self._last_restarts[stream] = _Restart(now, delay_seconds)
        await stream.restart_recording(self._start_recording)
        publisher = stream.publisher
        if isinstance(publisher, WhipSession):  # Browsers send keyframes only on request.
            await publisher.request_keyframe()
        await _publish_recording_error(stream)

    def _start_recording(self, core: Stream) -> Recording:
        """Return a new recording that starts from the state of `core`. It runs in the actor's mailbox."""
        recording = self._recorder.start_recording(core.name, core.get_state().sequence)
        for command in self._build_commands(core):
            recording.add_command(command)
        log.info("The recording of %r continues in a new file", core.name, extra={"stream": core.name})
        return recording


async def _publish_recording_error(stream: StreamActor) -> None:
    recording = stream.recording
    if recording and recording.error != stream.cache.state.recording_error:
        with suppress(NotFound, Unavailable):  # The stream has closed, or the event was published but not saved.
            await stream.apply_command(prepare_set_recording_error(recording.error))
