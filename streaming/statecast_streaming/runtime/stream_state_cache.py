"""The event loop's copy of a stream's published state. Reading it never waits for the core."""

import time
from collections import deque
from collections.abc import Callable

from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import LimitReached
from statecast_streaming.runtime.clock import SYSTEM_CLOCK, Clock
from statecast_streaming.runtime.event_log import EventLog

MAX_CALLS_PER_SECOND = 2000
# A burst may use this many seconds of the rate limit at once.
MAX_BURST_SECONDS = 5
# A stream is STALLED once its next frame is this late.
STALL_MARGIN_SECONDS = 1.25
# `analysed_rate` is measured over this many frames.
RATE_WINDOW_FRAME_COUNT = 16


def generate_initial_sequence() -> int:
    """Return a new stream's sequence number: the Unix time in milliseconds, times 1000.

    A number from before a restart or a deletion therefore cannot be mistaken for a current one.
    """
    return time.time_ns() // 10**6 * 1000


class StreamStateCache:
    """A stream's latest state, recent events and usage counters. Only the event loop may use it."""

    def __init__(self, state: pb.StreamState, clock: Clock = SYSTEM_CLOCK) -> None:
        self.state = state
        self.clock = clock
        """Times the ages and the waits. The rate limit and idleness are always in wall time."""
        self.event_log = EventLog(state.sequence)
        self.listeners: set[Callable[[], None]] = set()
        """Called after every frame and command, so that no wait misses a short phase."""
        self.forward_events: Callable[[list[pb.Event]], None] | None = None
        """On a cluster's worker, sends each update to the gateway."""
        self.whip_session_id = ""
        """Of the latest WHIP session, even if it has ended."""
        self.analysed_frame_count = 0
        self.dropped_frame_count = 0
        self.call_count = 0
        self._last_frame_time = clock.get_time()
        self._live_frame_times: deque[float] = deque(maxlen=RATE_WINDOW_FRAME_COUNT)
        self._last_anticipation_time = self._last_frame_time
        self._last_use_time = time.monotonic()
        self._rate_limit_time = self._last_use_time

    @property
    def frame_age_seconds(self) -> float:
        """The time since the last analysed frame, or since creation if there is none."""
        return self.clock.get_time() - self._last_frame_time

    def measure_analysed_rate(self) -> float:
        """Return the frames analysed each second. It falls while a frame is overdue, and is 0 unless LIVE."""
        frame_times = self._live_frame_times
        if len(frame_times) < 2:
            return 0
        mean_interval_seconds = (frame_times[-1] - frame_times[0]) / (len(frame_times) - 1)
        interval_seconds = max(mean_interval_seconds, self.frame_age_seconds)
        return 1 / interval_seconds if interval_seconds else 0

    def measure_idle_seconds(self) -> float:
        """Return the time since the last frame or call, or since this method last found a subscriber or a wait."""
        if self.event_log.subscriptions or self.listeners:
            self._last_use_time = time.monotonic()
        return min(self.frame_age_seconds, time.monotonic() - self._last_use_time)

    def count_call(self) -> None:
        """Count one call against the rate limit, which is a leaky bucket. Raises `LimitReached`."""
        now = time.monotonic()
        self._last_use_time = now
        if self._rate_limit_time > now + MAX_BURST_SECONDS:
            raise LimitReached(f"a stream takes at most {MAX_CALLS_PER_SECOND} calls and frames a second")
        self.call_count += 1
        self._rate_limit_time = max(now, self._rate_limit_time) + 1 / MAX_CALLS_PER_SECOND

    def count_dropped_frames(self, frame_count: int) -> None:
        """Add sampled frames that were never analysed."""
        self.dropped_frame_count += frame_count

    def get_anticipation_with_age(self) -> pb.Anticipation:
        """Return a copy of the latest anticipation, with `age` set."""
        anticipation = pb.Anticipation(age=create_duration(self.clock.get_time() - self._last_anticipation_time))
        anticipation.MergeFrom(self.state.anticipation)
        return anticipation

    def get_state_with_age(self) -> pb.StreamState:
        """Return a copy of the state, with `frame_age`, `analysed_rate` and the anticipation's `age` set."""
        state = pb.StreamState(frame_age=create_duration(self.frame_age_seconds) if self.analysed_frame_count else None)
        state.MergeFrom(self.state)
        state.analysed_rate = self.measure_analysed_rate()
        state.anticipation.CopyFrom(self.get_anticipation_with_age())
        return state

    def describe_stream(self) -> api.Stream:
        """Return the response to `GetStream`."""
        return api.Stream(
            name=self.state.stream,
            status=self.state.status,
            watches=self.state.watches,
            analysed_frames=self.analysed_frame_count,
            dropped_frames=self.dropped_frame_count,
            recording_error=self.state.recording_error,
            analysed_rate=self.measure_analysed_rate(),
        )

    def reset_state(self, state: pb.StreamState) -> None:
        """Replace the state when the events that led to it are unavailable. Subscribers get a snapshot."""
        self.state = state
        self.event_log.reset(self.get_state_with_age())
        self.publish_events([], state)

    def publish_events(self, events: list[pb.Event], state: pb.StreamState) -> None:
        """Send `events` to subscribers and notify listeners. `state` is the state after the last of them."""
        self.state = state
        if self.forward_events:
            self.forward_events(events)
        for event in events:
            match event.WhichOneof("payload"):
                case "observation":
                    self.analysed_frame_count += 1
                    self._last_frame_time = self.clock.get_time()
                    self._live_frame_times.append(self._last_frame_time)
                case "anticipation":
                    self._last_anticipation_time = self.clock.get_time()
            self.event_log.append_event(event)
        if state.status != pb.STREAM_STATUS_LIVE:
            self._live_frame_times.clear()
        for listener in self.listeners:
            listener()
        if state.status == pb.STREAM_STATUS_CLOSED:
            self.event_log.close()
