"""The recent frames of one stream, kept in memory for the verifier."""

import math
from collections import deque

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.verification.verifier import BufferedFrame

MAX_DURATION_SECONDS = 40
# Covers a request's 20 s at the highest sample rate.
MAX_FRAME_COUNT = 640
# A typical frame takes 25 kB, so 40 s at the default rate take 4 MB.
MAX_BYTE_COUNT = 16 << 20


def extract_usable_frame(sample: Sample) -> BufferedFrame | None:
    """Return an inspected sample's JPEG, or None if it has none or is unusable. With no assessment it is usable."""
    quality = sample.assessment.quality if sample.assessment else pb.IMAGE_QUALITY_UNSPECIFIED
    is_usable = quality in (pb.IMAGE_QUALITY_UNSPECIFIED, pb.IMAGE_QUALITY_USABLE)
    return BufferedFrame(sample.offset, sample.jpeg) if sample.jpeg and is_usable else None


class FrameBuffer:
    """Holds the newest usable frames, within the limits of duration, count and size. It is not thread-safe."""

    def __init__(self) -> None:
        self._frames: deque[BufferedFrame] = deque()
        self._byte_count = 0

    def add_sample(self, sample: Sample) -> None:
        """Store an inspected sample's usable frame. An unusable one still makes older frames expire."""
        if frame := extract_usable_frame(sample):
            self.add_frame(frame)
        else:
            self._evict_frames(sample.offset)

    def add_frame(self, frame: BufferedFrame) -> None:
        """Store a frame that is newer than all others."""
        self._frames.append(frame)
        self._byte_count += len(frame.jpeg)
        self._evict_frames(frame.offset)

    def get_frames(self, start_offset: float = -math.inf, end_offset: float = math.inf) -> list[BufferedFrame]:
        """Return the frames from `start_offset` to `end_offset` seconds, both included, oldest first."""
        return [frame for frame in self._frames if start_offset <= frame.offset <= end_offset]

    def clear_frames(self) -> None:
        """Release every frame."""
        self._frames.clear()
        self._byte_count = 0

    def _evict_frames(self, current_offset: float) -> None:
        while self._frames and self._exceeds_limit(current_offset):
            self._byte_count -= len(self._frames.popleft().jpeg)

    def _exceeds_limit(self, current_offset: float) -> bool:
        return (
            current_offset - self._frames[0].offset > MAX_DURATION_SECONDS
            or len(self._frames) > MAX_FRAME_COUNT
            or self._byte_count > MAX_BYTE_COUNT
        )
