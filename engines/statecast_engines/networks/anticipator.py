"""The anticipator's network: OSCA's word, kind and visual inputs, fused into one distribution over the next action.

The next action is of one of three types. A repeat is an earlier action again, a revisit is any verb on an earlier
action's object, and a novel action is a verb and a noun from the vocabulary. The probability of each of the nine kinds
is a sum over those three. The names of submodules, parameters and buffers are keys in the model's file.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, softplus

from statecast_engines.formats.anticipator_file import (
    ACTION_CHANNELS,
    HAS_GAP_INDEX,
    IS_START_TOKEN_INDEX,
    KIND_SLICE,
    KINDS,
    LOG_GAP_INDEX,
    MAX_HISTORY_LENGTH,
    PAIR_CHANNELS,
    VISUAL_SLICE,
    VISUAL_WIDTH,
    WORD_SLICE,
    WORD_WIDTH,
    ActionVocabulary,
    AnticipatorFile,
)
from statecast_engines.networks.export import export_network

WIDTH = 128
KEY_WIDTH = 32
PAIR_WIDTH = 16
DROPOUT_PROBABILITY = 0.3
# The heads over past actions: first those that attend to the history, then the pointers for repeat and revisit.
ATTENTION_HEAD_COUNT = 2
POINTER_HEAD_COUNT = 2
HEAD_COUNT = ATTENTION_HEAD_COUNT + POINTER_HEAD_COUNT
MASK_PENALTY = 1e4
# An action's odds are a product of three exponentials, which must fit in float32.
MAX_ABSOLUTE_LOGIT = 24


class ForecastFactors(NamedTuple):
    """The factors of the next action's probability. A query is a position in the history at which to predict."""

    repeat: Tensor
    """(batch, query, past action): the probability of a repeat."""
    revisit: Tensor
    """(batch, query, past action): times `revisit_verb` and `affordance`, the probability of a revisit."""
    revisit_verb: Tensor
    """(batch, query, verb)"""
    affordance: Tensor
    """(batch, past action, verb)"""
    novel_verb: Tensor
    """(batch, query, verb): times `novel_noun` and `compatibility`, the probability of a novel action."""
    novel_noun: Tensor
    """(batch, query, noun)"""
    compatibility: Tensor
    """(verb, noun)"""
    kind_probabilities: Tensor
    """(batch, query, kind)"""
    log_seconds: Tensor
    """(batch, query, percentile): the logarithm of the time to the next action, at each of `PERCENTILES`."""


class Forecaster(nn.Module):
    """One member of the ensemble."""

    kind_of_verb: Tensor
    """One-hot, of shape (verb, kind)."""
    stretch: Tensor
    """Scales the time interval below and above the median, so that its coverage holds on validation videos."""

    def __init__(self, vocabulary: ActionVocabulary) -> None:
        super().__init__()
        verb_count = len(vocabulary.verbs)
        noun_count = len(vocabulary.nouns)
        kind_of_verb = torch.eye(len(KINDS))[[KINDS.index(kind) for _, kind in vocabulary.verbs]]
        self.register_buffer("kind_of_verb", kind_of_verb, persistent=False)
        self.register_buffer("stretch", torch.ones(2))

        # Encoders of an action's word, kind, visual and scalar channels, and of their sequence.
        self.words = nn.Sequential(nn.Linear(2 * WORD_WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.kinds = nn.Linear(len(KINDS), WIDTH)
        self.views = nn.Sequential(nn.Dropout(DROPOUT_PROBABILITY), nn.Linear(VISUAL_WIDTH, 2 * WIDTH, bias=False))
        self.circumstances = nn.Linear(ACTION_CHANNELS - IS_START_TOKEN_INDEX, WIDTH)
        self.fuse = nn.Sequential(nn.LayerNorm(WIDTH), nn.Dropout(DROPOUT_PROBABILITY))
        self.order = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.drop = nn.Dropout(DROPOUT_PROBABILITY)

        # A two-layer network from the pair channels to each head's bias.
        self.relate = nn.Linear(PAIR_CHANNELS, PAIR_WIDTH)
        self.weigh = nn.Linear(PAIR_WIDTH, HEAD_COUNT)

        # Attention over past actions: its keys, values and queries, and the projection to the hidden state.
        self.keys = nn.Linear(2 * WIDTH, HEAD_COUNT * KEY_WIDTH)
        self.values = nn.Linear(2 * WIDTH, ATTENTION_HEAD_COUNT * KEY_WIDTH)
        self.recall = nn.Linear(2 * WIDTH, ATTENTION_HEAD_COUNT * KEY_WIDTH)
        self.think = nn.Linear(2 * WIDTH + ATTENTION_HEAD_COUNT * KEY_WIDTH + PAIR_WIDTH, 2 * WIDTH)

        # The action outputs: pointer queries, vocabulary logits, affordance logits and verb-noun compatibility.
        self.point = nn.Linear(2 * WIDTH, POINTER_HEAD_COUNT * KEY_WIDTH)
        self.propose = nn.Linear(2 * WIDTH, 2 * verb_count + noun_count)
        self.afford = nn.Linear(2 * WIDTH, verb_count)
        self.goes_with = nn.Parameter(torch.zeros(verb_count, noun_count))

        # The time output, from a projection of the hidden state, the kinds' probabilities and eight gap statistics.
        self.sense_time = nn.Linear(2 * WIDTH, 16)
        self.time = nn.Sequential(nn.Linear(16 + len(KINDS) + 8, 64), nn.GELU(), nn.Linear(64, 6))

    def compute_factors(self, actions: Tensor, pairs: Tensor, query_indices: Tensor) -> ForecastFactors:
        """Predict the action that follows each of `query_indices`. Later actions have no effect on a prediction.

        `actions` has shape (batch, action, `ACTION_CHANNELS`), and `pairs` (batch, query, `PAIR_CHANNELS`, action).
        """
        history = self._encode_history(actions)
        causal_mask = (torch.arange(actions.shape[1]) <= query_indices[:, None]).float()
        pair_features = (self.relate.weight @ pairs + self.relate.bias[:, None]).relu()
        head_biases = (self.weigh.weight @ pair_features + self.weigh.bias[:, None]).transpose(1, 2) * 3
        keys = _split_heads(self.keys(history)).mT / KEY_WIDTH

        attention_heads = slice(ATTENTION_HEAD_COUNT)
        latest = history[:, query_indices] + self.views(actions[:, query_indices, VISUAL_SLICE])
        scores = _split_heads(self.recall(latest)) @ keys[:, attention_heads] + head_biases[:, attention_heads]
        scores = scores - MASK_PENALTY * (1 - causal_mask)
        attended = (scores.softmax(-1) @ _split_heads(self.values(history))).transpose(1, 2).flatten(2)
        pooled_pair_features = (pair_features * causal_mask[:, None]).max(-1).values
        hidden = self.drop(gelu(self.think(torch.cat([latest, attended, pooled_pair_features], -1))))

        pointer_heads = slice(ATTENTION_HEAD_COUNT, None)
        pointer_logits = _split_heads(self.point(hidden)) @ keys[:, pointer_heads] + head_biases[:, pointer_heads]
        repeat, revisit = (_compute_odds(pointer_logits) * causal_mask).unbind(1)
        verb_count, noun_count = self.goes_with.shape
        past_kinds = actions[..., KIND_SLICE]
        # Only an action with a kind can be repeated, and only one with words can be revisited.
        repeat = repeat * past_kinds.sum(-1)[:, None]
        revisit = revisit * (actions[..., WORD_SLICE].abs().sum(-1) > 0)[:, None] / verb_count
        vocabulary_odds = _compute_odds(self.propose(hidden))
        revisit_verb, novel_verb, novel_noun = vocabulary_odds.split([verb_count, verb_count, noun_count], -1)
        affordance = _compute_odds(self.afford(history))
        compatibility = _compute_odds(4 * self.goes_with) / self.goes_with.numel() * 10

        verb_odds = revisit_verb * (revisit @ affordance) + novel_verb * (novel_noun @ compatibility.T)
        kind_odds = repeat @ past_kinds + verb_odds @ self.kind_of_verb
        total_odds = kind_odds.sum(-1, keepdim=True)
        repeat = repeat / total_odds
        revisit_verb = revisit_verb / total_odds
        novel_verb = novel_verb / total_odds
        kind_probabilities = kind_odds / total_odds
        return ForecastFactors(
            repeat=repeat,
            revisit=revisit,
            revisit_verb=revisit_verb,
            affordance=affordance,
            novel_verb=novel_verb,
            novel_noun=novel_noun,
            compatibility=compatibility,
            kind_probabilities=kind_probabilities,
            log_seconds=self._predict_time(actions, hidden, kind_probabilities.detach(), repeat.detach(), causal_mask),
        )

    def forward(self, actions: Tensor, pairs: Tensor, query_indices: Tensor) -> tuple[Tensor, ...]:
        """Predict for one query in one history.

        Return the kinds' probabilities (kind,), the time in log seconds (percentile,), and the probabilities of
        repeats (past action,), revisits (past action, verb) and novel actions (noun, verb).
        """
        factors = self.compute_factors(actions, pairs, query_indices)
        revisits = factors.revisit[0].T * factors.affordance[0] * factors.revisit_verb[0]
        novel_actions = factors.novel_noun[0].T * factors.compatibility.T * factors.novel_verb[0]
        kind_probabilities = factors.kind_probabilities[0, 0]
        return kind_probabilities, factors.log_seconds[0, 0], factors.repeat[0, 0], revisits, novel_actions

    def _encode_history(self, actions: Tensor) -> Tensor:
        """Return each action's embedding, concatenated with the LSTM's output after that action."""
        embeddings = self.fuse(
            self.words(actions[..., WORD_SLICE])
            + self.kinds(actions[..., KIND_SLICE])
            + self.circumstances(actions[..., IS_START_TOKEN_INDEX:])
        )
        recurrent_outputs, _ = self.order(embeddings)
        return torch.cat([embeddings, self.drop(recurrent_outputs)], -1)

    def _predict_time(
        self, actions: Tensor, hidden: Tensor, kind_probabilities: Tensor, repeat: Tensor, causal_mask: Tensor
    ) -> Tensor:
        """Return the percentiles of the time to the next action, in log seconds.

        The median mixes a learned offset, the stream's mean gap, and the mean gap before the likely repeats.
        """
        has_gap = actions[:, None, :, HAS_GAP_INDEX]
        log_gaps = actions[:, None, :, LOG_GAP_INDEX]
        means = []
        statistics = []
        for weights in (causal_mask * has_gap, repeat * has_gap):
            total_weight = weights.sum(-1, keepdim=True)
            mean = (weights * log_gaps).sum(-1, keepdim=True) / (total_weight + 1e-6)
            deviation = (weights * (log_gaps - mean).abs()).sum(-1, keepdim=True) / (total_weight + 1e-6)
            means.append(mean)
            statistics += [mean, deviation, (deviation + 0.05).log(), total_weight.log1p()]
        outputs = self.time(torch.cat([self.sense_time(hidden), kind_probabilities, *statistics], -1))
        mixture_weights = outputs[..., :3].softmax(-1)
        offset = outputs[..., 3:4]
        half_widths = softplus(2 * outputs[..., 4:])
        median = offset + (mixture_weights[..., :2] * torch.cat(means, -1)).sum(-1, keepdim=True)
        half_widths = half_widths * self.stretch
        return torch.cat([median - half_widths[..., :1], median, median + half_widths[..., 1:]], -1)


class AnticipatorNetwork(nn.Module):
    """An ensemble of independently trained forecasters. Their mean is better calibrated than any single member."""

    def __init__(self, members: Iterable[Forecaster]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, actions: Tensor, pairs: Tensor, query_indices: Tensor) -> tuple[Tensor, ...]:
        """Return the mean over the members of each output of `Forecaster.forward`."""
        member_outputs = [member(actions, pairs, query_indices) for member in self.members]
        return tuple(torch.stack(outputs).mean(0) for outputs in zip(*member_outputs, strict=True))


def load_anticipator(file: AnticipatorFile) -> AnticipatorNetwork:
    """Return the file's ensemble, in evaluation mode."""
    network = AnticipatorNetwork(Forecaster(file.vocabulary) for _ in range(file.member_count))
    network.load_state_dict({name: torch.tensor(array) for name, array in file.network_weights.items()})
    return network.eval()


def export_anticipator(file: AnticipatorFile, output_path: Path) -> None:
    """Write the ensemble's ONNX graph, for one query in a history that is padded to `MAX_HISTORY_LENGTH`."""
    actions = torch.zeros(1, MAX_HISTORY_LENGTH, ACTION_CHANNELS)
    pairs = torch.zeros(1, 1, PAIR_CHANNELS, MAX_HISTORY_LENGTH)
    query_indices = torch.zeros(1, dtype=torch.long)
    export_network(load_anticipator(file), [actions, pairs, query_indices], output_path)


def _compute_odds(logits: Tensor) -> Tensor:
    return logits.clamp(-MAX_ABSOLUTE_LOGIT, MAX_ABSOLUTE_LOGIT).exp()


def _split_heads(vectors: Tensor) -> Tensor:
    """Reshape (batch, position, head * `KEY_WIDTH`) to (batch, head, position, `KEY_WIDTH`)."""
    return torch.unflatten(vectors, -1, (-1, KEY_WIDTH)).transpose(1, 2)
