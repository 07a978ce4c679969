"""A stream's recent events, and the subscriptions to them. Everything here runs on the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from statecast_proto.json_format import format_json
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.errors import LimitReached, SubscriptionOverflow

# A subscriber can resume across this many events. Observations are not buffered.
REPLAY_BUFFER_SIZE = 1024
MAX_UNREAD_EVENT_COUNT = 2 * REPLAY_BUFFER_SIZE
MAX_SUBSCRIBER_COUNT = 512


class LogEntry:
    """An event, serialized at most once for each transport however many subscribers read it."""

    def __init__(self, event: pb.Event) -> None:
        self.event = event
        self.is_observation = event.HasField("observation")

    @cached_property
    def protobuf_bytes(self) -> bytes:
        """The event as gRPC sends it."""
        return self.event.SerializeToString()

    @cached_property
    def sse_bytes(self) -> bytes:
        """The event as a Server-Sent Event. An observation has no sequence number, and so no `id`."""
        id_line = "" if self.is_observation else f"id: {self.event.sequence}\n"
        return f"{id_line}data: {format_json(self.event)}\n\n".encode()


class Subscription:
    """One subscriber's queue of unread entries."""

    def __init__(self, backlog: Sequence[LogEntry], *, include_observations: bool) -> None:
        self._unread_entries = deque(backlog)
        self._include_observations = include_observations
        self._changed = asyncio.Event()
        self._is_closed = False
        self._has_overflowed = False

    def enqueue_entry(self, entry: LogEntry) -> None:
        """Queue `entry` without blocking. Past `MAX_UNREAD_EVENT_COUNT` entries, the subscription fails."""
        if self._has_overflowed or (entry.is_observation and not self._include_observations):
            return
        self._unread_entries.append(entry)
        if len(self._unread_entries) > MAX_UNREAD_EVENT_COUNT:
            self._has_overflowed = True
            self._unread_entries.clear()
        self._changed.set()

    def close(self) -> None:
        """End the iteration once the queued entries have been read."""
        self._is_closed = True
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[list[LogEntry]]:
        """Yield all unread entries whenever there are any. Raises `SubscriptionOverflow`."""
        while True:
            while self._unread_entries:
                entries = list(self._unread_entries)
                self._unread_entries.clear()
                yield entries
            if self._has_overflowed:
                raise SubscriptionOverflow(
                    f"more than {MAX_UNREAD_EVENT_COUNT} events went unread; resume from the last sequence you have"
                )
            if self._is_closed:
                return
            self._changed.clear()
            await self._changed.wait()


class EventLog:
    """Broadcasts a stream's events. `initial_sequence` is the number before its first event, or 0 if not yet known."""

    def __init__(self, initial_sequence: int) -> None:
        self.subscriptions: set[Subscription] = set()
        self._initial_sequence = initial_sequence
        self._replay_buffer: deque[LogEntry] = deque(maxlen=REPLAY_BUFFER_SIZE)

    def append_event(self, event: pb.Event) -> None:
        """Send `event` to every subscription, and buffer it unless it is an observation."""
        entry = LogEntry(event)
        if not entry.is_observation:
            self._replay_buffer.append(entry)
        self._broadcast_entry(entry)

    def reset(self, state: pb.StreamState) -> None:
        """Discard the buffered events, and send subscribers a snapshot of `state` with `reset` set."""
        self._replay_buffer.clear()
        self._initial_sequence = self._initial_sequence or state.sequence
        self._broadcast_entry(_create_snapshot_entry(state, is_reset=True))

    def close(self) -> None:
        """End every open subscription."""
        for subscription in self.subscriptions:
            subscription.close()

    @contextmanager
    def open_subscription(
        self, state: pb.StreamState, after_sequence: int | None, *, include_observations: bool
    ) -> Iterator[Subscription]:
        """Subscribe from the event that follows `after_sequence`, where 0 means the stream's start.

        If `after_sequence` is None or outside the buffer, the subscription starts with a snapshot of `state`, the
        stream's current state. Raises `LimitReached`.
        """
        if len(self.subscriptions) >= MAX_SUBSCRIBER_COUNT:
            raise LimitReached(f"a stream takes at most {MAX_SUBSCRIBER_COUNT} subscribers")
        if after_sequence == 0:
            after_sequence = self._initial_sequence
        oldest_resumable_sequence = state.sequence - len(self._replay_buffer)
        if after_sequence is not None and oldest_resumable_sequence <= after_sequence <= state.sequence:
            backlog = [entry for entry in self._replay_buffer if entry.event.sequence > after_sequence]
        else:
            backlog = [_create_snapshot_entry(state, is_reset=after_sequence is not None)]
        subscription = Subscription(backlog, include_observations=include_observations)
        self.subscriptions.add(subscription)
        try:
            yield subscription
        finally:
            self.subscriptions.discard(subscription)

    def _broadcast_entry(self, entry: LogEntry) -> None:
        for subscription in self.subscriptions:
            subscription.enqueue_entry(entry)


def _create_snapshot_entry(state: pb.StreamState, *, is_reset: bool) -> LogEntry:
    snapshot = pb.Snapshot(state=state, reset=is_reset)
    return LogEntry(pb.Event(stream=state.stream, sequence=state.sequence, offset=state.offset, snapshot=snapshot))
