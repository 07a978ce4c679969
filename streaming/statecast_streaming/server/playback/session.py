"""One test's server: the API on a port of its own, a script, virtual time, and a log of the calls."""

import asyncio
import itertools
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from statecast_proto.durations import create_duration, seconds_of
from statecast_proto.v1 import playback_pb2 as control
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import Conflict, InvalidInput
from statecast_streaming.runtime.event_log import Subscription
from statecast_streaming.runtime.watch_drafts import parse_watch_name
from statecast_streaming.server.playback.backend import PlaybackBackend
from statecast_streaming.server.playback.clocks import VirtualClock, round_time
from statecast_streaming.server.playback.script import Script, Track
from statecast_streaming.server.playback.stored_events import PHASES_BY_API_PHASE, load_stored_events
from statecast_streaming.server.rpcs import RPC_NAMES, UnaryRequest
from statecast_streaming.server.security.access import Grant
from statecast_streaming.server.service import StatecastService
from statecast_streaming.server.stream_registry import validate_stream_name

SAMPLE_RATE = 4
MAX_SPAN_SECONDS = 86_400
MAX_LOGGED_CALL_COUNT = 100_000
# The first sequence numbers of successive streams are this far apart, and the same in every run.
SEQUENCE_SPACING = 10**9
# Wall time before a new subscription starts to move virtual time, and after each event that it causes.
SUBSCRIPTION_DELAY_SECONDS = 0.25
EVENT_PAUSE_SECONDS = 0.1


class _RegistrySettings(NamedTuple):
    max_streams: int = 256
    idle_seconds: float = 0
    procedure: Path | None = None


class PlaybackSession(StatecastService):
    """The service of one test. playback.proto states the contract of each method that takes one of its requests."""

    def __init__(self, *, accepts_any_text: bool) -> None:
        self.clock = VirtualClock()
        self.calls: deque[control.Call] = deque(maxlen=MAX_LOGGED_CALL_COUNT)
        self._backend = PlaybackBackend(
            _RegistrySettings(),
            Script(),
            self.clock,
            rate=SAMPLE_RATE,
            accepts_any_text=accepts_any_text,
            generate_sequence=itertools.count(SEQUENCE_SPACING, SEQUENCE_SPACING).__next__,
        )
        self._has_script = False
        self._subscription_task: asyncio.Task[None] | None = None
        super().__init__(self._backend)

    async def handle_request(self, request: UnaryRequest, grant: Grant) -> Message:
        """Log the call, and answer it."""
        self._log_call(request)
        if isinstance(request, api.WaitForStateRequest | api.PushFrameRequest):
            self._cancel_subscription_task()
        return await super().handle_request(request, grant)

    async def open_subscription(
        self, request: api.SubscribeRequest, grant: Grant
    ) -> AbstractContextManager[Subscription]:
        """Log the call, and move time for the subscriber until something else moves it."""
        self._log_call(request)
        subscription = await super().open_subscription(request, grant)
        self._cancel_subscription_task()
        self._subscription_task = asyncio.create_task(self._advance_for_subscribers())
        return subscription

    def script_change(self, request: control.ScriptChangeRequest) -> None:
        """Handle `ScriptChange`."""
        if request.stream:
            validate_stream_name(request.stream)
        change = parse_watch_name(request.change, is_described=False)
        if change.preceding:
            raise InvalidInput(f"script each part of {request.change!r} separately: {list(map(str, change.parts))}")
        if any(key.phase not in PHASES_BY_API_PHASE for key in request.keys):
            raise InvalidInput("a scripted phase is BACKGROUND, INITIAL, TRANSITIONING or END")
        keys = [(seconds_of(key.delay), PHASES_BY_API_PHASE[key.phase]) for key in request.keys]
        self._replace_keys(self._get_script().get_phase_track(request.stream, change), keys)

    async def script_camera(self, request: control.ScriptCameraRequest) -> None:
        """Handle `ScriptCamera`."""
        validate_stream_name(request.stream)
        keys = [(seconds_of(key.delay), key.state) for key in request.keys]
        self._replace_keys(self._get_script().get_camera_track(request.stream), keys)
        if request.stream not in self.streams:
            await self.streams.open_stream(request.stream)
        await self.clock.advance_time(0)

    async def play_file(self, request: control.PlayFileRequest) -> None:
        """Handle `PlayFile`."""
        stored_events = await asyncio.to_thread(load_stored_events, Path(request.path), SAMPLE_RATE)
        if self._has_script or self.streams.by_name:
            raise Conflict("a file must be played before any stream exists, and cannot be combined with a script")
        self._backend.source = stored_events

    async def advance_time(self, request: control.AdvanceTimeRequest) -> None:
        """Handle `AdvanceTime`."""
        _check_span(seconds_of(request.duration))
        self._cancel_subscription_task()
        await self.clock.advance_time(seconds_of(request.duration))

    async def close(self) -> None:
        """Close every stream."""
        self._cancel_subscription_task()
        await self._backend.close()

    def _log_call(self, request: UnaryRequest | api.SubscribeRequest) -> None:
        logged_request = type(request).FromString(request.SerializeToString())
        if isinstance(logged_request, api.PushFrameRequest):
            logged_request.ClearField("picture")
        time = create_duration(self.clock.get_time())
        self.calls.append(
            control.Call(method=RPC_NAMES[type(request)], request=logged_request.SerializeToString(), time=time)
        )

    def _get_script(self) -> Script:
        if not isinstance(self._backend.source, Script):
            raise Conflict("a script cannot be combined with a file, and one is being played")
        return self._backend.source

    def _replace_keys[Value](self, track: Track[Value], keys: Iterable[tuple[float, Value]]) -> None:
        """Replace the future of `track`. Each key is a delay in seconds from the present time, and a value."""
        values_by_delay = dict(keys)
        for delay_seconds in values_by_delay:
            _check_span(delay_seconds)
        now = self.clock.get_time()
        track.remove_keys(round_time(now + 1e-6))
        for delay_seconds in sorted(values_by_delay):
            track.set_value(round_time(now + delay_seconds), values_by_delay[delay_seconds])
        self._has_script = True

    def _cancel_subscription_task(self) -> None:
        if self._subscription_task:
            self._subscription_task.cancel()

    async def _advance_for_subscribers(self) -> None:
        await asyncio.sleep(SUBSCRIPTION_DELAY_SECONDS)
        while True:
            await self._advance_to_next_event()
            await asyncio.sleep(EVENT_PAUSE_SECONDS)

    async def _advance_to_next_event(self) -> None:
        """Advance until a stream with a subscriber has an event, but not past the end of the script."""
        streams = [stream for stream in self._backend.streams.by_name.values() if stream.cache.event_log.subscriptions]
        remaining_seconds = max((stream.remaining_seconds for stream in streams), default=0)

        def get_sequences() -> list[int]:
            return [stream.cache.state.sequence for stream in streams]

        if remaining_seconds > 0:
            initial_sequences = get_sequences()
            await self.clock.advance_time(remaining_seconds, lambda: get_sequences() != initial_sequences)


def _check_span(seconds: float) -> None:
    if not 0 <= seconds <= MAX_SPAN_SECONDS:
        raise InvalidInput(f"a time must be from 0 to {MAX_SPAN_SECONDS} seconds after the present; got {seconds:g}")
