from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.verification.frame_buffer import (
    MAX_BYTE_COUNT,
    MAX_DURATION_SECONDS,
    MAX_FRAME_COUNT,
    FrameBuffer,
)


def add_samples(buffer, offsets, jpeg=b"x", quality=pb.IMAGE_QUALITY_USABLE):
    for offset in offsets:
        buffer.add_sample(Sample(offset, None, assessment=ImageAssessment(quality=quality), jpeg=jpeg))


def get_offsets(buffer, *window):
    return [frame.offset for frame in buffer.get_frames(*window)]


def test_a_window_includes_both_ends_and_only_usable_frames():
    buffer = FrameBuffer()
    add_samples(buffer, [0, 1])
    add_samples(buffer, [2], quality=pb.IMAGE_QUALITY_BLURRED)
    add_samples(buffer, [3, 4])
    assert get_offsets(buffer, 1, 3) == [1, 3]


def test_frames_expire_also_while_the_video_is_unusable():
    buffer = FrameBuffer()
    add_samples(buffer, range(100))
    assert get_offsets(buffer) == list(range(99 - MAX_DURATION_SECONDS, 100))
    add_samples(buffer, [98 + MAX_DURATION_SECONDS], quality=pb.IMAGE_QUALITY_TOO_DARK)
    assert get_offsets(buffer) == [98, 99]


def test_the_oldest_frames_are_evicted_at_the_count_limit():
    buffer = FrameBuffer()
    offsets = [index / 30 for index in range(MAX_FRAME_COUNT + 5)]
    add_samples(buffer, offsets)
    assert get_offsets(buffer) == offsets[5:]


def test_the_oldest_frames_are_evicted_at_the_size_limit():
    buffer = FrameBuffer()
    add_samples(buffer, range(6), bytes(MAX_BYTE_COUNT // 4))
    assert get_offsets(buffer) == [2, 3, 4, 5]
