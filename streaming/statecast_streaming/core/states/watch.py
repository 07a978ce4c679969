"""One change being tracked on one stream."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from statecast_proto.durations import create_duration, seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.action_tracker import ActionTracker
from statecast_streaming.core.states.estimator import StateEstimator, StatePrediction
from statecast_streaming.core.states.frames import EvidenceFrame, Frame, PartKey
from statecast_streaming.core.states.model_input import StateModelInput
from statecast_streaming.core.states.phases import API_PHASES, END, TRANSITIONING, UNKNOWN
from statecast_streaming.core.states.watch_spec import WatchSpec


class WatchUpdate(NamedTuple):
    """A watch entered a phase, or finished a part of its instruction. Offsets are in seconds."""

    watch: Watch
    completed_changes: tuple[Change, ...]
    """The actions that were witnessed to their end, in order. Only a verdict completes more than one."""
    start_offset: float
    end_offset: float
    confirmed_by: str = ""
    """The name of the verifier that confirmed `completed_changes`, if one did."""


class Watch:
    """Tracks the parts of an instruction one after another. Most instructions have one part.

    With `uses_verifier`, only `confirm_parts` finishes a part.
    """

    def __init__(
        self, spec: WatchSpec, estimator: StateEstimator, cycle: int = 1, *, uses_verifier: bool = False
    ) -> None:
        self.spec = spec
        self.entered_sequence = 0
        """The sequence number of the event that began its phase."""
        self.has_unwitnessed_part = False
        status = pb.VERIFICATION_STATUS_IDLE if uses_verifier else pb.VERIFICATION_STATUS_UNSPECIFIED
        self.verification = pb.VerificationChange(watch_id=spec.id, status=status)
        """The verification status that clients last received."""
        self.has_unverified_change = False
        """Whether the scene has changed since the latest verdict, so that a restart could lose a completion."""
        self.uses_estimator = not (uses_verifier and spec.is_free_text)
        self._uses_verifier = uses_verifier
        self._confirmed_by = ""
        self._has_unconfirmed_part = False
        self._estimator = estimator
        self._parts = spec.parts or (spec,)
        self._first_part_onset_offset = 0.0
        self._start_part(0, cycle)

    @property
    def phase(self) -> int:
        """The phase of the whole instruction, which is TRANSITIONING between the ends of its first and last parts."""
        phase = self.action_tracker.phase_tracker.phase
        return TRANSITIONING if self.part_index and phase != END else phase

    @property
    def cycle(self) -> int:
        """The number of the current attempt, from 1."""
        return self.action_tracker.phase_tracker.cycle

    @property
    def part_changes(self) -> tuple[Change, ...]:
        """The changes that are tracked one after another. A taught or described compound instruction is one."""
        return tuple(part.change for part in self._parts)

    @property
    def part_key(self) -> PartKey:
        """The key of the current part in `Frame.predictions`."""
        return self.spec.id, self.part_index

    def apply_prediction(self, frame: Frame, prediction: StatePrediction) -> Change | None:
        """Update the current part, and return its change if this frame is its witnessed completion."""
        action_tracker = self.action_tracker
        phase_tracker = action_tracker.phase_tracker
        was_at_end = phase_tracker.phase == END
        action_tracker.apply_prediction(frame, prediction)
        is_at_end = phase_tracker.phase == END
        if was_at_end and not is_at_end:
            self._confirmed_by = ""
        if was_at_end and not is_at_end and self.part_index:
            self.start_cycle(phase_tracker.cycle)
        if was_at_end or not is_at_end:
            return None
        if self.part_index and not phase_tracker.witnessed:
            # What follows a part immediately is usually the rest of that part, so a later part must be witnessed.
            self._start_part(self.part_index, phase_tracker.cycle)
        elif self.part_index + 1 < len(self._parts):
            if not phase_tracker.witnessed:
                self.has_unwitnessed_part = True
            if self.part_index == 0:
                self._first_part_onset_offset = phase_tracker.start_offset
            self._start_part(self.part_index + 1, phase_tracker.cycle)
        return action_tracker.change if phase_tracker.witnessed else None

    def start_cycle(self, cycle: int) -> None:
        """Return to the first part in UNKNOWN, with a new anchor."""
        self.has_unwitnessed_part = False
        self._has_unconfirmed_part = False
        self._start_part(0, cycle)

    def confirm_parts(
        self, part_count: int, verifier_name: str, confidence: float, onset_offset: float, *, witnessed: bool
    ) -> None:
        """Finish the first `part_count` parts, and enter END if those are all. `onset_offset` is in seconds.

        `verifier_name` is empty if only the estimator decided. END is confirmed only if every part was.
        """
        is_done = part_count >= len(self._parts)
        next_index = len(self._parts) - 1 if is_done else part_count
        if self.part_index == 0:
            self._first_part_onset_offset = onset_offset
        if next_index != self.part_index:
            self._start_part(next_index, self.cycle)
        if is_done:
            self._confirmed_by = "" if self._has_unconfirmed_part else verifier_name
            self.action_tracker.phase_tracker.set_phase(END, confidence, onset_offset, witnessed=witnessed)
        else:
            self.has_unwitnessed_part |= not witnessed
            self._has_unconfirmed_part |= not verifier_name

    def restore_state(self, state: pb.WatchState, *, has_unwitnessed_part: bool) -> None:
        """Restore END and finished parts, so that no completion repeats. Any other phase is estimated again."""
        is_done = state.phase == pb.PHASE_END and not self.spec.interpretation.error
        last_index = len(self._parts) - 1
        onset_offset = seconds_of(state.onset_offset)
        self._start_part(last_index if is_done else min(state.completed_part_count, last_index), state.cycle)
        self.has_unwitnessed_part = has_unwitnessed_part
        self._has_unconfirmed_part = self.part_index > 0  # What decided a finished part is not saved.
        self._first_part_onset_offset = onset_offset
        if is_done or self.part_index:
            self.entered_sequence = state.entered_sequence
        if is_done:
            self._confirmed_by = state.confirmed_by
            self.action_tracker.phase_tracker.set_phase(END, state.confidence, onset_offset, witnessed=state.witnessed)

    def get_observation(self) -> pb.WatchObservation:
        """Return the latest probabilities. Only the first part can be INITIAL, and only the last can be END."""
        observation = pb.WatchObservation(watch_id=self.spec.id)
        observation.MergeFrom(self.action_tracker.observation)
        if self.part_index:
            observation.transitioning += observation.initial
            observation.initial = 0
        if self.part_index + 1 < len(self._parts):
            observation.transitioning += observation.end
            observation.end = 0
        observation.progress = (self.part_index + observation.progress) / len(self._parts)
        return observation

    def get_state(self) -> pb.WatchState:
        """Return the debounced state of the whole instruction."""
        phase_tracker = self.action_tracker.phase_tracker
        observation = self.action_tracker.observation
        is_part_done = phase_tracker.phase == END
        if self.part_index and not is_part_done:
            confidence = 1 - observation.end
            onset_offset = self._first_part_onset_offset
        else:
            confidence = phase_tracker.confidence
            onset_offset = phase_tracker.onset_offset
        part_progress = {TRANSITIONING: observation.progress, END: 1}.get(phase_tracker.phase, 0)
        return pb.WatchState(
            watch_id=self.spec.id,
            change=str(self.spec.change),
            phase=API_PHASES[self.phase],
            confidence=round(confidence, 3),
            onset_offset=None if self.phase == UNKNOWN else create_duration(onset_offset),
            cycle=phase_tracker.cycle,
            entered_sequence=self.entered_sequence,
            witnessed=phase_tracker.witnessed and not self.has_unwitnessed_part,
            progress=(self.part_index + part_progress) / len(self._parts),
            region=observation.region if observation.HasField("region") else None,
            interpretation=self.spec.interpretation,
            completed_part_count=self.part_index + 1 if is_part_done else self.part_index,
            last_sighting=self.action_tracker.sighting,
            confirmed_by=self._confirmed_by if is_part_done else "",
            verification=self.verification.status,
            verification_error=self.verification.error,
        )

    def _start_part(self, index: int, cycle: int) -> None:
        part = self._parts[index]
        self.part_index = index
        self.action_tracker = ActionTracker(
            part.change, part.query, self._estimator, cycle, uses_verifier=self._uses_verifier
        )
        if index:
            self.action_tracker.phase_tracker.break_continuity()


def update_watches(
    estimator: StateEstimator, watches: Sequence[Watch], evidence_frame: EvidenceFrame
) -> list[WatchUpdate]:
    """Run the estimator on one frame for all watches at once, and return the updates of those whose state changed."""
    tracked_watches = [watch for watch in watches if not watch.spec.interpretation.error]
    previous_states = [(watch.phase, watch.part_index) for watch in tracked_watches]
    # Read before the frame is applied, because a watch that finishes a part replaces its trackers.
    phase_trackers = [watch.action_tracker.phase_tracker for watch in tracked_watches]
    model_inputs = {watch: watch.action_tracker.prepare_input(evidence_frame) for watch in tracked_watches}
    completed_changes = apply_estimator(estimator, model_inputs, evidence_frame.frame)
    return [
        WatchUpdate(watch, completed_changes.get(watch, ()), phase_tracker.start_offset, phase_tracker.onset_offset)
        for watch, previous_state, phase_tracker in zip(tracked_watches, previous_states, phase_trackers, strict=True)
        if (watch.phase, watch.part_index) != previous_state
    ]


def apply_estimator(
    estimator: StateEstimator, model_inputs: Mapping[Watch, StateModelInput], frame: Frame
) -> dict[Watch, tuple[Change, ...]]:
    """Apply a prediction to each watch whose scene is in view, and return the changes that they completed."""
    watches = [watch for watch in model_inputs if watch.uses_estimator and not watch.action_tracker.is_out_of_view]
    contexts = [watch.action_tracker.context for watch in watches]
    predictions = estimator.predict_states(frame.offset, [model_inputs[watch] for watch in watches], contexts)
    completed_changes: dict[Watch, tuple[Change, ...]] = {}
    for watch, prediction in zip(watches, predictions, strict=True):
        if change := watch.apply_prediction(frame, frame.predictions.get(watch.part_key, prediction)):
            completed_changes[watch] = (change,)
    return completed_changes


def settle_watches(
    estimator: StateEstimator, watches: Sequence[Watch], last_frame: Frame, offsets: Sequence[float]
) -> list[WatchUpdate]:
    """Repeat a source's last frame at the later `offsets` for pending watches, and return each one's last update."""
    last_updates: dict[Watch, WatchUpdate] = {}
    pending_watches = [watch for watch in watches if watch.action_tracker.is_pending]
    action_trackers = [watch.action_tracker for watch in pending_watches]
    for offset in offsets:
        frame = replace(last_frame, offset=offset, predictions={})
        for update in update_watches(estimator, pending_watches, EvidenceFrame(frame)):
            last_updates[update.watch] = update
        pending_watches = [watch for watch in pending_watches if watch.action_tracker.is_pending]
    for action_tracker in action_trackers:
        action_tracker.clamp_offsets(last_frame.offset)
    return list(last_updates.values())
