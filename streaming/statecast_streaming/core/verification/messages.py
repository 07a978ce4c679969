"""What the core asks a verifier, and what it gets back."""

from dataclasses import dataclass
from typing import NamedTuple

from statecast_streaming.core.language import Change

type PhaseProbabilities = tuple[float, ...]
"""Indexed by BACKGROUND, INITIAL, TRANSITIONING and END of `states.phases`. They sum to 1."""


@dataclass(frozen=True)
class Question:
    """Asks in which phase an instruction is at the last frame of a window."""

    instruction: str
    """The user's text, word for word."""
    change: Change
    """The whole instruction, parsed. A literal if the parser refused it."""
    part_index: int = 0
    """The index of the first of `change.parts` that is not yet confirmed."""
    region: tuple[float, float, float, float] | None = None
    """The part of the frame to judge: left, top, right and bottom, as fractions."""
    estimator_probabilities: PhaseProbabilities | None = None
    """The estimator's output for the current part at the last frame, if a watch asks."""
    is_taught: bool = False
    """Demonstrations define the change, so `instruction` may be only a name."""
    descriptions: tuple[str, str, str] | None = None
    """The user's own descriptions of the initial, transitioning and end states, if the watch has them."""
    watch_id: str = ""
    """The watch that asks, if one does. Verifiers do not read it."""


class Verdict(NamedTuple):
    """A verifier's answer to one question."""

    probabilities: PhaseProbabilities
    part_count: int
    """The number of parts, counted from the first, that the answer is about. END means that all of those are done."""
    is_independent: bool = True
    """False if the verdict only repeats the estimator's probabilities."""


@dataclass(frozen=True)
class VerificationRequest:
    """Asks about the frames from `start_offset` to `end_offset` seconds, both included."""

    id: int
    """Unique within a stream."""
    start_offset: float
    end_offset: float
    questions: tuple[Question, ...]


@dataclass(frozen=True)
class VerificationResult:
    """The answer to a request: a verdict for each of its questions, or else an error."""

    request_id: int
    verifier_name: str
    verdicts: tuple[Verdict, ...] = ()
    error: str = ""
