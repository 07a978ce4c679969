"""A verifier that needs no model. `support.media` makes the images that it reads."""

import io
import threading
from typing import NamedTuple

import numpy as np
from PIL import Image

from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_streaming.core.verification.messages import Verdict
from support.media import GREY_LEVEL_STEP, PHASE_LETTERS

TIMEOUT_SECONDS = 30


class VerifierCall(NamedTuple):
    frames: list
    questions: list


def create_verdict(letter, part_count=1, probability=0.97):
    """Return a verdict for the phase that one of PHASE_LETTERS stands for."""
    probabilities = [(1 - probability) / (PHASE_COUNT - 1)] * PHASE_COUNT
    probabilities[PHASE_LETTERS.index(letter)] = probability
    return Verdict(tuple(probabilities), part_count)


def read_phase_letter(jpeg):
    """Return the letter of an image from `create_phase_image`."""
    grey_level = np.asarray(Image.open(io.BytesIO(jpeg))).mean()
    return PHASE_LETTERS[min(int(grey_level // GREY_LEVEL_STEP), len(PHASE_LETTERS) - 1)]


class ScriptedVerifier:
    """Answers each question about its current part, with the phase that the last frame's grey level stands for.

    A test may set `letter` to answer with that phase instead, set `error` to have it raised, or clear `is_released`
    to block `verify` until it is set again. `calls` has each call as soon as it starts.
    """

    name = "scripted"

    def __init__(self, letter=None, *, error=None, accepts_any_text=False, worker_count=1):
        self.letter = letter
        self.error = error
        self.accepts_any_text = accepts_any_text
        self.worker_count = worker_count
        self.is_released = threading.Event()
        self.is_released.set()
        self.calls = []
        self.prepared_changes = []
        self.is_closed = False

    def prepare_changes(self, changes):
        self.prepared_changes += changes

    def verify(self, frames, questions):
        self.calls.append(VerifierCall(list(frames), list(questions)))
        assert self.is_released.wait(TIMEOUT_SECONDS)
        if self.error:
            raise self.error
        letter = self.letter or read_phase_letter(frames[-1].jpeg)
        return [create_verdict(letter, question.part_index + 1) for question in questions]

    def close(self):
        self.is_closed = True


def add_scripted_verifier(models, **options):
    """Return a copy of `models` whose `verifier` is a new ScriptedVerifier."""
    return models.replace_verifier(ScriptedVerifier(**options))
