"""How many streams a process can analyse, and whether one more fits."""

import statistics
import threading
import time
from collections import deque
from typing import NamedTuple

from statecast_streaming.errors import OverCapacity

# Admission control keeps every stream at this fraction of `Settings.rate`, or at its publisher's rate if that is less.
MIN_RATE_FRACTION = 0.5
MAX_MEASUREMENT_COUNT = 64
# Relative to the newest measurement, so that an idle server keeps its estimate.
MAX_MEASUREMENT_AGE_SECONDS = 10
# A coarse clock can report a duration of 0.
MIN_BATCH_SECONDS = 1e-6


class Utilization(NamedTuple):
    """Capacity and load, in streams at `MIN_RATE_FRACTION` of the sample rate."""

    capacity: float
    load: float
    has_real_time_load: bool
    """Whether any of the load is video that is not pushed in lock-step."""

    def has_room(self, *, is_lock_step: bool) -> bool:
        """Return whether one more stream fits. The first always does, and lock-step streams lose nothing by waiting."""
        if is_lock_step and not self.has_real_time_load:
            return True
        return self.load == 0 or self.load + 1 <= self.capacity

    def create_refusal(self, subject: str) -> OverCapacity:
        """Return the error for a publisher that does not fit. `subject` names what is full, such as "the server"."""
        return OverCapacity(
            f"{subject} has no room for another stream: its capacity is {self.capacity:.1f} and its load is "
            f"{self.load:.1f}. Retry later, stop a stream, add cores, lower --rate, or override with --capacity"
        )


class _Measurement(NamedTuple):
    end_time: float
    frames_per_second: float


class ThroughputMeter:
    """Estimates the frames a second that an engine can analyse, as the median over its recent batches. Thread-safe."""

    def __init__(self) -> None:
        self._measurements: deque[_Measurement] = deque(maxlen=MAX_MEASUREMENT_COUNT)
        self._lock = threading.Lock()

    def record_batch(self, frame_count: int, duration_seconds: float, concurrent_count: int) -> None:
        """Add a batch that has just ended. The device can run `concurrent_count` such batches at once."""
        now = time.monotonic()
        frames_per_second = concurrent_count * frame_count / max(duration_seconds, MIN_BATCH_SECONDS)
        with self._lock:
            self._measurements.append(_Measurement(now, frames_per_second))
            while now - self._measurements[0].end_time > MAX_MEASUREMENT_AGE_SECONDS:
                self._measurements.popleft()

    def estimate_frames_per_second(self) -> float:
        """Return the estimate. At least one batch must have been recorded."""
        with self._lock:
            return statistics.median(measurement.frames_per_second for measurement in self._measurements)
