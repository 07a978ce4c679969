"""Finds when a change happened, from pixels alone, in video that starts before it and ends after it."""

from collections.abc import Sequence

import numpy as np

from statecast_streaming.runtime.verification.keyframes import (
    compute_change_fractions,
    compute_path_lengths,
    compute_thumbnails,
)
from statecast_streaming.runtime.verification.verifier import BufferedFrame

# The margins cover noise and shadows. An arm's pose counts as part of the change, which lengthens the interval.
MAX_UNCHANGED_FRACTION = 0.2
MIN_CHANGED_FRACTION = 0.8


def find_change_interval(frames: Sequence[BufferedFrame]) -> tuple[float, float]:
    """Return the offsets at which the scene first leaves its initial appearance, and reaches its final one for good."""
    fractions = compute_change_fractions(compute_thumbnails(frames))
    start_index = max(0, int(np.argmax(fractions > MAX_UNCHANGED_FRACTION)) - 1)
    end_index = min(len(frames) - 1, int(np.flatnonzero(fractions < MIN_CHANGED_FRACTION)[-1]) + 1)
    return frames[start_index].offset, frames[end_index].offset


def compute_progress(
    frames: Sequence[BufferedFrame], final_progress: float, end_offset: float
) -> tuple[tuple[float, float], ...]:
    """Return pairs of offset and progress, which rises with the visual change to `final_progress` at `end_offset`."""
    active_frames = [frame for frame in frames if frame.offset <= end_offset] or frames[:1]
    path_lengths = compute_path_lengths(compute_thumbnails(active_frames))
    values = final_progress * path_lengths / (path_lengths[-1] or 1)
    pairs = [(frame.offset, round(value, 4)) for frame, value in zip(active_frames, values.tolist(), strict=True)]
    return (*pairs[:-1], *((frame.offset, final_progress) for frame in frames[len(pairs) - 1 :]))
