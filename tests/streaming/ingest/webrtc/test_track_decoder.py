"""Decoding and sampling of a live track, run on the test's thread."""

import pytest
from av.video.reformatter import VideoReformatter
from prometheus_client import REGISTRY

from statecast_streaming.ingest import scaling
from statecast_streaming.ingest.webrtc.track_decoder import MAX_QUEUED_FRAME_COUNT, TrackDecoder
from support.fakes import LAYOUTS
from support.media import create_phase_image, encode_h264

# At 20 frames a second.
FRAME_TICKS = 4500


class CollectingDecoder(TrackDecoder):
    """Takes four samples a second, keeps them, and counts keyframe requests."""

    def __init__(self):
        self.samples = []
        self.keyframe_request_count = 0
        super().__init__(LAYOUTS, 4, self.samples.append, self._count_keyframe_request)

    def _count_keyframe_request(self):
        self.keyframe_request_count += 1


@pytest.fixture
def decoder():
    return CollectingDecoder()


def encode_packets(frame_count, **options):
    """Return H.264 packets in decoding order. Each `pts` is its frame's index."""
    return encode_h264([create_phase_image("i", 128, 64)] * frame_count, **options)


def get_metric_value(name, **labels):
    return REGISTRY.get_sample_value(name, labels) or 0


def test_offsets_are_correct_with_b_frames_and_across_the_timestamp_wrap(decoder):
    packets = encode_packets(28, profile="high", bf="3", b_strategy="0")
    assert [packet.pts for packet in packets] != sorted(packet.pts for packet in packets)
    for packet in packets:
        decoder.enqueue_frame("H264", bytes(packet), (2**32 - 50_000 + FRAME_TICKS * packet.pts) % 2**32)
    decoder.decode_queued_frames()
    assert [sample.offset for sample in decoder.samples][:5] == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("error_seconds", [120, -120])
def test_a_timestamp_outlier_moves_no_offset(decoder, error_seconds):
    for packet in encode_packets(21, tune="zerolatency"):
        error_ticks = 90_000 * error_seconds if packet.pts == 10 else 0
        decoder.enqueue_frame("H264", bytes(packet), (FRAME_TICKS * packet.pts + error_ticks) % 2**32)
    decoder.decode_queued_frames()
    actual = [(sample.offset, sample.is_discontinuous) for sample in decoder.samples]
    assert actual == [(index / 4, False) for index in range(5)]


def test_a_restart_of_the_timestamps_marks_the_next_sample(decoder):
    for packet in encode_packets(26, tune="zerolatency"):
        decoder.enqueue_frame("H264", bytes(packet), FRAME_TICKS * (packet.pts % 17))
    decoder.decode_queued_frames()
    actual = [(sample.offset, sample.is_discontinuous) for sample in decoder.samples]
    assert actual == [(index / 4, index == 4) for index in range(6)]


def test_a_queue_overflow_is_counted_and_decoding_resumes_at_a_keyframe(decoder):
    initial_dropped_count = get_metric_value("statecast_dropped_frames_total")
    initial_decode_count = get_metric_value("statecast_stage_seconds_count", stage="decode")
    for packet in encode_packets(MAX_QUEUED_FRAME_COUNT + 21, tune="zerolatency", g="50", sc_threshold="0"):
        decoder.enqueue_frame("H264", bytes(packet), FRAME_TICKS * packet.pts)
        if packet.pts == 0:
            decoder.decode_queued_frames()
    decoder.decode_queued_frames()
    assert decoder.keyframe_request_count > 0
    actual = [(sample.offset, sample.dropped_count) for sample in decoder.samples]
    assert actual == [(0, 0), (2.5, 9), (2.75, 0), (3, 0)]
    assert get_metric_value("statecast_dropped_frames_total") == initial_dropped_count + 9
    assert get_metric_value("statecast_stage_seconds_count", stage="decode") == initial_decode_count + 4


def test_frames_that_reference_a_damaged_frame_are_not_sampled(decoder):
    for packet in encode_packets(21, tune="zerolatency", g="15", sc_threshold="0", slices="2"):
        data = bytes(packet)
        if packet.pts == 3:
            data = data[: data.rindex(b"\0\0\1")]  # Remove the last slice.
        decoder.enqueue_frame("H264", data, FRAME_TICKS * packet.pts)
    decoder.decode_queued_frames()
    assert [sample.offset for sample in decoder.samples] == [0, 0.75, 1]
    assert decoder.keyframe_request_count == 1


def test_only_sampled_frames_are_converted_by_one_reformatter_directly_to_the_encoder_size(monkeypatch):
    calls = []

    class SpyReformatter:
        def __init__(self):
            self.reformatter = VideoReformatter()

        def reformat(self, frame, *arguments, **options):
            calls.append((self, *arguments))
            return self.reformatter.reformat(frame, *arguments, **options)

    monkeypatch.setattr(scaling, "VideoReformatter", SpyReformatter)
    decoder = CollectingDecoder()
    for packet in encode_packets(20, tune="zerolatency"):
        decoder.enqueue_frame("H264", bytes(packet), FRAME_TICKS * packet.pts)
    decoder.decode_queued_frames()
    first_reformatter = calls[0][0]
    assert calls == [(first_reformatter, 32, 16, "rgb24")] * 4


def test_a_frame_that_cannot_be_decoded_is_not_sampled(decoder):
    decoder.enqueue_frame("VP8", b"\x01garbage" * 20, 0)
    decoder.decode_queued_frames()
    assert decoder.samples == []
    assert decoder.keyframe_request_count == 1
