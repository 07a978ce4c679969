"""One stream's logic: a frame, a command or the end of a source goes in, and events come out."""

from collections.abc import Mapping, Sequence

from statecast_engines.engine import Float32Array
from statecast_engines.pictures import Features
from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment, VerificationRecord
from statecast_streaming.core.anticipation.actions import Action, ActionSource
from statecast_streaming.core.anticipation.anticipation_tracker import AnticipationTracker
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_streaming.core.anticipation.history import ActionHistory
from statecast_streaming.core.events import EventEmitter, Events
from statecast_streaming.core.procedures.procedure_controller import ProcedureController, ProcedureSpec
from statecast_streaming.core.snapshot import ClientSetup, StreamSnapshot
from statecast_streaming.core.states.continuity import ContinuityTracker
from statecast_streaming.core.states.demonstrations import update_demonstrations
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.feature_buffer import FeatureBuffer
from statecast_streaming.core.states.frames import EvidenceFrame, Frame
from statecast_streaming.core.states.settling import compute_settling_offsets
from statecast_streaming.core.states.video_health import VideoHealth
from statecast_streaming.core.states.watch import Watch, WatchUpdate
from statecast_streaming.core.states.watch_set import FrameResult, WatchSet
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.messages import VerificationRequest, VerificationResult
from statecast_streaming.core.verification.records import create_verification_record
from statecast_streaming.core.verification.verification_controller import VerificationController
from statecast_streaming.errors import Conflict


class Stream:
    """Connects a stream's watches, its anticipation and its procedure, and fixes the order of their events.

    It is deterministic, does no I/O, and is not thread-safe. All offsets are media time in seconds. Events are
    numbered from `sequence + 1`. With no `anticipator`, anticipations are empty but for a procedure's steps.

    With `uses_verifier`, a watch enters END only on a verdict. After each input, call `take_verification_request`,
    and pass the result of any request back.
    """

    def __init__(
        self,
        name: str,
        estimator: StateEstimator,
        anticipator: Anticipator | None = None,
        sequence: int = 0,
        *,
        uses_verifier: bool = False,
    ) -> None:
        self.uses_verifier = uses_verifier
        self._estimator = estimator
        self._emitter = EventEmitter(name, sequence)
        self._health = VideoHealth()
        self._continuity = ContinuityTracker(estimator.scene_thresholds)
        self._feature_buffer = FeatureBuffer()
        self._watch_set = WatchSet(estimator, self._emitter, uses_verifier=uses_verifier)
        self._verification = VerificationController(self._watch_set, self._emitter) if uses_verifier else None
        self._anticipation = AnticipationTracker(anticipator, self._emitter)
        self._procedure = ProcedureController(self._watch_set, self._emitter)
        self._last_evidence_frame: Frame | None = None
        self._recording_error = ""

    @property
    def name(self) -> str:
        """The name in every event."""
        return self._emitter.stream_name

    @property
    def status(self) -> pb.StreamStatus.ValueType:
        """WAITING until the first frame or `set_status`."""
        return self._emitter.status

    @property
    def offset(self) -> float | None:
        """The offset of the latest frame, or None if there has been no video."""
        return self._emitter.offset

    @property
    def continuous_since_offset(self) -> float:
        """The offset of the first frame after the latest gap or cut, or 0. A cut counts even before it is certain."""
        return self._continuity.continuous_since_offset

    @property
    def watches(self) -> Mapping[str, Watch]:
        """The watches by id, in the order in which they were added."""
        return self._watch_set.watches

    @property
    def history(self) -> ActionHistory:
        """The actions that were reported, watched or recognised."""
        return self._anticipation.history

    def process_encoder_features(
        self,
        offset: float,
        encoder_features: Features,
        capture_ns: int | None = None,
        assessment: ImageAssessment | None = None,
        *,
        is_discontinuous: bool = False,
    ) -> Events:
        """Project the encoder's features, and process them as a `Frame` with these fields."""
        frame_features = self._estimator.project_features(encoder_features)
        frame = Frame(offset, frame_features, capture_ns, assessment or ImageAssessment(), is_discontinuous)
        return self.process_frame(frame)

    def process_frame(self, frame: Frame) -> Events:
        """Update every watch with one frame and return the events, ending with the observation."""
        is_first_frame = self.status == pb.STREAM_STATUS_WAITING
        self._emitter.set_frame_time(frame.offset, frame.capture_ns)
        events = self.set_status(pb.STREAM_STATUS_LIVE)
        if is_first_frame:
            events.append(self._anticipation.emit_anticipation(self._anticipation.emitted_anticipation))
        # One frame late, so that a client that waits for a step's END sees it before that watch is reset.
        if self._procedure.needs_watch_sync:
            events += self._procedure.sync_watches()
        if self._health.update_quality(frame):
            events.append(self._emitter.emit_stream_change(image_quality=frame.quality))
        if frame.quality == pb.IMAGE_QUALITY_USABLE:
            self._feature_buffer.add_frame(frame.offset, frame.frame_features)
            self._anticipation.add_embedding(frame.offset, frame.frame_features.embedding)
        events += self._process_evidence(self._continuity.process_frame(frame))
        events += self._update_requests()
        observation = pb.Observation(
            watches=[watch.get_observation() for watch in self._watch_set],
            image_quality=self._health.quality,
            frozen_duration=self._health.frozen_duration,
        )
        events.append(self._emitter.emit_observation(observation))
        return events

    def end_source(self) -> Events:
        """Decide what was waiting for more frames, because a file has been read to its end.

        The estimator is confident of END only once nothing moves, and episodes usually stop with their success. A
        source's last frame is its final state, so it is repeated at `compute_settling_offsets`.
        """
        events = self._process_evidence(self._continuity.flush_frames())
        last_frame = self._last_evidence_frame
        if last_frame is not None and last_frame.offset == self.offset:
            offsets = compute_settling_offsets(self._feature_buffer.get_descriptor_sequence(), last_frame)
            events += self._handle_frame_result(self._watch_set.repeat_last_frame(last_frame, offsets))
        if self._verification:
            self._verification.end_source()
        events += self._update_requests()
        return events

    def take_verification_request(self) -> VerificationRequest | None:
        """Return the outstanding request, once. The call changes no event, so a replay need not make it."""
        return self._verification.take_request() if self._verification else None

    def apply_verification_result(self, result: VerificationResult) -> Events:
        """Apply the result of the outstanding request. That of any other request is dropped."""
        request = self._verification.outstanding_request if self._verification else None
        if request is None or request.id != result.request_id:
            return []
        return self.apply_verification_record(create_verification_record(request, result))

    def apply_verification_record(self, record: VerificationRecord) -> Events:
        """Apply a result in the form of `create_verification_record`. Verdicts that are out of date are dropped."""
        if self._verification is None or self.status == pb.STREAM_STATUS_CLOSED:
            return []
        updates = self._verification.apply_record(record)
        # The events of `updates` carry the new statuses. Those are announced last, so that IDLE never precedes END.
        changes = self._verification.update_requests()
        events = []
        for update in updates:
            events += self._handle_watch_update(update)
        return events + self._emit_verification_changes(changes)

    def set_status(self, status: pb.StreamStatus.ValueType, *, server_stopping: bool = False) -> Events:
        """Change the status. CLOSED is final, and only a LIVE stream can become STALLED; other calls are ignored."""
        if self.status in (status, pb.STREAM_STATUS_CLOSED):
            return []
        if status == pb.STREAM_STATUS_STALLED and self.status != pb.STREAM_STATUS_LIVE:
            return []
        self._emitter.status = status
        self._watch_set.reset_debounce()
        events = [self._emitter.emit_stream_change(server_stopping=server_stopping)]
        if status != pb.STREAM_STATUS_LIVE:
            events += self._update_requests()
        return events

    def set_recording_error(self, error: str) -> Events:
        """Tell clients why the stream's recording stopped. An empty `error` clears it."""
        if error == self._recording_error:
            return []
        self._recording_error = error
        return [self._emitter.emit_stream_change(recording_error=error)]

    def add_watch(self, spec: WatchSpec, *, is_default: bool = False) -> Events:
        """Start a watch, unless an equivalent one exists. Raises AlreadyExists or LimitReached.

        `is_default` marks a watch that the server gives every stream, as opposed to one that a client requests.
        """
        events = self._watch_set.add_watch(spec, is_default=is_default)
        if events:
            events += self._procedure.sync_watches()
        return events

    def reset_watch(self, watch_id: str) -> Events:
        """Start a watch's next cycle, with a new anchor. Raises NotFound."""
        return self._watch_set.start_watch(self.get_watch_spec(watch_id))

    def remove_watch(self, watch_id: str) -> Events:
        """Remove a watch. Raises NotFound, or Conflict if the procedure manages it."""
        events = self._watch_set.remove_watch(watch_id)
        events += self._procedure.sync_watches()
        return events

    def teach_watch(
        self, spec: WatchSpec, start_offset: float, end_offset: float, corrected_stage: int | None
    ) -> Events:
        """Teach the watch with `spec`'s id, or else `spec` as a new watch, from an interval of the recent frames.

        The interval is a whole demonstration, unless `corrected_stage` gives the stage that the object was in.
        """
        if spec.id in self.watches:
            spec = self.get_watch_spec(spec.id)
        sequence = self._feature_buffer.get_descriptor_sequence()
        demonstrations = update_demonstrations(
            spec.query.demonstrations, sequence, start_offset, end_offset, corrected_stage
        )
        return self._watch_set.replace_watch(spec.replace_demonstrations(demonstrations))

    def report_action(self, action: Action, start_offset: float | None = None) -> Events:
        """Add a client's action to the history. `start_offset` defaults to the latest frame's offset."""
        if start_offset is None:
            start_offset = self.offset
        events = self._record_action(action, start_offset, ActionSource.REPORTED)
        events += self._procedure.sync_watches()
        return events

    def set_procedure(self, spec: ProcedureSpec | None, *, is_default: bool = False) -> Events:
        """Attach a procedure, or with None detach it. `is_default` is as for `add_watch`."""
        self._procedure.set_ownership(spec, is_default=is_default)
        if spec and self._procedure.is_attached(spec):
            return []  # An app sends its procedure again whenever it connects.
        return self._replace_procedure(spec)

    def set_step(self, step_id: str, *, completed: bool) -> Events:
        """Start or complete a step by hand. Raises NotFound, or Conflict if there is no procedure."""
        events = self._emit_progress(self._procedure.set_step(step_id, completed=completed))
        events += self._procedure.sync_watches()
        return events

    def create_snapshot(self) -> StreamSnapshot:
        """Return the state to persist. It contains no frame, so a restored stream begins as after a gap."""
        setup = ClientSetup(
            watches=self._watch_set.client_specs,
            removed_watch_ids=self._watch_set.removed_default_ids,
            overrides_procedure=self._procedure.is_overridden,
            procedure=self._procedure.spec if self._procedure.is_overridden else None,
        )
        return StreamSnapshot(
            setup=setup,
            watch_states=tuple(watch.get_state() for watch in self._watch_set),
            unwitnessed_watch_ids=frozenset(watch.spec.id for watch in self._watch_set if watch.has_unwitnessed_part),
            progress=self._procedure.create_snapshot(),
            history=self.history.create_snapshot(self.offset or 0),
            offset=self.offset,
        )

    def restore_snapshot(self, snapshot: StreamSnapshot) -> Events:
        """Continue from a snapshot, on a new stream that has only the default watches and procedure."""
        setup = snapshot.setup
        procedure_spec = setup.procedure if setup.overrides_procedure else self._procedure.spec
        self._procedure.is_overridden = setup.overrides_procedure
        events = self._replace_procedure(None)
        events += self._watch_set.restore_setup(setup.watches, setup.removed_watch_ids)
        if procedure_spec:
            events += self._replace_procedure(procedure_spec, snapshot)
        self._emitter.offset = snapshot.offset
        self._anticipation.restore_history(snapshot.history)
        events += self._watch_set.restore_states(snapshot.watch_states, snapshot.unwitnessed_watch_ids)
        events += self._emit_progress()
        return events

    def get_watch_spec(self, watch_id: str) -> WatchSpec:
        """Return the spec of a watch. Raises NotFound."""
        return self._watch_set.get_spec(watch_id)

    def get_context_embeddings(self) -> tuple[list[Float32Array], Float32Array]:
        """Return the embeddings of the last few actions and of the live view. Raises Conflict if there is no video."""
        current_embedding = self._anticipation.compute_current_embedding()
        if self.status != pb.STREAM_STATUS_LIVE or current_embedding is None:
            raise Conflict(f"no video is arriving on stream {self.name!r}")
        return self._anticipation.get_action_embeddings(), current_embedding

    def get_state(self) -> pb.StreamState:
        """Return the state that clients see, as a new message."""
        return pb.StreamState(
            stream=self.name,
            sequence=self._emitter.sequence,
            status=self.status,
            offset=None if self.offset is None else create_duration(self.offset),
            capture_time=self._emitter.capture_time,
            watches=[watch.get_state() for watch in self._watch_set],
            anticipation=self._anticipation.emitted_anticipation,
            history=self.history.get_recent_messages(),
            procedure=self._procedure.emitted_state,
            image_quality=self._health.quality,
            frozen_duration=self._health.frozen_duration,
            recording_error=self._recording_error,
        )

    def _process_evidence(self, evidence_frames: Sequence[EvidenceFrame]) -> Events:
        events = []
        for evidence_frame in evidence_frames:
            self._last_evidence_frame = evidence_frame.frame
            if evidence_frame.discontinuity:
                events.append(self._emitter.emit_stream_change(discontinuity=evidence_frame.discontinuity))
            events += self._handle_frame_result(self._watch_set.process_frame(evidence_frame))
            if self._verification:
                self._verification.process_frame(evidence_frame)
        return events

    def _update_requests(self) -> Events:
        return self._emit_verification_changes(self._verification.update_requests()) if self._verification else []

    def _emit_verification_changes(self, changes: Sequence[pb.VerificationChange]) -> Events:
        return [self._emitter.emit_stream_change(verification_changes=changes)] if changes else []

    def _handle_frame_result(self, result: FrameResult) -> Events:
        events = [self._emitter.emit_event(state_changed=state) for state in result.recognition.watch_states]
        for action, start_offset in result.recognition.actions:
            events += self._record_action(action, start_offset, ActionSource.RECOGNISED)
        for update in result.updates:
            events += self._handle_watch_update(update)
        return events

    def _handle_watch_update(self, update: WatchUpdate) -> Events:
        events = [self._watch_set.announce_phase(update.watch)]
        if not update.completed_changes:
            events += self._emit_progress(self._procedure.handle_phase(update.watch.spec.change, update.watch.phase))
        # An instruction may repeat a part, so each distinct change is registered once.
        distinct_changes = dict.fromkeys(update.completed_changes)
        new_changes = {change for change in distinct_changes if self._watch_set.register_completion(change, update)}
        for change in update.completed_changes:
            if change in new_changes:
                action = Action.from_change(change)
                events += self._record_action(action, update.start_offset, ActionSource.WATCHED, update.confirmed_by)
        return events

    def _record_action(
        self, action: Action, start_offset: float | None, source: ActionSource, confirmed_by: str = ""
    ) -> Events:
        events = self._anticipation.record_action(action, start_offset, source, confirmed_by)
        if not events:
            return []
        step_changes = []
        if source != ActionSource.RECOGNISED:
            step_changes = self._procedure.handle_completion(action.to_change())
        events += self._emit_progress(step_changes, force_anticipation=True)
        return events

    def _replace_procedure(self, spec: ProcedureSpec | None, snapshot: StreamSnapshot | None = None) -> Events:
        events = self._procedure.replace_procedure(spec)
        if snapshot and snapshot.progress:
            self._procedure.restore_snapshot(snapshot.progress, snapshot.watch_states)
        events += self._emit_progress()
        events += self._procedure.sync_watches()
        return events

    def _emit_progress(self, step_changes: Sequence[pb.StepChange] = (), *, force_anticipation: bool = False) -> Events:
        """Return the steps' events, then the procedure's and the anticipation's if they have changed."""
        events = self._procedure.emit_changes(step_changes)
        anticipation = self._procedure.blend_anticipation(self._anticipation.history_anticipation)
        if force_anticipation or anticipation != self._anticipation.emitted_anticipation:
            events.append(self._anticipation.emit_anticipation(anticipation))
        return events
