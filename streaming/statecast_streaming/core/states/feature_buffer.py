"""The recent frames from which a live stream is taught."""

import numpy as np

from statecast_engines.pictures import Grid
from statecast_streaming.core.states.demonstrations import DescriptorSequence
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.errors import Conflict

MAX_FRAME_COUNT = 240
MIN_FRAME_INTERVAL_SECONDS = 0.2


class FeatureBuffer:
    """A ring buffer of about a minute's patch descriptors and arm scores, allocated once for each grid."""

    def __init__(self) -> None:
        self._grid: Grid | None = None
        self._offsets = np.full(MAX_FRAME_COUNT, -np.inf)
        self._patch_descriptors = np.empty(0, np.float16)
        self._arm_scores = np.empty(0, np.float16)
        self._write_index = 0

    def add_frame(self, offset: float, frame_features: FrameFeatures) -> None:
        """Store a frame, unless it is within `MIN_FRAME_INTERVAL_SECONDS` of the last. A new grid clears the buffer."""
        if frame_features.grid != self._grid:
            self._allocate_storage(frame_features)
        index = self._write_index
        if offset - self._offsets[index - 1] >= MIN_FRAME_INTERVAL_SECONDS:
            self._offsets[index] = offset
            self._patch_descriptors[index] = frame_features.patch_descriptors
            self._arm_scores[index] = frame_features.arm_scores
            self._write_index = (index + 1) % MAX_FRAME_COUNT

    def get_descriptor_sequence(self) -> DescriptorSequence:
        """Return a copy of the stored frames, oldest first. Raises Conflict if there is none."""
        if self._grid is None:
            raise Conflict("the stream has no video yet")
        empty_count = np.isinf(self._offsets).sum()
        indices = np.argsort(self._offsets)[empty_count:]
        return DescriptorSequence(
            self._grid,
            self._offsets[indices],
            self._patch_descriptors[indices].astype(np.float32),
            self._arm_scores[indices].astype(np.float32),
        )

    def _allocate_storage(self, frame_features: FrameFeatures) -> None:
        patch_count, descriptor_width = frame_features.patch_descriptors.shape
        self._grid = frame_features.grid
        self._offsets[:] = -np.inf
        self._patch_descriptors = np.empty((MAX_FRAME_COUNT, patch_count, descriptor_width), np.float16)
        self._arm_scores = np.empty((MAX_FRAME_COUNT, patch_count), np.float16)
