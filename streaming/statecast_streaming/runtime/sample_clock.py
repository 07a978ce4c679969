"""Maps the offsets of a stream's successive publishers, each of which starts at 0, onto one timeline."""

import math
import threading
import time
from typing import NamedTuple

from statecast_streaming.ingest.sampling import Sample

OFFSET_DECIMAL_COUNT = 6


class StampedSample(NamedTuple):
    """A sample whose offset is on the stream's timeline."""

    sample: Sample
    discontinuity_offset: float
    """Of the latest discontinuous sample so far. The scheduler may drop that sample, but the flag must survive."""


class _LastSample(NamedTuple):
    offset: float
    monotonic_time: float


class SampleClock:
    """Stamps samples before they are encoded. It is thread-safe, so that decoders never wait for the core."""

    def __init__(self) -> None:
        self.last_interval_seconds = 0.0
        """The wall time between the last two samples."""
        self._lock = threading.Lock()
        self._publisher: object = None
        self._publisher_start_offset = 0.0
        self._last_sample: _LastSample | None = None
        self._discontinuity_offset = -math.inf

    def resume_from(self, offset: float) -> None:
        """Continue a restored stream's timeline, as if a sample had arrived just now at `offset` seconds."""
        with self._lock:
            self._last_sample = _LastSample(offset, time.monotonic())

    def stamp_sample(self, publisher: object, sample: Sample) -> StampedSample:
        """Shift `sample.offset`. A new publisher starts at the last sample's offset plus the wall time since it."""
        with self._lock:
            now = time.monotonic()
            last_sample = self._last_sample or _LastSample(0, now)
            self.last_interval_seconds = now - last_sample.monotonic_time
            if publisher is not self._publisher:
                self._publisher = publisher
                self._publisher_start_offset = last_sample.offset + self.last_interval_seconds
            offset = round(self._publisher_start_offset + sample.offset, OFFSET_DECIMAL_COUNT)
            self._last_sample = _LastSample(offset, now)
            if sample.is_discontinuous:
                self._discontinuity_offset = offset
            return StampedSample(sample._replace(offset=offset), self._discontinuity_offset)
