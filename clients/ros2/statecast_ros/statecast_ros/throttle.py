"""Selects the images to send, at a fixed rate on the camera's clock."""

SECOND_NS = 10**9
# The server's allowance for rounded timestamps.
STAMP_TOLERANCE_NS = 10**6


class StampThrottle:
    """Accepts the first image in each interval of 1/`rate_hz` seconds, as the server's sampler does.

    A stamp that jumps back is accepted at once. Stamps that do not advance, such as zeros, are throttled by their time
    of arrival. The server decides what either means for the stream.
    """

    def __init__(self, rate_hz: float) -> None:
        self._interval_ns = round(SECOND_NS / rate_hz)
        self._due_stamp_ns = 0
        self._accepted_stamp_ns: int | None = None
        self._accepted_arrival_ns = 0
        self._previous_stamp_ns: int | None = None

    def accept_image(self, stamp_ns: int, arrival_ns: int) -> bool:
        """Return whether to send the next image. `arrival_ns` is on a monotonic clock."""
        is_stuck = stamp_ns == self._previous_stamp_ns
        self._previous_stamp_ns = stamp_ns
        lateness_ns = stamp_ns + STAMP_TOLERANCE_NS - self._due_stamp_ns
        if is_stuck:
            if arrival_ns - self._accepted_arrival_ns < self._interval_ns:
                return False
        elif self._accepted_stamp_ns is None or stamp_ns < self._accepted_stamp_ns:
            self._due_stamp_ns = stamp_ns + self._interval_ns
        elif lateness_ns < 0:
            return False
        else:
            self._due_stamp_ns += (lateness_ns // self._interval_ns + 1) * self._interval_ns
        self._accepted_stamp_ns = stamp_ns
        self._accepted_arrival_ns = arrival_ns
        return True

    def shift_intervals(self) -> None:
        """Start later intervals a quarter of one later. Call it when the server skips an image.

        If these intervals start just before the server's, jitter puts two images into one of the server's, and none
        into the next.
        """
        self._due_stamp_ns += self._interval_ns // 4
