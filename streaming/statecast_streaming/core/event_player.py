"""A stream whose input is stored events, so that it needs neither video nor a model."""

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.history import STATE_HISTORY_LENGTH
from statecast_streaming.core.events import EventEmitter


class EventPlayer:
    """Emits stored events as those of the stream `name`, and keeps the state that they imply."""

    def __init__(self, name: str, sequence: int = 0) -> None:
        self._emitter = EventEmitter(name, sequence)
        self._state = pb.StreamState(stream=name, sequence=sequence, status=pb.STREAM_STATUS_WAITING)

    def process_event(self, stored_event: pb.Event) -> pb.Event:
        """Return a renumbered copy of `stored_event`, and apply it to the state."""
        event = self._emitter.emit_copy(stored_event)
        if event.HasField("state_changed"):
            event.state_changed.entered_sequence = event.sequence
        self._state.sequence = self._emitter.sequence
        self._state.offset.CopyFrom(event.offset)
        if event.HasField("capture_time"):
            self._state.capture_time.CopyFrom(event.capture_time)
        self._apply_payload(event)
        return event

    def get_state(self) -> pb.StreamState:
        """Return a copy of the state after the latest event."""
        state = pb.StreamState()
        state.CopyFrom(self._state)
        return state

    def _apply_payload(self, event: pb.Event) -> None:
        state = self._state
        watches = {watch.watch_id: watch for watch in state.watches}
        match event.WhichOneof("payload"):
            case "observation":
                state.status = pb.STREAM_STATUS_LIVE
                state.image_quality = event.observation.image_quality
                self._update_sightings(event)
            case "state_changed" if event.state_changed.watch_id in watches:
                watches[event.state_changed.watch_id].CopyFrom(event.state_changed)
            case "state_changed" if event.state_changed.watch_id:
                state.watches.append(event.state_changed)
            case "stream_changed":
                state.status = event.stream_changed.status
                if removed_watch := watches.get(event.stream_changed.removed_watch_id):
                    state.watches.remove(removed_watch)
                for change in event.stream_changed.verification_changes:
                    if watch := watches.get(change.watch_id):
                        watch.verification = change.status
                        watch.verification_error = change.error
            case "anticipation":
                state.anticipation.CopyFrom(event.anticipation)
            case "action":
                state.history.append(event.action)
                del state.history[:-STATE_HISTORY_LENGTH]
            case "procedure":
                state.procedure.CopyFrom(event.procedure)

    def _update_sightings(self, event: pb.Event) -> None:
        """Set `last_sighting`, which `WaitForState` reads. A frame with no stored probabilities supports any phase."""
        if event.observation.image_quality not in (pb.IMAGE_QUALITY_UNSPECIFIED, pb.IMAGE_QUALITY_USABLE):
            return
        capture_time = event.capture_time if event.HasField("capture_time") else None
        observations = {observation.watch_id: observation for observation in event.observation.watches}
        for watch in self._state.watches:
            probabilities = {watch.phase: watch.confidence}
            if observation := observations.get(watch.watch_id):
                probabilities = {
                    pb.PHASE_BACKGROUND: observation.background,
                    pb.PHASE_INITIAL: observation.initial,
                    pb.PHASE_TRANSITIONING: observation.transitioning,
                    pb.PHASE_END: observation.end,
                }
            if max(probabilities, key=probabilities.__getitem__) == watch.phase:
                watch.last_sighting.CopyFrom(
                    pb.Sighting(offset=event.offset, capture_time=capture_time, confidence=probabilities[watch.phase])
                )
