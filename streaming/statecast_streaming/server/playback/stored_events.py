"""Loads a recording or an events file for playback."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from statecast_proto.durations import create_duration, seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import playback_pb2 as control
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import API_PHASES, UNKNOWN
from statecast_streaming.errors import InvalidInput
from statecast_streaming.server.playback.script import ALL_STREAMS, Script

# Generated observations continue for this long after the last stored event.
TRAILING_OBSERVATION_SECONDS = 1
MAX_GENERATED_SECONDS = 86_400
PHASES_BY_API_PHASE = {api_phase: phase for phase, api_phase in API_PHASES.items() if phase != UNKNOWN}
CAMERA_STATES_BY_STATUS = {
    pb.STREAM_STATUS_LIVE: control.CAMERA_STATE_LIVE,
    pb.STREAM_STATUS_STALLED: control.CAMERA_STATE_STALLED,
    pb.STREAM_STATUS_DISCONNECTED: control.CAMERA_STATE_DISCONNECTED,
}


@dataclass(frozen=True)
class StoredEvents:
    """The content of a file, which all streams share."""

    events: Sequence[pb.Event]
    """In order of offset, with no snapshot, and ending with the status DISCONNECTED."""
    script: Script
    """The phases and the camera's states that `events` imply. Its times are their offsets."""


def load_stored_events(path: Path, rate: float) -> StoredEvents:
    """Read the events of one stream, for a camera with `rate` frames a second. Raises `InvalidInput`.

    Waits succeed only while frames arrive, so a file with no observations gets `rate` empty ones per second.
    """
    # Deferred: a scripted test does not need the MCAP libraries.
    from statecast_streaming.storage.event_files import read_events

    events = [event for event in read_events(path) if event.stream_changed.status != pb.STREAM_STATUS_CLOSED]
    stream_count = len({event.stream for event in events})
    if stream_count != 1:
        raise InvalidInput(f"{path} must hold the events of one stream; it has {stream_count}")
    events.sort(key=get_offset)
    if not any(event.HasField("observation") for event in events):
        end_offset = get_offset(events[-1]) + TRAILING_OBSERVATION_SECONDS
        if end_offset - get_offset(events[0]) > MAX_GENERATED_SECONDS:
            raise InvalidInput(f"{path} has no observations, so its offsets must span under {MAX_GENERATED_SECONDS} s")
        observations = _generate_observations(get_offset(events[0]), end_offset, rate)
        events = list(heapq.merge(events, observations, key=get_offset))
    disconnection = pb.StreamChange(status=pb.STREAM_STATUS_DISCONNECTED)
    events.append(pb.Event(offset=events[-1].offset, stream_changed=disconnection))
    events = list(_expand_snapshots(events))
    return StoredEvents(events, _build_script(events, rate))


def get_offset(event: pb.Event) -> float:
    """Return the event's offset in seconds."""
    return seconds_of(event.offset)


def _generate_observations(start_offset: float, end_offset: float, rate: float) -> Iterator[pb.Event]:
    for offset in itertools.count(start_offset, 1 / rate):
        if offset > end_offset:
            return
        yield pb.Event(offset=create_duration(offset), observation=pb.Observation())


def _expand_snapshots(events: Sequence[pb.Event]) -> Iterator[pb.Event]:
    for event in events:
        if event.HasField("snapshot"):
            yield from (pb.Event(offset=event.offset, state_changed=watch) for watch in event.snapshot.state.watches)
        else:
            yield event


def _build_script(events: Sequence[pb.Event], rate: float) -> Script:
    """A phase starts at the camera's last tick up to its event, so that `Verify` never lags behind a watch."""
    script = Script()
    parse_change = cache(Change.parse_stored)
    for event in events:
        tick_index = math.floor(get_offset(event) * rate)
        if (phase := PHASES_BY_API_PHASE.get(event.state_changed.phase)) is not None:
            for part in parse_change(event.state_changed.change).parts:
                script.get_phase_track(ALL_STREAMS, part).set_value(tick_index / rate, phase)
        elif camera_state := CAMERA_STATES_BY_STATUS.get(event.stream_changed.status):
            is_live = camera_state == control.CAMERA_STATE_LIVE
            start_index = tick_index if is_live else tick_index + 1
            script.get_camera_track(ALL_STREAMS).set_value(start_index / rate, camera_state)
    return script
