"""What one watch has had verified: when it needs a verdict, on which window, and what that verdict changes."""

import math
from collections import deque

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import RecordedVerdict, VerificationRecord
from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING, UNKNOWN
from statecast_streaming.core.states.watch import Watch, WatchUpdate
from statecast_streaming.core.verification.questions import build_question
from statecast_streaming.core.verification.scene_evidence import SceneEvidence
from statecast_streaming.core.verification.scene_timeline import MAX_FRAME_COUNT, SceneState, SceneTimeline

MIN_END_PROBABILITY = 0.5
MAX_WINDOW_SECONDS = 20
# A head camera never holds still, so a change that does not settle is verified after this long.
MAX_UNSETTLED_SECONDS = 6
# An action may have begun this long before an unsettled frame that is still judged INITIAL.
WINDOW_OVERLAP_SECONDS = 2
# The last movement of an action can be slight, so TRANSITIONING is checked once more after a minor change.
RECHECK_DELAY_SECONDS = 1.9
NEVER = -math.inf


class VerdictTracker:
    """Follows one watch from its first frame. Offsets are media time in seconds.

    Its state depends on frames and verdicts, and not on requests, so a recorded verdict needs no matching request.
    """

    def __init__(self, watch: Watch, timeline: SceneTimeline) -> None:
        self.watch = watch
        self._timeline = timeline
        self._cycle = watch.cycle
        self._was_end_proposed = False
        # A restored END comes with no record of what the estimator saw, so its competence for the verb decides.
        self._has_estimator_seen_end = bool(watch.spec.query.axis or watch.spec.query.demonstrations)
        self._end_offset = NEVER
        """The last frame of the window that confirmed the current END."""
        self._last_proposed_offset = NEVER
        self._out_of_view_offsets: deque[float] = deque(maxlen=MAX_FRAME_COUNT)
        self._interrupted_evidence: SceneEvidence | None = None
        """The evidence before a break, while a verdict on a window before that break can still arrive."""
        self._restart_evidence(timeline.latest.offset)

    def _restart_evidence(self, offset: float) -> None:
        """Forget all verdicts, because nothing before the frame at `offset` can count towards a completion."""
        self._evidence = SceneEvidence(offset)
        self.verified_offset = NEVER
        """The last frame of the latest verdict's window."""
        self._cycle = self.watch.cycle
        self._previous_start_offset = offset
        self._next_start_offset = offset
        self._is_next_part_due = False
        self._needs_recheck = False
        self._verdict_phase = UNKNOWN
        self._verdict_confidence = 0.0
        self._supported_offset = NEVER

    @property
    def min_start_offset(self) -> float:
        """No window may start earlier: it could contain an action that is already counted, or span a break."""
        return self._evidence.start_offset

    @property
    def is_initial_due(self) -> bool:
        """Whether the watch still needs a verdict on its first frame alone, which is at `min_start_offset`."""
        is_recent = self._timeline.latest.offset - self.min_start_offset <= MAX_WINDOW_SECONDS
        return self.verified_offset == NEVER and is_recent

    @property
    def has_unverified_change(self) -> bool:
        """Whether the scene has changed since the latest verdict, or since the first frame if there is none."""
        return self._timeline.latest.change_offset > max(self.verified_offset, self.min_start_offset)

    def process_frame(self, *, is_break: bool) -> None:
        """Advance to the timeline's latest frame, which the watch has processed. `is_break` marks a gap or a cut."""
        scene = self._timeline.latest
        action_tracker = self.watch.action_tracker
        phase_tracker = action_tracker.phase_tracker
        if self.watch.cycle != self._cycle:
            self._interrupted_evidence = None
            self._restart_evidence(scene.offset)
        elif is_break or action_tracker.break_offset == scene.offset:
            self._interrupt_evidence(scene.offset)
        if action_tracker.is_out_of_view:
            self._out_of_view_offsets.append(scene.offset)
        if phase_tracker.has_seen_unfinished:
            self._evidence.estimated_unfinished_offset = min(self._evidence.estimated_unfinished_offset, scene.offset)
        self.read_proposal()
        # The estimator's INITIAL means "undone" only if it can tell the two states apart in this scene.
        phase_tracker.can_leave_end = self._has_estimator_seen_end and scene.change_offset > self._end_offset
        if self._verdict_phase == self.watch.phase and scene.change_offset <= self._supported_offset:
            action_tracker.set_sighting(scene.offset, scene.capture_ns, self._verdict_confidence)

    def read_proposal(self) -> None:
        """Note whether the estimator says END. That asks for a verdict at most once for each change of the scene."""
        scene = self._timeline.latest
        is_proposed = self.watch.action_tracker.phase_tracker.is_end_proposed
        is_new = is_proposed and not self._was_end_proposed and self.watch.phase != END
        self._was_end_proposed = is_proposed
        if is_proposed:
            self._last_proposed_offset = scene.offset
            self._has_estimator_seen_end = True
        if is_new and scene.minor_change_offset > self._evidence.proposal_offset:
            self._evidence.proposal_offset = scene.offset

    def is_verdict_due(self, *, is_live: bool, has_source_ended: bool) -> bool:
        """Return whether the watch needs a verdict now. Once frames stop, a change does not have to settle."""
        scene = self._timeline.latest
        if self.verified_offset == NEVER or self._is_next_part_due:
            return True
        if max(self._timeline.settled_change_offset, self._evidence.proposal_offset) > self.verified_offset:
            return True
        if self.has_unverified_change:
            unsettled_seconds = scene.offset - self._timeline.find_next_change(self.verified_offset)
            return has_source_ended or not is_live or unsettled_seconds >= MAX_UNSETTLED_SECONDS
        if scene.minor_change_offset <= self.verified_offset:
            return False
        is_recheck_due = self._needs_recheck and scene.offset - self.verified_offset >= RECHECK_DELAY_SECONDS
        return is_recheck_due or has_source_ended

    def get_start_offset(self) -> float:
        """Return where a window must start to contain the whole of any action that is not yet verified."""
        # With no new change, a question is about the same action as the previous one.
        start_offset = self._next_start_offset if self.has_unverified_change else self._previous_start_offset
        return max(start_offset, self.min_start_offset, self._timeline.latest.offset - MAX_WINDOW_SECONDS)

    def apply_verdict(self, verdict: RecordedVerdict, record: VerificationRecord) -> WatchUpdate | None:
        """Apply one of `record`'s verdicts, unless it is out of date. Return the watch's update, if it has one."""
        watch = self.watch
        question = build_question(watch)
        scene = self._timeline.find_state(record.end_offset)
        if question is None or (str(question.change), question.part_index) != (verdict.change, verdict.part_index):
            return None
        if scene is None or scene.offset < self.verified_offset:
            return None
        if record.start_offset < self.min_start_offset:
            return self._confirm_before_break(verdict, record, scene)
        self._interrupted_evidence = None
        previous_state = (watch.phase, watch.part_index)
        is_recheck = scene.change_offset <= self.verified_offset and self._needs_recheck
        self.verified_offset = scene.offset
        self._previous_start_offset = record.start_offset
        self._is_next_part_due = False
        self._needs_recheck = False
        # What is opened or cut stays where it is, so after the camera has turned away, the verdict is about another.
        shows_other_object = bool(watch.spec.query.axis) and scene.offset in self._out_of_view_offsets
        if verdict.probabilities[END] < MIN_END_PROBABILITY or shows_other_object:
            phase = _select_unfinished_phase(verdict)
            self._advance_window(phase, scene)
            self._needs_recheck = watch.phase != END and phase in (UNKNOWN, TRANSITIONING) and not is_recheck
            if watch.phase != END and phase != UNKNOWN:
                self._apply_unfinished(phase, verdict, scene)
        elif watch.phase == END:
            self._start_next_cycle(verdict.probabilities[END], scene)
        else:
            return self._confirm_parts(verdict, record, scene, self._evidence)
        if (watch.phase, watch.part_index) == previous_state:
            return None
        return WatchUpdate(watch, (), scene.offset, scene.offset)

    def _interrupt_evidence(self, break_offset: float) -> None:
        # If no verdict has come since an earlier break, the outstanding request is still the one from before that.
        if self.verified_offset != NEVER:
            self._evidence.break_offset = break_offset
            self._interrupted_evidence = self._evidence
        self._restart_evidence(break_offset)

    def _confirm_before_break(
        self, verdict: RecordedVerdict, record: VerificationRecord, scene: SceneState
    ) -> WatchUpdate | None:
        """Apply a verdict that was awaited during a break, if it is a completion. Any other is out of date."""
        evidence = self._interrupted_evidence
        if evidence is None or record.start_offset < evidence.start_offset or scene.offset >= evidence.break_offset:
            return None
        is_done = self.watch.phase != END and verdict.probabilities[END] >= MIN_END_PROBABILITY
        # A window that ends after the camera turned away may show another object.
        if not is_done or scene.offset in self._out_of_view_offsets or not self._is_witnessed(evidence, scene):
            return None
        min_start_offset = self.min_start_offset
        update = self._confirm_parts(verdict, record, scene, evidence)
        self._interrupted_evidence = None
        self._restart_evidence(min_start_offset)
        return update

    def _restart_window(self, scene: SceneState) -> None:
        """Begin the evidence for another action after the one that was confirmed at `scene`."""
        self._restart_evidence(scene.offset)
        self.verified_offset = scene.offset
        self._evidence.unfinished_offset = scene.offset

    def _advance_window(self, phase: int, scene: SceneState) -> None:
        if phase in (UNKNOWN, TRANSITIONING):
            self._next_start_offset = max(self._next_start_offset, self._previous_start_offset)
        else:
            self._next_start_offset = scene.offset - (0 if scene.is_settled else WINDOW_OVERLAP_SECONDS)

    def _apply_unfinished(self, phase: int, verdict: RecordedVerdict, scene: SceneState) -> None:
        if phase == BACKGROUND:
            self._evidence.absent_offset = min(self._evidence.absent_offset, scene.offset)
        else:
            self._evidence.unfinished_offset = min(self._evidence.unfinished_offset, scene.offset)
        watch = self.watch
        phase_tracker = watch.action_tracker.phase_tracker
        if phase_tracker.phase == UNKNOWN or (not watch.uses_estimator and phase_tracker.phase != phase):
            phase_tracker.set_phase(phase, verdict.probabilities[phase], scene.change_offset)
        self._record_support(phase, verdict.probabilities[phase], scene)
        self._replace_observation(verdict)

    def _start_next_cycle(self, confidence: float, scene: SceneState) -> None:
        self.watch.start_cycle(self.watch.cycle + 1)
        self.watch.action_tracker.phase_tracker.set_phase(INITIAL, confidence, scene.change_offset)
        self._restart_window(scene)
        self._record_support(INITIAL, confidence, scene)

    def _confirm_parts(
        self, verdict: RecordedVerdict, record: VerificationRecord, scene: SceneState, evidence: SceneEvidence
    ) -> WatchUpdate:
        watch = self.watch
        confidence = verdict.probabilities[END]
        is_witnessed = self._is_witnessed(evidence, scene)
        changes = watch.part_changes[watch.part_index : verdict.part_count]
        onset_offset = max(scene.change_offset, record.start_offset)
        action_start_offset = min(self._timeline.find_next_change(record.start_offset), onset_offset)
        confirmed_by = "" if verdict.repeats_estimator else record.verifier_name
        watch.confirm_parts(verdict.part_count, confirmed_by, confidence, onset_offset, witnessed=is_witnessed)
        if watch.phase == END:
            self._restart_window(scene)
            self._record_support(END, confidence, scene)
            self._replace_observation(verdict)
            self._end_offset = scene.offset
            # If the verdict skipped to a later part, the estimator's END was that of an earlier one.
            is_same_part = watch.part_index == verdict.part_index
            self._has_estimator_seen_end = is_same_part and self._last_proposed_offset >= onset_offset
            watch.action_tracker.phase_tracker.can_leave_end = False
        elif self._needs_own_window():
            self._restart_window(scene)
        else:
            # The next part may have followed with no pause, within the same window.
            self._next_start_offset = record.start_offset
            self._is_next_part_due = True
        completed_changes = changes if is_witnessed else ()
        return WatchUpdate(watch, completed_changes, action_start_offset, scene.offset, confirmed_by)

    def _needs_own_window(self) -> bool:
        """Return whether the current part repeats or undoes a finished one, so that their window would mislead."""
        *finished_changes, current_change = self.watch.part_changes[: self.watch.part_index + 1]
        return any(current_change in (change, change.get_inverse()) for change in finished_changes)

    def _is_witnessed(self, evidence: SceneEvidence, scene: SceneState) -> bool:
        # A camera that turns to an object, or an open drawer that comes into view, shows no action.
        accepts_absence = not (scene.offset in self._out_of_view_offsets or self.watch.spec.query.axis)
        return evidence.is_witnessed(scene, accepts_absence=accepts_absence)

    def _record_support(self, phase: int, confidence: float, scene: SceneState) -> None:
        """Make the verdict's last frame, and later ones until the scene changes, sightings of `phase`."""
        self._verdict_phase = phase
        self._verdict_confidence = confidence
        self._supported_offset = scene.offset
        if phase == self.watch.phase:
            latest = self._timeline.latest
            sighted = latest if latest.change_offset <= scene.offset else scene
            self.watch.action_tracker.set_sighting(sighted.offset, sighted.capture_ns, confidence)

    def _replace_observation(self, verdict: RecordedVerdict) -> None:
        """Show the verdict in the observations of a watch that has no estimate."""
        if not self.watch.uses_estimator:
            background, initial, transitioning, end = verdict.probabilities
            self.watch.action_tracker.observation = pb.WatchObservation(
                background=background, initial=initial, transitioning=transitioning, end=end
            )


def _select_unfinished_phase(verdict: RecordedVerdict) -> int:
    """Return the likeliest phase other than END, or UNKNOWN if END is at least as likely."""
    phase = max((BACKGROUND, INITIAL, TRANSITIONING), key=verdict.probabilities.__getitem__)
    return phase if verdict.probabilities[phase] > verdict.probabilities[END] else UNKNOWN
