"""Scores how likely each verb of the vocabulary is to have been done since an anchor frame, with no watch set.

A score is the product of two signals: the estimator's probability that the change is done, and a persistent change in
the verb's direction in patches that show no arm. Either signal alone responds to an arm that only moves.
"""

from collections import defaultdict, deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_streaming.core.language import Change, get_verb_entry
from statecast_streaming.core.states.anchor import Anchor
from statecast_streaming.core.states.estimator import StateEstimator, StatePrediction
from statecast_streaming.core.states.frame_features import FrameFeatures, compute_arm_odds
from statecast_streaming.core.states.model_input import (
    PATCH_SCORE_CHANNELS,
    PATCH_SCORE_DELTA_CHANNELS,
    PatchChannel,
    StateModelInput,
    build_model_input,
)
from statecast_streaming.core.states.phases import END, INITIAL, TRANSITIONING
from statecast_streaming.core.states.query import QueryScore, WatchQuery

# Each signal is its minimum over a window of recent frames.
PATCH_CHANGE_WINDOW_SECONDS = 1.1
PROBABILITY_WINDOW_SECONDS = 0.3
MAX_WINDOW_FRAME_COUNT = 64
OBJECT_PATCH_COUNT = 8
# A verb with no state probe weights every changed patch by this, so it needs a higher probability from the estimator.
DEFAULT_STATE_GAIN = 0.5
MAX_STATE_GAIN = 4
HAND_SCORE_WEIGHT = 10
NOUN_LOGIT_SCALE = 60
ACTIVITY_HALF_LIFE_SECONDS = 4
ACTIVITY_UPDATE_INTERVAL_SECONDS = 1


class _FrameSignals(NamedTuple):
    offset: float
    patch_changes: Array
    done_probability: float


class VerbHypothesis:
    """The hypothesis that one verb has been done since the anchor, to any of its objects."""

    def __init__(
        self, verb: str, query: WatchQuery, estimator: StateEstimator, anchor_features: FrameFeatures, offset: float
    ) -> None:
        self.verb = verb
        self.query = query
        self.context = estimator.create_context()
        self.anchor = Anchor.from_frame_features(anchor_features, query, is_known_initial=True)
        self.start_offset = offset
        """The last media time, in seconds, at which the object appeared to be in its initial state."""
        self.done_probability = 0.0
        self.score = 0.0
        self.patch_changes: Float32Array = np.zeros_like(anchor_features.arm_scores)
        """How much each patch has changed throughout the last `PATCH_CHANGE_WINDOW_SECONDS`."""
        self._window = deque([_FrameSignals(offset, self.patch_changes, 0.0)], maxlen=MAX_WINDOW_FRAME_COUNT)

    def update_score(
        self, offset: float, model_input: StateModelInput, prediction: StatePrediction, median_patch_distance: float
    ) -> None:
        """Add the frame at `offset` seconds to the window, and recompute the public attributes."""
        probabilities = prediction.phase_probabilities
        done_probability = float(probabilities[END] + probabilities[TRANSITIONING] / 3)
        self._window.append(_FrameSignals(offset, self._compute_patch_changes(model_input), done_probability))
        while len(self._window) > 2 and offset - self._window[0].offset > PATCH_CHANGE_WINDOW_SECONDS:
            self._window.popleft()

        self.patch_changes = np.stack([signals.patch_changes for signals in self._window]).min(axis=0)
        self.done_probability = min(
            signals.done_probability
            for signals in self._window
            if offset - signals.offset <= PROBABILITY_WINDOW_SECONDS
        )
        magnitude = max(0, float(np.sort(self.patch_changes)[-OBJECT_PATCH_COUNT:].mean()))
        # The more the whole frame differs from the anchor, the less a local change signifies.
        self.score = self.done_probability * magnitude**0.75 * max(0, 1 - median_patch_distance)
        if probabilities[INITIAL] > 0.5:
            self.start_offset = offset

    def _compute_patch_changes(self, model_input: StateModelInput) -> Array:
        """Return each patch's change in the verb's direction, discounted where the frame or the anchor shows an arm."""
        patches = model_input.patches
        scores = patches[:, PATCH_SCORE_CHANNELS]
        score_deltas = patches[:, PATCH_SCORE_DELTA_CHANNELS]
        max_scores = np.maximum(scores, scores - score_deltas)
        arm_scores = max_scores[:, QueryScore.ARM] + HAND_SCORE_WEIGHT * max_scores[:, QueryScore.HAND] + 1
        visibility = patches[:, PatchChannel.OVERLAPS_ANCHOR] / (1 + compute_arm_odds(arm_scores))
        state_deltas = score_deltas[:, QueryScore.AXIS_STATE]
        state_gain = state_deltas.clip(0, MAX_STATE_GAIN) if self.query.axis else DEFAULT_STATE_GAIN
        return np.asarray(patches[:, PatchChannel.ALIGNED_DISTANCE] * visibility * state_gain)


class ActionClassifier:
    """Maintains hypotheses against one anchor. The estimator's vocabulary must not be empty.

    A verb with a state probe and an inverse always has a hypothesis. Any other verb has one while its object, or that
    of its inverse, has the most recent activity.
    """

    def __init__(self, estimator: StateEstimator, offset: float, anchor_features: FrameFeatures) -> None:
        self.anchor_features = anchor_features
        self.anchor_offset = offset
        self.hypotheses: dict[str, VerbHypothesis] = {}
        self.median_patch_distance = 0.0
        """The latest frame's median `PatchChannel.ALIGNED_DISTANCE`, from 0 to about 1."""
        vocabulary = estimator.vocabulary
        self._estimator = estimator
        self._changes = list(vocabulary)
        self._noun_vectors = np.stack([query.text_vectors[:, QueryScore.NOUN] for query in vocabulary.values()], axis=1)
        self._verb_queries = _build_verb_queries(estimator)
        self._permanent_verbs = [
            verb for verb, query in self._verb_queries.items() if query.axis and query.is_reversible
        ]
        self._object_activity = np.zeros(len(self._changes))
        self._activity_offset = offset
        self._set_hypotheses(self._permanent_verbs or [self._changes[0].verb], offset)

    def update_hypotheses(self, offset: float, frame_features: FrameFeatures, retained_verb: str) -> None:
        """Score every hypothesis on one frame. `retained_verb`, which may be empty, keeps its hypothesis."""
        hypotheses = list(self.hypotheses.values())
        model_inputs = [
            build_model_input(frame_features, hypothesis.query, hypothesis.anchor) for hypothesis in hypotheses
        ]
        contexts = [hypothesis.context for hypothesis in hypotheses]
        predictions = self._estimator.predict_states(offset, model_inputs, contexts)
        patch_distances = model_inputs[0].patches[:, PatchChannel.ALIGNED_DISTANCE]
        self.median_patch_distance = float(np.median(patch_distances))
        for hypothesis, model_input, prediction in zip(hypotheses, model_inputs, predictions, strict=True):
            hypothesis.update_score(offset, model_input, prediction, self.median_patch_distance)

        if offset - self._activity_offset >= ACTIVITY_UPDATE_INTERVAL_SECONDS:
            self._update_activity(offset, frame_features, patch_distances)
            verb = self._changes[self._object_activity.argmax()].verb
            self._set_hypotheses([*self._permanent_verbs, retained_verb, verb, get_verb_entry(verb).inverse], offset)

    def select_change(self, hypothesis: VerbHypothesis, frame_features: FrameFeatures) -> Change:
        """Return the change of the hypothesis's verb whose object best matches the changed patches, then and now."""
        patch_weights = hypothesis.patch_changes**2
        current_votes = self._compute_noun_votes(frame_features, patch_weights)
        anchor_votes = self._compute_noun_votes(self.anchor_features, patch_weights)
        has_verb = [change.verb == hypothesis.verb for change in self._changes]
        return self._changes[np.where(has_verb, current_votes + anchor_votes, -1).argmax()]

    def _update_activity(self, offset: float, frame_features: FrameFeatures, patch_distances: Float32Array) -> None:
        patch_weights = patch_distances**2 / (1 + compute_arm_odds(frame_features.arm_scores))
        self._object_activity *= 0.5 ** ((offset - self._activity_offset) / ACTIVITY_HALF_LIFE_SECONDS)
        self._object_activity += self._compute_noun_votes(frame_features, patch_weights)
        self._activity_offset = offset

    def _set_hypotheses(self, verbs: list[str], offset: float) -> None:
        """Keep or create a hypothesis for each of `verbs` that is in the vocabulary, and drop the rest."""
        self.hypotheses = {
            verb: self.hypotheses.get(verb)
            or VerbHypothesis(verb, self._verb_queries[verb], self._estimator, self.anchor_features, offset)
            for verb in dict.fromkeys(verbs)
            if verb in self._verb_queries
        }

    def _compute_noun_votes(self, frame_features: FrameFeatures, patch_weights: Float32Array) -> Float32Array:
        """Return, for each change of the vocabulary, the weighted sum of the patches' probabilities of its object."""
        odds = np.exp(NOUN_LOGIT_SCALE * (frame_features.patch_embeddings @ self._noun_vectors))
        return np.asarray(patch_weights @ (odds / (1 + odds.sum(1, keepdims=True))))


def _build_verb_queries(estimator: StateEstimator) -> dict[str, WatchQuery]:
    """Return a query for each verb of the vocabulary, with text vectors averaged over its objects."""
    queries_by_verb = defaultdict(list)
    for change, query in estimator.vocabulary.items():
        queries_by_verb[change.verb].append(query)
    verb_queries = {}
    for verb, queries in queries_by_verb.items():
        mean_vectors = l2_normalize(np.mean([query.text_vectors.T for query in queries], axis=0))
        verb_queries[verb] = replace(queries[0], text_vectors=mean_vectors.T)
    return verb_queries
