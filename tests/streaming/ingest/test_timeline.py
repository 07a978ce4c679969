"""The timestamp policy, for stored sources and for pushed frames."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.ingest import pushed_frames
from statecast_streaming.ingest.timeline import FrameStamp, Timeline
from support.fakes import LAYOUTS
from support.media import create_phase_image, encode_jpeg

START_SECONDS = 1_700_000_000
IMAGE = encode_jpeg(create_phase_image("i"))
CLEAN_OFFSETS = [index / 4 for index in range(12)]
DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def convert_to_ns(offset):
    return None if offset is None else START_SECONDS * 10**9 + round(offset * 1e9)


def read_stored(offsets, references=None):
    pairs = zip(offsets, references or [None] * len(offsets), strict=True)
    stamps = [FrameStamp(convert_to_ns(offset), convert_to_ns(reference)) for offset, reference in pairs]
    frame_times = [frame_time for frame_time, _ in Timeline(0.04).add_stored_frames((stamp, None) for stamp in stamps)]
    return [(frame_time.offset_seconds, frame_time.is_discontinuous) for frame_time in frame_times]


@pytest.fixture
def push_frames(monkeypatch):
    def push_offsets(offsets, arrivals=None):
        session = pushed_frames.PushSession(LAYOUTS, 4)
        samples = []
        for index, offset in enumerate(offsets):
            arrival_ns = convert_to_ns(arrivals[index] if arrivals else index / 100)
            monkeypatch.setattr(pushed_frames.time, "monotonic_ns", lambda arrival_ns=arrival_ns: arrival_ns)
            samples.append(
                session.sample_frame(
                    api.PushFrameRequest(image=IMAGE, capture_time=create_timestamp(convert_to_ns(offset)))
                )
            )
        return [(sample.offset, sample.is_discontinuous) for sample in samples if sample]

    return push_offsets


def add_error(offsets, indexes, error_seconds):
    return [offset + error_seconds if index in indexes else offset for index, offset in enumerate(offsets)]


def mark_continuous(offsets):
    return [(offset, False) for offset in offsets]


@pytest.mark.parametrize("error_seconds", [120, 2, 0.6, -0.6, -2, -120, -START_SECONDS, 10**9])
@pytest.mark.parametrize("indexes", [{1}, {5}, {10}, {3, 7}])
def test_outliers_in_a_stored_source_are_repaired(indexes, error_seconds):
    assert read_stored(add_error(CLEAN_OFFSETS, indexes, error_seconds)) == mark_continuous(CLEAN_OFFSETS)


@pytest.mark.parametrize("error_seconds", [120, -120, -START_SECONDS])
@pytest.mark.parametrize("indexes", [{0}, {11}, {4, 5, 6}])
def test_with_a_reference_clock_outliers_at_either_end_and_in_runs_are_repaired(indexes, error_seconds):
    offsets = add_error(CLEAN_OFFSETS, indexes, error_seconds)
    assert read_stored(offsets, CLEAN_OFFSETS) == mark_continuous(CLEAN_OFFSETS)


@pytest.mark.parametrize("indexes", [{0}, {0, 1}, {5}, {11}, set(range(2, 10))])
def test_missing_timestamps_are_estimated_although_the_reference_clock_runs_at_another_rate(indexes):
    offsets = [None if index in indexes else offset for index, offset in enumerate(CLEAN_OFFSETS)]
    assert read_stored(offsets, [3 * offset for offset in CLEAN_OFFSETS]) == mark_continuous(CLEAN_OFFSETS)


@pytest.mark.parametrize("gap_seconds", [4, 11, 300, 7200, 3 * 86_400])
def test_a_lasting_forward_step_stays_a_gap(push_frames, gap_seconds):
    offsets = add_error(CLEAN_OFFSETS, range(6, 12), gap_seconds)
    assert read_stored(offsets) == mark_continuous(offsets)
    assert push_frames(offsets, arrivals=offsets) == mark_continuous(offsets)
    # With no support from the time of arrival, the first frame after the gap could be an outlier.
    assert push_frames(offsets) == mark_continuous([*CLEAN_OFFSETS[:7], *offsets[7:]])


def test_a_missing_timestamp_does_not_split_a_gap():
    assert read_stored([0, 0.25, None, 5, 5.25]) == mark_continuous([0, 0.25, 0.5, 5, 5.25])


@pytest.mark.parametrize("step_seconds", [-1.5, -120, 10**9])
def test_a_clock_reset_is_a_discontinuity(push_frames, step_seconds):
    offsets = add_error(CLEAN_OFFSETS, range(6, 12), step_seconds)
    assert read_stored(offsets) == [(offset, offset == 1.5) for offset in CLEAN_OFFSETS]
    assert push_frames(offsets) == [(offset, offset == 1.75) for offset in CLEAN_OFFSETS]


@pytest.mark.parametrize("error_seconds", [120, 2, -2, -120, -START_SECONDS])
@pytest.mark.parametrize(("frame_rate", "index"), [(4, 5), (20, 25), (20, 27)])
def test_a_pushed_outlier_moves_no_offset(push_frames, frame_rate, index, error_seconds):
    offsets = add_error([frame_index / frame_rate for frame_index in range(3 * frame_rate)], {index}, error_seconds)
    assert push_frames(offsets) == mark_continuous(CLEAN_OFFSETS)


def test_a_single_frame_pushed_long_after_the_others_is_analysed(push_frames):
    assert push_frames([0, 0.05, 0.1, 300]) == mark_continuous([0, 0.25])


def test_a_slow_client_keeps_its_offsets(push_frames):
    assert push_frames([0, 5, 10, 15, 20]) == mark_continuous([0, 0.25, 10, 15, 20])
    assert push_frames([0, 5, 10, 15, 20], arrivals=[0, 5, 10, 15, 20]) == mark_continuous([0, 5, 10, 15, 20])


def test_repeated_and_overtaken_frames_are_dropped(push_frames):
    assert push_frames([0, 1, 0.9, 1, 2]) == mark_continuous([0, 1, 2])


def test_a_stuck_clock_does_not_stop_the_analysis_and_may_resume(push_frames):
    offsets = [0, 0.25, *[0.5] * 14, 0.75, 1]
    assert push_frames(offsets) == mark_continuous(CLEAN_OFFSETS[:10])
    assert read_stored([7] * 12, CLEAN_OFFSETS)[:11] == mark_continuous(CLEAN_OFFSETS[:11])


@DETERMINISTIC
@given(st.lists(st.none() | st.integers(0, 2**63 - 1) | st.integers(0, 3 * 10**9)), st.booleans())
def test_offsets_only_increase(timestamps_ns, is_stored):
    timeline = Timeline(0.25)
    stamps = [FrameStamp(timestamp_ns) for timestamp_ns in timestamps_ns]
    if is_stored:
        frame_times = [frame_time for frame_time, _ in timeline.add_stored_frames((stamp, None) for stamp in stamps)]
    else:
        frame_times = list(filter(None, map(timeline.add_frame, stamps)))
    offsets_ns = [frame_time.offset_ns for frame_time in frame_times]
    assert offsets_ns == sorted(set(offsets_ns))
    assert len(offsets_ns) >= len(stamps) // 9
