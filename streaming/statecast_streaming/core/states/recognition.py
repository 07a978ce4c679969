"""Segments a stream that has no watch into actions, and classifies each.

A segment opens when a persistent change appears, and closes when that has stopped growing or has disappeared. Its
pre-state and post-state then give the change by the rule of the OSCA paper, and its last frame becomes the next anchor.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from statecast_proto.durations import create_duration, seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.language import Change, get_verb_entry
from statecast_streaming.core.states.action_classifier import ActionClassifier, VerbHypothesis
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.core.states.geometry import compute_bounding_box, create_region

MIN_SEGMENT_SCORE = 0.16
# Support is score times seconds, so a change with a low score must last longer.
MIN_ANNOUNCE_SUPPORT = 0.35
MIN_CLOSE_SUPPORT = 0.6
# A segment closes only when its score has not grown by this factor for this long.
MIN_GROWTH_FACTOR = 1.6
MIN_PLATEAU_SECONDS = 0.9
# A segment that starts this soon after an action has that action's post-state as its pre-state. It is often only the
# rest of that action, or the arm leaving, so it needs this many times the support.
MAX_FOLLOW_ON_SECONDS = 6
FOLLOW_ON_SUPPORT_FACTOR = 6
MAX_ANCHOR_AGE_SECONDS = 20
# The anchor is replaced when the median patch distance has been at least this high, or no frame came, for this long.
MAX_IN_VIEW_DISTANCE = 0.85
MAX_OUT_OF_VIEW_SECONDS = 2.5


class StateLabel(NamedTuple):
    """OSCA's label of a frame: before or after a change."""

    verb: str
    is_after: bool


def infer_verb(pre_state: StateLabel, post_state: StateLabel) -> str | None:
    """Apply OSCA's rule: return the verb of `post_state`, or None if the two labels denote one state.

    The state before a verb is the state after its inverse.
    """
    equivalent_state = StateLabel(get_verb_entry(post_state.verb).inverse, not post_state.is_after)
    return None if pre_state in (post_state, equivalent_state) else post_state.verb


class RecognitionResult(NamedTuple):
    """What the recogniser concluded from one or more frames."""

    watch_states: list[pb.WatchState]
    """Phases to announce, in order. They have no watch id."""
    actions: list[tuple[Action, float]]
    """Finished actions, each with its start offset in seconds."""


@dataclass
class _Segment:
    """An action in progress."""

    start_offset: float
    inherited_state: StateLabel | None
    """The previous action's post-state, if that ended within `MAX_FOLLOW_ON_SECONDS`."""
    peak_score: float = 0
    peak_offset: float = 0
    support_by_verb: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    announced_change: Change | None = None

    @property
    def verb(self) -> str:
        return max(self.support_by_verb, key=self.support_by_verb.__getitem__)

    @property
    def pre_state(self) -> StateLabel:
        return self.inherited_state or StateLabel(self.verb, is_after=False)


class ActionRecogniser:
    """Recognises the actions of the estimator's vocabulary in one stream's frames."""

    def __init__(self, estimator: StateEstimator) -> None:
        self._estimator = estimator
        self._classifier: ActionClassifier | None = None
        self._segment: _Segment | None = None
        self._last_post_state: StateLabel | None = None
        self._last_close_offset = -math.inf
        self._in_view_offset = -math.inf
        self._offset = -math.inf

    def process_frame_features(self, offset: float, frame_features: FrameFeatures) -> RecognitionResult:
        """Advance by the frame at `offset` seconds."""
        if not self._estimator.vocabulary:
            return RecognitionResult([], [])
        elapsed_seconds = offset - self._offset
        self._offset = offset
        classifier = self._classifier
        if (
            classifier is None
            or frame_features.grid != classifier.anchor_features.grid
            or offset - self._in_view_offset > MAX_OUT_OF_VIEW_SECONDS
        ):
            return self._reset_anchor(frame_features)

        classifier.update_hypotheses(offset, frame_features, self._segment.verb if self._segment else "")
        best_hypothesis = max(classifier.hypotheses.values(), key=lambda hypothesis: hypothesis.score)
        if classifier.median_patch_distance < MAX_IN_VIEW_DISTANCE:
            self._in_view_offset = offset
        if not self._segment and best_hypothesis.score >= MIN_SEGMENT_SCORE:
            is_follow_on = best_hypothesis.start_offset - self._last_close_offset < MAX_FOLLOW_ON_SECONDS
            self._segment = _Segment(best_hypothesis.start_offset, self._last_post_state if is_follow_on else None)
        if self._segment:
            for hypothesis in classifier.hypotheses.values():
                self._segment.support_by_verb[hypothesis.verb] += hypothesis.score * elapsed_seconds
            return self._update_segment(classifier, self._segment, best_hypothesis, frame_features)
        if best_hypothesis.score < MIN_SEGMENT_SCORE / 2 and offset - classifier.anchor_offset > MAX_ANCHOR_AGE_SECONDS:
            return self._reset_anchor(frame_features)
        return RecognitionResult([], [])

    def repeat_last_frame(self, frame_features: FrameFeatures, offsets: Sequence[float]) -> RecognitionResult:
        """Repeat a source's last frame at the later `offsets`. No offset in the result lies after that frame."""
        last_offset = self._offset
        results = [self.process_frame_features(offset, frame_features) for offset in offsets]
        watch_states = [state for result in results for state in result.watch_states]
        for state in watch_states:
            if seconds_of(state.onset_offset) > last_offset:
                state.onset_offset.CopyFrom(create_duration(last_offset))
        actions = [
            (action, min(start_offset, last_offset)) for result in results for action, start_offset in result.actions
        ]
        return RecognitionResult(watch_states, actions)

    def handle_lighting_change(self) -> None:
        """Make the next frame the anchor, unless an action is in progress."""
        if self._segment is None:
            self._classifier = None

    def break_continuity(self) -> None:
        """Make the next frame the anchor, because no action spans a gap or a scene cut."""
        self._classifier = None
        self._last_post_state = None

    def _update_segment(
        self, classifier: ActionClassifier, segment: _Segment, hypothesis: VerbHypothesis, frame_features: FrameFeatures
    ) -> RecognitionResult:
        """Discard, announce or close the open segment, according to the best `hypothesis`."""
        if hypothesis.score > MIN_GROWTH_FACTOR * segment.peak_score:
            segment.peak_score = hypothesis.score
            segment.peak_offset = self._offset
        if hypothesis.score < MIN_SEGMENT_SCORE:
            # The scene matches the anchor again, so the anchor remains valid.
            return RecognitionResult(self._discard_segment(), [])

        post_state = StateLabel(hypothesis.verb, is_after=True)
        verb = infer_verb(segment.pre_state, post_state)
        support = segment.support_by_verb[hypothesis.verb]
        if segment.inherited_state:
            support /= FOLLOW_ON_SUPPORT_FACTOR
        if self._offset - segment.peak_offset < MIN_PLATEAU_SECONDS or support < MIN_CLOSE_SUPPORT:
            if segment.announced_change or not verb or support < MIN_ANNOUNCE_SUPPORT:
                return RecognitionResult([], [])
            change = classifier.select_change(hypothesis, frame_features)
            segment.announced_change = change
            state = _build_watch_state(change, pb.PHASE_TRANSITIONING, segment.start_offset, hypothesis, frame_features)
            return RecognitionResult([state], [])

        self._last_post_state = post_state
        self._last_close_offset = self._offset
        if not verb:
            return self._reset_anchor(frame_features)
        if segment.announced_change and segment.announced_change.verb == verb:
            change = segment.announced_change
        else:
            change = classifier.select_change(hypothesis, frame_features)
        if change == segment.announced_change:
            segment.announced_change = None
        end_state = _build_watch_state(change, pb.PHASE_END, segment.peak_offset, hypothesis, frame_features)
        retractions = self._reset_anchor(frame_features).watch_states
        return RecognitionResult([*retractions, end_state], [(Action.from_change(change), segment.start_offset)])

    def _reset_anchor(self, frame_features: FrameFeatures) -> RecognitionResult:
        """Make the latest frame the anchor, and discard any open segment."""
        self._classifier = ActionClassifier(self._estimator, self._offset, frame_features)
        self._in_view_offset = self._offset
        return RecognitionResult(self._discard_segment(), [])

    def _discard_segment(self) -> list[pb.WatchState]:
        """Drop the open segment, and return the state that retracts its announcement, if it had one."""
        segment = self._segment
        self._segment = None
        if segment is None or segment.announced_change is None:
            return []
        return [pb.WatchState(change=str(segment.announced_change), phase=pb.PHASE_UNKNOWN, cycle=1)]


def _build_watch_state(
    change: Change,
    phase: pb.Phase.ValueType,
    onset_offset: float,
    hypothesis: VerbHypothesis,
    frame_features: FrameFeatures,
) -> pb.WatchState:
    is_done = phase == pb.PHASE_END
    return pb.WatchState(
        change=str(change),
        phase=phase,
        confidence=round(hypothesis.done_probability, 3),
        onset_offset=create_duration(onset_offset),
        cycle=1,
        witnessed=is_done,
        progress=1 if is_done else 0,
        region=create_region(compute_bounding_box(frame_features.grid, hypothesis.patch_changes**2)),
    )
