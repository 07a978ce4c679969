"""What a worker sends to the gateway. Protobuf messages in the per-frame path travel serialized."""

from typing import NamedTuple

from statecast_streaming.runtime.capacity import Utilization


class StreamUpdate(NamedTuple):
    """One call of a stream's `publish_events`."""

    stream_name: str
    events: list[bytes]
    """Serialized `Event` messages."""
    state: bytes
    """The serialized `StreamState` after them."""
    dropped_frame_count: int


class UpdateBatch(NamedTuple):
    """Everything since the gateway's previous poll. An empty batch is a heartbeat."""

    updates: list[StreamUpdate]
    snapshots: list[bytes]
    """Serialized `SavedStream` messages: the latest of each stream."""
    is_healthy: bool
    utilization: Utilization
    update_sequence: int
    """The number of updates that the worker has produced since its start."""


class WorkerInfo(NamedTuple):
    """The result of starting a worker."""

    engine_description: str
    default_watch_states: list[bytes]
    """The serialized initial `WatchState` of each watch that `--watch` gives every stream."""
    utilization: Utilization


class Reply[Value](NamedTuple):
    """The outcome of a call on a worker."""

    result: Value | Exception
    update_sequence: int = 0
    """Once the gateway has applied this many updates, its replicas show every effect of the call."""
