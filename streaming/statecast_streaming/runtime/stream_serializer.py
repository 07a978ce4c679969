"""Converts between a stream's snapshot and its stored form, `SavedStream`."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from statecast_proto.durations import create_timestamp
from statecast_proto.v1.storage_pb2 import LessonFingerprint, SavedAction, SavedStream, Setup
from statecast_streaming.core.anticipation.actions import Action, ActionRecord
from statecast_streaming.core.anticipation.anticipation_tracker import CONTEXT_ACTION_COUNT
from statecast_streaming.core.anticipation.history import HistoryEntry
from statecast_streaming.core.procedures.progress import ProgressSnapshot
from statecast_streaming.core.snapshot import ClientSetup, StreamSnapshot
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.runtime.models import Models
from statecast_streaming.storage.procedure_file import parse_procedure


class StreamSerializer:
    """Serializes one stream repeatedly."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._last_setup: ClientSetup | None = None

    def serialize_stream(self, core: Stream) -> SavedStream:
        """Return the stored form of `core`.

        Taught watches take megabytes, so `setup` is absent if it is unchanged since this instance's previous call.
        """
        snapshot = core.create_snapshot()
        saved_stream = SavedStream(
            stream=core.name,
            watches=snapshot.watch_states,
            unwitnessed_watch_ids=sorted(snapshot.unwitnessed_watch_ids),
            history=_serialize_history(snapshot.history),
            offset=snapshot.offset,
            save_time=create_timestamp(time.time_ns()),
        )
        if progress := snapshot.progress:
            saved_stream.procedure.CopyFrom(progress.state)
            saved_stream.procedure_action_count = progress.action_count
            saved_stream.expected_action_count = progress.expected_action_count
            saved_stream.step_part_counts.update(progress.part_counts)
        if snapshot.setup != self._last_setup:
            saved_stream.setup.CopyFrom(_serialize_setup(self._models, snapshot.setup))
            self._last_setup = snapshot.setup
        return saved_stream


def deserialize_snapshot(models: Models, saved_stream: SavedStream) -> StreamSnapshot:
    """Rebuild a snapshot. Its words are encoded again, which takes seconds unless they are cached."""
    progress = None
    if saved_stream.HasField("procedure"):
        progress = ProgressSnapshot(
            saved_stream.procedure,
            saved_stream.procedure_action_count,
            saved_stream.expected_action_count,
            saved_stream.step_part_counts,
        )
    return StreamSnapshot(
        setup=_deserialize_setup(models, saved_stream),
        watch_states=tuple(saved_stream.watches),
        unwitnessed_watch_ids=frozenset(saved_stream.unwitnessed_watch_ids),
        progress=progress,
        history=tuple(map(_deserialize_action, saved_stream.history)),
        offset=saved_stream.offset if saved_stream.HasField("offset") else None,
    )


def _serialize_setup(models: Models, setup: ClientSetup) -> Setup:
    procedure_source = setup.procedure.procedure.source if setup.procedure else b""
    return Setup(
        watches=map(models.serialize_watch, setup.watches),
        procedure=procedure_source if setup.overrides_procedure else None,
        removed_watch_ids=sorted(setup.removed_watch_ids),
        earlier_lessons=[
            LessonFingerprint(watch_id=spec.id, values=fingerprint.tolist())
            for spec in setup.watches
            for fingerprint in spec.earlier_fingerprints
        ],
    )


def _deserialize_setup(models: Models, saved_stream: SavedStream) -> ClientSetup:
    setup = saved_stream.setup
    procedure_spec = None
    if setup.procedure:
        # Default step ids depend on the parser's version, and clients know the steps by their saved ids.
        step_ids = [step.id for step in saved_stream.procedure.steps]
        procedure = parse_procedure(setup.procedure, lenient=True, accepts_any_text=models.accepts_any_text)
        procedure_spec = models.build_procedure_spec(procedure.rename_steps(step_ids))

    def add_earlier_fingerprints(spec: WatchSpec) -> WatchSpec:
        fingerprints = tuple(
            np.array(fingerprint.values, np.float32)
            for fingerprint in setup.earlier_lessons
            if fingerprint.watch_id == spec.id
        )
        return replace(spec, earlier_fingerprints=fingerprints)

    return ClientSetup(
        watches=tuple(map(add_earlier_fingerprints, models.build_watch_specs(setup.watches, lenient=True))),
        removed_watch_ids=frozenset(setup.removed_watch_ids),
        overrides_procedure=setup.HasField("procedure"),
        procedure=procedure_spec,
    )


def _serialize_history(entries: Sequence[HistoryEntry]) -> list[SavedAction]:
    """Only the embeddings of the last `CONTEXT_ACTION_COUNT` actions are ever read, so only those are stored."""
    first_embedding_index = len(entries) - CONTEXT_ACTION_COUNT
    return [
        _serialize_action(entry, include_embedding=index >= first_embedding_index)
        for index, entry in enumerate(entries)
    ]


def _serialize_action(entry: HistoryEntry, *, include_embedding: bool) -> SavedAction:
    record = entry.action_record
    embedding = record.mean_embedding if include_embedding else None
    return SavedAction(
        **record.action._asdict(),
        starts=record.start_offset,
        offset=record.offset,
        source=record.source,
        confirmed_by=record.confirmed_by,
        view=None if embedding is None else embedding.tolist(),
        awaits_confirmation=entry.awaits_confirmation,
    )


def _deserialize_action(saved_action: SavedAction) -> HistoryEntry:
    record = ActionRecord(
        action=Action(saved_action.verb, saved_action.noun, saved_action.kind),
        start_offset=saved_action.starts if saved_action.HasField("starts") else None,
        offset=saved_action.offset,
        source=saved_action.source,
        confirmed_by=saved_action.confirmed_by,
        mean_embedding=np.array(saved_action.view, np.float32) if saved_action.view else None,
    )
    return HistoryEntry(record, saved_action.awaits_confirmation)
