"""Scores each frame of an unlabelled video for the initial, transitioning and end states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, l2_normalize
from statecast_engines.pictures import Features
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.phases import INITIAL
from statecast_streaming.core.states.query import QueryScore
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_training.states.watch_runner import run_watch

CUE_WEIGHTS: dict[str, float] = {"words": 0.25, "movement": 1, "model": 1}
# This many frames at each end of the video define the object's initial and end appearance.
ENDPOINT_FRAME_COUNT = 3
# A frame whose cosine to the most relevant frame is lower shows something else, such as the presenter.
MIN_SAME_SCENE_SIMILARITY = 0.75
# The log weight that a patch gains for each standard deviation of its similarity to the object's noun.
NOUN_LOG_WEIGHT = 3
MOVEMENT_LOGIT_SCALE = 8
# The movement cue favours INITIAL below this progress, and END within this distance of 1.
STABLE_PROGRESS_MARGIN = 0.25


def compute_prompt_scores(embeddings: Array, spec: WatchSpec, encoder: Encoder) -> Array:
    """Return VidOSC's score, of shape (frames, 3): each frame's cosine to the descriptions of each state."""
    _, *state_descriptions = spec.descriptions
    prompts = l2_normalize(np.stack([encoder.embed_text(phrases).mean(0) for phrases in state_descriptions]))
    return np.asarray(embeddings @ prompts.T)


@dataclass(frozen=True)
class CueScorer:
    """Combines the logits of several cues into a score for each frame and state."""

    encoder: Encoder
    cues: Sequence[str]
    """Keys of `CUE_WEIGHTS`."""
    teacher_model: StateEstimator | None = None
    """The source of the `model` cue, which is ignored without it."""

    def score_frames(self, spec: WatchSpec, offsets: Array, features: Features) -> Array:
        """Return scores of shape (frames, 3), for the stacked `features` of one video.

        A row sums to the three prompt cosines, as in VidOSC. Differences within a row are those of probabilities.
        """
        prompt_scores = compute_prompt_scores(features.embedding, spec, self.encoder)
        logits = np.zeros_like(prompt_scores)
        if "words" in self.cues:
            logits += CUE_WEIGHTS["words"] * _standardize_prompt_scores(prompt_scores)
        if "movement" in self.cues:
            logits += CUE_WEIGHTS["movement"] * _compute_movement_logits(features, spec, prompt_scores.sum(1))
        if "model" in self.cues and self.teacher_model:
            logits += CUE_WEIGHTS["model"] * _compute_teacher_logits(self.teacher_model, spec, offsets, features)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        probabilities = odds / odds.sum(1, keepdims=True)
        return np.asarray(probabilities + (prompt_scores.sum(1, keepdims=True) - 1) / 3)


def _standardize_prompt_scores(prompt_scores: Array) -> Array:
    """One prompt usually scores highest in a whole video, so only each prompt's variation over time is informative."""
    centred = prompt_scores - prompt_scores.mean(0)
    centred -= centred.mean(1, keepdims=True)
    return np.asarray(centred / (centred.std() + 1e-9))


def _compute_movement_logits(features: Features, spec: WatchSpec, frame_relevance: Array) -> Array:
    """Measure how far the patches that match the object's noun have moved from their first appearance to their last."""
    scene_similarities = features.embedding @ features.embedding[frame_relevance.argmax()]
    scene_frames = np.flatnonzero(scene_similarities >= MIN_SAME_SCENE_SIMILARITY)
    first_frames = scene_frames[:ENDPOINT_FRAME_COUNT]
    last_frames = scene_frames[-ENDPOINT_FRAME_COUNT:]
    descriptors = l2_normalize(features.appearance - features.appearance.mean((0, 1)))
    direction = descriptors[last_frames].mean(0) - descriptors[first_frames].mean(0)

    noun_scores = features.meaning[scene_frames].mean(0) @ spec.query.text_vectors[:, QueryScore.NOUN]
    noun_weights = np.exp(NOUN_LOG_WEIGHT * (noun_scores - noun_scores.max()) / (noun_scores.std() + 1e-9))
    patch_weights = (direction**2).sum(1) * noun_weights
    projections = descriptors.reshape(len(descriptors), -1) @ (patch_weights[:, None] * direction).ravel()
    initial_projection = projections[first_frames].mean()
    end_projection = projections[last_frames].mean()
    progress = ((projections - initial_projection) / (end_projection - initial_projection + 1e-30)).clip(-1, 2)

    margins = [STABLE_PROGRESS_MARGIN - progress, np.zeros_like(progress), progress - 1 + STABLE_PROGRESS_MARGIN]
    return np.asarray(MOVEMENT_LOGIT_SCALE * np.stack(margins, axis=1))


def _compute_teacher_logits(
    teacher_model: StateEstimator, spec: WatchSpec, offsets: Array, features: Features
) -> Array:
    frame_features = teacher_model.project_features(features)
    frames = ((offset, frame_features[index]) for index, offset in enumerate(offsets.tolist()))
    probabilities = run_watch(teacher_model, spec, frames).probabilities
    return np.asarray(np.log(probabilities[:, INITIAL:] + 0.01))
