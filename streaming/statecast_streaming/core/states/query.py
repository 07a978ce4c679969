"""What a watch looks for, and how a frame scores against that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_streaming.core.language import Change, Descriptions
from statecast_streaming.core.states.demonstrations import (
    DEMONSTRATION_FRAME_SCORE_COUNT,
    DEMONSTRATION_PATCH_SCORE_COUNT,
    Demonstrations,
)
from statecast_streaming.core.states.frame_features import PROBE_NAMES, FrameFeatures
from statecast_streaming.core.states.geometry import Box

type EmbedText = Callable[[Sequence[str]], Float32Array]

BACKGROUND_PHRASES = tuple(
    f"a photo of a {noun}." for noun in ("room", "wall", "floor", "surface", "thing", "tool", "plant")
)
HAND_PHRASES = ("a photo of a hand.", "a photo of a human arm.", "fingers")


class QueryScore(IntEnum):
    """The leading channels of `QueryScores.patches`. Those up to `RELEVANCE` also lead `QueryScores.frame`."""

    NOUN = 0
    """The cosine to the object, relative to the background."""
    DIRECTION = 1
    """The cosine to the end state, relative to the initial state."""
    ACTION = 2
    """The cosine to the action in progress, relative to the object."""
    HAND = 3
    """The cosine to a hand, relative to the background."""
    RELEVANCE = 4
    """For a patch, `NOUN` standardized over the frame. For a frame, the highest `NOUN` of any patch."""
    ARM = 5
    """The arm probe."""
    AXIS_LOCATION = 6
    """The probe for objects of the verb's axis, or 0 if it has none."""
    AXIS_STATE = 7
    """The probe for the state along the verb's axis, signed so that the change increases it, or 0."""


TEXT_SCORE_CHANNELS = slice(QueryScore.NOUN, QueryScore.HAND + 1)
PATCH_DEMONSTRATION_CHANNELS = slice(QueryScore.AXIS_STATE + 1, None)
FRAME_DEMONSTRATION_CHANNELS = slice(QueryScore.RELEVANCE + 1, None)
PATCH_SCORE_COUNT = QueryScore.AXIS_STATE + 1 + DEMONSTRATION_PATCH_SCORE_COUNT
FRAME_SCORE_COUNT = QueryScore.RELEVANCE + 1 + DEMONSTRATION_FRAME_SCORE_COUNT


@dataclass(frozen=True)
class WatchQuery:
    """A watch, as the vectors and flags that the model input is computed from."""

    text_vectors: Float32Array
    """A unit column for each of `TEXT_SCORE_CHANNELS`, indexed by `QueryScore`."""
    axis: str
    """The verb's signed axis, such as "+open", or empty."""
    is_reversible: bool
    demonstrations: Demonstrations | None = None
    region: Box | None = None

    @classmethod
    def from_descriptions(cls, change: Change, descriptions: Descriptions, embed_text: EmbedText) -> WatchQuery:
        """Build the query with one call of `embed_text`, on `get_query_phrases(descriptions)`."""
        group_sizes = [len(group) for group in _get_phrase_groups(descriptions)]
        embedding_groups = np.split(embed_text(get_query_phrases(descriptions)), np.cumsum(group_sizes)[:-1])
        noun, initial, transitioning, end, background, hand = (group.mean(0) for group in embedding_groups)
        vectors = l2_normalize(np.stack([noun - background, end - initial, transitioning - noun, hand - background]))
        return cls.from_text_vectors(change, vectors.T)

    @classmethod
    def from_text_vectors(cls, change: Change, text_vectors: Array) -> WatchQuery:
        """Build the query from precomputed vectors, such as those of a model's vocabulary."""
        return cls(np.ascontiguousarray(text_vectors, np.float32), change.entry.axis, bool(change.entry.inverse))


class QueryScores(NamedTuple):
    """A frame's scores against one query: `PATCH_SCORE_COUNT` for each patch, and `FRAME_SCORE_COUNT` for the whole."""

    patches: Float32Array
    frame: Float32Array


def get_query_phrases(descriptions: Descriptions) -> list[str]:
    """Return every phrase that a query with these descriptions needs an embedding of."""
    return [phrase for group in _get_phrase_groups(descriptions) for phrase in group]


def compute_query_scores(frame_features: FrameFeatures, query: WatchQuery) -> QueryScores:
    """Score one frame, or several along a leading axis. Channels that do not apply to `query` are 0."""
    arm_scores = frame_features.arm_scores
    patches = np.zeros((*arm_scores.shape, PATCH_SCORE_COUNT), np.float32)
    frame = np.zeros((*arm_scores.shape[:-1], FRAME_SCORE_COUNT), np.float32)
    patches[..., TEXT_SCORE_CHANNELS] = frame_features.patch_embeddings @ query.text_vectors
    frame[..., TEXT_SCORE_CHANNELS] = frame_features.embedding @ query.text_vectors

    noun_scores = patches[..., QueryScore.NOUN]
    centred_noun_scores = noun_scores - noun_scores.mean(-1, keepdims=True)
    patches[..., QueryScore.RELEVANCE] = l2_normalize(centred_noun_scores) * noun_scores.shape[-1] ** 0.5
    frame[..., QueryScore.RELEVANCE] = noun_scores.max(-1)
    patches[..., QueryScore.ARM] = arm_scores

    if query.axis:
        sign = 1 if query.axis.startswith("+") else -1
        axis_name = query.axis[1:]
        probe_scores = frame_features.probe_scores
        patches[..., QueryScore.AXIS_LOCATION] = probe_scores[..., PROBE_NAMES.index(f"{axis_name} place")]
        patches[..., QueryScore.AXIS_STATE] = probe_scores[..., PROBE_NAMES.index(f"{axis_name} state")] * sign
    if query.demonstrations:
        patch_scores, frame_scores = query.demonstrations.compute_scores(
            frame_features.grid, frame_features.patch_descriptors
        )
        patches[..., PATCH_DEMONSTRATION_CHANNELS] = patch_scores
        frame[..., FRAME_DEMONSTRATION_CHANNELS] = frame_scores
    return QueryScores(patches, frame)


def _get_phrase_groups(descriptions: Descriptions) -> list[tuple[str, ...]]:
    return [*descriptions, BACKGROUND_PHRASES, HAND_PHRASES]
