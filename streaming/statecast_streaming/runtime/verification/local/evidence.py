"""Computes the head's inputs from a window and a change. Serving and training share this code."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.anchor import Anchor
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.frame_features import FrameFeatures, compute_arm_odds
from statecast_streaming.core.states.model_input import build_model_input
from statecast_streaming.core.states.phases import BACKGROUND, END, TRANSITIONING
from statecast_streaming.core.states.query import (
    EmbedText,
    QueryScore,
    WatchQuery,
    compute_query_scores,
    get_query_phrases,
)
from statecast_streaming.core.verification.messages import PhaseProbabilities
from statecast_streaming.runtime.verification.local.action_classes import (
    DEFINITIONS,
    ESTIMATED_CLASSES,
    OPENING_CLASSES,
    UNFINISHED_TEMPLATE_INDICES,
    ActionClass,
    classify_action,
)
from statecast_streaming.runtime.verification.local.windows import Window

NOUN_TEMPLATE = "a photo of a {noun}."
MIN_PROBABILITY = 0.01
# A high power concentrates the weight on the few patches that changed most.
NOVELTY_EXPONENT = 4
# The estimator is shown the first frame and then the last, each for long enough to take it as still.
FIRST_FRAME_COUNT = 2
LAST_FRAME_COUNT = 4
FRAME_INTERVAL_SECONDS = 0.5


class TemplateScores(NamedTuple):
    """Log-probabilities of groups of the video model's templates."""

    action: float
    action_over_opposite: float
    unfinished: float
    opening_action: float
    """`action` for opening and closing, whose templates are the most specific, and otherwise 0."""
    opening_action_over_opposite: float


class AxisScores(NamedTuple):
    """What the estimator and the image encoder see of a verb that has a state axis. All are 0 for any other verb.

    The estimator's scores are logits. "Reversed" is the inverse change, from the last frame to the first.
    """

    has_axis: float = 0
    end: float = 0
    transitioning: float = 0
    background: float = 0
    inverse_end: float = 0
    reversed_end: float = 0
    reversed_transitioning: float = 0
    patch_direction_gain: float = 0
    frame_direction_gain: float = 0
    state_gain: float = 0
    state_sum: float = 0


class NounScores(NamedTuple):
    """Each noun's similarity to what changed, in standard deviations of other nouns' similarities."""

    noun: float
    location: float
    """The destination or the source, or 0 if there is neither."""
    opened_noun: float
    """`noun` for opening and closing, whose objects are large enough to be named reliably, and otherwise 0."""
    opened_noun_margin: float
    """`opened_noun` minus the highest score of any noun. It is far below 0 if another object clearly changed."""
    is_opening: float


class StateScores(NamedTuple):
    """What a single frame shows of a verb that has a state axis. The first three are the estimator's logits."""

    end: float
    inverse_end: float
    background: float
    frame_direction: float
    state: float


class EvidenceExtractor:
    """Scores windows against changes that have one part. `noun_vectors` spares the text model for those nouns."""

    def __init__(
        self, estimator: StateEstimator, embed_text: EmbedText, noun_vectors: Mapping[str, Float32Array]
    ) -> None:
        self._estimator = estimator
        self._embed_text = embed_text
        self._noun_vectors = noun_vectors

    def prepare_changes(self, changes: Sequence[Change]) -> None:
        """Embed every phrase that these changes need, in one call, so that later calls find them cached."""
        if phrases := [phrase for change in changes for phrase in self._list_required_phrases(change)]:
            self._embed_text(phrases)

    def embed_noun(self, noun: str) -> Float32Array:
        """Return the text embedding of a noun."""
        if noun in self._noun_vectors:
            return self._noun_vectors[noun]
        return np.asarray(self._embed_text([NOUN_TEMPLATE.format(noun=noun)])[0])

    def compute_axis_scores(
        self, window: Window, change: Change, watch_probabilities: PhaseProbabilities | None = None
    ) -> AxisScores:
        """Compare the window's first and last frames. A watch's own `watch_probabilities` are averaged in."""
        if not has_state_axis(change):
            return AxisScores()
        first = window.first_features
        last = window.last_features
        inverse = _get_inverse(change)
        logits = compute_logits(self.estimate_phases(change, first, last))
        if watch_probabilities:
            logits = (logits + compute_logits(np.array(watch_probabilities))) / 2
        reversed_logits = compute_logits(self.estimate_phases(inverse, last, first))
        query = self._build_query(change)
        first_scores = compute_query_scores(first, query)
        last_scores = compute_query_scores(last, query)
        weights = (_compute_novelty_weights(first, last) + _compute_novelty_weights(last, first)) / 2
        patch_gains = weights @ (last_scores.patches - first_scores.patches)
        return AxisScores(
            has_axis=1,
            end=logits[END],
            transitioning=logits[TRANSITIONING],
            background=logits[BACKGROUND],
            inverse_end=compute_logits(self.estimate_phases(inverse, first, last))[END],
            reversed_end=reversed_logits[END],
            reversed_transitioning=reversed_logits[TRANSITIONING],
            patch_direction_gain=patch_gains[QueryScore.DIRECTION],
            frame_direction_gain=(last_scores.frame - first_scores.frame)[QueryScore.DIRECTION],
            state_gain=patch_gains[QueryScore.AXIS_STATE],
            state_sum=(weights @ (last_scores.patches + first_scores.patches))[QueryScore.AXIS_STATE],
        )

    def compute_state_scores(self, frame_features: FrameFeatures, change: Change) -> StateScores:
        """Score one frame for a change that `has_state_axis`."""
        logits = compute_logits(self.estimate_phases(change, frame_features, frame_features))
        inverse_logits = compute_logits(self.estimate_phases(_get_inverse(change), frame_features, frame_features))
        scores = compute_query_scores(frame_features, self._build_query(change))
        weights = np.exp(scores.patches[:, QueryScore.RELEVANCE] + scores.patches[:, QueryScore.AXIS_LOCATION] / 2)
        return StateScores(
            end=logits[END],
            inverse_end=inverse_logits[END],
            background=logits[BACKGROUND],
            frame_direction=scores.frame[QueryScore.DIRECTION],
            state=float(np.average(scores.patches[:, QueryScore.AXIS_STATE], weights=weights)),
        )

    def estimate_phases(
        self, change: Change, first: FrameFeatures, last: FrameFeatures, query: WatchQuery | None = None
    ) -> Float32Array:
        """Return the estimator's phase probabilities for `last`, with `first` as the anchor.

        `query` defaults to that of the change's words.
        """
        query = query or self._build_query(change)
        anchor = Anchor.from_frame_features(first, query)
        context = self._estimator.create_context(change)
        model_inputs = [build_model_input(first, query, anchor)] * FIRST_FRAME_COUNT
        model_inputs += [build_model_input(last, query, anchor)] * LAST_FRAME_COUNT
        for index, model_input in enumerate(model_inputs):
            (prediction,) = self._estimator.predict_states(index * FRAME_INTERVAL_SECONDS, [model_input], [context])
        return prediction.phase_probabilities

    def _list_required_phrases(self, change: Change) -> list[str]:
        """Return the phrases that judging `change` embeds. The estimator alone needs neither nouns nor the inverse."""
        if classify_action(change) in ESTIMATED_CLASSES:
            return self._list_query_phrases(change)
        nouns = [noun for noun in get_nouns(change) if noun and noun not in self._noun_vectors]
        phrases = [NOUN_TEMPLATE.format(noun=noun) for noun in nouns]
        if has_state_axis(change):
            phrases += self._list_query_phrases(change) + self._list_query_phrases(_get_inverse(change))
        return phrases

    def _list_query_phrases(self, change: Change) -> list[str]:
        return [] if change in self._estimator.vocabulary else get_query_phrases(change.build_descriptions())

    def _build_query(self, change: Change) -> WatchQuery:
        if change in self._estimator.vocabulary:
            return self._estimator.vocabulary[change]
        return WatchQuery.from_descriptions(change, change.build_descriptions(), self._embed_text)


def has_state_axis(change: Change) -> bool:
    """Return whether `change` is an opening, closing, folding or unfolding, which the estimator was trained on."""
    return bool(change.entry.axis) and classify_action(change) != ActionClass.OTHER


def get_nouns(change: Change) -> tuple[str, str]:
    """Return the object, and its destination or else its source, without the preposition. Either may be empty."""
    phrase = change.destination or change.source
    return change.noun, phrase.partition(" ")[2].removeprefix("of ")


def compute_template_scores(window: Window, action_class: ActionClass) -> TemplateScores:
    """Score the window with the video model's own classifier."""
    logits = window.video_features.template_logits

    def sum_templates(indices: Sequence[int]) -> float:
        return float(np.logaddexp.reduce(logits[list(indices)]) - np.logaddexp.reduce(logits)) if indices else 0

    definition = DEFINITIONS[action_class]
    action = sum_templates(definition.template_indices)
    contrast = 0.0
    if definition.opposite is not None:
        contrast = action - sum_templates(DEFINITIONS[definition.opposite].template_indices)
    opening_scores = (action, contrast) if action_class in OPENING_CLASSES else (0, 0)
    return TemplateScores(action, contrast, sum_templates(UNFINISHED_TEMPLATE_INDICES), *opening_scores)


def compute_clip_vector(window: Window) -> Float32Array:
    """Return the clip's embedding, followed by the difference between its last two pairs of frames."""
    features = window.video_features
    return np.concatenate([features.embedding, features.tubelet_embeddings[-1] - features.tubelet_embeddings[-2]])


def compute_object_vector(window: Window) -> Float32Array:
    """Return what changed and its surroundings, in the text encoder's space."""
    first = window.first_features
    last = window.last_features
    vanished = _compute_novelty_weights(first, last) @ first.patch_embeddings
    appeared = _compute_novelty_weights(last, first) @ last.patch_embeddings
    return np.asarray(vanished + appeared + (first.embedding + last.embedding) / 2)


def compute_logits(probabilities: Array) -> Array:
    """Return the log-odds of each probability, limited to those of `MIN_PROBABILITY` and its complement."""
    clipped = np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


def _get_inverse(change: Change) -> Change:
    return change.get_inverse() or change


def _compute_novelty_weights(features: FrameFeatures, reference: FrameFeatures) -> Float32Array:
    """Return a weight for each patch, high where it is no arm and resembles no patch of `reference`. They sum to 1."""
    distances = 1 - (features.patch_descriptors @ reference.patch_descriptors.T).max(-1)
    weights = distances.clip(1e-3) ** NOVELTY_EXPONENT / (1 + compute_arm_odds(features.arm_scores))
    return np.asarray(weights / weights.sum())
