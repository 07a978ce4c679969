"""Decides one question about one window, from the head and the estimator."""

import numpy as np

from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phase_tracker import PHASE_THRESHOLDS
from statecast_streaming.core.states.phases import BACKGROUND, END
from statecast_streaming.core.verification.messages import PhaseProbabilities, Question, Verdict
from statecast_streaming.runtime.verification.local.action_classes import (
    ESTIMATED_CLASSES,
    classify_action,
    select_judged_part,
)
from statecast_streaming.runtime.verification.local.evidence import (
    EvidenceExtractor,
    compute_clip_vector,
    compute_logits,
    compute_object_vector,
    compute_template_scores,
    get_nouns,
    has_state_axis,
)
from statecast_streaming.runtime.verification.local.head import (
    ActionEvidence,
    FactorLogits,
    VerifierHead,
    compute_sigmoid,
)
from statecast_streaming.runtime.verification.local.windows import Window

# A still frame does not show the head whether something was put, poured or wiped. This is no END, and no certainty.
UNDECIDED_PROBABILITIES = (0, 0.55, 0, 0.45)
# After INITIAL the next window starts later, and loses a slow action's beginning, so TRANSITIONING is favoured.
TRANSITIONING_LOGIT_OFFSET = 1.5
# For a taught watch, the head's log-odds count this much beside the estimator's, within these limits.
TAUGHT_VIDEO_WEIGHT = 0.5
TAUGHT_VIDEO_LOGIT_RANGE = (-2, 4)


class VerdictModel:
    """Thread-safe. With `trusts_watches`, every watch is treated as taught, because its state model is the user's."""

    def __init__(self, head: VerifierHead, extractor: EvidenceExtractor, *, trusts_watches: bool = False) -> None:
        self.head = head
        self._extractor = extractor
        self._trusts_watches = trusts_watches

    def judge_question(self, window: Window, question: Question) -> Verdict:
        """Return the verdict on the next part of the question's instruction."""
        parts = question.change.parts
        index = select_judged_part(parts, question.part_index)
        change = parts[index]
        watch_probabilities = question.estimator_probabilities if index == question.part_index else None
        if classify_action(change) in ESTIMATED_CLASSES:
            estimate = watch_probabilities or self._estimate_phases(window, change)
            end_logit = compute_estimator_logit(estimate)
            # The estimator misses nearly every change that it was not trained on, so its silence is no evidence.
            is_undecided = end_logit <= 0 and not watch_probabilities and not has_state_axis(change)
            probabilities = UNDECIDED_PROBABILITIES if is_undecided else replace_end(estimate, end_logit)
            return Verdict(probabilities, index + 1, is_independent=False)
        is_customized = question.is_taught or question.descriptions is not None or self._trusts_watches
        if is_customized and watch_probabilities:
            return self._judge_taught(window, change, watch_probabilities)._replace(part_count=index + 1)
        if window.is_still:
            return Verdict(self._judge_state(window, change), index + 1)
        return Verdict(self._judge_action(window, change, watch_probabilities), index + 1)

    def _judge_action(
        self, window: Window, change: Change, watch_probabilities: PhaseProbabilities | None
    ) -> PhaseProbabilities:
        factors = self.predict_factors(window, change, watch_probabilities)
        is_present = compute_sigmoid(factors.has_objects).item()
        has_begun = compute_sigmoid(factors.matches + TRANSITIONING_LOGIT_OFFSET).item()
        unfinished_probabilities = (1 - is_present, is_present * (1 - has_begun), is_present * has_begun, 0)
        return replace_end(unfinished_probabilities, self.head.predict_done_logits(factors).item())

    def _judge_state(self, window: Window, change: Change) -> PhaseProbabilities:
        if not has_state_axis(change):
            return UNDECIDED_PROBABILITIES
        scores = self._extractor.compute_state_scores(window.last_features, change)
        is_absent = compute_sigmoid(scores.background).item()
        end_logit = self.head.predict_state_logits(np.array([scores])).item()
        return replace_end((is_absent, 1 - is_absent, 0, 0), end_logit)

    def _judge_taught(self, window: Window, change: Change, watch_probabilities: PhaseProbabilities) -> Verdict:
        """Demonstrations find small changes that the video model misses, so it vetoes only a verb with an axis."""
        end_logit = compute_estimator_logit(watch_probabilities)
        if window.is_still:
            return Verdict(replace_end(watch_probabilities, end_logit), 1, is_independent=False)
        factors = self.predict_factors(window, change, watch_probabilities)
        video_logit = float(np.clip(self.head.predict_done_logits(factors).item(), *TAUGHT_VIDEO_LOGIT_RANGE))
        if video_logit > 0 or has_state_axis(change):
            end_logit += TAUGHT_VIDEO_WEIGHT * video_logit
        return Verdict(replace_end(watch_probabilities, end_logit), 1, is_independent=video_logit > 0)

    def _estimate_phases(self, window: Window, change: Change) -> PhaseProbabilities:
        return tuple(self._extractor.estimate_phases(change, window.first_features, window.last_features).tolist())

    def predict_factors(
        self, window: Window, change: Change, watch_probabilities: PhaseProbabilities | None
    ) -> FactorLogits:
        """Return the head's log-odds of each condition, for a window that is not still and a change with one part."""
        action_class = classify_action(change)
        scores = compute_template_scores(window, action_class)
        axis_scores = self._extractor.compute_axis_scores(window, change, watch_probabilities)
        noun_vectors = [self._extractor.embed_noun(noun) if noun else None for noun in get_nouns(change)]
        noun_scores = self.head.score_nouns(compute_object_vector(window), noun_vectors, action_class)
        inputs = (action_class, (*scores, *axis_scores), compute_clip_vector(window), noun_scores)
        return self.head.predict_factors(ActionEvidence(*(np.array([value]) for value in inputs)))


def compute_estimator_logit(probabilities: PhaseProbabilities) -> float:
    """Return log-odds that are positive where the estimator alone would enter END."""
    end_logit, threshold_logit = compute_logits(np.array([probabilities[END], PHASE_THRESHOLDS[END].min_probability]))
    return float(end_logit - threshold_logit)


def replace_end(probabilities: PhaseProbabilities, end_logit: float) -> PhaseProbabilities:
    """Return END at these log-odds, with the rest divided among the other phases in their given proportions."""
    end_probability = compute_sigmoid(end_logit).item()
    weights = np.array(probabilities[BACKGROUND:END]) + 1e-6
    return (*(weights / weights.sum() * (1 - end_probability)).tolist(), end_probability)
