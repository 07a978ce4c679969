"""Corrupts action histories by masking inputs and by simulating recognition errors."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from random import Random
from typing import Literal

from statecast_engines.formats.anticipator_file import KINDS
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_training.anticipation.dataset import ActionSequence

type InputName = Literal["words", "kinds", "times", "embeddings"]


def mask_inputs(records: ActionSequence, masked_inputs: Collection[InputName]) -> list[ActionRecord]:
    """Return copies of `records` in which each of `masked_inputs` is empty."""

    def mask_record(record: ActionRecord) -> ActionRecord:
        verb, noun, kind = record.action
        if "words" in masked_inputs:
            verb = ""
            noun = ""
        if "kinds" in masked_inputs:
            kind = ""
        start_offset = None if "times" in masked_inputs else record.start_offset
        mean_embedding = None if "embeddings" in masked_inputs else record.mean_embedding
        return ActionRecord(Action(verb, noun, kind), start_offset, record.offset, record.source, mean_embedding)

    return [mask_record(record) for record in records]


def add_uniform_noise(
    records: ActionSequence, error_rate: float, actions: Sequence[Action], rng: Random
) -> list[ActionRecord]:
    """Apply the paper's noise: each action's words, and independently its kind, are wrong at `error_rate`.

    Wrong words are drawn uniformly from `actions`, and wrong kinds from `KINDS`.
    """

    def corrupt_action(action: Action) -> Action:
        candidates = rng.sample(actions, min(len(actions), 4))
        alternatives = [
            candidate for candidate in candidates if (candidate.verb, candidate.noun) != (action.verb, action.noun)
        ]
        verb, noun, kind = action
        if rng.random() < error_rate and alternatives:
            verb, noun, _ = alternatives[0]
        if rng.random() < error_rate:
            kind = rng.choice([wrong_kind for wrong_kind in KINDS if wrong_kind != action.kind])
        return Action(verb, noun, kind)

    return [replace(record, action=corrupt_action(record.action), source=ActionSource.RECOGNISED) for record in records]


def add_recogniser_noise(
    records: ActionSequence, error_rate: float, actions: Sequence[Action], rng: Random
) -> list[ActionRecord]:
    """Apply noise like that of `ActionRecogniser`, whose kind follows from its verb.

    Nouns are replaced from `actions` at `error_rate`, and verbs with their kinds at half of it.
    """

    def corrupt_action(action: Action) -> Action:
        draw = rng.random()
        replacement = rng.choice(actions)
        if draw < error_rate / 2:
            return replacement
        if draw < error_rate:
            return action._replace(noun=replacement.noun)
        return action

    return [replace(record, action=corrupt_action(record.action), source=ActionSource.RECOGNISED) for record in records]
