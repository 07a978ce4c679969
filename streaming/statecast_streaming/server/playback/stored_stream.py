"""A stream that plays a file's events as they are, and runs a real core beside them for all that the file lacks."""

import json
import math

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.core.event_player import EventPlayer
from statecast_streaming.core.events import Events
from statecast_streaming.runtime.commands import PreparedCommand, prepare_command
from statecast_streaming.runtime.models import Models
from statecast_streaming.server.playback.clocks import PlaybackClock, round_time
from statecast_streaming.server.playback.scripted_stream import ScriptedStream
from statecast_streaming.server.playback.stored_events import StoredEvents, get_offset
from statecast_streaming.server.pushing import PushResult

# If the file has any payload of a group, the core's events of that group are not published.
PAYLOAD_GROUPS = ({"action", "anticipation"}, {"step", "procedure"})


class StoredStream(ScriptedStream):
    """Starts at the file's first event. The core validates each command, and tracks the watches that clients add."""

    def __init__(
        self, name: str, stored: StoredEvents, models: Models, clock: PlaybackClock, *, rate: float, sequence: int
    ) -> None:
        time_shift = clock.get_time() - get_offset(stored.events[0])
        super().__init__(name, stored.script, models, clock, rate=rate, sequence=sequence, time_shift=time_shift)
        self._next_tick_index = math.floor(get_offset(stored.events[0]) * rate)
        self._zero_offset_time = 0
        self._events = stored.events
        self._event_index = 0
        self._player = EventPlayer(name, sequence)
        payloads = {event.WhichOneof("payload") for event in stored.events}
        self._stored_payloads = {payload for group in PAYLOAD_GROUPS if group & payloads for payload in group}
        self._stored_watches = {
            watch.watch_id: pb.WatchState(watch_id=watch.watch_id, change=watch.change, phase=pb.PHASE_UNKNOWN, cycle=1)
            for watch in (event.state_changed for event in stored.events)
            if watch.watch_id
        }
        """The latest state of each of the file's watches."""
        self._removed_watch_ids: set[str] = set()
        for watch in self._stored_watches.values():
            self._publish_now(pb.Event(state_changed=watch))

    @property
    def has_pushed_frames(self) -> bool:
        """False: a pushed frame only moves time."""
        return False

    def find_next_time(self, end_time: float) -> float:
        """Return the clock time of the next tick or stored event."""
        return min(super().find_next_time(end_time), self._get_next_event_time())

    def play_next_instant(self, end_time: float) -> None:
        """Play the tick and the stored events that are due next."""
        time = self.find_next_time(end_time)
        if super().find_next_time(end_time) == time:
            super().play_next_instant(end_time)
        while self._get_next_event_time() == time:
            event = self._events[self._event_index]
            self._event_index += 1
            watch_id = event.state_changed.watch_id
            if watch_id:
                self._stored_watches[watch_id] = event.state_changed
            if watch_id not in self._removed_watch_ids:
                self._publish_event(event)

    def _get_next_event_time(self) -> float:
        if self._event_index == len(self._events):
            return math.inf
        return round_time(get_offset(self._events[self._event_index]) + self._time_shift)

    def _play_pushed_frame(self, time: float, capture_ns: int, is_discontinuous: bool) -> PushResult:
        return PushResult.ANALYSED

    def _apply_to_core(self, command: PreparedCommand) -> None:
        """The file's watches and procedure enter the core only on demand, so a client may define them in any way."""
        message = command.command
        watch = self._stored_watches.get(_get_watch_id(message))
        if watch and not message.HasField("add_watch"):
            self._add_stored_watch(watch)
        if message.HasField("set_step") and not self._core.get_state().procedure.steps:
            self._set_stored_procedure()
        super()._apply_to_core(command)
        if watch and message.remove_watch:
            self._removed_watch_ids.add(watch.watch_id)
            self._publish_now(pb.Event(stream_changed=pb.StreamChange(removed_watch_id=watch.watch_id)))
        elif watch and all(state.watch_id != watch.watch_id for state in self.cache.state.watches):
            self._removed_watch_ids.discard(watch.watch_id)
            self._publish_now(pb.Event(state_changed=watch))

    def _add_stored_watch(self, watch: pb.WatchState) -> None:
        if watch.watch_id not in self._core.watches:
            (spec,) = self._models.build_watch_specs([api.Watch(id=watch.watch_id, change=watch.change)], lenient=True)
            self._core.add_watch(spec)

    def _set_stored_procedure(self) -> None:
        """Give the core the steps of the file's first procedure, if it has one, against which to validate `SetStep`."""
        steps = next((event.procedure.steps for event in self._events if event.procedure.steps), None)
        if steps:
            content = json.dumps([{"id": step.id, "change": step.change} for step in steps], ensure_ascii=False)
            prepare_command(self._models, Command(set_procedure=content.encode())).apply(self._core)

    def _publish_core_events(self, events: Events) -> None:
        for event in filter(self._is_absent_from_file, events):
            self._publish_now(event)

    def _is_absent_from_file(self, event: pb.Event) -> bool:
        match event.WhichOneof("payload"):
            case "observation":
                return False
            case "state_changed":
                return event.state_changed.watch_id not in self._stored_watches
            case "stream_changed" if watch_id := event.stream_changed.removed_watch_id:
                return watch_id not in self._stored_watches
            case "stream_changed":
                return event.stream_changed.status == pb.STREAM_STATUS_CLOSED
            case payload:
                return payload not in self._stored_payloads

    def _publish_now(self, event: pb.Event) -> None:
        """Publish an event that is not the file's, with the offset and the status that the file has reached."""
        state = self.cache.state
        event.offset.CopyFrom(state.offset)
        event.ClearField("capture_time")
        if event.stream_changed.removed_watch_id:
            event.stream_changed.status = state.status
        self._publish_event(event)

    def _publish_event(self, event: pb.Event) -> None:
        self.cache.publish_events([self._player.process_event(event)], self._player.get_state())


def _get_watch_id(command: Command) -> str:
    """Return the id of the watch that `command` is about, or an empty string."""
    return command.add_watch.id or command.reset_watch or command.remove_watch or command.teach.watch_id
