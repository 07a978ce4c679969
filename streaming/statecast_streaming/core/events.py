"""Numbers and timestamps a stream's events."""

from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from statecast_proto.durations import create_duration, create_timestamp
from statecast_proto.v1 import events_pb2 as pb

type Events = list[pb.Event]


class EventEmitter:
    """Creates a stream's events, and holds the fields that they have in common.

    Each event but an observation takes the next sequence number, so callers must return every event that they create,
    in the order of creation.
    """

    def __init__(self, stream_name: str, sequence: int = 0) -> None:
        self.stream_name = stream_name
        self.sequence = sequence
        """The number of the latest event."""
        self.status = pb.STREAM_STATUS_WAITING
        self.offset: float | None = None
        """The media time of the latest frame in seconds, or None if there has been no video."""
        self.capture_time: Timestamp | None = None

    def set_frame_time(self, offset: float, capture_ns: int | None) -> None:
        """Stamp later events with this media time in seconds, and this time on the sender's clock."""
        self.offset = offset
        self.capture_time = None if capture_ns is None else create_timestamp(capture_ns)

    def emit_event(self, **payload: Any) -> pb.Event:
        """Return the next event. `payload` is one field of `pb.Event`'s payload."""
        self.sequence += 1
        return self._create_event(sequence=self.sequence, **payload)

    def emit_stream_change(self, **fields: Any) -> pb.Event:
        """Return the next event, a `pb.StreamChange` with the current status and `fields`."""
        return self.emit_event(stream_changed=pb.StreamChange(status=self.status, **fields))

    def emit_observation(self, observation: pb.Observation) -> pb.Event:
        """Return an observation event, which has no sequence number."""
        return self._create_event(observation=observation)

    def emit_copy(self, stored_event: pb.Event) -> pb.Event:
        """Return a copy of another stream's event as this stream's next. It keeps its offset and capture time."""
        event = pb.Event()
        event.CopyFrom(stored_event)
        event.stream = self.stream_name
        if event.HasField("observation"):
            event.sequence = 0
        else:
            self.sequence += 1
            event.sequence = self.sequence
        return event

    def _create_event(self, **fields: Any) -> pb.Event:
        offset = create_duration(self.offset or 0)
        return pb.Event(stream=self.stream_name, offset=offset, capture_time=self.capture_time, **fields)
