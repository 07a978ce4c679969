"""The local verifier after whole demonstrations of one change, under one camera."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Float32Array, l2_normalize
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.continuity import compute_scene_similarity
from statecast_streaming.core.states.phases import END
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.messages import PhaseProbabilities, Question, Verdict
from statecast_streaming.runtime.verification.keyframes import select_keyframes
from statecast_streaming.runtime.verification.local.action_classes import ActionClass, classify_action
from statecast_streaming.runtime.verification.local.evidence import (
    EvidenceExtractor,
    compute_clip_vector,
    compute_logits,
)
from statecast_streaming.runtime.verification.local.head import EMBEDDING_WIDTH
from statecast_streaming.runtime.verification.local.verdicts import VerdictModel, compute_estimator_logit, replace_end
from statecast_streaming.runtime.verification.local.windows import Window, WindowEncoders
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_streaming.settings import LOCAL_VERIFIER


class TaughtScores(NamedTuple):
    """The evidence that a window shows the demonstrated change to its end."""

    head_logit: float
    """The head's log-odds that the named action is done or, for a verb that it does not know, that any is finished."""
    estimator_logit: float
    """The taught estimator's log-odds of END."""
    completeness: float
    """The clip's cosine to whole demonstrations, minus that to their first halves."""
    scene_similarity: float
    """Between the first frames. It raises the estimator's score whether or not the change is done."""
    bias: float = 1


# Logistic regressions on about 90 episodes of ten labs. Each bias lets about 5% of the stopped and wrong
# attempts pass that have the demonstration's view.
KNOWN_VERB_WEIGHTS = TaughtScores(0.65, estimator_logit=0.33, completeness=5.1, scene_similarity=-2.3, bias=0.8)
UNKNOWN_VERB_WEIGHTS = TaughtScores(0.15, estimator_logit=0.32, completeness=5.8, scene_similarity=0, bias=-1.2)


class TaughtVerifier:
    """A `Verifier` that takes every question to be about `spec`. It shares the networks of a `LocalVerifier`.

    Each of `demonstrations` is the frames of a successful attempt.
    """

    name = LOCAL_VERIFIER
    accepts_any_text = True
    worker_count = 1

    def __init__(
        self,
        encoders: WindowEncoders,
        extractor: EvidenceExtractor,
        model: VerdictModel,
        spec: WatchSpec,
        demonstrations: Sequence[Sequence[BufferedFrame]],
    ) -> None:
        self._encoders = encoders
        self._extractor = extractor
        self._model = model
        self._spec = spec
        self._initial_descriptors = []
        directions = []
        for frames in demonstrations:
            whole = self._create_window(frames)
            first_half = self._create_window(_select_first_half(frames))
            directions.append(self._embed_clip(whole) - self._embed_clip(first_half))
            self._initial_descriptors.append(whole.first_features.patch_descriptors)
        self._completion_direction = np.mean(directions, axis=0)

    def prepare_changes(self, changes: Sequence[Change]) -> None:
        """Do nothing: `spec` is already embedded."""

    def verify(self, frames: Sequence[BufferedFrame], questions: Sequence[Question]) -> list[Verdict]:
        """Return the same verdict for each question, about all of its parts."""
        window = self._create_window(frames)
        probabilities = self._judge_window(window)
        return [Verdict(probabilities, len(question.change.parts), not window.is_still) for question in questions]

    def close(self) -> None:
        """Do nothing: the `LocalVerifier` owns the networks."""

    def _judge_window(self, window: Window) -> PhaseProbabilities:
        change = self._spec.change.parts[-1]
        first = window.first_features
        estimate = self._extractor.estimate_phases(change, first, window.last_features, self._spec.query)
        probabilities = tuple(estimate.tolist())
        if window.is_still:
            return replace_end(probabilities, compute_estimator_logit(probabilities))
        factors = self._model.predict_factors(window, change, None)
        is_verb_known = classify_action(change) != ActionClass.OTHER
        head_logits = self._model.head.predict_done_logits(factors) if is_verb_known else factors.is_finished
        scores = TaughtScores(
            head_logit=head_logits.item(),
            estimator_logit=compute_logits(estimate)[END],
            completeness=float(self._embed_clip(window) @ self._completion_direction),
            scene_similarity=max(
                compute_scene_similarity(first.patch_descriptors, descriptors)
                for descriptors in self._initial_descriptors
            ),
        )
        weights = KNOWN_VERB_WEIGHTS if is_verb_known else UNKNOWN_VERB_WEIGHTS
        return replace_end(probabilities, float(np.dot(weights, scores)))

    def _create_window(self, frames: Sequence[BufferedFrame]) -> Window:
        return Window(self._encoders, frames, self._spec.query.region)

    def _embed_clip(self, window: Window) -> Float32Array:
        clip_vector = self._model.head.standardize_values("clip", compute_clip_vector(window))
        return l2_normalize(clip_vector[:EMBEDDING_WIDTH])


def _select_first_half(frames: Sequence[BufferedFrame]) -> Sequence[BufferedFrame]:
    """Return the frames up to half of the visual change, where an attempt is nearly always unfinished."""
    middle_offset = select_keyframes(frames, 3)[-2].offset
    return [frame for frame in frames if frame.offset <= middle_offset]
