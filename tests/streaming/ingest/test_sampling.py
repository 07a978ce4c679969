"""Properties of the sampler."""

import math
from fractions import Fraction
from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st

from statecast_streaming.ingest.sampling import Sampler

DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=60)
RATES = st.sampled_from([0.5, 1, 4, 7.5, 30])


def get_accepted_offsets(times, rate):
    offsets = map(Sampler(rate).accept_if_due, times)
    return [offset for offset in offsets if offset is not None]


@DETERMINISTIC
@given(st.lists(st.integers(-200, 3000), max_size=60), st.integers(-(10**5), 10**9), RATES)
def test_the_first_frame_of_each_interval_is_accepted_for_any_origin(steps, origin, rate):
    # Steps and origin are in units of 10 ms, so no frame is within the timestamp tolerance of another interval.
    offsets = [Fraction(step_sum, 100) for step_sum in accumulate(steps, initial=0)]
    expected = []
    last_interval_index = -1
    for offset in offsets:
        interval_index = math.floor(offset * Fraction(rate))
        if interval_index > last_interval_index:
            expected.append(float(offset))
            last_interval_index = interval_index
    assert get_accepted_offsets([origin / 100 + float(offset) for offset in offsets], rate) == expected


@DETERMINISTIC
@given(st.integers(30, 240), RATES, st.floats(0, 10**5))
def test_timestamps_rounded_to_the_millisecond_lose_no_sample(frame_rate, rate, origin):
    times = [round(origin + index / frame_rate, 3) for index in range(2 * frame_rate + 1)]
    offsets = get_accepted_offsets(times, rate)
    assert len(offsets) == 2 * rate + 1
    assert all(-0.0011 <= offset - index / rate <= 1 / frame_rate + 0.0011 for index, offset in enumerate(offsets))
