"""Samples the anticipator's training examples from real videos and synthetic routines, with augmentation."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random
from typing import NamedTuple

from statecast_engines.formats.anticipator_file import MAX_HISTORY_LENGTH
from statecast_streaming.core.anticipation.history_features import START_TOKEN
from statecast_training.anticipation.augmentation import InputName, add_recogniser_noise, add_uniform_noise, mask_inputs
from statecast_training.anticipation.dataset import ActionSequence
from statecast_training.anticipation.synthetic_routines import RoutineSampler

NOISE_PROBABILITY = 0.12
MAX_ERROR_RATE = 0.8
MASK_PROBABILITIES: dict[InputName, float] = {"words": 0.06, "kinds": 0.06, "times": 0.08, "embeddings": 0.2}
EMBEDDINGS_ONLY_PROBABILITY = 0.15
# The number of synthetic actions in an epoch, relative to the number of real ones.
SYNTHETIC_ACTION_RATIO = 0.1


class TrainingExample(NamedTuple):
    """A window of a video. `ground_truth[i + 1]` is forecast from `inputs[: i + 1]`."""

    inputs: ActionSequence
    """All but the last of `ground_truth`, possibly augmented."""
    ground_truth: ActionSequence


class ExampleSampler:
    """Samples epochs of examples. Each has all of `videos`, and at least `min_synthetic_action_count` more actions."""

    def __init__(
        self,
        videos: Sequence[ActionSequence],
        random_words: Sequence[str],
        min_synthetic_action_count: int,
        rng: Random,
    ) -> None:
        self._videos = videos
        self._rng = rng
        self._actions = [record.action for video in videos for record in video]
        self._distinct_actions = sorted(set(self._actions))
        self._synthetic_action_count = max(min_synthetic_action_count, SYNTHETIC_ACTION_RATIO * len(self._actions))
        self._routine_sampler = RoutineSampler(videos, random_words, rng)

    def sample_epoch(self) -> Iterator[TrainingExample]:
        """Yield examples in which each action is a target once, with new routines, windows and augmentations."""
        for video in (*self._videos, *self._sample_routines()):
            for window in split_into_windows(video, self._rng.randrange(MAX_HISTORY_LENGTH)):
                if window[0] is START_TOKEN:
                    inputs = [START_TOKEN, *self._augment_history(window[1:-1])]
                else:
                    inputs = [*self._augment_history(window[:-1])]
                yield TrainingExample(inputs, window)

    def _augment_history(self, records: ActionSequence) -> ActionSequence:
        rng = self._rng
        if rng.random() < NOISE_PROBABILITY:
            error_rate = rng.uniform(0, MAX_ERROR_RATE)
            if rng.random() < 0.5:
                records = add_uniform_noise(records, error_rate, self._distinct_actions, rng)
            else:
                records = add_recogniser_noise(records, error_rate, self._actions, rng)
        has_embeddings = any(record.mean_embedding is not None for record in records)
        if has_embeddings and rng.random() < EMBEDDINGS_ONLY_PROBABILITY:
            return mask_inputs(records, ("words", "kinds", "times"))
        masked_inputs = [name for name, probability in MASK_PROBABILITIES.items() if rng.random() < probability]
        return mask_inputs(records, masked_inputs) if masked_inputs else records

    def _sample_routines(self) -> Iterator[ActionSequence]:
        action_count = 0
        while action_count < self._synthetic_action_count:
            routine = self._routine_sampler.sample_routine()
            action_count += len(routine)
            yield routine


def split_into_windows(video: ActionSequence, shift: int = 0) -> Iterator[ActionSequence]:
    """Yield windows that overlap by one record, so that each action is a target once. The first has `START_TOKEN`.

    A window has at most `MAX_HISTORY_LENGTH` targets. In a longer video, `shift` is subtracted from each boundary.
    """
    records = [START_TOKEN, *video]
    boundaries = (
        range(MAX_HISTORY_LENGTH - shift, len(video), MAX_HISTORY_LENGTH) if len(video) > MAX_HISTORY_LENGTH else ()
    )
    for first_index, last_index in pairwise([0, *boundaries, len(video)]):
        yield records[first_index : last_index + 1]
