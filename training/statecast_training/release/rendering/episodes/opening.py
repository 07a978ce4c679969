"""Opening and closing the subjects of `openables`."""

from dataclasses import replace

from numpy.random import Generator

from ..random_scenes import OPENABLE_SAMPLERS
from ..shapes import Pose
from .action import Action, sample_element
from .trajectory import compute_minimum_jerk

# A chest of drawers may be called a cabinet, so neither noun is a wrong object for the other.
FURNITURE_NOUNS = {"drawer", "cabinet"}


def sample_opening(rng: Generator, is_success: bool, is_closing: bool) -> Action:
    """Return "open the X" or "close the X". A near miss stops at 25% to 50% of the travel."""
    noun = sample_element(rng, list(OPENABLE_SAMPLERS))
    openable = OPENABLE_SAMPLERS[noun](rng)
    travel_fraction = 1 if is_success else rng.uniform(0.25, 0.5)

    def compute_pose(progress: float) -> Pose:
        travel = travel_fraction * compute_minimum_jerk(progress, 0, 1)
        return openable.compute_pose(1 - travel if is_closing else travel)

    verb, opposite_verb = ("close", "open") if is_closing else ("open", "close")
    excluded_nouns = FURNITURE_NOUNS if noun in FURNITURE_NOUNS else {noun}
    wrong_noun = sample_element(rng, sorted(OPENABLE_SAMPLERS.keys() - excluded_nouns))
    wrong_instructions = [f"{opposite_verb} the {noun}", f"{verb} the {wrong_noun}"]
    subject = replace(openable, compute_pose=compute_pose)
    return Action(f"{verb} the {noun}", wrong_instructions, subject, rng.uniform(1, 2.2), 0.5, 0.9)
