"""Converts RTP timestamps to time since the first frame, and to time on the sender's wall clock."""

from typing import NamedTuple

from statecast_streaming.ingest.timeline import SECOND_NS, FrameStamp, Timeline

# Ticks per second, for every video codec.
RTP_CLOCK_RATE = 90_000
DEFAULT_FRAME_INTERVAL_SECONDS = 1 / 30
# From the NTP epoch in 1900 to the Unix epoch.
NTP_TO_UNIX_SECONDS = 2_208_988_800


class _FrameAnchor(NamedTuple):
    rtp_timestamp: int
    ticks: int


class _SenderReport(NamedTuple):
    rtp_timestamp: int
    unix_time_ns: int


def convert_ticks_to_ns(ticks: int) -> int:
    """Convert a duration in RTP ticks to nanoseconds, rounding down."""
    return ticks * SECOND_NS // RTP_CLOCK_RATE


class RtpClock:
    """The clock of one video track. Only `compute_capture_ns` may be called from a second thread."""

    def __init__(self) -> None:
        self._timeline = Timeline(DEFAULT_FRAME_INTERVAL_SECONDS)
        self._extended_timestamp = 0
        # Each is replaced as a whole, so that the decoder thread never reads a partial update.
        self._anchor: _FrameAnchor | None = None
        self._sender_report: _SenderReport | None = None

    def unwrap_timestamp(self, rtp_timestamp: int, arrival_ns: int | None = None) -> tuple[int, bool]:
        """Return a frame's ticks since the first frame, and whether a discontinuity precedes it.

        Frames come in decoding order. Timestamps wrap at 2^32, and step back for B-frames, as the ticks then do.
        """
        self._extended_timestamp += _subtract_timestamps(rtp_timestamp, self._extended_timestamp)
        timestamp_ns = convert_ticks_to_ns(self._extended_timestamp)
        frame_time = self._timeline.add_frame(FrameStamp(timestamp_ns, arrival_ns))
        # A frame that is out of order must still be decoded, and leaves the decoder in order.
        offset_ns = frame_time.offset_ns if frame_time else self._timeline.convert_to_offset(timestamp_ns) or 0
        ticks = round(offset_ns * RTP_CLOCK_RATE / SECOND_NS)
        is_discontinuous = frame_time is not None and frame_time.is_discontinuous
        is_estimated = frame_time is not None and frame_time.is_estimated
        if is_discontinuous:
            self._sender_report = None
        if self._anchor is None or not is_estimated:
            self._anchor = _FrameAnchor(rtp_timestamp, ticks)
        return ticks, is_discontinuous

    def add_sender_report(self, ntp_timestamp: int, rtp_timestamp: int) -> None:
        """Store one instant on both of the sender's clocks. `ntp_timestamp` is seconds in 32.32 fixed point."""
        if ntp_timestamp == 0:  # The sender has no wall clock (RFC 3550 section 6.4.1).
            return
        unix_timestamp = (ntp_timestamp - (NTP_TO_UNIX_SECONDS << 32)) % 2**64  # NTP's seconds wrap in 2036.
        self._sender_report = _SenderReport(rtp_timestamp, unix_timestamp * SECOND_NS >> 32)

    def compute_capture_ns(self, ticks: int) -> int | None:
        """Return the sender's Unix time in nanoseconds at `ticks`, or None until a sender report has arrived."""
        report = self._sender_report
        anchor = self._anchor
        if report is None or anchor is None:
            return None
        anchor_ticks_since_report = _subtract_timestamps(anchor.rtp_timestamp, report.rtp_timestamp)
        return report.unix_time_ns + convert_ticks_to_ns(anchor_ticks_since_report + ticks - anchor.ticks)


def _subtract_timestamps(minuend: int, subtrahend: int) -> int:
    """Return the difference modulo 2^32 that is closest to zero."""
    return (minuend - subtrahend + 2**31) % 2**32 - 2**31
