"""Decides for how long a source's last frame is repeated, so that the estimator can judge its final state."""

import numpy as np

from statecast_streaming.core.states.demonstrations import DescriptorSequence
from statecast_streaming.core.states.frames import Frame

# The estimator is confident of END about this long after a change has stopped.
SETTLING_SECONDS = 2
SETTLING_INTERVAL_SECONDS = 0.25
# Two frames show one state if their most different patches, about an object's worth, are within this cosine distance.
COMPARED_PATCH_COUNT = 8
MAX_SAME_STATE_DISTANCE = 0.2


def compute_settling_offsets(recent_frames: DescriptorSequence, last_frame: Frame) -> list[float]:
    """Return the offsets at which to repeat `last_frame`, until `SETTLING_SECONDS` after its state first appeared.

    The list is empty for a state that has already lasted that long, such as a change that stopped part-way.
    """
    is_recent = recent_frames.offsets >= last_frame.offset - 2 * SETTLING_SECONDS
    distances = 1 - (recent_frames.patch_descriptors[is_recent] * last_frame.frame_features.patch_descriptors).sum(-1)
    is_same_state = np.sort(distances)[:, -COMPARED_PATCH_COUNT:].mean(-1) <= MAX_SAME_STATE_DISTANCE
    first_offset = float(recent_frames.offsets[is_recent][is_same_state].min(initial=last_frame.offset))
    frame_count = round((first_offset + SETTLING_SECONDS - last_frame.offset) / SETTLING_INTERVAL_SECONDS)
    return [last_frame.offset + (index + 1) * SETTLING_INTERVAL_SECONDS for index in range(frame_count)]
