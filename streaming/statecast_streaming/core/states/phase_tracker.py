"""Debounces each frame's phase probabilities into phases that clients can act on."""

from collections.abc import Sequence
from typing import NamedTuple

from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING, UNKNOWN

# Samples have the camera's timestamps, so a whole number of sampling intervals can be one camera frame too short.
JITTER_SECONDS = 0.08
# Time without frames is no evidence, so one frame counts for at most this long.
MAX_FRAME_SECONDS = 0.5


class PhaseThreshold(NamedTuple):
    """The probability that a phase must hold, and for how long, to be entered."""

    min_probability: float
    min_duration_seconds: float


PHASE_THRESHOLDS = {
    BACKGROUND: PhaseThreshold(min_probability=0.75, min_duration_seconds=0.75),
    INITIAL: PhaseThreshold(min_probability=0.4, min_duration_seconds=0.25),
    TRANSITIONING: PhaseThreshold(min_probability=0.4, min_duration_seconds=0.25),
    END: PhaseThreshold(min_probability=0.7, min_duration_seconds=0.25),
}
# With no earlier unfinished phase, END depends on appearance alone, so it needs a longer debounce.
UNWITNESSED_END_THRESHOLD = PhaseThreshold(min_probability=0.6, min_duration_seconds=1)
NEXT_CYCLE_THRESHOLD = PhaseThreshold(min_probability=0.8, min_duration_seconds=1)
# END is witnessed only after a frame in which its probability was below this.
MAX_UNFINISHED_END_PROBABILITY = 0.35


class PhaseTracker:
    """Debounces the phases of one action. Times are offsets in seconds.

    With `uses_verifier`, probabilities only propose END, and `set_phase` enters it.
    """

    def __init__(self, cycle: int = 1, *, uses_verifier: bool = False) -> None:
        self.cycle = cycle
        self.phase = UNKNOWN
        self.confidence = 0.0
        self.onset_offset = 0.0
        """When the current phase first became the candidate."""
        self.witnessed = False
        self.start_offset = 0.0
        """When the object left its initial state, or was last seen in it."""
        self.has_seen_unfinished = False
        self.candidate_phase = UNKNOWN
        """The most probable phase in the latest frame."""
        self.is_end_proposed = False
        """With a verifier: END has passed its debounce, and has been the candidate ever since."""
        self.can_leave_end = not uses_verifier
        self._uses_verifier = uses_verifier
        self._follows_break = False
        self._candidate_offset = 0.0
        self._previous_offset = 0.0
        self._debounce_seconds: float | None = None

    def update_phase(self, offset: float, probabilities: Sequence[float]) -> None:
        """Advance by the frame at `offset`, given its probability for each phase."""
        candidate = max(range(len(probabilities)), key=probabilities.__getitem__)
        is_sustained = candidate == self.candidate_phase
        if not is_sustained:
            self.candidate_phase = candidate
            self._candidate_offset = offset
            self._debounce_seconds = None
            self.is_end_proposed = False
        if self._update_debounce_timer(offset, probabilities[candidate]):
            self._enter_candidate_phase()
        self._previous_offset = offset
        if self.phase == candidate == INITIAL:
            self.start_offset = offset
        is_confirmed = self._uses_verifier and self.phase == END
        if self.phase != UNKNOWN and not is_confirmed:
            min_confidence = self.confidence if self.phase == END else 0
            self.confidence = max(min_confidence, probabilities[self.phase])
        # After a break the phase is out of date, and a finished object can score as TRANSITIONING in one frame.
        if self._follows_break:
            is_unfinished = self.phase == candidate == INITIAL and is_sustained
        else:
            is_unfinished = self.phase in (INITIAL, TRANSITIONING)
        if is_unfinished and probabilities[END] < MAX_UNFINISHED_END_PROBABILITY:
            self.has_seen_unfinished = True
            self._follows_break = False

    def reset_debounce(self) -> None:
        """Restart the debounce, because video stopped or left the scene."""
        self.candidate_phase = UNKNOWN

    def break_continuity(self) -> None:
        """Require INITIAL to be seen again before the next END counts as witnessed. A current END is unaffected."""
        if self.has_seen_unfinished:
            self.reset_debounce()
        self.has_seen_unfinished = False
        self._follows_break = True

    def reset_phase(self) -> None:
        """Return to UNKNOWN within the same cycle."""
        self.phase = UNKNOWN
        self.confidence = 0.0
        self.reset_debounce()

    def set_phase(self, phase: int, confidence: float, onset_offset: float, *, witnessed: bool = False) -> None:
        """Enter a phase that a verifier or an earlier server decided."""
        self.phase = phase
        self.confidence = confidence
        self.onset_offset = onset_offset
        self.witnessed = witnessed

    def _enter_candidate_phase(self) -> None:
        if self._uses_verifier and self.candidate_phase == END:
            self.is_end_proposed = True
            return
        if self.phase == END:
            self.cycle += 1
        self.phase = self.candidate_phase
        self.confidence = 0.0
        self.onset_offset = self._candidate_offset
        self.witnessed = self.phase == END and self.has_seen_unfinished
        if not self.has_seen_unfinished:
            self.start_offset = self.onset_offset

    def _update_debounce_timer(self, offset: float, probability: float) -> bool:
        """Return whether the candidate phase has now held its threshold for long enough."""
        threshold = self._get_threshold(self.candidate_phase)
        if threshold is None or probability < threshold.min_probability:
            self._debounce_seconds = None
            return False
        if self._debounce_seconds is None:
            self._debounce_seconds = 0.0
        else:
            self._debounce_seconds += min(offset - self._previous_offset, MAX_FRAME_SECONDS)
        return self._debounce_seconds >= threshold.min_duration_seconds - JITTER_SECONDS

    def _get_threshold(self, phase: int) -> PhaseThreshold | None:
        """Return the threshold for entering `phase` from the current phase, or None if it cannot be entered."""
        is_proposal = self._uses_verifier and phase == END
        if phase == self.phase and not is_proposal:
            return None
        if self.phase == END and not is_proposal:
            return NEXT_CYCLE_THRESHOLD if phase == INITIAL and self.can_leave_end else None
        if phase == END and not self.has_seen_unfinished:
            return UNWITNESSED_END_THRESHOLD
        return PHASE_THRESHOLDS[phase]
