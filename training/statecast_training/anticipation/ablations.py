"""Evaluates the anticipator with masked inputs, with a noisy history, and on routines of unknown words."""

from collections.abc import Sequence
from functools import partial
from random import Random
from string import ascii_lowercase

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array
from statecast_engines.formats.anticipator_file import KINDS
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_training.anticipation.augmentation import InputName, add_uniform_noise, mask_inputs
from statecast_training.anticipation.dataset import ActionSequence
from statecast_training.anticipation.metrics import Metrics, compute_kind_metrics, compute_metrics
from statecast_training.anticipation.predictions import predict_videos

ROUTINE_COUNT = 40
ROUTINE_STEP_COUNT = 10
ROUTINE_ROUND_COUNT = 4
ROUTINE_VERB_COUNT = 12
ROUTINE_NOUN_COUNT = 5
NOISE_RATES = (0, 0.25, 0.5, 0.75)
# Each key lists the paper's streams that remain once the inputs in its value are masked.
MASKED_INPUTS_BY_ABLATION: dict[str, tuple[InputName, ...]] = {
    "video": ("words", "kinds", "times"),
    "actions": ("embeddings", "kinds"),
    "states": ("embeddings", "words"),
    "actions, states": ("embeddings",),
    "video, actions": ("kinds",),
    "video, states": ("words",),
    "video, actions, states": (),
}


def evaluate_input_ablations(
    anticipator: Anticipator, videos: Sequence[ActionSequence], progress: Progress
) -> dict[str, Metrics]:
    """Return the metrics of one model under each ablation of `MASKED_INPUTS_BY_ABLATION`.

    If any action follows one with a usable embedding, only such actions are scored. If none does, the ablations that
    keep the embeddings are omitted.
    """
    embedded_videos = [video for video in videos if _find_rows_after_embeddings(anticipator, [video]).any()]
    table = {}
    for name, masked_inputs in MASKED_INPUTS_BY_ABLATION.items():
        if not embedded_videos and "embeddings" not in masked_inputs:
            continue
        mask_history = partial(mask_inputs, masked_inputs=masked_inputs)
        predictions = predict_videos(anticipator, embedded_videos or videos, progress, mask_history)
        if embedded_videos:
            predictions = predictions.select_rows(_find_rows_after_embeddings(anticipator, embedded_videos))
        table[name] = compute_metrics(predictions)
    return table


def compute_visual_gains(anticipator: Anticipator, videos: Sequence[ActionSequence], progress: Progress) -> Array:
    """Return the reduction in log loss that embeddings give, for each action that follows one with an embedding."""
    unmasked = predict_videos(anticipator, videos, progress)
    masked = predict_videos(anticipator, videos, progress, lambda video: mask_inputs(video, ["embeddings"]))
    gains = masked.compute_log_losses() - unmasked.compute_log_losses()
    return np.asarray(gains[_find_rows_after_embeddings(anticipator, videos)])


def evaluate_noise_rates(
    anticipator: Anticipator, videos: Sequence[ActionSequence], progress: Progress
) -> dict[str, Metrics]:
    """Return the kind metrics with the history corrupted by `add_uniform_noise` at each of `NOISE_RATES`."""
    actions = sorted({record.action for video in videos for record in video})
    table = {}
    for error_rate in NOISE_RATES:
        add_noise = partial(add_uniform_noise, error_rate=error_rate, actions=actions, rng=Random(0))
        table[f"{error_rate:.0%}"] = compute_kind_metrics(predict_videos(anticipator, videos, progress, add_noise))
    return table


def evaluate_routines(anticipator: Anticipator, progress: Progress) -> dict[str, Metrics]:
    """Return the metrics of each round of `ROUTINE_COUNT` routines whose words are random strings."""
    rng = Random(0)
    predictions = predict_videos(anticipator, [_sample_routine(rng) for _ in range(ROUTINE_COUNT)], progress)
    round_indices = np.arange(len(predictions.expected_kinds)) // ROUTINE_STEP_COUNT % ROUTINE_ROUND_COUNT
    return {
        f"round {index + 1}": compute_metrics(predictions.select_rows(round_indices == index))
        for index in range(ROUTINE_ROUND_COUNT)
    }


def _find_rows_after_embeddings(anticipator: Anticipator, videos: Sequence[ActionSequence]) -> Array:
    """Return, for each action, whether the previous one has an embedding that `anticipator` can use."""
    can_use_embedding = anticipator.featurizer.can_use_embedding
    return np.array(
        [index > 0 and can_use_embedding(video[index - 1]) for video in videos for index in range(len(video))]
    )


def _sample_routine(rng: Random) -> ActionSequence:
    """Steps are sampled with replacement, so some occur twice in a round. Durations vary by 10% between rounds."""

    def sample_words(count: int) -> list[str]:
        return ["".join(rng.choices(ascii_lowercase, k=7)) for _ in range(count)]

    verbs = sample_words(ROUTINE_VERB_COUNT)
    nouns = sample_words(ROUTINE_NOUN_COUNT)
    actions = [Action(verb, rng.choice(nouns), rng.choice(KINDS)) for verb in verbs]
    steps = rng.choices(actions, k=ROUTINE_STEP_COUNT)
    durations = [rng.uniform(2, 40) for _ in steps] * ROUTINE_ROUND_COUNT
    offsets = np.cumsum([duration * rng.uniform(0.9, 1.1) for duration in durations]).tolist()
    return [
        ActionRecord(step, offset, offset, ActionSource.REPORTED)
        for step, offset in zip(steps * ROUTINE_ROUND_COUNT, offsets, strict=True)
    ]
