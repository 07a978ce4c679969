"""Predicts the embedding after an instruction, and scores embeddings against it (CAST: Liu and others, 2026).

Every array may have leading batch axes. An anchor is the embedding of the view before the instruction.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from statecast_engines.engine import Array, Engine, Float32Array, l2_normalize
from statecast_engines.formats.next_state_file import MAX_HISTORY_LENGTH, NextStateFile, ScoreWeights
from statecast_streaming.core.language import VERBS, Change, Descriptions
from statecast_streaming.errors import InvalidInput

ADAPTER_METHOD = "adapter"
BASELINE_METHOD = "text plus continuity"
BASELINE_WEIGHTS = ScoreWeights(text=1, continuity=0.5, prediction=0)
# The direction of a shorter displacement from the anchor is noise.
MIN_DISPLACEMENT = 0.05
MAX_COMPLEMENT_WORD_COUNT = 3


@dataclass(frozen=True)
class EmbeddingTransform:
    """Maps embeddings to the space in which they are compared. The field names are keys in model files.

    It removes the component that all views share, and whitens the variation within a step.
    """

    centre: Float32Array
    whitening: Float32Array
    text_centre: Float32Array
    text_map: Float32Array

    @classmethod
    def create_identity(cls, channel_count: int) -> Self:
        """Return the transform that compares embeddings in the encoder's space."""
        zeros = np.zeros(channel_count, np.float32)
        identity = np.eye(channel_count, dtype=np.float32)
        return cls(zeros, identity, zeros, identity)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Read the transform from a model file's arrays."""
        return cls(*(arrays[field.name].astype(np.float32) for field in fields(cls)))

    def transform(self, embeddings: Float32Array) -> Float32Array:
        """Return unit vectors in the comparison space. Zeros, which denote a missing embedding, stay zeros."""
        is_present = np.any(embeddings, axis=-1, keepdims=True)
        return l2_normalize((embeddings - self.centre) @ self.whitening * is_present)

    def inverse_transform(self, points: Float32Array) -> Float32Array:
        """Return the unit embedding that `transform` maps to each point: where a ray from `centre` meets the sphere."""
        direction = l2_normalize(points @ self._inverse_whitening)
        centre_projection = (direction @ self.centre)[..., None]
        distance = np.sqrt(centre_projection**2 + max(0, 1 - self.centre @ self.centre)) - centre_projection
        return l2_normalize(self.centre + direction * distance)

    def transform_text(self, text_embeddings: Float32Array) -> Float32Array:
        """Return text embeddings in the comparison space, not normalized."""
        return (text_embeddings - self.text_centre) @ self.text_map

    @cached_property
    def _inverse_whitening(self) -> Array:
        return np.linalg.inv(self.whitening)


@dataclass(frozen=True)
class NextStatePredictor:
    """Takes and returns embeddings in the encoder's space. With no `adapter`, it predicts by a weighted sum."""

    embedding_transform: EmbeddingTransform
    weights: ScoreWeights
    adapter: Engine | None = None

    @classmethod
    def from_file(cls, file: NextStateFile, adapter: Engine) -> Self:
        """Return the model of `file`. `adapter` must run that file's exported network."""
        return cls(EmbeddingTransform.from_arrays(file.arrays), file.weights, adapter)

    @property
    def method(self) -> str:
        """The name of the prediction method, as the API reports it."""
        return ADAPTER_METHOD if self.adapter else BASELINE_METHOD

    def predict_embeddings(
        self, text_embeddings: Float32Array, anchors: Float32Array, histories: Float32Array
    ) -> Float32Array:
        """Return a row for each query. `histories` has a `build_history_matrix` for each."""
        text_points = self.embedding_transform.transform_text(text_embeddings)
        anchor_points = self.embedding_transform.transform(anchors)
        if self.adapter:
            history_points = self.embedding_transform.transform(histories)
            points = self.adapter.run_batch([text_points, anchor_points, history_points])[0]
        else:
            points = self.weights.text * l2_normalize(text_points) + self.weights.continuity * anchor_points
        return self.embedding_transform.inverse_transform(points)

    def compute_signals(
        self, text_embeddings: Float32Array, anchors: Float32Array, predictions: Float32Array, candidates: Float32Array
    ) -> Float32Array:
        """Return each candidate's cosines to the instruction, the anchor and the prediction, along the last axis."""
        transform = self.embedding_transform.transform
        text_points = l2_normalize(self.embedding_transform.transform_text(text_embeddings))
        references = np.stack([text_points, transform(anchors), transform(predictions)], axis=-1)
        return np.asarray(transform(candidates) @ references, np.float32)

    def compute_scores(self, signals: Float32Array) -> Float32Array:
        """Return the weighted sum of each candidate's signals."""
        return signals @ np.array(self.weights, np.float32)

    def compute_similarity(self, embeddings: Float32Array, predictions: Float32Array) -> Float32Array:
        """Return the cosine between each embedding and its prediction, in the comparison space."""
        transform = self.embedding_transform.transform
        return _compute_dot_products(transform(embeddings), transform(predictions))

    def compute_agreement(
        self, embeddings: Float32Array, anchors: Float32Array, predictions: Float32Array
    ) -> Float32Array:
        """Return the cosine between the observed and the predicted displacement from the anchor."""
        transform = self.embedding_transform.transform
        anchor_points = transform(anchors)
        # Any two displacements on a sphere share a component along the anchor, which would count as agreement.
        observed = _remove_component(transform(embeddings), anchor_points)
        predicted = _remove_component(transform(predictions), anchor_points)
        distance = np.maximum(np.linalg.norm(observed, axis=-1), MIN_DISPLACEMENT)
        return np.asarray(_compute_dot_products(observed, l2_normalize(predicted)) / distance, np.float32)


def embed_instructions(
    instructions: Sequence[str], embed_text: Callable[[Sequence[str]], Float32Array]
) -> Float32Array:
    """Return a unit embedding for each instruction, with one call of `embed_text`.

    Text encoders barely separate "open" from "close", so a simple change also gets the direction from its initial
    state to its end state.
    """
    descriptions_by_text = {
        text: descriptions for text in instructions if (descriptions := _find_descriptions(text)) is not None
    }
    state_phrases = [
        phrase for descriptions in descriptions_by_text.values() for phrase in descriptions.initial + descriptions.end
    ]
    phrases = list({*instructions, *state_phrases})
    embeddings = dict(zip(phrases, embed_text(phrases), strict=True))

    def compute_mean(group: Sequence[str]) -> Array:
        return np.asarray(np.mean([embeddings[phrase] for phrase in group], axis=0))

    directions = {
        text: l2_normalize(compute_mean(descriptions.end) - compute_mean(descriptions.initial))
        for text, descriptions in descriptions_by_text.items()
    }
    return l2_normalize(np.stack([embeddings[text] + directions.get(text, 0) for text in instructions]))


def build_history_matrix(step_embeddings: Sequence[Float32Array], channel_count: int) -> Float32Array:
    """Return `step_embeddings`, given oldest first, as `MAX_HISTORY_LENGTH` unit rows: newest first, then zeros."""
    history = np.zeros((MAX_HISTORY_LENGTH, channel_count), np.float32)
    for row, embedding in zip(history, reversed(step_embeddings), strict=False):
        row[:] = l2_normalize(embedding)
    return history


def _find_descriptions(instruction: str) -> Descriptions | None:
    """Return the descriptions of an instruction that is one verb of the table with a short complement."""
    try:
        change = Change.parse(instruction)
    except InvalidInput:
        return None
    if change.verb not in VERBS or change.preceding or len(change.complement.split()) > MAX_COMPLEMENT_WORD_COUNT:
        return None
    return change.build_descriptions()


def _remove_component(vectors: Float32Array, unit_directions: Float32Array) -> Float32Array:
    return vectors - _compute_dot_products(vectors, unit_directions)[..., None] * unit_directions


def _compute_dot_products(left: Float32Array, right: Float32Array) -> Float32Array:
    return np.asarray((left * right).sum(-1), np.float32)
