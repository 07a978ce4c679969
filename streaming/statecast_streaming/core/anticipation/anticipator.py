"""Predicts the next action and its time from the past actions, their kinds of change, and their embeddings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Engine, Float32Array
from statecast_engines.formats.anticipator_file import KINDS, MAX_HISTORY_LENGTH, ActionVocabulary, AnticipatorFile
from statecast_streaming.core.anticipation.actions import Action, ActionRecord
from statecast_streaming.core.anticipation.history_features import (
    MAX_GAP_SECONDS,
    START_TOKEN,
    HistoryFeaturizer,
    compute_pair_features,
)
from statecast_streaming.core.anticipation.word_piece_embedder import WordPieceEmbedder

FORECAST_ACTION_COUNT = 5
# Smoothing, so that no kind has a probability of zero.
MIN_KIND_PROBABILITY = 2e-4


class ActionForecast(NamedTuple):
    """The distribution of the next action."""

    kind_probabilities: dict[str, float]
    action_probabilities: list[tuple[Action, float]]
    """At most `FORECAST_ACTION_COUNT` actions, the most probable first."""
    gap_percentile_seconds: list[float]
    """The time from the last action's start to the next one's, at each of `PERCENTILES`."""
    used_video: bool


@dataclass(frozen=True)
class Anticipator:
    """The anticipation network with its feature extraction. It is stateless, so all streams share it."""

    featurizer: HistoryFeaturizer
    vocabulary: ActionVocabulary
    engine: Engine

    @classmethod
    def from_file(cls, file: AnticipatorFile, engine: Engine, encoder_name: str = "") -> Anticipator:
        """Return the model of `file`, run by `engine`. It uses embeddings only if it was fitted on `encoder_name`'s."""
        projection = file.visual_projection
        if projection and projection.encoder != encoder_name:
            projection = None
        return cls(HistoryFeaturizer(WordPieceEmbedder(file.word_pieces), projection), file.vocabulary, engine)

    def predict_next_action(self, history: Sequence[ActionRecord]) -> ActionForecast:
        """Return the forecast after `history`, which is oldest first. An empty history gives the prior."""
        window = [START_TOKEN, *history][-MAX_HISTORY_LENGTH:]
        last_index = len(window) - 1
        padding = (0, MAX_HISTORY_LENGTH - len(window))
        action_features = np.pad(self.featurizer.compute_action_features(window, last_index), (padding, (0, 0)))
        pair_features = np.pad(compute_pair_features(window, last_index), ((0, 0), (0, 0), padding))
        kind_probabilities, log_gaps, *action_probabilities = self.engine.run_batch(
            [action_features[None], pair_features[None], np.array([last_index])]
        )
        smoothed_probabilities = kind_probabilities * (1 - len(KINDS) * MIN_KIND_PROBABILITY) + MIN_KIND_PROBABILITY
        return ActionForecast(
            kind_probabilities=dict(zip(KINDS, smoothed_probabilities.tolist(), strict=True)),
            action_probabilities=self._select_top_actions([record.action for record in window], *action_probabilities),
            gap_percentile_seconds=np.exp(log_gaps.clip(max=np.log(MAX_GAP_SECONDS))).tolist(),
            used_video=self.featurizer.can_use_embedding(window[-1]),
        )

    def _select_top_actions(
        self,
        past_actions: Sequence[Action],
        repeat_probabilities: Float32Array,
        revisit_probabilities: Float32Array,
        novel_probabilities: Float32Array,
    ) -> list[tuple[Action, float]]:
        """Sum the three components of the network's mixture, and return the most probable actions.

        A repeat is a past action again; a revisit is any verb with a past action's noun; and a novel action is any verb
        with any noun of the vocabulary. In the vocabulary, None stands for every other verb or noun.
        """
        verbs = self.vocabulary.verbs
        nouns = list(dict.fromkeys([*self.vocabulary.nouns, *(action.noun for action in past_actions)]))
        noun_rows = {noun: row for row, noun in enumerate(nouns)}
        verb_columns = {verb: column for column, verb in enumerate(verbs)}
        table = np.pad(novel_probabilities, ((0, len(nouns) - len(novel_probabilities)), (0, 0)))
        probabilities: dict[Action, float] = defaultdict(float)
        # The network's outputs are padded beyond `past_actions`.
        for action, repeat_probability, verb_probabilities in zip(
            past_actions, repeat_probabilities.tolist(), revisit_probabilities, strict=False
        ):
            row = noun_rows[action.noun]
            table[row] += verb_probabilities
            if (column := verb_columns.get((action.verb, action.kind))) is not None:
                table[row, column] += repeat_probability
            elif action.verb and action.kind:
                probabilities[action] += repeat_probability
        table[noun_rows[None]] = 0
        table[:, [verb is None for verb, _ in verbs]] = 0

        for flat_index in np.argpartition(-table.ravel(), FORECAST_ACTION_COUNT)[:FORECAST_ACTION_COUNT].tolist():
            row, column = divmod(flat_index, len(verb_columns))
            verb, kind = verbs[column]
            noun = nouns[row]
            if verb is not None and noun is not None:
                probabilities[Action(verb, noun, kind)] = float(table[row, column])
        return sorted(probabilities.items(), key=lambda item: (-item[1], item[0]))[:FORECAST_ACTION_COUNT]
