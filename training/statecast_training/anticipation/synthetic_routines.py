"""Generates repetitive action sequences, which assembly and laboratory work have and cooking datasets lack."""

from collections.abc import Sequence
from random import Random

from statecast_engines.formats.anticipator_file import KINDS
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_training.anticipation.dataset import ActionSequence


class RoutineSampler:
    """Samples routines: several rounds of the same steps, with similar durations and occasional deviations.

    Each action is one of `videos`, or is made of `random_words` so that it cannot be memorised.
    """

    def __init__(self, videos: Sequence[ActionSequence], random_words: Sequence[str], rng: Random) -> None:
        self._videos = videos
        self._random_words = random_words
        self._rng = rng
        actions = sorted({record.action for video in videos for record in video})
        self._actions_by_kind = {kind: [action for action in actions if action.kind == kind] for kind in KINDS}

    def sample_routine(self) -> ActionSequence:
        """Return 3 to 7 rounds of 2 to 16 steps. A quarter of the routines follow the beginning of a real video."""
        rng = self._rng
        random_word_rate = rng.choice((0, 0.5, 1))
        deviation_rate = rng.choice((0, 0, 0.03, 0.1))
        median_seconds = rng.lognormvariate(2, 1.2)
        between_step_sigma = rng.uniform(0, 1.2)
        between_round_sigma = rng.uniform(0.02, 0.3)
        steps = self._sample_steps(random_word_rate)
        schedule = [(step, median_seconds * rng.lognormvariate(0, between_step_sigma)) for step in steps]
        schedule *= rng.randint(3, 7)
        if rng.random() < 0.25:
            prefix = rng.choice(self._videos)[: rng.randint(1, 40)]
            schedule = [(record.action, median_seconds * rng.lognormvariate(0, 1)) for record in prefix] + schedule
        records = []
        offset = 0.0
        for step, duration_seconds in schedule:
            for action in self._sample_execution(step, deviation_rate, random_word_rate):
                records.append(ActionRecord(action, offset, offset, ActionSource.REPORTED))
                offset += duration_seconds * rng.lognormvariate(0, between_round_sigma)
        return records

    def _sample_steps(self, random_word_rate: float) -> list[Action]:
        """Return one round, in which 20% of the steps repeat an earlier one and 30% reuse an earlier noun."""
        steps: list[Action] = []
        for _ in range(self._rng.randint(2, 16)):
            draw = self._rng.random()
            action = self._sample_action(random_word_rate)
            if steps and draw < 0.5:
                earlier_step = self._rng.choice(steps)
                action = earlier_step if draw < 0.2 else action._replace(noun=earlier_step.noun)
            steps.append(action)
        return steps

    def _sample_execution(self, step: Action, deviation_rate: float, random_word_rate: float) -> list[Action]:
        """Return `[step]`, or at `deviation_rate`, an omission, a substitution or an insertion."""
        substitution = [self._sample_action(random_word_rate)]
        insertion = [self._sample_action(random_word_rate), step]
        if self._rng.random() < deviation_rate:
            return self._rng.choice([[], substitution, insertion])
        return [step]

    def _sample_action(self, random_word_rate: float) -> Action:
        rng = self._rng
        kind = "other"
        if rng.random() < 0.7:
            kind = rng.choice(KINDS)
        random_verb, random_noun = rng.choices(self._random_words, k=2)
        if rng.random() < random_word_rate or not self._actions_by_kind[kind]:
            return Action(random_verb, random_noun, kind)
        action = rng.choice(self._actions_by_kind[kind])
        if rng.random() < random_word_rate:
            return action._replace(noun=random_noun)
        return action
