"""Rearranges a labelled clip into trials, which a predictor that only measures elapsed time fails."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import END, INITIAL
from statecast_training.states.augmented_clips import SAMPLE_RATE_HZ, AugmentedClip

# The fraction of the change that an interrupted trial shows.
INTERRUPTION_FRACTION = 0.4
# Frames this close to a labelled start or end are not scored.
BOUNDARY_TOLERANCE_SECONDS = 0.5
UNSCORED_PHASE = -1

type TrialKind = Literal["change", "stalled", "interrupted", "done", "inverse", "absent"]


class Trial(NamedTuple):
    """A sequence of a clip's frames, played at `SAMPLE_RATE_HZ` to a watch for `change`.

    Only a trial of the kind `change` must complete. In the others the object stays in its initial state (`stalled`),
    stops part-way (`interrupted`), is in its end state from the start (`done`), undergoes the opposite of the watched
    change (`inverse`), or is not in view (`absent`).
    """

    kind: TrialKind
    change: Change
    frame_indices: Array
    """The index of the clip's frame that is shown at each step."""
    start_offset: float = 0
    """When the filmed change starts, in seconds from the start of the trial."""
    end_offset: float = 0

    @property
    def offsets(self) -> Array:
        """Each step's offset in seconds."""
        return np.arange(len(self.frame_indices)) / SAMPLE_RATE_HZ

    @property
    def expected_phases(self) -> Array:
        """The phase at each step, or `UNSCORED_PHASE` where the labels do not determine it."""
        if self.kind not in ("change", "interrupted"):
            constant_phase = {"stalled": INITIAL, "done": END}.get(self.kind, UNSCORED_PHASE)
            return np.full(len(self.frame_indices), constant_phase)
        boundaries = [self.start_offset, self.end_offset]
        is_near_boundary = abs(self.offsets[:, None] - boundaries).min(1) <= BOUNDARY_TOLERANCE_SECONDS
        return np.where(is_near_boundary, UNSCORED_PHASE, INITIAL + np.digitize(self.offsets, boundaries))


def generate_trials(augmented: AugmentedClip, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield four or five trials for a clip that shows a whole change, and one for any other clip."""
    clip = augmented.clip
    indices = np.arange(len(augmented))
    if not augmented.shows_whole_change:
        yield Trial("absent" if clip.kind == "absent" else "stalled", clip.change, indices)
        return
    boundary_indices = np.searchsorted(augmented.offsets, [clip.start_offset, clip.end_offset])
    start_index, end_index = boundary_indices.clip(1, len(augmented) - 1)
    before = indices[:start_index]
    during = indices[start_index:end_index]
    after = indices[end_index:]

    lead_in = _loop_frames(before[::-1], rng.uniform(2, 12))[::-1]
    lead_in_seconds = len(lead_in) / SAMPLE_RATE_HZ
    end_offset = lead_in_seconds + len(during) / SAMPLE_RATE_HZ
    yield Trial("change", clip.change, np.r_[lead_in, during, _loop_frames(after, 4)], lead_in_seconds, end_offset)

    yield Trial("stalled", clip.change, _loop_frames(before[: max(1, start_index - 1)], 12))

    start_offset = start_index / SAMPLE_RATE_HZ
    attempt = indices[: start_index + int(INTERRUPTION_FRACTION * len(during) + 0.25)]
    yield Trial("interrupted", clip.change, np.r_[attempt, _loop_frames(attempt[:-3:-1], 5)], start_offset, np.inf)

    yield Trial("done", clip.change, _loop_frames(after, 6))

    if inverse_change := clip.change.get_inverse():
        frame_indices = np.r_[before, during, _loop_frames(after, 3)]
        yield Trial("inverse", inverse_change, frame_indices, start_offset, end_index / SAMPLE_RATE_HZ)


def _loop_frames(frame_indices: Array, duration_seconds: float) -> Array:
    """Play the frames alternately forwards and backwards for `duration_seconds`."""
    return np.resize(np.r_[frame_indices, frame_indices[-2:0:-1]], round(duration_seconds * SAMPLE_RATE_HZ))
