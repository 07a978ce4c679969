"""The anticipator's input: features of each past action, and of its relation to the query action.

The query action is the one whose successor is predicted. Training queries every action of a history, and serving only
the last.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_engines.formats import anticipator_file as layout
from statecast_engines.formats.anticipator_file import KINDS, VisualProjection
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.word_piece_embedder import WordPieceEmbedder

START_TOKEN = ActionRecord(Action("", "", ""), None, 0, "")
"""Precedes a stream's first action, so that there is always a query action."""
MATCH_DEPTH = 12
"""The number of preceding actions over which two positions in a history are compared."""
MIN_GAP_SECONDS = 0.1
MAX_GAP_SECONDS = 86_400
_ONE_HOT_KINDS = dict(zip((*KINDS, ""), np.eye(len(KINDS) + 1, len(KINDS)), strict=True))


@dataclass(frozen=True)
class HistoryFeaturizer:
    """Computes each action's features from its words, its kind, its time and its mean embedding."""

    embedder: WordPieceEmbedder
    visual_projection: VisualProjection | None

    def can_use_embedding(self, record: ActionRecord) -> bool:
        """Return whether `record` has an embedding that the visual projection applies to."""
        if self.visual_projection is None or record.mean_embedding is None:
            return False
        return record.mean_embedding.shape == self.visual_projection.origin.shape

    def compute_action_features(self, history: Sequence[ActionRecord], first_index: int) -> Float32Array:
        """Return `ACTION_CHANNELS` features for each action. Missing values are zeros.

        Only the query actions, from `first_index` on, get visual features.
        """
        features = np.zeros((len(history), layout.ACTION_CHANNELS), np.float32)
        word_vectors = [
            self.embedder.embed_phrase(phrase)
            for record in history
            for phrase in (record.action.verb, record.action.noun)
        ]
        features[:, layout.WORD_SLICE] = np.concatenate(word_vectors).reshape(len(history), -1)
        features[:, layout.KIND_SLICE] = [_ONE_HOT_KINDS[record.action.kind] for record in history]

        visual_indices = [index for index in range(first_index, len(history)) if self.can_use_embedding(history[index])]
        if self.visual_projection and visual_indices:
            embeddings = np.array([history[index].mean_embedding for index in visual_indices])
            # Normalized, so that a scene unlike any in training cannot outweigh the other features.
            projected = l2_normalize((embeddings - self.visual_projection.origin) @ self.visual_projection.basis)
            features[visual_indices, layout.VISUAL_SLICE] = projected * layout.VISUAL_WIDTH**0.5

        features[:, layout.IS_START_TOKEN_INDEX] = [record is START_TOKEN for record in history]
        features[:, layout.IS_RECOGNISED_INDEX] = [record.source == ActionSource.RECOGNISED for record in history]
        gap_seconds = np.diff(get_start_offsets(history))
        has_gap = gap_seconds > 0
        features[1:, layout.HAS_GAP_INDEX] = has_gap
        features[1:, layout.LOG_GAP_INDEX] = np.where(has_gap, compute_log_gaps(gap_seconds), 0)
        return features


def get_start_offsets(history: Sequence[ActionRecord]) -> Array:
    """Return each action's start offset in seconds, or NaN where it is unknown."""
    return np.array([record.start_offset for record in history], float)


def compute_log_gaps(gap_seconds: Array) -> Array:
    """Return the natural logarithm of each gap, clipped to `MIN_GAP_SECONDS` and `MAX_GAP_SECONDS`."""
    return np.asarray(np.log(gap_seconds.clip(MIN_GAP_SECONDS, MAX_GAP_SECONDS)))


def compute_pair_features(history: Sequence[ActionRecord], first_index: int) -> Float32Array:
    """Return how each past action relates to each query action from `first_index` on.

    The axes are query action, channel and past action. The features depend on the equality of words, never on their
    meaning, so a routine in words that training never saw is predicted as well as any other.
    """
    action_count = len(history)
    same_verb = _compute_equality_matrix(record.action.verb for record in history)
    same_noun = _compute_equality_matrix(record.action.noun for record in history)
    same_kind = _compute_equality_matrix(record.action.kind for record in history)
    same_action = same_verb & same_noun & same_kind

    def compare_shifted(equality: Array, query_shift: int, past_shift: int) -> Array:
        """Compare the action `query_shift` before each query action with that `past_shift` before each past action."""
        rows = slice(MATCH_DEPTH + first_index - query_shift, MATCH_DEPTH + action_count - query_shift)
        columns = slice(MATCH_DEPTH - past_shift, MATCH_DEPTH + action_count - past_shift)
        return equality[rows, columns]

    def compare_contexts(equality: Array) -> Array:
        """Compare the actions up to each query action with those before each past action, at each depth."""
        return np.array([compare_shifted(equality, depth, depth + 1) for depth in range(MATCH_DEPTH)])

    def count_recurrences(equality: Array) -> Array:
        """Count the actions that equal each past action, after it and up to each query action."""
        return np.tril(equality[MATCH_DEPTH:, MATCH_DEPTH:], -1).cumsum(0, dtype=np.float32)[first_index:]

    context_matches = compare_contexts(same_action)
    match_length = _count_leading_matches(context_matches)
    kind_match_length = _count_leading_matches(compare_contexts(same_kind))
    lag = (np.arange(first_index, action_count)[:, None] - np.arange(action_count)).astype(np.float32)
    noun_recurrence_count = count_recurrences(same_noun)
    action_recurrence_count = count_recurrences(same_action)
    start_offsets = get_start_offsets(history)
    log_age = np.nan_to_num(compute_log_gaps(start_offsets[first_index:, None] - start_offsets + 1))
    channels = [
        compare_shifted(same_verb, 0, 0),
        compare_shifted(same_verb, 0, 1),
        compare_shifted(same_noun, 0, 0),
        compare_shifted(same_noun, 0, 1),
        compare_shifted(same_noun, 1, 0),
        compare_shifted(same_action, 1, 2),
        match_length > 0,
        match_length > 1,
        np.log1p(match_length),
        np.log1p(kind_match_length),
        context_matches.sum(0, dtype=np.float32) / 4,
        lag == 0,
        lag == 1,
        lag == 2,
        np.log1p(lag.clip(0)) / 2,
        log_age / 3,
        noun_recurrence_count == 0,
        np.log1p(noun_recurrence_count) / 2,
        action_recurrence_count == 0,
        np.log1p(action_recurrence_count) / 2,
    ]
    return np.stack(channels, axis=1, dtype=np.float32)


def _compute_equality_matrix(values: Iterable[Hashable]) -> Array:
    """Return which pairs of `values` are equal, after `MATCH_DEPTH` rows and columns of False."""
    codes_by_value: dict[Hashable, int] = {}
    value_codes = [codes_by_value.setdefault(value, len(codes_by_value)) for value in values]
    codes = np.array([-1] * MATCH_DEPTH + value_codes, np.int16)
    return np.asarray((codes[:, None] == codes) & (codes >= 0))


def _count_leading_matches(matches: Array) -> Array:
    """Return the number of True values before the first False, along the first axis."""
    return np.asarray(np.logical_and.accumulate(matches).sum(0, dtype=np.float32))
