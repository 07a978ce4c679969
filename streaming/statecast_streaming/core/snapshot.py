"""The state that persists across a server restart: what `Stream.create_snapshot` gives to `restore_snapshot`."""

from dataclasses import dataclass

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.history import HistoryEntry
from statecast_streaming.core.procedures.procedure_controller import ProcedureSpec
from statecast_streaming.core.procedures.progress import ProgressSnapshot
from statecast_streaming.core.states.watch_spec import WatchSpec


@dataclass(frozen=True)
class ClientSetup:
    """What clients have requested of a stream. The default watches and procedure come from the server's settings."""

    watches: tuple[WatchSpec, ...]
    removed_watch_ids: frozenset[str]
    """The default watches that a client has removed."""
    overrides_procedure: bool
    """Whether `procedure`, even if None, replaces the default procedure."""
    procedure: ProcedureSpec | None


@dataclass(frozen=True)
class StreamSnapshot:
    """A stream's setup and progress. It contains no frame."""

    setup: ClientSetup
    watch_states: tuple[pb.WatchState, ...]
    unwitnessed_watch_ids: frozenset[str]
    """Compound watches in which a finished part was not witnessed."""
    progress: ProgressSnapshot | None
    history: tuple[HistoryEntry, ...]
    offset: float | None
    """Media time in seconds, or None if there has been no video."""
