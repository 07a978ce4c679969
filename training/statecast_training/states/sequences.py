"""Samples labelled sequences from an episode: the change completes, stalls, is reversed or leaves the view.

In every phase the frames follow the same kind of random walk for a random duration, so that neither repeated frames
nor elapsed time predict the label.
"""

from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array
from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING
from statecast_training.states.episodes import (
    BACKGROUND_FRAME_COUNT,
    CLIP_FRAME_COUNT,
    FIRST_BACKGROUND_INDEX,
    Episode,
    ObjectPresence,
)

SEQUENCE_LENGTH = 56
# Labelled times are accurate to about this, so either phase is correct near a boundary.
LABEL_TOLERANCE_SECONDS = 0.4
UNKNOWN_PROGRESS = -1
FRAME_INTERVALS_SECONDS = (0.25, 0.125, 0.5, 1)
FRAME_INTERVAL_PROBABILITIES = (0.8, 0.07, 0.09, 0.04)


class LabelledSequence(NamedTuple):
    """Each array has a row for each of `SEQUENCE_LENGTH` steps."""

    frame_indices: Array
    """Indices into the episode's frames."""
    offsets: Array
    """In seconds."""
    allowed_phases: Array
    """For each phase, whether predicting it is correct."""
    progress: Array
    """From 0 to 1, or `UNKNOWN_PROGRESS`."""
    is_anchor_stale: Array
    """Whether the object is in its initial state, and the anchor does not show that state."""


class _FrameWalk:
    """A random walk over an episode's frame indices, which starts at the anchor."""

    def __init__(self, episode: Episode, rng: np.random.Generator) -> None:
        self.frame_indices = [episode.anchor_index]
        self.is_reversing = [False]
        """For each step, whether a finished change is being reversed."""
        self._rng = rng
        self._progress = episode.progress
        real_time_speed = CLIP_FRAME_COUNT / max(np.ptp(episode.offsets), 1) / 4
        self._frames_per_step = real_time_speed * np.exp(rng.normal(0, 0.45))

    @property
    def current_index(self) -> int:
        return self.frame_indices[-1]

    def play_to(self, target_index: int, *, is_reversing: bool = False) -> None:
        step_count = int(np.clip(abs(target_index - self.current_index) / self._frames_per_step, 1, 32))
        frame_indices = np.linspace(self.current_index, target_index, step_count + 1)[1:]
        self._append_frames(frame_indices.round().astype(int).tolist(), is_reversing=is_reversing)

    def jump_to(self, frame_index: int) -> None:
        self._append_frames([frame_index])

    def show_background(self, step_count: int) -> None:
        frame_indices = FIRST_BACKGROUND_INDEX + self._rng.integers(BACKGROUND_FRAME_COUNT, size=step_count)
        self._append_frames(frame_indices.tolist())

    def hold_progress(self, step_count: int) -> None:
        """Stay at the current progress for at least `step_count` steps. The camera sometimes turns away and back."""
        progress = self._progress[self.current_index]
        equivalent_indices = np.flatnonzero(self._progress == progress)
        if progress in (0, 1) or len(equivalent_indices) > 3:
            min_index = equivalent_indices[0]
            max_index = equivalent_indices[-1]
        else:
            min_index = max(0, self.current_index - 1)
            max_index = self.current_index
        if self._rng.random() < 0.12:
            self._move_randomly(min_index, max_index, step_count // 2)
            self.show_background(int(self._rng.integers(2, 14)))
            self.jump_to(int(self._rng.integers(min_index, max_index + 1)))
        self._move_randomly(min_index, max_index, step_count)

    def _move_randomly(self, min_index: int, max_index: int, step_count: int) -> None:
        """Move at a velocity that changes at random, and that is reflected at both bounds."""
        position = float(self.current_index)
        velocity = self._frames_per_step * self._rng.choice([-1, 1])
        velocity_change_probability = self._rng.uniform(0.02, 0.3)
        draws = self._rng.random(step_count)
        new_velocities = self._rng.normal(0, self._frames_per_step, step_count)
        frame_indices = []
        for draw, new_velocity in zip(draws, new_velocities, strict=True):
            if draw < velocity_change_probability:
                velocity = new_velocity
            if not min_index <= position + velocity <= max_index:
                velocity = -velocity
            position = min(max(position + velocity, min_index), max_index)
            frame_indices.append(round(position))
        self._append_frames(frame_indices)

    def _append_frames(self, frame_indices: list[int], *, is_reversing: bool = False) -> None:
        self.frame_indices += frame_indices
        self.is_reversing += [is_reversing] * len(frame_indices)


def sample_sequence(episode: Episode, rng: np.random.Generator) -> LabelledSequence:
    """Return a random sequence of the episode's frames, at a random frame rate, with its labels."""
    walk = _sample_walk(episode, rng)
    interval_seconds = rng.choice(FRAME_INTERVALS_SECONDS, p=FRAME_INTERVAL_PROBABILITIES)
    offsets = np.cumsum(interval_seconds * rng.uniform(0.8, 1.2, SEQUENCE_LENGTH))
    frame_indices = np.array(walk.frame_indices[:SEQUENCE_LENGTH])
    is_reversing = np.array(walk.is_reversing[:SEQUENCE_LENGTH])

    progress = np.append(episode.progress, [UNKNOWN_PROGRESS] * BACKGROUND_FRAME_COUNT)[frame_indices]
    allowed_phases = _compute_allowed_phases(episode)[frame_indices]
    allowed_phases[is_reversing & (progress > 0) & (progress < 1)] = _create_phase_mask(INITIAL, END)
    if episode.presence is not ObjectPresence.PRESENT:
        progress = np.full_like(progress, UNKNOWN_PROGRESS)
    is_anchor_initial = episode.anchor_index < CLIP_FRAME_COUNT and episode.progress[episode.anchor_index] < 0.5
    is_anchor_stale = (progress == 0) & (not is_anchor_initial)
    return LabelledSequence(frame_indices, offsets, allowed_phases, progress, is_anchor_stale)


def _sample_walk(episode: Episode, rng: np.random.Generator) -> _FrameWalk:
    """Alternate between pauses and movements, until the walk has at least `SEQUENCE_LENGTH` steps."""
    initial_indices = np.flatnonzero(episode.progress == 0)
    midway_indices = np.flatnonzero((episode.progress > 0.1) & (episode.progress < 0.7))
    end_indices = np.flatnonzero(episode.progress == 1)
    can_reverse = episode.is_reversible and len(initial_indices) > 0
    walk = _FrameWalk(episode, rng)
    if episode.anchor_index == FIRST_BACKGROUND_INDEX:
        walk.show_background(int(rng.integers(1, 10)))
        walk.jump_to(int(rng.integers(CLIP_FRAME_COUNT)))
    while len(walk.frame_indices) < SEQUENCE_LENGTH:
        progress = episode.progress[walk.current_index]
        if rng.random() < 0.7 or progress in (0, 1):
            pause_range = (1, 10) if rng.random() < 0.3 else (8, 34)
            walk.hold_progress(int(rng.integers(*pause_range)))
        draw = rng.random()
        if progress == 1:
            if can_reverse and draw < 0.6:
                walk.play_to(initial_indices[-1], is_reversing=True)
            elif len(initial_indices) and draw > 0.85:
                # The object is replaced by the next one while it is out of view.
                walk.show_background(int(rng.integers(2, 8)))
                walk.jump_to(int(rng.choice(initial_indices)))
        elif progress == 0 and len(midway_indices) and (draw < 0.35 or not len(end_indices)):
            walk.play_to(int(rng.choice(midway_indices)))
        elif progress > 0 and can_reverse and draw < 0.2:
            walk.play_to(initial_indices[-1])
        elif len(end_indices) and draw < 0.9:
            walk.play_to(end_indices[0])
    return walk


def _compute_allowed_phases(episode: Episode) -> Array:
    """Return a mask of shape (frames, phases), for the clip's frames and then the background frames."""
    allowed_phases = np.zeros((CLIP_FRAME_COUNT + BACKGROUND_FRAME_COUNT, PHASE_COUNT), bool)
    allowed_phases[FIRST_BACKGROUND_INDEX:, BACKGROUND] = True
    clip_phases = allowed_phases[:CLIP_FRAME_COUNT]
    if episode.presence is not ObjectPresence.PRESENT:
        clip_phases[:, BACKGROUND] = True
        clip_phases[:, INITIAL] = episode.presence is ObjectPresence.UNCERTAIN
        return allowed_phases

    def find_nearby_frames(is_selected: Array) -> Array:
        distances_seconds = abs(episode.offsets[:, None] - episode.offsets[is_selected])
        return np.asarray((distances_seconds <= LABEL_TOLERANCE_SECONDS).any(1))

    # The bounds on progress keep the tolerance from labelling the first part of a change END, or the last INITIAL.
    progress = episode.progress
    clip_phases[:, INITIAL] = find_nearby_frames(progress == 0) & (progress < 0.3)
    clip_phases[:, TRANSITIONING] = find_nearby_frames((progress > 0) & (progress < 1))
    clip_phases[:, END] = find_nearby_frames(progress == 1) & (progress > 0.75)
    # A slow change that is first seen part-way cannot be distinguished from its initial state.
    if not (progress == 0).any():
        clip_phases[:, INITIAL] = True
    return allowed_phases


def _create_phase_mask(*phases: int) -> list[bool]:
    return [phase in phases for phase in range(PHASE_COUNT)]
