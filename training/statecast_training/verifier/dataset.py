"""Stacks the examples of many episodes into the head's input arrays."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from statecast_engines.engine import Array, Float32Array
from statecast_engines.formats.verifier_file import VerifierFile
from statecast_streaming.runtime.verification.local.action_classes import OPENING_CLASSES, ActionClass, classify_action
from statecast_streaming.runtime.verification.local.evidence import NounScores, StateScores, get_nouns
from statecast_streaming.runtime.verification.local.head import WEIGHT_SHAPES, ActionEvidence, VerifierHead
from statecast_training.verifier.examples import EpisodeExamples

type EmbedNoun = Callable[[str], Float32Array]

MAX_NOUN_COUNT = 200
# A standardized clip vector has about this norm, which sets the scale of its weights' penalty.
CLIP_VECTOR_NORM = 7
SWAPPED_NOUN_COUNT = 4
IDENTITY_CALIBRATION = (1, 0)


@dataclass(frozen=True)
class Dataset:
    """Each group of rows has the index of its episode in `examples`."""

    examples: Sequence[EpisodeExamples]
    evidence: ActionEvidence
    kinds: Array
    action_episodes: Array
    noun_scores: Array
    has_objects: Array
    noun_episodes: Array
    state_scores: Array
    is_end_state: Array
    state_episodes: Array

    @classmethod
    def from_examples(cls, examples: Sequence[EpisodeExamples], head: VerifierHead, embed_noun: EmbedNoun) -> Self:
        """Score each episode's own nouns, and swapped ones, against `head`'s nouns."""

        def score_nouns(example: EpisodeExamples, nouns: tuple[str, str]) -> NounScores:
            noun_vectors = [embed_noun(noun) if noun else None for noun in nouns]
            return head.score_nouns(example.object_vector, noun_vectors, _classify_episode(example))

        own_scores = [score_nouns(example, _get_own_nouns(example)) for example in examples]
        actions = [(index, action) for index, example in enumerate(examples) for action in example.actions]
        evidence = ActionEvidence(
            np.array([action.action_class for _, action in actions]),
            np.array([action.scores for _, action in actions], np.float32),
            np.array([action.clip_vector for _, action in actions], np.float32),
            np.array([own_scores[index] for index, _ in actions], np.float32),
        )
        noun_rows = [(index, scores, True) for index, scores in enumerate(own_scores)]
        rng = np.random.default_rng(0)
        for index, example in enumerate(examples):
            for nouns in _swap_nouns(example, examples, rng):
                noun_rows.append((index, score_nouns(example, nouns), False))
        states = [(index, *state) for index, example in enumerate(examples) for state in example.states]
        return cls(
            examples,
            evidence,
            kinds=np.array([action.kind for _, action in actions]),
            action_episodes=np.array([index for index, _ in actions]),
            noun_scores=np.array([scores for _, scores, _ in noun_rows], np.float32),
            has_objects=np.array([label for _, _, label in noun_rows]),
            noun_episodes=np.array([index for index, _, _ in noun_rows]),
            state_scores=np.reshape([scores for _, scores, _ in states], (-1, len(StateScores._fields))),
            is_end_state=np.array([label for _, _, label in states], bool),
            state_episodes=np.array([index for index, _, _ in states], int),
        )


def create_initial_head(
    examples: Sequence[EpisodeExamples], encoder_name: str, required_nouns: Sequence[str], embed_noun: EmbedNoun
) -> VerifierHead:
    """Return a head with zero weights, the statistics of `examples`, and their commonest nouns."""
    counts = Counter(noun for example in examples for noun in _get_own_nouns(example) if noun)
    nouns = list(dict.fromkeys([*required_nouns, *(noun for noun, _ in counts.most_common())]))[:MAX_NOUN_COUNT]
    arrays = {name: np.zeros(shape) for name, shape in WEIGHT_SHAPES.items()}
    columns: dict[str, ArrayLike] = {
        "score": [action.scores for example in examples for action in example.actions],
        "clip": [action.clip_vector for example in examples for action in example.actions],
        "state": [scores for example in examples for scores, _ in example.states],
    }
    for name, values in columns.items():
        arrays[f"{name}_mean"] = np.asarray(values).mean(axis=0)
        arrays[f"{name}_scale"] = np.asarray(values).std(axis=0) + 1e-6
    arrays["clip_scale"] *= arrays["clip_scale"].size ** 0.5 / CLIP_VECTOR_NORM
    arrays["object_mean"] = np.mean([example.object_vector for example in examples], axis=0)
    arrays["end_calibration"] = np.array(IDENTITY_CALIBRATION)
    arrays["state_calibration"] = np.array(IDENTITY_CALIBRATION)
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    arrays["noun_vectors"] = np.array([embed_noun(noun) for noun in nouns], np.float16)
    return VerifierHead(VerifierFile(encoder_name, nouns, arrays))


def _get_own_nouns(example: EpisodeExamples) -> tuple[str, str]:
    return get_nouns(example.episode.change.parts[-1])


def _classify_episode(example: EpisodeExamples) -> ActionClass:
    return classify_action(example.episode.change.parts[-1])


def _swap_nouns(
    example: EpisodeExamples, examples: Sequence[EpisodeExamples], rng: np.random.Generator
) -> list[tuple[str, str]]:
    """Return the episode's nouns with the object or the destination of other episodes, and of its wrong instruction."""
    noun, location = _get_own_nouns(example)
    is_opening = _classify_episode(example) in OPENING_CLASSES
    similar_examples = [other for other in examples if (_classify_episode(other) in OPENING_CLASSES) == is_opening]
    swaps = []
    for index in rng.integers(len(similar_examples), size=SWAPPED_NOUN_COUNT):
        other_noun, other_location = _get_own_nouns(similar_examples[index])
        swaps_location = location and other_location and rng.random() < 0.5
        swaps.append((noun, other_location) if swaps_location else (other_noun, location))
    wrong_change = example.episode.wrong_change
    if wrong_change and classify_action(wrong_change.parts[-1]) == _classify_episode(example):
        swaps.append(get_nouns(wrong_change.parts[-1]))
    # "Top drawer" may well name the same object as "drawer".
    own_words = set(f"{noun} {location}".split())
    return [swap for swap in swaps if any(name.split()[-1] not in own_words for name in swap if name)]
