"""Video files with wrong timestamps, wrong tags, damaged frames or several parts."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

from statecast_streaming.ingest.files import read_samples, read_span
from statecast_streaming.ingest.skipped_frames import FramesSkippedError, IncompleteReadError, SkippedFrames
from support.fakes import LAYOUTS

FRAME_RATE = 20


def encode_ramp(frame_indexes, container_format="mpegts", codec="libx264", edit_packet=None, **muxer_options):
    """Return a video in which a frame's grey level is twice its index."""
    content = io.BytesIO()
    with av.open(content, "w", format=container_format, options=muxer_options) as container:
        stream = container.add_stream(
            codec, FRAME_RATE, {"g": "10", "bf": "0", "sc_threshold": "0"}, width=64, height=32
        )
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        packets = []
        for index in frame_indexes:
            frame = av.VideoFrame.from_ndarray(np.full((32, 64, 3), 2 * index % 256, np.uint8), "rgb24")
            frame = frame.reformat(format=stream.cctx.pix_fmt)
            frame.pts = index
            frame.time_base = Fraction(1, FRAME_RATE)
            packets += stream.encode(frame)
        for index, packet in enumerate([*packets, *stream.encode()]):
            if edit_packet:
                edit_packet(index, packet)
            container.mux(packet)
    return content.getvalue()


def write_file(tmp_path, content, name="clip.ts"):
    path = tmp_path / name
    path.write_bytes(content)
    return path


def assert_frames(samples, frame_indexes):
    assert [sample.offset for sample in samples] == [index / FRAME_RATE for index in frame_indexes]
    assert [sample.image.mean() for sample in samples] == pytest.approx(
        [2 * index % 256 for index in frame_indexes], abs=3
    )


def test_a_change_of_pid_loses_no_sample(tmp_path):
    path = write_file(tmp_path, encode_ramp(range(40)) + encode_ramp(range(40, 80), mpegts_start_pid="512"))
    samples = list(read_samples(path, LAYOUTS, 4))
    assert_frames(samples, range(0, 80, 5))
    assert not any(sample.is_discontinuous for sample in samples)


def test_a_later_program_that_ffmpeg_ignores_is_reported(tmp_path):
    other_program = {"mpegts_start_pid": "512", "mpegts_service_id": "7", "mpegts_pmt_start_pid": "4100"}
    path = write_file(tmp_path, encode_ramp(range(40)) + encode_ramp(range(40, 80), **other_program))
    samples = []
    with pytest.raises(IncompleteReadError, match=r"clip.ts stops at 2.0 s; the rest is the video of another program"):
        samples.extend(read_samples(path, LAYOUTS, 4))
    assert_frames(samples, range(0, 40, 5))


def test_joined_transport_streams_have_a_discontinuity_and_a_gap_stays(tmp_path):
    samples = list(read_samples(write_file(tmp_path, 2 * encode_ramp(range(40))), LAYOUTS, 4))
    assert [(sample.offset, sample.is_discontinuous) for sample in samples] == [
        (index / 4, index == 8) for index in range(16)
    ]
    path = write_file(tmp_path, encode_ramp([*range(40), *range(640, 680)]))
    assert_frames(list(read_samples(path, LAYOUTS, 4)), [*range(0, 40, 5), *range(640, 680, 5)])


@pytest.mark.parametrize("container_format", ["mpegts", "mp4", "matroska"])
@pytest.mark.parametrize("outlier_index", [20, 22])
def test_a_future_timestamp_moves_no_offset(tmp_path, container_format, outlier_index):
    def delay_packet(index, packet):
        if index == outlier_index:
            packet.pts += round(120 / packet.time_base)

    path = write_file(tmp_path, encode_ramp(range(60), container_format, edit_packet=delay_packet), "clip")
    assert_frames(list(read_samples(path, LAYOUTS, 4)), range(0, 60, 5))


@pytest.mark.parametrize("matrix", [3, 8, 10, 11, 12, 13, 14])
def test_an_unsupported_color_matrix_is_read_as_untagged(tmp_path, matrix):
    content = encode_ramp(range(20), "mp4")
    path = tmp_path / "tagged.mp4"
    with av.open(io.BytesIO(content)) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        retag = av.BitStreamFilterContext(f"h264_metadata=matrix_coefficients={matrix}", source.streams[0], stream)
        for packet in [tagged for original in source.demux() if original.size for tagged in retag.filter(original)]:
            packet.stream = stream
            output.mux(packet)
    assert_frames(list(read_samples(path, LAYOUTS, 4)), range(0, 20, 5))


def erase_packets(content, indexes):
    erased = bytearray(content)
    with av.open(io.BytesIO(content)) as container:
        for index, packet in enumerate(container.demux()):
            if index in indexes:
                erased[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    return erased


def test_damaged_frames_are_skipped_counted_and_reported(tmp_path, caplog):
    path = write_file(tmp_path, erase_packets(encode_ramp(range(60), "mov", "mjpeg"), {10, 11, 12, 41}), "clip.mov")
    samples = []
    with pytest.raises(IncompleteReadError, match=r"clip.mov: skipped 4 unreadable frames at 0.50 to 0.60 s, 2.05 s: "):
        samples.extend(read_samples(path, LAYOUTS, 4))
    assert_frames(samples, [0, 5, 13, *range(15, 60, 5)])
    assert_frames(list(read_span(path, LAYOUTS, 4, 0, 1)), [0, 5, 13, 15])
    assert "skipped 3 unreadable frames at 0.50 to 0.60 s" in caplog.text


def test_frames_that_depend_on_a_damaged_one_are_counted(tmp_path):
    path = write_file(tmp_path, erase_packets(encode_ramp(range(40), "mp4"), {13}), "clip.mp4")
    samples = []
    with pytest.raises(IncompleteReadError, match=r"skipped 7 unreadable frames at 0.65 to 0.95 s"):
        samples.extend(read_samples(path, LAYOUTS, 4))
    assert_frames(samples, [0, 5, 10, *range(20, 40, 5)])


@pytest.mark.parametrize(
    ("erased_index", "removed_byte_count", "error_type"),
    [(10, 0, FramesSkippedError), (39, 0, IncompleteReadError), (10, 100, IncompleteReadError)],
)
def test_the_error_tells_whether_the_last_frame_was_read(tmp_path, erased_index, removed_byte_count, error_type):
    content = erase_packets(encode_ramp(range(40), "mov", "mjpeg", movflags="frag_every_frame"), {erased_index})
    content = content[: content.rindex(b"mfra") - 4 - removed_byte_count]
    with pytest.raises(IncompleteReadError) as raised:
        list(read_samples(write_file(tmp_path, content, "clip.mov"), LAYOUTS, 4))
    assert raised.type is error_type


def test_frames_before_the_first_keyframe_are_reported(tmp_path, caplog):
    content = encode_ramp(range(40))
    with av.open(io.BytesIO(content)) as container:
        position = [packet.pos for packet in container.demux()][7]
    assert len(list(read_samples(write_file(tmp_path, content[position:]), LAYOUTS, 4))) == 6
    assert "skipped 3 frames before the first keyframe" in caplog.text


def test_a_second_video_stream_is_reported(tmp_path, caplog):
    path = tmp_path / "stereo.mkv"
    with av.open(path, "w") as container:
        streams = [container.add_stream("libx264", FRAME_RATE, width=64, height=32) for _ in range(2)]
        for stream in streams:
            container.mux([*stream.encode(av.VideoFrame(64, 32, "yuv420p")), *stream.encode()])
    assert len(list(read_samples(path, LAYOUTS, 4))) == 1
    assert "stereo.mkv: video stream 0 was read, but not 1" in caplog.text


def test_a_report_of_many_ranges_stays_short():
    skipped_frames = SkippedFrames("clip")
    for offset in range(1000):
        skipped_frames.add_frame(offset, "cause")
        skipped_frames.end_range()
    assert skipped_frames.format_report().endswith("8.00 s, 9.00 s and at 990 later offsets: cause")
