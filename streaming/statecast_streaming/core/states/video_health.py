"""Tracks whether a stream's image is usable, and for how long it has been frozen."""

from google.protobuf.duration_pb2 import Duration

from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.states.frames import Frame

# Auto-exposure and head turns often cause a shorter run of unusable frames, so that appears only in observations.
MIN_REPORTED_UNUSABLE_SECONDS = 1


class VideoHealth:
    """The quality of the latest frame, and the duration for which its image has been repeated."""

    def __init__(self) -> None:
        self.quality = pb.IMAGE_QUALITY_UNSPECIFIED
        self.frozen_duration: Duration | None = None
        self._image_offset = 0.0
        self._unusable_offset: float | None = None
        self._is_reported_usable = True

    def update_quality(self, frame: Frame) -> bool:
        """Advance by one frame, and return whether its quality must be announced to clients."""
        self.quality = frame.quality
        if frame.assessment.is_repeated:
            self.frozen_duration = create_duration(frame.offset - self._image_offset)
        else:
            self.frozen_duration = None
            self._image_offset = frame.offset

        was_reported_usable = self._is_reported_usable
        if frame.quality == pb.IMAGE_QUALITY_USABLE:
            self._unusable_offset = None
            self._is_reported_usable = True
        elif self._unusable_offset is None:
            self._unusable_offset = frame.offset
        elif frame.offset - self._unusable_offset >= MIN_REPORTED_UNUSABLE_SECONDS:
            self._is_reported_usable = False
        return self._is_reported_usable != was_reported_usable
