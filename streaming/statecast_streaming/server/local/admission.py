"""Refuses a publisher whose video would push admitted streams below `MIN_RATE_FRACTION` of their rate."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple

from statecast_streaming.runtime.capacity import MIN_RATE_FRACTION, Utilization
from statecast_streaming.runtime.scheduler import Scheduler
from statecast_streaming.runtime.stream_actor import StreamActor
from statecast_streaming.server.pushing import LOCK_STEP_STALL_SECONDS
from statecast_streaming.settings import Settings

# For this long after its last sample, a stream takes a publisher whatever the load.
RECONNECT_GRACE_SECONDS = 60
# Receiving and decoding 720p30 takes this much of a core from the encoder. The scheduler's timings include that cost
# only once video has run for a while, so it is subtracted for each WHIP session younger than `SESSION_RAMP_SECONDS`.
DECODING_CORE_FRACTION = 0.07
SESSION_RAMP_SECONDS = 5


class PublisherKind(Enum):
    """How a publisher sends its video."""

    WHIP = auto()
    PUSH = auto()
    LOCK_STEP = auto()


class _Arrival(NamedTuple):
    stream_name: str
    kind: PublisherKind


class AdmissionController:
    """Admits publishers to `streams`, the loaded streams by name. Only the event loop may use it.

    Unless `settings.capacity` is set, creating it blocks for one batch of the encoder.
    """

    def __init__(self, settings: Settings, scheduler: Scheduler, streams: Mapping[str, StreamActor]) -> None:
        self._settings = settings
        self._scheduler = scheduler
        self._streams = streams
        # The admitted calls that are still running. Their streams may not exist yet.
        self._arrivals: list[_Arrival] = []
        if settings.capacity is None:
            scheduler.calibrate_throughput()

    @contextmanager
    def admit_publisher(self, stream_name: str, kind: PublisherKind) -> Iterator[None]:
        """Raise `OverCapacity`, or else count the stream as load during the block, which starts its video."""
        if self._has_recent_video(stream_name):
            yield
            return
        if not any(arrival.stream_name == stream_name for arrival in self._arrivals):
            utilization = self.measure_utilization()
            if not utilization.has_room(is_lock_step=kind is PublisherKind.LOCK_STEP):
                raise utilization.create_refusal("the server")
        arrival = _Arrival(stream_name, kind)
        self._arrivals.append(arrival)
        try:
            yield
        finally:
            self._arrivals.remove(arrival)

    def measure_utilization(self) -> Utilization:
        """Return the current capacity and load."""
        loads = {name: stream.demand.measure_load(self._settings.rate) for name, stream in self._streams.items()}
        has_real_time_load = any(load and not self._streams[name].is_lock_step for name, load in loads.items())
        for arrival in self._arrivals:
            loads[arrival.stream_name] = 1
            has_real_time_load |= arrival.kind is not PublisherKind.LOCK_STEP
        capacity = self._settings.capacity or self._estimate_capacity()
        return Utilization(capacity, sum(loads.values()), has_real_time_load)

    def _has_recent_video(self, stream_name: str) -> bool:
        stream = self._streams.get(stream_name)
        if stream is None:
            return False
        grace_seconds = LOCK_STEP_STALL_SECONDS if stream.is_lock_step else RECONNECT_GRACE_SECONDS
        return stream.demand.measure_idle_seconds() <= grace_seconds

    def _estimate_capacity(self) -> float:
        ramp_start_time = time.monotonic() - SESSION_RAMP_SECONDS
        new_session_count = sum(stream.demand.offer_time > ramp_start_time for stream in self._streams.values())
        new_session_count += sum(arrival.kind is PublisherKind.WHIP for arrival in self._arrivals)
        decoding_fraction = new_session_count * DECODING_CORE_FRACTION / self._scheduler.worker_count
        frames_per_second = self._scheduler.throughput.estimate_frames_per_second() * max(0, 1 - decoding_fraction)
        return frames_per_second / (self._settings.rate * MIN_RATE_FRACTION)
