"""Ranks each query's candidates with the predictor that serving uses, and computes CAST's metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import batched, product
from typing import Self

import numpy as np

from statecast_engines.engine import Array, Float32Array
from statecast_engines.formats.next_state_file import ScoreWeights
from statecast_streaming.core.anticipation.next_state import NextStatePredictor, build_history_matrix
from statecast_training.next_state.corpus import Corpus, Query, Transition, stack_embeddings

# The grid search tries every set of score weights that sums to 1 in multiples of 1 / `WEIGHT_GRID_RESOLUTION`.
WEIGHT_GRID_RESOLUTION = 20
BATCH_SIZE = 256


class NegativeType(IntEnum):
    """How a negative differs from the answer. `PADDING` fills the row of a query with fewer negatives than others."""

    PADDING = 0
    WRONG_STATE = 1
    WRONG_IDENTITY = 2
    EASY = 3


def predict_transitions(
    predictor: NextStatePredictor, instruction_embeddings: Float32Array, transitions: Sequence[Transition]
) -> Float32Array:
    """Return the predicted embedding of each transition's answer."""
    anchors = stack_embeddings(transition.anchor for transition in transitions)
    histories = [
        build_history_matrix([step.embedding for step in transition.history], anchors.shape[1])
        for transition in transitions
    ]
    return predictor.predict_embeddings(instruction_embeddings, anchors, np.stack(histories))


@dataclass(frozen=True)
class Ranking:
    """A predictor's signals on a set of queries, from which the ranks under any `ScoreWeights` follow."""

    margins: Float32Array
    """The answer's signal minus the negative's, with the shape (queries, negatives, fields of `ScoreWeights`)."""
    negative_types: Array
    """Values of `NegativeType`, with the shape (queries, negatives)."""

    @classmethod
    def from_queries(cls, predictor: NextStatePredictor, corpus: Corpus, queries: Sequence[Query]) -> Self:
        """Run `predictor` on `queries`, whose instructions must occur in `corpus`."""
        candidate_count = max(len(query.candidates) for query in queries)
        negative_types = np.full((len(queries), candidate_count - 1), NegativeType.PADDING, int)
        for row, query in zip(negative_types, queries, strict=True):
            types = (NegativeType.WRONG_STATE, NegativeType.WRONG_IDENTITY, NegativeType.EASY)
            counts = (len(query.wrong_state), len(query.wrong_identity), len(query.easy))
            row[: sum(counts)] = np.repeat(types, counts)
        batch_signals = []
        for batch in batched(queries, BATCH_SIZE, strict=False):
            transitions = [query.transition for query in batch]
            instructions = corpus.get_instruction_embeddings(transitions)
            anchors = stack_embeddings(transition.anchor for transition in transitions)
            predictions = predict_transitions(predictor, instructions, transitions)
            # A query with fewer candidates is padded by repeating them.
            candidates = [stack_embeddings((query.candidates * candidate_count)[:candidate_count]) for query in batch]
            batch_signals.append(predictor.compute_signals(instructions, anchors, predictions, np.stack(candidates)))
        signals = np.concatenate(batch_signals)
        return cls(signals[:, :1] - signals[:, 1:], negative_types)

    def compute_accuracy(self, weights: ScoreWeights) -> float:
        """Return the percentage of queries whose answer ranks first."""
        return _compute_mean_percent(self._find_outranking_negatives(weights).sum(1) == 0)

    def compute_metrics(self, weights: ScoreWeights) -> dict[str, object]:
        """Return `accuracy`, `mean_rank`, and the accuracy against only the `state` and the `identity` negatives.

        Each of the last two is over the queries that have such a negative, and is None if no query has one.
        """
        is_outranking = self._find_outranking_negatives(weights)

        def compute_type_accuracy(negative_type: NegativeType) -> float | None:
            is_of_type = self.negative_types == negative_type
            if not is_of_type.any():
                return None
            is_correct = ~(is_outranking & is_of_type).any(1)
            return _compute_mean_percent(is_correct[is_of_type.any(1)])

        return {
            "accuracy": self.compute_accuracy(weights),
            "mean_rank": round(1 + float(is_outranking.sum(1).mean()), 2),
            "state": compute_type_accuracy(NegativeType.WRONG_STATE),
            "identity": compute_type_accuracy(NegativeType.WRONG_IDENTITY),
        }

    def find_best_weights(self, *, use_continuity: bool = True, use_prediction: bool = True) -> ScoreWeights:
        """Return the weights with the highest mean reciprocal rank, which has a lower variance than accuracy."""
        numerators = range(WEIGHT_GRID_RESOLUTION + 1)
        rows = product(numerators, numerators if use_continuity else [0], numerators if use_prediction else [0])
        grid = [
            ScoreWeights(*(numerator / WEIGHT_GRID_RESOLUTION for numerator in row))
            for row in rows
            if sum(row) == WEIGHT_GRID_RESOLUTION
        ]
        return max(grid, key=self._compute_mean_reciprocal_rank)

    def _compute_mean_reciprocal_rank(self, weights: ScoreWeights) -> float:
        return float(np.mean(1 / (1 + self._find_outranking_negatives(weights).sum(1))))

    def _find_outranking_negatives(self, weights: ScoreWeights) -> Array:
        """Return whether each negative scores at least as high as its answer, so that a tie counts as an error."""
        score_margins = self.margins @ np.array(weights, np.float32)
        return np.asarray((score_margins <= 0) & (self.negative_types != NegativeType.PADDING))


def _compute_mean_percent(is_correct: Array) -> float:
    return round(100 * float(is_correct.mean()), 1)
