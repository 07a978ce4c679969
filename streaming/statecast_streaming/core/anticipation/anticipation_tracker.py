"""Records a stream's actions with their frames' embeddings, and keeps its anticipation up to date."""

from collections.abc import Sequence

from statecast_engines.engine import Float32Array
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_streaming.core.anticipation.embedding_buffer import EmbeddingBuffer
from statecast_streaming.core.anticipation.history import ActionHistory, HistoryEntry
from statecast_streaming.core.events import EventEmitter, Events

CONTEXT_ACTION_COUNT = 5
"""The number of past actions that next-state prediction gets the embeddings of."""
CURRENT_VIEW_SECONDS = 1


class AnticipationTracker:
    """Owns a stream's history. The anticipator runs only when the history changes, never for a frame."""

    def __init__(self, anticipator: Anticipator | None, emitter: EventEmitter) -> None:
        self.history = ActionHistory(anticipator)
        self.history_anticipation = self.history.build_anticipation()
        """The anticipation from the history alone."""
        self.emitted_anticipation = self.history_anticipation
        """The anticipation that clients see, which may include a procedure's steps."""
        self._emitter = emitter
        self._embeddings = EmbeddingBuffer()

    def add_embedding(self, offset: float, embedding: Float32Array) -> None:
        """Store the embedding of the usable frame at `offset` seconds."""
        self._embeddings.add_embedding(offset, embedding)

    def record_action(
        self, action: Action, start_offset: float | None, source: ActionSource, confirmed_by: str = ""
    ) -> Events:
        """Record an action that is known as of the latest frame. Return its event, or none if it is a duplicate."""
        offset = self._emitter.offset or 0
        mean_embedding = self._embeddings.compute_mean(min(start_offset or 0, offset - CURRENT_VIEW_SECONDS), offset)
        record = ActionRecord(action, start_offset, offset, source, mean_embedding, confirmed_by)
        message = self.history.add_record(record)
        if message is None:
            return []
        self.history_anticipation = self.history.build_anticipation()
        return [self._emitter.emit_event(action=message)]

    def restore_history(self, entries: Sequence[HistoryEntry]) -> None:
        """Continue from a saved history, at the stream's current offset."""
        self.history.restore_snapshot(entries, self._emitter.offset or 0)
        self.history_anticipation = self.history.build_anticipation()

    def emit_anticipation(self, anticipation: pb.Anticipation) -> pb.Event:
        """Make `anticipation` the one that clients see, and return its event."""
        self.emitted_anticipation = anticipation
        return self._emitter.emit_event(anticipation=anticipation)

    def compute_current_embedding(self) -> Float32Array | None:
        """Return the mean embedding of the last `CURRENT_VIEW_SECONDS`, or None if no frame in them was usable."""
        offset = self._emitter.offset or 0
        return self._embeddings.compute_mean(offset - CURRENT_VIEW_SECONDS, offset)

    def get_action_embeddings(self) -> list[Float32Array]:
        """Return the embeddings of the last `CONTEXT_ACTION_COUNT` actions that have one, oldest first."""
        embeddings = [record.mean_embedding for record in self.history.records if record.mean_embedding is not None]
        return embeddings[-CONTEXT_ACTION_COUNT:]
