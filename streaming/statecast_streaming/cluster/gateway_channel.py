"""A worker's buffers for the data that it exchanges with the gateway."""

import asyncio
import threading
from collections import deque
from contextlib import suppress

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming.cluster.messages import StreamUpdate
from statecast_streaming.errors import NotFound
from statecast_streaming.runtime.stream_state_cache import StreamStateCache

HEARTBEAT_INTERVAL_SECONDS = 1
# Past this, the oldest updates are discarded. The gateway then finds a sequence gap, and resets the subscribers.
MAX_UNSENT_UPDATE_COUNT = 20_000


class GatewayChannel:
    """The `Upstream` of a worker's `LocalBackend`. Only `save` may be called off the event loop."""

    def __init__(self) -> None:
        self.update_sequence = 0
        """The number of updates so far."""
        self.pending_snapshots: dict[str, SavedStream | None] = {}
        """The streams that the gateway has assigned but that have not started, with their saved state, if any."""
        self._unsent_updates: deque[StreamUpdate] = deque(maxlen=MAX_UNSENT_UPDATE_COUNT)
        self._has_updates = asyncio.Event()
        self._unsent_snapshots: dict[str, SavedStream] = {}
        self._snapshot_lock = threading.Lock()

    async def read_snapshot(self, name: str) -> SavedStream | None:
        """Remove and return an assigned stream's saved state. Raises `NotFound`, so that no call creates a stream."""
        if name not in self.pending_snapshots:
            raise NotFound(f"there is no stream {name!r}")
        return self.pending_snapshots.pop(name)

    def save(self, saved: SavedStream) -> None:
        """Buffer a stream's latest snapshot. It inherits the `setup` of the one that it replaces, so none is lost."""
        with self._snapshot_lock:
            previous = self._unsent_snapshots.get(saved.stream)
            if previous and previous.HasField("setup") and not saved.HasField("setup"):
                saved.setup.CopyFrom(previous.setup)
            self._unsent_snapshots[saved.stream] = saved

    def forward_events(self, cache: StreamStateCache, events: list[pb.Event]) -> None:
        """Buffer `events`, with the state in `cache`."""
        state = cache.state
        serialized_events = [event.SerializeToString() for event in events]
        update = StreamUpdate(state.stream, serialized_events, state.SerializeToString(), cache.dropped_frame_count)
        self._unsent_updates.append(update)
        self.update_sequence += 1
        self._has_updates.set()

    async def drain_buffers(self) -> tuple[list[StreamUpdate], list[bytes]]:
        """Wait up to `HEARTBEAT_INTERVAL_SECONDS` for an update, then remove and return all updates and snapshots."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_updates.wait(), HEARTBEAT_INTERVAL_SECONDS)
        self._has_updates.clear()
        updates = list(self._unsent_updates)
        self._unsent_updates.clear()
        with self._snapshot_lock:
            snapshots = list(self._unsent_snapshots.values())
            self._unsent_snapshots.clear()
        return updates, [snapshot.SerializeToString() for snapshot in snapshots]
