"""The part of an episode between the hand's grasp and its release."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.random import Generator

from ..shapes import Subject


@dataclass(frozen=True)
class Action:
    """An attempt at `instruction`. Its progress is linear in time, from 0 (grasp) to 1 (release)."""

    instruction: str
    wrong_instructions: list[str]
    """Instructions that the action does not carry out, whatever its outcome."""
    subject: Subject
    """Its `compute_pose` takes the progress."""
    duration_seconds: float
    unfinished_progress: float
    """The last progress at which a success is clearly unfinished. It is unused for a near miss."""
    done_progress: float
    """The first progress at which a success is finished. It is unused for a near miss."""
    has_release: bool = True
    """False if the hand stays closed, at its final position, until the episode ends."""


def sample_element[Element](rng: Generator, elements: Sequence[Element]) -> Element:
    """Return one of `elements`, uniformly, without the conversion to an array that `rng.choice` makes."""
    return elements[int(rng.integers(len(elements)))]
