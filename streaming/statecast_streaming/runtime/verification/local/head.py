"""The local verifier's head: logistic models for the action, its being finished, its objects, and a still state.

A change is done if the right action happened, and it is finished, and its objects are the named ones. The product of
three probabilities expresses that conjunction, which one linear model cannot.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array
from statecast_engines.formats.safetensors_file import FormatError
from statecast_engines.formats.verifier_file import FILE_KIND, VerifierFile
from statecast_streaming.runtime.verification.local.action_classes import OPENING_CLASSES, ActionClass
from statecast_streaming.runtime.verification.local.evidence import AxisScores, NounScores, StateScores, TemplateScores

SCORE_COUNT = len(TemplateScores._fields) + len(AxisScores._fields)
CLIP_VECTOR_WIDTH = 2048
# The matching model reads only the first half of a clip vector, which is the embedding.
EMBEDDING_WIDTH = 1024
WEIGHT_SHAPES = {
    "match_score_weights": (SCORE_COUNT,),
    "match_clip_weights": (len(ActionClass), EMBEDDING_WIDTH),
    "match_class_biases": (len(ActionClass),),
    "match_bias": (1,),
    "finish_score_weights": (SCORE_COUNT,),
    "finish_clip_weights": (CLIP_VECTOR_WIDTH,),
    "finish_class_biases": (len(ActionClass),),
    "finish_bias": (1,),
    "object_weights": (len(NounScores._fields),),
    "object_bias": (1,),
    "state_weights": (len(StateScores._fields),),
    "state_bias": (1,),
}
STATISTIC_SHAPES = {
    "score_mean": (SCORE_COUNT,),
    "score_scale": (SCORE_COUNT,),
    "clip_mean": (CLIP_VECTOR_WIDTH,),
    "clip_scale": (CLIP_VECTOR_WIDTH,),
    "state_mean": (len(StateScores._fields),),
    "state_scale": (len(StateScores._fields),),
    "end_calibration": (2,),
    "state_calibration": (2,),
}


class ActionEvidence(NamedTuple):
    """The inputs for a window with motion, along a leading axis of questions."""

    action_classes: Any
    scores: Any
    """`TemplateScores`, followed by `AxisScores`."""
    clip_vectors: Any
    noun_scores: Any
    """`NounScores`."""


class FactorLogits(NamedTuple):
    """The log-odds of each condition of a completion."""

    matches: Any
    is_finished: Any
    has_objects: Any


def compute_factor_logits(weights: Mapping[str, Any], evidence: ActionEvidence) -> FactorLogits:
    """Apply the head to standardized `evidence`. Serving passes NumPy arrays, and training torch tensors."""
    classes = evidence.action_classes
    class_logits = evidence.clip_vectors[:, :EMBEDDING_WIDTH] @ weights["match_clip_weights"].T
    matches = class_logits[range(len(classes)), classes] + evidence.scores @ weights["match_score_weights"]
    is_finished = evidence.clip_vectors @ weights["finish_clip_weights"]
    is_finished = is_finished + evidence.scores @ weights["finish_score_weights"]
    return FactorLogits(
        matches + weights["match_class_biases"][classes] + weights["match_bias"],
        is_finished + weights["finish_class_biases"][classes] + weights["finish_bias"],
        compute_object_logits(weights, evidence.noun_scores),
    )


def compute_object_logits(weights: Mapping[str, Any], noun_scores: Any) -> Any:
    """Return the log-odds that the objects are the named ones, for each row of `ActionEvidence.noun_scores`."""
    return noun_scores @ weights["object_weights"] + weights["object_bias"]


def compute_state_logits(weights: Mapping[str, Any], state_scores: Any) -> Any:
    """Return the log-odds of the end state for each row of standardized `StateScores`."""
    return state_scores @ weights["state_weights"] + weights["state_bias"]


def compute_sigmoid(logits: Array | float) -> Array:
    """Return the probability for each log-odds."""
    return np.asarray(np.exp(-np.logaddexp(0, np.negative(logits))))


def compute_done_logits(factors: FactorLogits) -> Array:
    """Return the log-odds that all three conditions hold, before calibration."""
    log_probabilities = np.minimum(-np.logaddexp(0, -np.array(factors, np.float64)).sum(0), -1e-9)
    return np.asarray(log_probabilities - np.log(-np.expm1(log_probabilities)))


@dataclass(frozen=True)
class VerifierHead:
    """A fitted head. Each calibration is a slope and an offset, which put the decision at a probability of 0.5."""

    file: VerifierFile

    @classmethod
    def from_bytes(cls, content: bytes) -> VerifierHead:
        """Parse a head's file. Raises `FormatError`."""
        file = VerifierFile.from_bytes(content)
        width = file.arrays.get("object_mean", np.empty(0)).size
        noun_shapes = {"object_mean": (width,), "noun_vectors": (len(file.nouns), width)}
        for name, shape in (WEIGHT_SHAPES | STATISTIC_SHAPES | noun_shapes).items():
            if name not in file.arrays or file.arrays[name].shape != shape:
                raise FormatError(f"a damaged {FILE_KIND} file: it has no array {name} of shape {shape}")
        return cls(file)

    def get_noun_vectors(self) -> dict[str, Float32Array]:
        """Return the text embedding of each noun that the file holds."""
        return dict(zip(self.file.nouns, self.file.arrays["noun_vectors"].astype(np.float32), strict=True))

    def score_nouns(
        self, object_vector: Float32Array, noun_vectors: Sequence[Float32Array | None], action_class: ActionClass
    ) -> NounScores:
        """Compare the embeddings of both of `get_nouns`, or None for an empty one, with the file's nouns."""
        centred_vector = object_vector - self.file.arrays["object_mean"]
        similarities = self.file.arrays["noun_vectors"] @ centred_vector

        def standardize_similarity(similarity: float) -> float:
            return float((similarity - similarities.mean()) / (similarities.std() + 1e-6))

        noun, location = (
            0 if vector is None else standardize_similarity(float(vector @ centred_vector)) for vector in noun_vectors
        )
        if action_class not in OPENING_CLASSES:
            return NounScores(noun, location, 0, 0, 0)
        return NounScores(noun, location, noun, min(0, noun - standardize_similarity(float(similarities.max()))), 1)

    def standardize_evidence(self, evidence: ActionEvidence) -> ActionEvidence:
        """Return `evidence` on the scale that the weights expect."""
        return evidence._replace(
            scores=self.standardize_values("score", evidence.scores),
            clip_vectors=self.standardize_values("clip", evidence.clip_vectors),
        )

    def standardize_values(self, name: str, values: Array) -> Float32Array:
        """Apply the statistics `name`_mean and `name`_scale."""
        return np.asarray((values - self.file.arrays[f"{name}_mean"]) / self.file.arrays[f"{name}_scale"], np.float32)

    def predict_factors(self, evidence: ActionEvidence) -> FactorLogits:
        """Return the log-odds of each condition."""
        return compute_factor_logits(self.file.arrays, self.standardize_evidence(evidence))

    def predict_done_logits(self, factors: FactorLogits) -> Array:
        """Return the calibrated log-odds of a completion."""
        return np.polyval(self.file.arrays["end_calibration"], compute_done_logits(factors))

    def predict_state_logits(self, state_scores: Array) -> Array:
        """Return the calibrated log-odds of the end state for each row of `StateScores`."""
        logits = compute_state_logits(self.file.arrays, self.standardize_values("state", state_scores))
        return np.polyval(self.file.arrays["state_calibration"], logits)
