"""Tracks one action of a watch against an anchor frame of the same scene."""

from collections import deque

from statecast_proto.durations import create_duration, create_timestamp, seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.anchor import Anchor
from statecast_streaming.core.states.continuity import MAX_UNSEEN_SECONDS, compute_scene_similarity
from statecast_streaming.core.states.estimator import StateEstimator, StatePrediction
from statecast_streaming.core.states.frames import EvidenceFrame, Frame
from statecast_streaming.core.states.geometry import compute_bounding_box, create_region
from statecast_streaming.core.states.model_input import StateModelInput, build_model_input
from statecast_streaming.core.states.phase_tracker import PhaseTracker
from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING
from statecast_streaming.core.states.query import WatchQuery

# A stale anchor is replaced once INITIAL has held this probability for this long.
MIN_REANCHOR_PROBABILITY = 0.8
MIN_REANCHOR_SECONDS = 1.0
# Lighting and clutter drift, so an older anchor counts as stale.
MAX_ANCHOR_AGE_SECONDS = 60
MAX_EARLIER_ANCHOR_COUNT = 4
# For these objects a change of lighting is the change that is watched.
LIGHT_SOURCE_NOUNS = frozenset({"light", "lights", "lamp", "lamps", "curtain", "curtains", "blind", "blinds"})


class ActionTracker:
    """For each frame, call `prepare_input` and then, unless `is_out_of_view`, `apply_prediction`."""

    def __init__(
        self, change: Change, query: WatchQuery, estimator: StateEstimator, cycle: int, *, uses_verifier: bool = False
    ) -> None:
        self.change = change
        self.phase_tracker = PhaseTracker(cycle, uses_verifier=uses_verifier)
        self.context = estimator.create_context(change)
        """The estimator's context. It is replaced with each anchor, and after each discontinuity."""
        self.observation = pb.WatchObservation()
        self.sighting: pb.Sighting | None = None
        self.is_out_of_view = False
        """The camera has just turned away from the anchor's scene, so the latest frame is no evidence."""
        self.break_offset: float | None = None
        """The offset of the first frame after the latest discontinuity, or of the latest scene that it entered."""
        self.is_light_source = change.noun.rpartition(" ")[2] in LIGHT_SOURCE_NOUNS
        self._query = query
        self._estimator = estimator
        self._anchor: Anchor | None = None
        self._earlier_anchors: deque[Anchor] = deque(maxlen=MAX_EARLIER_ANCHOR_COUNT)
        self._anchor_offset = 0.0
        self._anchor_valid_offset = 0.0
        self._scene_seen_offset = 0.0
        self._object_seen_offset = 0.0
        self._has_left_scene = False

    @property
    def is_pending(self) -> bool:
        """Whether the action is in progress, or the latest frame suggested that it is in progress or done."""
        phase = self.phase_tracker.phase
        return phase != END and (phase == TRANSITIONING or self.phase_tracker.candidate_phase in (TRANSITIONING, END))

    def clamp_offsets(self, max_offset: float) -> None:
        """Move the onset and the sighting back to `max_offset` seconds, if they lie after it."""
        self.phase_tracker.onset_offset = min(self.phase_tracker.onset_offset, max_offset)
        if self.sighting and seconds_of(self.sighting.offset) > max_offset:
            self.sighting.offset.CopyFrom(create_duration(max_offset))

    def prepare_input(self, evidence_frame: EvidenceFrame) -> StateModelInput:
        """Update the anchor for any discontinuity, new scene or change of lighting, and return the model input."""
        frame = evidence_frame.frame
        self.is_out_of_view = False
        if self._anchor is None:
            anchor = self._create_anchor(frame, is_known_initial=False)
            return build_model_input(frame.frame_features, self._query, anchor)
        if evidence_frame.before_lighting_change and not self.is_light_source:
            self._anchor = self._anchor.compensate_lighting(
                evidence_frame.before_lighting_change, frame.frame_features, self._query
            )
        if evidence_frame.discontinuity:
            self._break_continuity(frame.offset)
        if evidence_frame.discontinuity == pb.DISCONTINUITY_SCENE_CUT:
            self._has_left_scene = True

        model_input = build_model_input(frame.frame_features, self._query, self._anchor)
        thresholds = self._estimator.scene_thresholds
        min_similarity = thresholds.same_view if self._has_left_scene else thresholds.overlap
        if model_input.anchor_similarity >= min_similarity:
            self._has_left_scene = False
            self._scene_seen_offset = frame.offset
            return model_input
        if frame.offset - self._scene_seen_offset > MAX_UNSEEN_SECONDS:
            self._has_left_scene = True
        # END holds in any scene, until the initial state is seen.
        if self.phase_tracker.phase == END:
            return model_input
        if not self._has_left_scene:
            self.phase_tracker.reset_debounce()
            self.is_out_of_view = True
            return model_input
        anchor = self._enter_scene(frame, self._anchor)
        return build_model_input(frame.frame_features, self._query, anchor)

    def apply_prediction(self, frame: Frame, prediction: StatePrediction) -> None:
        """Update the phase, the observation, the anchor and the sighting."""
        phase_tracker = self.phase_tracker
        probabilities = prediction.phase_probabilities.tolist()
        if phase_tracker.has_seen_unfinished and frame.offset - self._object_seen_offset > MAX_UNSEEN_SECONDS:
            phase_tracker.break_continuity()
        previous_cycle = phase_tracker.cycle
        phase_tracker.update_phase(frame.offset, probabilities)
        if phase_tracker.candidate_phase != BACKGROUND:
            self._object_seen_offset = frame.offset
        self.observation = self._build_observation(frame, prediction)

        is_anchor_old = frame.offset - self._anchor_offset > MAX_ANCHOR_AGE_SECONDS
        is_anchor_stale = prediction.stale_anchor_probability > 0.5 or is_anchor_old
        is_clearly_initial = phase_tracker.phase == INITIAL and probabilities[INITIAL] > MIN_REANCHOR_PROBABILITY
        if not (is_anchor_stale and is_clearly_initial):
            self._anchor_valid_offset = frame.offset
        if phase_tracker.cycle != previous_cycle or frame.offset - self._anchor_valid_offset > MIN_REANCHOR_SECONDS:
            self._create_anchor(frame, is_known_initial=True)

        if phase_tracker.candidate_phase == phase_tracker.phase and self._scene_seen_offset == frame.offset:
            self.set_sighting(frame.offset, frame.capture_ns, probabilities[phase_tracker.phase])

    def set_sighting(self, offset: float, capture_ns: int | None, confidence: float) -> None:
        """Record that the frame at `offset` seconds supports the current phase."""
        self.sighting = pb.Sighting(
            offset=create_duration(offset),
            capture_time=None if capture_ns is None else create_timestamp(capture_ns),
            confidence=round(confidence, 3),
        )

    def _break_continuity(self, offset: float) -> None:
        self.break_offset = offset
        self.phase_tracker.break_continuity()
        self.context = self._estimator.create_context(self.change)
        self._anchor_valid_offset = offset

    def _enter_scene(self, frame: Frame, current_anchor: Anchor) -> Anchor:
        """Set the new scene's anchor. A revisited scene gets its earlier one, which shows what changed meanwhile."""
        self._break_continuity(frame.offset)
        self.phase_tracker.reset_phase()
        self.sighting = None
        min_similarity = self._estimator.scene_thresholds.same_view
        patch_descriptors = frame.frame_features.patch_descriptors
        matching_anchors = [
            anchor
            for anchor in self._earlier_anchors
            if compute_scene_similarity(patch_descriptors, anchor.patch_descriptors) >= min_similarity
        ]
        self._earlier_anchors.append(current_anchor)
        if not matching_anchors:
            return self._create_anchor(frame, is_known_initial=False)
        self._set_anchor(matching_anchors[-1], frame.offset)
        return matching_anchors[-1]

    def _create_anchor(self, frame: Frame, *, is_known_initial: bool) -> Anchor:
        """Make `frame` the anchor, and return it."""
        anchor = Anchor.from_frame_features(frame.frame_features, self._query, is_known_initial=is_known_initial)
        self._set_anchor(anchor, frame.offset)
        return anchor

    def _set_anchor(self, anchor: Anchor, offset: float) -> None:
        self._anchor = anchor
        self._anchor_offset = offset
        self._anchor_valid_offset = offset
        self._scene_seen_offset = offset
        self._has_left_scene = False
        self.context = self._estimator.create_context(self.change)

    def _build_observation(self, frame: Frame, prediction: StatePrediction) -> pb.WatchObservation:
        probabilities = prediction.phase_probabilities.tolist()
        background, initial, transitioning, end = (round(probability, 4) for probability in probabilities)
        box = self._query.region or compute_bounding_box(frame.frame_features.grid, prediction.attention)
        return pb.WatchObservation(
            background=background,
            initial=initial,
            transitioning=transitioning,
            end=end,
            progress=round(prediction.progress, 3),
            region=create_region(box) if background < 0.5 else None,
        )
