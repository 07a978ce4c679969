"""What teaching stores of a change: patches of the object before, during and after it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_engines.pictures import Grid
from statecast_streaming.core.states.frame_features import compute_arm_odds
from statecast_streaming.core.states.geometry import get_patch_centres
from statecast_streaming.errors import Conflict, InvalidInput

STAGES = range(3)
BEFORE, DURING, AFTER = STAGES
# A stage has a row for each patch: its descriptor, then its x and y.
DESCRIPTOR_COLUMNS = slice(None, -2)
POSITION_COLUMNS = slice(-2, None)

STAGE_FRAME_COUNT = 6
SELECTED_PATCH_FRACTION = 0.09
MAX_STAGE_PATCH_COUNT = 512
MARGIN_SECONDS = 4
"""The length of video before and after a change from which those two stages are sampled."""
# As fractions of a change's duration. Its early and middle part is what must not be mistaken for its end.
DURING_INTERVAL = (0.2, 0.65)
SQUARED_DISTANCE_PENALTY = 8
# A `.change` file holds float16.
FINGERPRINT_TOLERANCE = 1e-3

DEMONSTRATION_FRAME_SCORE_COUNT = 2 * len(STAGES)
DEMONSTRATION_PATCH_SCORE_COUNT = 2 * len(STAGES) + 1
STAGE_SIMILARITY_CHANNELS = slice(0, 2 * len(STAGES))


class DescriptorSequence(NamedTuple):
    """Frames of one stream or clip, in order. The arrays' first axis is the frame, and `offsets` are in seconds."""

    grid: Grid
    offsets: Array
    patch_descriptors: Float32Array
    arm_scores: Float32Array

    def sample_interval(self, start_offset: float, end_offset: float) -> DescriptorSequence:
        """Return at most `STAGE_FRAME_COUNT` frames, evenly spaced over the closed interval."""
        interval_indices = np.flatnonzero((self.offsets >= start_offset) & (self.offsets <= end_offset))
        sample_count = min(len(interval_indices), STAGE_FRAME_COUNT)
        indices = interval_indices[np.linspace(0, len(interval_indices) - 1, sample_count).round().astype(int)]
        return DescriptorSequence(
            self.grid, self.offsets[indices], self.patch_descriptors[indices], self.arm_scores[indices]
        )

    def compute_similarity(self, reference: DescriptorSequence) -> Float32Array:
        """Return each patch's highest cosine to any patch of `reference`."""
        reference_descriptors = reference.patch_descriptors.reshape(-1, self.patch_descriptors.shape[-1])
        return np.asarray((self.patch_descriptors @ reference_descriptors.T).max(-1))

    def select_top_patches(self, scores: Float32Array) -> Float32Array:
        """Return each frame's highest-scoring patches, with arms discounted, as the rows of a stage."""
        patch_count = max(1, round(SELECTED_PATCH_FRACTION * scores.shape[1]))
        indices = np.argsort(-scores / (1 + compute_arm_odds(self.arm_scores)), axis=1)[:, :patch_count]
        descriptors = np.take_along_axis(self.patch_descriptors, indices[..., None], 1)
        rows = np.concatenate([descriptors, get_patch_centres(self.grid)[indices]], axis=-1)
        return rows.reshape(-1, rows.shape[-1])


@dataclass(frozen=True)
class Demonstrations:
    """The patches that all demonstrations and corrections of one change have contributed."""

    stages: tuple[Float32Array, ...]
    """An array for each of `STAGES`, with `DESCRIPTOR_COLUMNS` and `POSITION_COLUMNS`."""

    @classmethod
    def from_interval(cls, sequence: DescriptorSequence, start_offset: float, end_offset: float) -> Demonstrations:
        """Select the patches that distinguish the frames after a change from those before it. Raises InvalidInput."""
        first_offset, last_offset = sequence.offsets[[0, -1]]
        if start_offset < first_offset or end_offset > last_offset + 1:
            raise InvalidInput(
                f"the change ({start_offset:g} to {end_offset:g} s) lies outside the video "
                f"({first_offset:g} to {last_offset:g} s)"
            )
        before = sequence.sample_interval(start_offset - MARGIN_SECONDS, start_offset)
        after = sequence.sample_interval(min(end_offset, last_offset), end_offset + MARGIN_SECONDS)
        if not len(before.offsets) or not len(after.offsets):
            raise InvalidInput(f"there is no frame within {MARGIN_SECONDS} s before the change, or none after it")
        during = sequence.sample_interval(*np.interp(DURING_INTERVAL, (0, 1), (start_offset, end_offset)))
        if not len(during.offsets):  # An instantaneous change, such as a switch, has no intermediate frame.
            during = before.sample_interval(before.offsets[-1], start_offset)
        contrasts = ((before, after), (during, before), (after, before))
        return cls(
            tuple(
                frames.select_top_patches(1 - frames.compute_similarity(reference)) for frames, reference in contrasts
            )
        )

    def merge(self, newer: Demonstrations) -> Demonstrations:
        """Return the patches of both. Beyond `MAX_STAGE_PATCH_COUNT`, the oldest are dropped."""
        stage_pairs = zip(self.stages, newer.stages, strict=True)
        return Demonstrations(tuple(np.concatenate(pair)[-MAX_STAGE_PATCH_COUNT:] for pair in stage_pairs))

    def add_correction(
        self, sequence: DescriptorSequence, stage: int, start_offset: float, end_offset: float
    ) -> Demonstrations:
        """Return a copy with the object's patches in the interval added to `stage`. Raises InvalidInput."""
        frames = sequence.sample_interval(start_offset, end_offset)
        if not len(frames.offsets):
            raise InvalidInput(f"there is no frame from {start_offset:g} to {end_offset:g} s")
        patch_scores, _ = self.compute_scores(frames.grid, frames.patch_descriptors)
        patches = frames.select_top_patches(patch_scores[..., STAGE_SIMILARITY_CHANNELS].max(-1))
        return self.merge(Demonstrations(tuple(patches if index == stage else patches[:0] for index in STAGES)))

    def compute_scores(self, grid: Grid, patch_descriptors: Float32Array) -> tuple[Float32Array, Float32Array]:
        """Return each patch's similarity to each stage, and how much of each stage the frame contains.

        Each stage has two channels: one for a match anywhere, and one with a penalty for the distance from where it
        was demonstrated. The last patch channel is the projection on the direction from `BEFORE` to `AFTER`.
        """
        centres = get_patch_centres(grid)
        patch_scores = []
        frame_scores = []
        for stage in self.stages:
            cosines = patch_descriptors @ stage[:, DESCRIPTOR_COLUMNS].T
            positions = stage[:, POSITION_COLUMNS]
            squared_distances = (centres**2).sum(1)[:, None] + (positions**2).sum(1) - 2 * centres @ positions.T
            for similarities in (cosines, cosines - SQUARED_DISTANCE_PENALTY * squared_distances):
                patch_scores.append(similarities.max(-1).clip(0))
                # A cubic mean, so that the demonstrations most similar to this frame have the most weight.
                frame_scores.append(np.cbrt((similarities.max(-2).clip(0) ** 3).mean(-1)))
        patch_scores.append(patch_descriptors @ self._change_direction)
        return np.stack(patch_scores, axis=-1), np.stack(frame_scores, axis=-1)

    @cached_property
    def fingerprint(self) -> Float32Array:
        """The mean patch of each stage, which a round trip through a `.change` file nearly preserves."""
        return np.concatenate([stage.mean(0) for stage in self.stages], dtype=np.float32)

    def has_fingerprint(self, fingerprint: Float32Array) -> bool:
        """Return whether `fingerprint` equals this one within `FINGERPRINT_TOLERANCE`."""
        is_comparable = fingerprint.shape == self.fingerprint.shape
        return is_comparable and np.allclose(fingerprint, self.fingerprint, atol=FINGERPRINT_TOLERANCE)

    @cached_property
    def _change_direction(self) -> Float32Array:
        mean_before = self.stages[BEFORE][:, DESCRIPTOR_COLUMNS].mean(0)
        mean_after = self.stages[AFTER][:, DESCRIPTOR_COLUMNS].mean(0)
        return l2_normalize(mean_after - mean_before)


def check_interval(start_offset: float, end_offset: float) -> None:
    """Raise InvalidInput unless the offsets, in seconds, are finite, not negative, and increasing."""
    if not 0 <= start_offset < end_offset < np.inf:
        raise InvalidInput(
            f"a span needs a start from 0 s on and a later end; got {start_offset:g} to {end_offset:g} s"
        )


def update_demonstrations(
    demonstrations: Demonstrations | None,
    sequence: DescriptorSequence,
    start_offset: float,
    end_offset: float,
    corrected_stage: int | None,
) -> Demonstrations:
    """Return `demonstrations` extended by an interval of `sequence`. Raises InvalidInput or Conflict.

    The interval is a whole change, unless `corrected_stage` gives the stage that the object was in throughout it.
    """
    check_interval(start_offset, end_offset)
    if corrected_stage is None:
        added = Demonstrations.from_interval(sequence, start_offset, end_offset)
        return demonstrations.merge(added) if demonstrations else added
    if demonstrations is None:
        raise Conflict("there is no demonstration to correct yet; teach the whole change first")
    return demonstrations.add_correction(sequence, corrected_stage, start_offset, end_offset)
