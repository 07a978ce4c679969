"""The gateway's copy of a stream that runs on a worker."""

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.cluster.messages import StreamUpdate
from statecast_streaming.runtime.stream_state_cache import StreamStateCache


class StreamReplica:
    """Keeps a `StreamStateCache` equal to the worker's, so that reads and subscriptions never leave the gateway."""

    def __init__(self, name: str, *, is_restored: bool) -> None:
        self.name = name
        # With 0, the log takes its initial sequence number from the first update. A restored stream's first events
        # are no longer available, so a nonzero number keeps later ones from being replayed as its beginning.
        self.cache = StreamStateCache(pb.StreamState(stream=name, sequence=1 if is_restored else 0))
        self._restoring_state: pb.StreamState | None = None
        if is_restored:
            self.begin_restore()

    def begin_restore(self) -> None:
        """Withhold updates until `finish_restore`, so that subscribers never see a partly restored stream."""
        self._restoring_state = self.cache.state

    def finish_restore(self) -> None:
        """Send subscribers a snapshot of the latest withheld state."""
        state = self._restoring_state or self.cache.state
        self._restoring_state = None
        self.cache.reset_state(state)

    def apply_update(self, update: StreamUpdate) -> None:
        """Publish the worker's events. After a gap in the sequence numbers, subscribers get a snapshot instead."""
        events = [pb.Event.FromString(event) for event in update.events]
        state = pb.StreamState.FromString(update.state)
        self.cache.dropped_frame_count = max(self.cache.dropped_frame_count, update.dropped_frame_count)
        numbered_event_count = sum(1 for event in events if event.sequence)
        if self._restoring_state is not None:
            self._restoring_state = state
        elif state.sequence == self.cache.state.sequence + numbered_event_count:
            self.cache.publish_events(events, state)
        else:
            self.cache.reset_state(state)

    def mark_disconnected(self) -> None:
        """Tell subscribers that the stream has lost its worker."""
        self.cache.state.status = pb.STREAM_STATUS_DISCONNECTED
        self.cache.reset_state(self.cache.state)

    def mark_closed(self, *, server_stopping: bool) -> None:
        """Publish the status CLOSED, unless the worker already has."""
        state = self.cache.state
        if state.status == pb.STREAM_STATUS_CLOSED:
            return
        state.status = pb.STREAM_STATUS_CLOSED
        state.sequence += 1
        change = pb.StreamChange(status=state.status, server_stopping=server_stopping)
        self.cache.publish_events([pb.Event(stream=self.name, sequence=state.sequence, stream_changed=change)], state)
