"""Converts training examples to tensors, and computes the anticipator's loss on them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from statecast_engines.engine import Array
from statecast_engines.formats.anticipator_file import KINDS, PERCENTILES, ActionVocabulary
from statecast_engines.networks.anticipator import Forecaster, ForecastFactors
from statecast_streaming.core.anticipation.history_features import (
    HistoryFeaturizer,
    compute_log_gaps,
    compute_pair_features,
    get_start_offsets,
)
from statecast_training.anticipation.examples import TrainingExample

BATCH_ACTION_COUNT = 512
ACTION_LOSS_WEIGHT = 0.5
GAP_LOSS_WEIGHT = 0.5
# The probability of the vocabulary's None entry is divided among this many words. Otherwise that entry would give a
# low loss on any out-of-vocabulary word without identifying it.
OUT_OF_VOCABULARY_WORD_COUNT = 1000


class Batch(NamedTuple):
    """Zero-padded examples. The first two axes of each tensor are the example and the position in its history.

    The fields from `kind_indices` on describe the target: the action that follows the position.
    """

    action_features: Tensor
    pair_features: Tensor
    position_mask: Tensor
    """1 at a real position, and 0 in padding."""
    kind_indices: Tensor
    verb_indices: Tensor
    noun_indices: Tensor
    is_same_action: Tensor
    """Along the last axis, whether each input action equals the target."""
    is_same_noun: Tensor
    verb_fractions: Tensor
    """The fraction of the vocabulary entry's probability that belongs to the target's verb."""
    noun_fractions: Tensor
    log_gaps: Tensor
    """The log of the seconds between the two actions' starts, or 0 where `has_gap` is false."""
    has_gap: Tensor


def group_by_length(examples: Iterable[TrainingExample]) -> Iterator[list[TrainingExample]]:
    """Yield groups of about `BATCH_ACTION_COUNT` actions, of examples of similar length to minimise padding."""
    group: list[TrainingExample] = []
    for example in sorted(examples, key=lambda example: len(example.inputs)):
        group.append(example)
        if len(group) * len(example.inputs) >= BATCH_ACTION_COUNT:
            yield group
            group = []
    if group:
        yield group


class BatchBuilder:
    """Builds batches with the featurizer that serving uses, and with targets indexed by `vocabulary`."""

    def __init__(self, featurizer: HistoryFeaturizer, vocabulary: ActionVocabulary) -> None:
        self._featurizer = featurizer
        self._verb_indices = {verb: index for index, verb in enumerate(vocabulary.verbs)}
        self._noun_indices = {noun: index for index, noun in enumerate(vocabulary.nouns)}

    def build_batch(self, examples: Sequence[TrainingExample]) -> Batch:
        """Return `examples` as one batch, padded to the longest."""
        arrays = [self._build_arrays(example) for example in examples]
        return Batch(**{field: _stack_padded([row[field] for row in arrays]) for field in Batch._fields})

    def build_batches(self, examples: Iterable[TrainingExample]) -> list[Batch]:
        """Return a batch for each group of `group_by_length`."""
        return [self.build_batch(group) for group in group_by_length(examples)]

    def _build_arrays(self, example: TrainingExample) -> dict[str, Array]:
        inputs = [record.action for record in example.inputs]
        targets = [record.action for record in example.ground_truth[1:]]
        distinct_keys = {key for action in (*inputs, *targets) for key in (action, action.noun)}
        ids = {key: index for index, key in enumerate(distinct_keys)}
        gaps = np.diff(get_start_offsets(example.ground_truth))
        if len(gaps) > 1 and np.isnan(gaps[0]):
            gaps[0] = gaps[len(gaps) // 2]  # With an empty history, the target is a typical gap between two actions.
        verbs = self._verb_indices
        nouns = self._noun_indices
        unknown_fraction = 1 / OUT_OF_VOCABULARY_WORD_COUNT
        verb_fractions = [1 if (action.verb, action.kind) in verbs else unknown_fraction for action in targets]
        noun_fractions = [1 if action.noun in nouns else unknown_fraction for action in targets]
        return {
            "action_features": self._featurizer.compute_action_features(example.inputs, 0),
            "pair_features": compute_pair_features(example.inputs, 0),
            "position_mask": np.ones(len(inputs), np.float32),
            "kind_indices": np.array([KINDS.index(action.kind) for action in targets]),
            "verb_indices": np.array([verbs.get((verb, kind), verbs[None, kind]) for verb, _, kind in targets]),
            "noun_indices": np.array([nouns.get(action.noun, nouns[None]) for action in targets]),
            "is_same_action": np.equal.outer([ids[action] for action in targets], [ids[action] for action in inputs]),
            "is_same_noun": np.equal.outer([ids[noun] for _, noun, _ in targets], [ids[noun] for _, noun, _ in inputs]),
            "verb_fractions": np.array(verb_fractions, np.float32),
            "noun_fractions": np.array(noun_fractions, np.float32),
            "log_gaps": np.nan_to_num(compute_log_gaps(gaps)).astype(np.float32),
            "has_gap": ~np.isnan(gaps),
        }


def forecast_batch(network: Forecaster, batch: Batch) -> ForecastFactors:
    """Return the network's forecast at every position of `batch`."""
    query_indices = torch.arange(batch.action_features.shape[1])
    return network.compute_factors(batch.action_features, batch.pair_features, query_indices)


def compute_loss(network: Forecaster, batch: Batch) -> Tensor:
    """Return the sum over the batch of the log losses of the kind and of the action, and the gap's pinball loss."""
    factors = forecast_batch(network, batch)
    # The target is a repeat of an earlier action, a revisit of an earlier noun with any verb, or novel.
    affordance = (factors.revisit * batch.is_same_noun) @ factors.affordance
    revisit_probability = _gather_last_axis(factors.revisit_verb * affordance, batch.verb_indices)
    novel_probability = (
        _gather_last_axis(factors.novel_verb, batch.verb_indices)
        * _gather_last_axis(factors.novel_noun, batch.noun_indices)
        * factors.compatibility[batch.verb_indices, batch.noun_indices]
    )
    repeat_probability = (factors.repeat * batch.is_same_action).sum(-1)
    action_probability = repeat_probability + batch.verb_fractions * (
        revisit_probability + batch.noun_fractions * novel_probability
    )
    gap_error = batch.log_gaps[..., None] - factors.log_seconds
    kind_probability = _gather_last_axis(factors.kind_probabilities, batch.kind_indices)
    log_likelihood = (kind_probability + 1e-9).log() + ACTION_LOSS_WEIGHT * (action_probability + 1e-18).log()
    quantile_levels = torch.tensor(PERCENTILES)
    pinball_loss = torch.maximum(quantile_levels * gap_error, (quantile_levels - 1) * gap_error).sum(-1)
    return (GAP_LOSS_WEIGHT * pinball_loss * batch.has_gap - log_likelihood * batch.position_mask).sum()


def _gather_last_axis(values: Tensor, indices: Tensor) -> Tensor:
    return values.gather(-1, indices[..., None])[..., 0]


def _stack_padded(arrays: Sequence[Array]) -> Tensor:
    stacked = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stacked)
