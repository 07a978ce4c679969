"""Selects the frames to analyse, at a fixed rate in media time."""

import math
from typing import TYPE_CHECKING, NamedTuple

from statecast_engines.engine import Array
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.ingest.timeline import FrameTime

if TYPE_CHECKING:
    from statecast_streaming.ingest.sample_images import SampleImages

# Containers round timestamps, some to the millisecond.
TIMESTAMP_TOLERANCE_SECONDS = 0.001


class Sample(NamedTuple):
    """A frame that has been selected for analysis."""

    offset: float
    """Seconds of media time since the source's first frame."""
    image: Array
    """Upright RGB at the encoder's input size, with the axes (row, column, channel)."""
    capture_ns: int | None = None
    """The Unix time of capture on the sender's clock, if it is known."""
    video_ns: int = 0
    """The frame's timestamp in the recorded video."""
    rotation: int = 0
    """Degrees clockwise by which the frame was rotated at the sender's request."""
    dropped_count: int = 0
    """The number of samples dropped just before this one, because the decoder's queue overflowed."""
    assessment: ImageAssessment | None = None
    """Set by `ImageInspector` before the sample is analysed."""
    is_discontinuous: bool = False
    """A break of unknown duration, such as a clock reset, lies between the previous sample and this one."""
    jpeg: bytes = b""
    """The whole upright frame, for the verifier. Empty unless the source was asked for it."""


class Sampler:
    """Accepts the first frame in each interval of 1/`rate` seconds, counted from `origin` or else the first frame.

    Times are in seconds on any one clock. Offsets are seconds since the origin, rounded to the microsecond.
    """

    def __init__(self, rate: float, origin: float | None = None) -> None:
        self._rate = rate
        self._origin = origin
        self._interval_index = -1
        self._is_discontinuous = False
        self.missed_count = 0
        """The number of intervals with no frame just before the last accepted one."""

    def add_frame(self, frame_time: FrameTime) -> bool:
        """Return whether the frame is due. A discontinuity is kept for the next sample, whichever frame gives that."""
        self._is_discontinuous |= frame_time.is_discontinuous
        return self.is_due(frame_time.offset_seconds)

    def create_sample(self, time: float, images: SampleImages) -> Sample:
        """Accept a frame that is due at `time`, and return its sample."""
        offset = self.accept_if_due(time)
        sample = Sample(offset or 0, images.image, is_discontinuous=self._is_discontinuous, jpeg=images.jpeg)
        self._is_discontinuous = False
        return sample

    def get_next_due_time(self) -> float:
        """Return the earliest time at which a frame is due."""
        return (self._origin or 0) + (self._interval_index + 1) / self._rate

    def is_due(self, time: float) -> bool:
        """Return whether `time` is in a later interval than the last accepted frame."""
        return self._origin is None or self._compute_interval_index(time - self._origin) > self._interval_index

    def accept_if_due(self, time: float) -> float | None:
        """Accept a frame at `time` and return its offset, or return None if it is not due."""
        if not self.is_due(time):
            return None
        if self._origin is None:
            self._origin = time
        offset = time - self._origin
        interval_index = self._compute_interval_index(offset)
        self.missed_count = interval_index - self._interval_index - 1
        self._interval_index = interval_index
        return round(offset, 6)

    def _compute_interval_index(self, offset: float) -> int:
        return math.floor((offset + TIMESTAMP_TOLERANCE_SECONDS) * self._rate)
