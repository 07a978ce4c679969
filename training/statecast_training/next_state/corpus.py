"""Steps, the transitions between them, and CAST's queries, which each offer one answer among ten candidates."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from statecast_engines.engine import Float32Array, l2_normalize
from statecast_streaming.core.anticipation.next_state import embed_instructions

NEGATIVE_COUNT = 9
MAX_HARD_NEGATIVES_PER_TYPE = 3
# The number of steps that are drawn from a pool in search of negatives.
MAX_DRAW_COUNT = 64
# Several samples of negatives reduce the variance of choices that are made on a small `val` split.
TUNING_QUERIES_PER_TRANSITION = 8


@dataclass(frozen=True, eq=False)
class Step:
    """A segment of a video. Steps compare by identity."""

    video: str
    location_id: str
    """Videos of one location may show the same object instances."""
    state: str
    """Equal for steps that show the same action done."""
    frame_embeddings: Float32Array
    """Has the shape (frames, channels)."""

    @cached_property
    def embedding(self) -> Float32Array:
        """The L2-normalised mean of `frame_embeddings`."""
        return l2_normalize(self.frame_embeddings.mean(0))


@dataclass(frozen=True, eq=False)
class Transition:
    """Carrying out `instruction` leads from the step `anchor` to the step `answer`."""

    instruction: str
    anchor: Step
    answer: Step
    history: Sequence[Step] = ()
    """The earlier steps, oldest first."""


@dataclass(frozen=True)
class Query:
    """A transition with its three types of negative."""

    transition: Transition
    wrong_state: Sequence[Step]
    """Steps of the answer's video that show another state."""
    wrong_identity: Sequence[Step]
    """Steps that show the answer's state in another location."""
    easy: Sequence[Step]
    """Steps that differ in both."""

    @property
    def candidates(self) -> list[Step]:
        """The answer, followed by the negatives."""
        return [self.transition.answer, *self.wrong_state, *self.wrong_identity, *self.easy]


@dataclass(frozen=True)
class Split:
    """The steps and transitions of `train`, `val` or `test`."""

    steps: Sequence[Step]
    transitions: Sequence[Transition]
    provided_queries: Sequence[Query] = ()
    """The rows of the dataset's queries.csv."""

    def sample_queries(self, queries_per_transition: int = 1, fallback_steps: Sequence[Step] = ()) -> list[Query]:
        """Return queries with negatives sampled from a fixed seed, in the order of `transitions`.

        `fallback_steps` supply wrong-identity negatives where this split has too few.
        """
        sampler = _NegativeSampler(self.steps, fallback_steps)
        return [
            sampler.sample_query(transition) for transition in self.transitions for _ in range(queries_per_transition)
        ]


@dataclass(frozen=True)
class Corpus:
    """The three splits of a dataset, with the text encoder for its instructions."""

    train: Split
    val: Split
    test: Split
    encoder_name: str
    uses_encoder_features: bool
    """False for precomputed features, which are not in the text encoder's embedding space."""
    embed_text: Callable[[Sequence[str]], Float32Array]
    training_digests: Sequence[str] = ()
    """Identify the videos of `train` and `val`."""

    def get_instruction_embeddings(self, transitions: Sequence[Transition]) -> Float32Array:
        """Return a row for each of `transitions`, whose instructions must occur in this corpus."""
        return np.stack([self._embeddings_by_instruction[transition.instruction] for transition in transitions])

    @cached_property
    def tuning_queries(self) -> list[Query]:
        """The provided and the sampled queries of `val`."""
        sampled_queries = self.val.sample_queries(TUNING_QUERIES_PER_TRANSITION, fallback_steps=self.train.steps)
        return [*self.val.provided_queries, *sampled_queries]

    @cached_property
    def _embeddings_by_instruction(self) -> dict[str, Float32Array]:
        # All instructions are embedded in one call, because each call with uncached text takes seconds.
        splits = (self.train, self.val, self.test)
        instructions = sorted({transition.instruction for split in splits for transition in split.transitions})
        return dict(zip(instructions, embed_instructions(instructions, self.embed_text), strict=True))


def stack_embeddings(steps: Iterable[Step]) -> Float32Array:
    """Return the steps' embeddings as an array of shape (steps, channels)."""
    return np.stack([step.embedding for step in steps])


def concatenate_splits(splits: Iterable[Split]) -> Split:
    """Return one split with the steps, transitions and provided queries of all `splits`, in order."""
    splits = list(splits)
    return Split(
        [step for split in splits for step in split.steps],
        [transition for split in splits for transition in split.transitions],
        [query for split in splits for query in split.provided_queries],
    )


class _NegativeSampler:
    def __init__(self, steps: Sequence[Step], fallback_steps: Sequence[Step]) -> None:
        self._rng = np.random.default_rng(0)
        self._steps = steps
        self._steps_by_video: dict[str, list[Step]] = defaultdict(list)
        self._steps_by_state: dict[str, list[Step]] = defaultdict(list)
        self._fallback_steps_by_state: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            self._steps_by_video[step.video].append(step)
            self._steps_by_state[step.state].append(step)
        for step in fallback_steps:
            self._fallback_steps_by_state[step.state].append(step)

    def sample_query(self, transition: Transition) -> Query:
        answer = transition.answer

        def select_steps(pool: Iterable[Step], max_count: int, *, same_state: bool, same_location: bool) -> list[Step]:
            matching_steps = (
                step
                for step in pool
                if step is not transition.anchor
                and (step.state == answer.state) == same_state
                and (step.location_id == answer.location_id) == same_location
            )
            return list(islice(matching_steps, max_count))

        video_pool = self._draw_steps(self._steps_by_video[answer.video])
        wrong_state = select_steps(video_pool, MAX_HARD_NEGATIVES_PER_TYPE, same_state=False, same_location=True)
        state_pool = chain(
            self._draw_steps(self._steps_by_state[answer.state]),
            self._draw_steps(self._fallback_steps_by_state[answer.state]),
        )
        wrong_identity = select_steps(state_pool, MAX_HARD_NEGATIVES_PER_TYPE, same_state=True, same_location=False)
        easy_count = NEGATIVE_COUNT - len(wrong_state) - len(wrong_identity)
        easy = select_steps(self._draw_steps(self._steps), easy_count, same_state=False, same_location=False)
        return Query(transition, wrong_state, wrong_identity, easy)

    def _draw_steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        indices = self._rng.choice(len(steps), min(len(steps), MAX_DRAW_COUNT), replace=False)
        return (steps[index] for index in indices)
