"""Fits the head's weights, and calibrates it on places that each fit has not seen."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from statecast_engines.engine import Array
from statecast_streaming.runtime.verification.local.evidence import NounScores
from statecast_streaming.runtime.verification.local.head import (
    WEIGHT_SHAPES,
    ActionEvidence,
    VerifierHead,
    compute_done_logits,
    compute_factor_logits,
    compute_object_logits,
    compute_sigmoid,
    compute_state_logits,
)
from statecast_training.training_loop import OneCycleConfig, OptimizerConfig, Trainer
from statecast_training.verifier.dataset import Dataset
from statecast_training.verifier.examples import TARGETS, ExampleKind

STEP_COUNT = 120
OPTIMIZER_CONFIG = OptimizerConfig(learning_rate=0.08, weight_decay=0)
MATCH_LOSS_WEIGHT = 0.2
# The total weight of swapped nouns, relative to that of right ones: a wrong object is rarer than a stop.
SWAPPED_NOUN_WEIGHT = 0.15
# The same for opening and closing, where the noun is all that tells one piece of furniture from another.
SWAPPED_OPENED_NOUN_WEIGHT = 0.5
# The squared distance of each array from the initial head costs this much, divided by the number of episodes.
PENALTIES = dict.fromkeys(WEIGHT_SHAPES, 0.8) | {
    "match_bias": 0.1,
    "finish_bias": 0.1,
    "object_bias": 0.1,
    "object_weights": 0.1,
}
FOLD_COUNT = 4
# Each kind of negative's share of the false rate.
FALSE_RATE_WEIGHTS = {ExampleKind.STOPPED: 0.5, ExampleKind.OPPOSITE: 0.25, ExampleKind.OTHER_VERB: 0.25}
# For each window. An attempt has about two, so its false rate is about twice this.
MAX_FALSE_RATE = 0.025
# A false END at a watch's first frame also loses the completion that follows.
MAX_FALSE_STATE_RATE = 0.02
# With fewer episodes, a few errors would decide the threshold, so the initial head's calibration is kept.
MIN_CALIBRATION_EPISODE_COUNT = 100
CALIBRATION_SLOPES = np.linspace(0.3, 1.5, 25)


class HeldOutLogits(NamedTuple):
    """Uncalibrated log-odds for each row of a dataset, each from a fit without its place."""

    actions: Array
    states: Array


def fit_head(dataset: Dataset, initial_head: VerifierHead) -> VerifierHead:
    """Return `initial_head` fitted on all episodes, and calibrated again if there are enough of them."""
    head = fit_weights(dataset, initial_head, np.ones(len(dataset.examples), bool))
    if len(dataset.examples) < MIN_CALIBRATION_EPISODE_COUNT or not assign_folds(dataset).any():
        return head
    logits = predict_held_out(dataset, initial_head)
    targets = [TARGETS[kind] for kind in dataset.kinds]
    is_done = np.array([target.is_done for target in targets])
    slope = _select_slope(logits.actions, is_done, np.array([target.weight for target in targets]))
    arrays = {"end_calibration": slope * np.array([1, -compute_threshold(logits.actions, dataset.kinds)])}
    if len(logits.states) >= MIN_CALIBRATION_EPISODE_COUNT:
        threshold = np.quantile(logits.states[~dataset.is_end_state], 1 - MAX_FALSE_STATE_RATE)
        slope = _select_slope(logits.states, dataset.is_end_state, np.ones(len(logits.states)))
        arrays["state_calibration"] = slope * np.array([1, -threshold])
    return _replace_arrays(head, arrays)


def fit_weights(dataset: Dataset, initial_head: VerifierHead, is_training_episode: Array) -> VerifierHead:
    """Minimize the log loss on the selected episodes, with a penalty for leaving the initial weights."""
    initial_weights = {name: torch.tensor(initial_head.file.arrays[name]) for name in WEIGHT_SHAPES}
    weights = nn.ParameterDict({name: nn.Parameter(array.clone()) for name, array in initial_weights.items()})
    loss = _Loss(dataset, initial_head, is_training_episode)
    episode_count = int(is_training_episode.sum())

    def compute_penalized_loss(_step: int) -> Tensor:
        penalties = [PENALTIES[name] * (weights[name] - initial_weights[name]).square().sum() for name in PENALTIES]
        return loss.compute_loss(dict(weights)) + torch.stack(penalties).sum() / episode_count

    trainer = Trainer(weights, OPTIMIZER_CONFIG, OneCycleConfig(STEP_COUNT, warmup_fraction=0.1))
    trainer.run_steps(range(STEP_COUNT), compute_penalized_loss)
    return _replace_arrays(initial_head, {name: weight.detach().numpy() for name, weight in weights.items()})


def assign_folds(dataset: Dataset) -> Array:
    """Return each episode's fold. All episodes of a place are in one fold."""
    places = [example.episode.place for example in dataset.examples]
    folds = {place: rank % FOLD_COUNT for rank, (place, _) in enumerate(Counter(places).most_common())}
    return np.array([folds[place] for place in places])


def predict_held_out(dataset: Dataset, initial_head: VerifierHead) -> HeldOutLogits:
    """Cross-validate over places, of which there must be at least two."""
    folds = assign_folds(dataset)
    logits = HeldOutLogits(np.zeros(len(dataset.kinds)), np.zeros(len(dataset.is_end_state)))
    state_scores = initial_head.standardize_values("state", dataset.state_scores)
    for fold in np.unique(folds):
        head = fit_weights(dataset, initial_head, folds != fold)
        is_held_out = folds[dataset.action_episodes] == fold
        logits.actions[is_held_out] = compute_done_logits(head.predict_factors(dataset.evidence))[is_held_out]
        is_held_out = folds[dataset.state_episodes] == fold
        logits.states[is_held_out] = compute_state_logits(head.file.arrays, state_scores[is_held_out])
    return logits


def compute_threshold(logits: Array, kinds: Array) -> float:
    """Return the log-odds that only `MAX_FALSE_RATE` of the negatives exceed."""
    counts = Counter(kinds)
    weights = np.array([FALSE_RATE_WEIGHTS.get(kind, 0) / counts[kind] for kind in kinds])
    return float(np.quantile(logits, 1 - MAX_FALSE_RATE, weights=weights, method="inverted_cdf"))


class _Loss:
    """The log loss of the actions, the nouns and the states of some episodes."""

    def __init__(self, dataset: Dataset, head: VerifierHead, is_selected_episode: Array) -> None:
        is_selected = is_selected_episode[dataset.action_episodes]
        evidence = head.standardize_evidence(dataset.evidence)
        self._evidence = ActionEvidence(*(torch.tensor(array[is_selected]) for array in evidence))
        targets = [TARGETS[kind] for kind in dataset.kinds[is_selected]]
        self._is_done = torch.tensor([target.is_done for target in targets])
        self._matches = torch.tensor([float(bool(target.matches)) for target in targets])
        self._has_match_label = torch.tensor([target.matches is not None for target in targets])
        self._action_weights = nn.functional.normalize(torch.tensor([target.weight for target in targets]), 1, 0)

        is_selected = is_selected_episode[dataset.noun_episodes]
        self._noun_scores = torch.tensor(dataset.noun_scores[is_selected])
        has_objects = dataset.has_objects[is_selected]
        is_opening = NounScores(*dataset.noun_scores[is_selected].T).is_opening
        swapped_weight = np.where(is_opening, SWAPPED_OPENED_NOUN_WEIGHT, SWAPPED_NOUN_WEIGHT)
        swapped_weight /= max(1, (~has_objects).sum())
        self._noun_weights = torch.tensor(np.where(has_objects, 1 / has_objects.sum(), swapped_weight)).float()
        self._has_objects = torch.tensor(has_objects).float()

        is_selected = is_selected_episode[dataset.state_episodes]
        self._state_scores = torch.tensor(head.standardize_values("state", dataset.state_scores[is_selected]))
        self._is_end_state = torch.tensor(dataset.is_end_state[is_selected]).float()

    def compute_loss(self, weights: Mapping[str, Tensor]) -> Tensor:
        factors = compute_factor_logits(weights, self._evidence)
        log_done = logsigmoid(factors.matches) + logsigmoid(factors.is_finished)
        log_unfinished = logsigmoid(factors.matches) + logsigmoid(-factors.is_finished)
        log_not_done = torch.logaddexp(logsigmoid(-factors.matches), log_unfinished)
        match_losses = binary_cross_entropy_with_logits(factors.matches, self._matches, reduction="none")
        action_losses = MATCH_LOSS_WEIGHT * match_losses * self._has_match_label
        action_losses = action_losses - torch.where(self._is_done, log_done, log_not_done)
        noun_logits = compute_object_logits(weights, self._noun_scores)
        noun_loss = binary_cross_entropy_with_logits(
            noun_logits, self._has_objects, self._noun_weights, reduction="sum"
        )
        state_logits = compute_state_logits(weights, self._state_scores)
        state_loss = binary_cross_entropy_with_logits(state_logits, self._is_end_state, reduction="sum")
        return self._action_weights @ action_losses + noun_loss + state_loss / max(1, len(state_logits))


def _select_slope(logits: Array, labels: Array, weights: Array) -> float:
    """Return the factor on `logits` with the lowest log loss."""
    probabilities = compute_sigmoid(CALIBRATION_SLOPES[:, None] * np.where(labels, logits, -logits))
    return float(CALIBRATION_SLOPES[(np.log(probabilities) @ weights).argmax()])


def _replace_arrays(head: VerifierHead, arrays: Mapping[str, Array]) -> VerifierHead:
    float_arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    return VerifierHead(replace(head.file, arrays=head.file.arrays | float_arrays))
