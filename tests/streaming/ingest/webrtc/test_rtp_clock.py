"""Properties of the conversion of RTP timestamps to ticks and to capture times."""

from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from statecast_streaming.ingest.webrtc.rtp_clock import NTP_TO_UNIX_SECONDS, RTP_CLOCK_RATE, RtpClock

DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=60)
# The second range makes the timestamps wrap early.
ORIGINS = st.integers(0, 2**32 - 1) | st.integers(2**32 - 10**6, 2**32 - 1)
STEPS = st.lists(st.integers(1, RTP_CLOCK_RATE) | st.integers(1, 2**31 - 1), max_size=40)


def unwrap_in_real_time(clock, origin, timeline):
    """Return the unwrapped ticks of frames whose arrival times agree with their timestamps."""
    return [clock.unwrap_timestamp((origin + ticks) % 2**32, ticks * 10**9 // RTP_CLOCK_RATE)[0] for ticks in timeline]


@DETERMINISTIC
@given(ORIGINS, STEPS)
def test_unwrapping_recovers_any_timeline_from_its_low_32_bits(origin, steps):
    timeline = list(accumulate(steps, initial=0))
    assert unwrap_in_real_time(RtpClock(), origin, timeline) == timeline


@pytest.mark.parametrize("frame_ticks", [1500, 3000, 18_000])
def test_b_frames_keep_their_ticks(frame_ticks):
    timeline = [0, *(frame_ticks * (group + index) for group in range(0, 80, 4) for index in (4, 2, 1, 3))]
    clock = RtpClock()
    assert [clock.unwrap_timestamp(ticks) for ticks in timeline] == [(ticks, False) for ticks in timeline]


@DETERMINISTIC
@given(ORIGINS, st.integers(3 * RTP_CLOCK_RATE, 2**31 - 1))
def test_a_restart_of_the_timestamps_is_a_discontinuity(origin, jump):
    clock = RtpClock()
    clock.add_sender_report(1 << 63, origin)
    timeline = (-3000, 0, -jump, 3000 - jump, 6000 - jump)
    actual = [clock.unwrap_timestamp((origin + ticks) % 2**32) for ticks in timeline]
    assert actual == [(0, False), (3000, False), (6000, False), (9000, True), (12_000, False)]
    assert clock.compute_capture_ns(12_000) is None


@DETERMINISTIC
@given(ORIGINS, STEPS, st.integers(-10, 10), st.integers(100, 2**32 - 1))
def test_capture_time_follows_the_last_sender_report_when_either_clock_wraps(
    origin, steps, report_delay_seconds, unix_seconds
):
    clock = RtpClock()
    *_, ticks = unwrap_in_real_time(clock, origin, accumulate(steps, initial=0))
    clock.add_sender_report(0, 0)
    assert clock.compute_capture_ns(ticks) is None

    half_second = 2**31
    ntp_timestamp = ((unix_seconds + NTP_TO_UNIX_SECONDS) % 2**32 << 32) + half_second
    rtp_timestamp = (origin + ticks + report_delay_seconds * RTP_CLOCK_RATE) % 2**32
    clock.add_sender_report(ntp_timestamp, rtp_timestamp)
    assert clock.compute_capture_ns(ticks - 9000) == (unix_seconds - report_delay_seconds) * 10**9 + 400_000_000
