"""The rate at which one stream asks the encoder for frames."""

import math
import statistics
import threading
import time
from collections import deque

from statecast_streaming.runtime.capacity import MIN_RATE_FRACTION
from statecast_streaming.runtime.stream_state_cache import STALL_MARGIN_SECONDS

MAX_INTERVAL_COUNT = 5


class FrameDemand:
    """Tracks a stream's samples on their way through the scheduler. Thread-safe.

    An interval runs from the end of one sample's analysis to the next sample. It excludes the time spent in the
    server, so a client that awaits each reply does not seem slower on an overloaded one.
    """

    def __init__(self) -> None:
        self.offer_time = -math.inf
        """The value of `time.monotonic()` at the latest accepted WHIP offer."""
        self._lock = threading.Lock()
        self._intervals_seconds: deque[float] = deque(maxlen=MAX_INTERVAL_COUNT)
        self._median_interval_seconds = 0.0
        self._pending_count = 0
        self._last_sample_time: float | None = None
        self._reservation_deadline = -math.inf

    def reserve_for_offer(self, timeout_seconds: float) -> None:
        """Count as a whole stream until the next sample, or for `timeout_seconds`."""
        with self._lock:
            self.offer_time = time.monotonic()
            self._reservation_deadline = self.offer_time + timeout_seconds

    def release_reservation(self) -> None:
        """Forget a publisher that has left on purpose, so that the stream's next one must be admitted."""
        with self._lock:
            self.offer_time = -math.inf
            self._reservation_deadline = -math.inf
            self._last_sample_time = None

    def start_sample(self) -> None:
        """Record that a sample goes to the scheduler."""
        with self._lock:
            now = time.monotonic()
            if self._last_sample_time is not None:
                self._intervals_seconds.append(0 if self._pending_count else now - self._last_sample_time)
                self._median_interval_seconds = statistics.median_low(self._intervals_seconds)
            self._pending_count += 1
            self._last_sample_time = now
            self._reservation_deadline = -math.inf

    def finish_sample(self) -> None:
        """Record that a sample has been analysed or dropped."""
        with self._lock:
            self._pending_count -= 1
            if self._last_sample_time is not None:
                self._last_sample_time = time.monotonic()

    def measure_idle_seconds(self) -> float:
        """Return the time since the last sample: 0 while one is pending or reserved, and infinity if there is none."""
        with self._lock:
            now = time.monotonic()
            if now < self._reservation_deadline:
                return 0
            if self._last_sample_time is None:
                return math.inf
            return 0 if self._pending_count else now - self._last_sample_time

    def measure_load(self, rate: float) -> float:
        """Return the stream's load, from 0 if its video has stopped to 1. `rate` is `Settings.rate`.

        The scheduler is round robin, so a stream that asks for more than its guaranteed rate takes nothing from
        another stream's guarantee, and still counts as 1.
        """
        if time.monotonic() < self._reservation_deadline:
            return 1
        interval_seconds = max(self._median_interval_seconds, 1 / rate)
        if self.measure_idle_seconds() > interval_seconds + STALL_MARGIN_SECONDS:
            return 0
        return min(1, 1 / (interval_seconds * rate * MIN_RATE_FRACTION))
