"""What the server knows of a saved stream that is not loaded. It needs no model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import SavedStream

UNSTARTED_STEP_STATUSES = (pb.STEP_STATUS_BLOCKED, pb.STEP_STATUS_READY)


@dataclass(frozen=True)
class StreamSummary:
    """A saved stream without its taught data and history."""

    load_error: str = ""
    save_time_ns: int = 0
    has_client_data: bool = False
    """Whether it has a client's watch, procedure or report, or progress in a procedure."""
    has_history: bool = False
    watches: Sequence[pb.WatchState] = ()
    client_watch_ids: frozenset[str] = frozenset()
    removed_watch_ids: frozenset[str] = frozenset()
    step_changes: frozenset[str] = frozenset()
    uses_server_procedure: bool = True

    @classmethod
    def from_saved(cls, saved: SavedStream) -> Self:
        """Summarize `saved`. The result holds no reference to it."""
        has_report = any(action.source == "reported" for action in saved.history)
        has_progress = any(step.status not in UNSTARTED_STEP_STATUSES for step in saved.procedure.steps)
        client_watch_ids = {watch.id for watch in saved.setup.watches}
        if "" in client_watch_ids:  # The id is derived from the watch's words on loading, so it can be any of these.
            client_watch_ids = {watch.watch_id for watch in saved.watches}
        return cls(
            save_time_ns=saved.save_time.ToNanoseconds(),
            has_client_data=bool(saved.setup.ListFields()) or has_report or has_progress,
            has_history=bool(saved.history),
            watches=[_get_restored_state(watch) for watch in saved.watches],
            client_watch_ids=frozenset(client_watch_ids),
            removed_watch_ids=frozenset(saved.setup.removed_watch_ids),
            step_changes=frozenset(step.change for step in saved.procedure.steps),
            uses_server_procedure=not saved.setup.HasField("procedure"),
        )

    @property
    def is_evictable(self) -> bool:
        """Whether it may be deleted to make room: it loads, and all of its data came from video."""
        return not (self.has_client_data or self.load_error)

    def describe_stream(
        self, name: str, server_watches: Sequence[pb.WatchState], *, has_server_procedure: bool
    ) -> api.Stream:
        """Return the stream as it would be once loaded by a server whose `--watch` flags give `server_watches`."""
        watches = {watch.watch_id: watch for watch in server_watches if watch.watch_id not in self.removed_watch_ids}
        if self.load_error:
            watches.clear()
        has_procedure = has_server_procedure or not self.uses_server_procedure
        for watch in self.watches:
            is_server_watch = watch.watch_id in watches and watches[watch.watch_id].change == watch.change
            is_step_watch = has_procedure and watch.change in self.step_changes
            if is_server_watch or is_step_watch or watch.watch_id in self.client_watch_ids:
                watches[watch.watch_id] = watch
        status = pb.STREAM_STATUS_WAITING
        return api.Stream(name=name, status=status, watches=watches.values(), load_error=self.load_error)


def _get_restored_state(watch: pb.WatchState) -> pb.WatchState:
    """Loading restores only END. The result is a copy, since a submessage keeps its whole parent in memory."""
    if watch.phase == pb.PHASE_END:
        return deepcopy(watch)
    return pb.WatchState(
        watch_id=watch.watch_id,
        change=watch.change,
        interpretation=watch.interpretation,
        phase=pb.PHASE_UNKNOWN,
        cycle=watch.cycle,
    )
