"""Common variants of a video file give the images of a plain H.264 file, at the same offsets."""

import os
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_duration, read_samples
from statecast_streaming.offline.replay import replay_file
from support.events import get_phase_names
from support.fakes import LAYOUTS
from support.media import create_phase_image

FRAME_RATE = 20
SAMPLE_COUNT = 12
FRAME_TIMES = [Fraction(index, FRAME_RATE) for index in range(SAMPLE_COUNT * FRAME_RATE // 4)]
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


@cache
def create_scene(sample_index):
    """Return eight squares of colour that differ for each sample."""
    colors = np.random.default_rng(sample_index % 100).integers(20, 236, size=(2, 4, 3))
    return np.kron(colors, np.ones((32, 32, 1))).astype(np.uint8)


def convert_to_frame(pixels):
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb48le" if pixels.itemsize == 2 else "rgb24")


def write_variant(
    path,
    codec="libx264",
    pixel_format="yuv420p",
    *,
    frame_times=FRAME_TIMES,
    start_seconds=0,
    draw_image=lambda time: create_scene(int(time * 4)),
    transform_pixels=lambda pixels: pixels,
    conversion=("itu601", 1),
    prepare_stream=lambda stream: None,
    muxer_options=None,
    codec_options=None,
    **codec_attributes,
):
    """Write a video and return `path`.

    `transform_pixels` turns a displayed image into the stored one. `conversion` is the colour space and range of the
    conversion from RGB, which `codec_attributes` may tag.
    """
    colorspace, color_range = conversion
    with av.open(path, "w", options=muxer_options or {}) as container:
        stream = container.add_stream(codec, rate=FRAME_RATE, options=codec_options or {})
        stream.cctx.height, stream.cctx.width = transform_pixels(draw_image(0)).shape[:2]
        stream.cctx.pix_fmt = pixel_format
        stream.cctx.thread_count = 1
        stream.cctx.bit_rate = 10**6
        for name, value in codec_attributes.items():
            setattr(stream.cctx, name, value)
        prepare_stream(stream)
        for time in frame_times:
            frame = convert_to_frame(transform_pixels(draw_image(time)))
            frame = frame.reformat(
                format=pixel_format, dst_colorspace=colorspace, dst_color_range=color_range, threads=1
            )
            frame.pts = int((start_seconds + time) * FRAME_RATE)
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_all_samples(path):
    return list(read_samples(path, LAYOUTS, 4))


def assert_samples_match_scenes(samples, sample_indexes=range(SAMPLE_COUNT), tolerance=4):
    assert [sample.offset for sample in samples] == pytest.approx([index / 4 for index in sample_indexes], abs=0.11)
    for index, sample in zip(sample_indexes, samples, strict=True):
        assert sample.image.shape == (16, 32, 3)
        assert abs(sample.image[4::8, 4::8].astype(int) - create_scene(index)[16::32, 16::32]).mean() < tolerance


def add_longer_audio(video_stream):
    container = video_stream.container
    audio_stream = container.add_stream("aac", rate=8000, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * 6), np.float32), "fltp", "mono")
    silence.sample_rate = 8000
    silence.pts = 0
    container.mux([*audio_stream.encode(silence), *audio_stream.encode()])


HEVC_OPTIONS = {"x265-params": "log-level=none:pools=none", "preset": "ultrafast"}
INTERLACED_OPTIONS = {"flags": "+ildct+ilme"}
# The arguments of `write_variant`, by file name.
VARIANTS = {
    "clean.mp4": {},
    "hevc 10-bit.mov": {"codec": "libx265", "pixel_format": "yuv420p10le", "codec_options": HEVC_OPTIONS},
    "prores.mov": {"codec": "prores_ks", "pixel_format": "yuv422p10le"},
    "vp9.webm": {"codec": "libvpx-vp9", "codec_options": {"deadline": "realtime"}},
    "av1.mkv": {"codec": "libsvtav1", "codec_options": {"preset": "12", "svtav1-params": "lp=1"}},
    "browser.webm": {"codec": "libvpx", "muxer_options": {"live": "1"}},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov", "frag_duration": "500000"}},
    "screen 4:4:4.mkv": {"pixel_format": "yuv444p"},
    "screen rgb.mov": {"codec": "qtrle", "pixel_format": "rgb24", "conversion": (None, None)},
    "webcam.avi": {"codec": "mjpeg", "pixel_format": "yuvj422p", "conversion": ("itu601", 2)},
    "b-frames.avi": {},
    "old.wmv": {"codec": "wmv2"},
    "obs.flv": {},
    "camcorder.m2ts": {},
    "bt709.mp4": {"conversion": ("itu709", 1), "colorspace": 1},
    "full range.mp4": {"conversion": ("itu709", 2), "colorspace": 1, "color_range": 2},
    "full range.webm": {"codec": "libvpx-vp9", "conversion": ("itu601", 2), "color_range": 2},
    "anamorphic.mp4": {"transform_pixels": lambda pixels: pixels[:, ::4], "sample_aspect_ratio": Fraction(4)},
    "interlaced.ts": {"codec_options": INTERLACED_OPTIONS},
    "interlaced.mpg": {"codec": "mpeg2video", "codec_options": INTERLACED_OPTIONS},
    "late start.mp4": {"start_seconds": 3600},
    "late start.mkv": {"start_seconds": 3600},
    "33-bit wrap.ts": {"start_seconds": 2**33 // 90_000 - 1},
    "trimmed by an edit list.mp4": {"frame_times": [time - 1 for time in FRAME_TIMES[:FRAME_RATE]] + FRAME_TIMES},
    "variable rate.mp4": {
        "frame_times": [time for index, time in enumerate(FRAME_TIMES) if index % 5 == 0 or index % 7 < 3]
    },
    "longer audio.mp4": {"prepare_stream": add_longer_audio},
    "longer audio.avi": {"prepare_stream": add_longer_audio},
    "no container.h264": {},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_expected_samples(tmp_path, name):
    assert_samples_match_scenes(read_all_samples(write_variant(tmp_path / name, **VARIANTS[name])))


def test_a_file_may_have_no_duration(tmp_path):
    assert read_duration(write_variant(tmp_path / "browser.webm", **VARIANTS["browser.webm"])) is None
    assert read_duration(write_variant(tmp_path / "clean.mp4")) == 3


def encode_hlg(nits):
    """BT.2100, for a display of 1,000 nits."""
    display_light = nits / 1000
    scene_light = display_light * (display_light @ [0.2627, 0.678, 0.0593])[..., None] ** (1 / 1.2 - 1)
    logarithmic_signal = 0.17883277 * np.log(np.maximum(12 * scene_light - 0.28466892, 1e-6)) + 0.55991073
    return np.where(scene_light < 1 / 12, np.sqrt(3 * scene_light), logarithmic_signal)


def encode_pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


@pytest.mark.parametrize(("transfer_function", "transfer_tag"), [(encode_hlg, 18), (encode_pq, 16)])
@pytest.mark.slow
def test_hdr_is_converted_to_sdr(tmp_path, transfer_function, transfer_tag):
    def convert_to_hdr(pixels):
        nits = 203 * (pixels / 255) ** 2.4 @ BT709_TO_BT2020.T  # BT.2408 puts white at 203 nits.
        return (65535 * transfer_function(nits)).astype(np.uint16)

    path = write_variant(
        tmp_path / "phone.mov",
        "libx265",
        "yuv420p10le",
        transform_pixels=convert_to_hdr,
        conversion=("bt2020", 1),
        codec_options=HEVC_OPTIONS,
        colorspace=9,
        color_primaries=9,
        color_trc=transfer_tag,
    )
    assert_samples_match_scenes(read_all_samples(path), tolerance=8)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turn_count", range(4))
def test_a_rotated_or_mirrored_file_gives_upright_images(tmp_path, quarter_turn_count, is_mirrored):
    path = write_variant(
        tmp_path / "phone.mp4",
        transform_pixels=lambda pixels: np.rot90(pixels[:, ::-1] if is_mirrored else pixels, -quarter_turn_count),
        prepare_stream=lambda stream: stream.set_display_rotation(90 * quarter_turn_count, hflip=is_mirrored),
    )
    assert_samples_match_scenes(read_all_samples(path))


def test_a_gap_of_three_seconds_moves_no_event(models, tmp_path):
    script = "iiiiii" + "i" * 12 + "iittttEEEEEE"
    specs = models.build_specs_from_arguments(["open drawer"])

    def get_event_offsets_ms(frame_times):
        path = write_variant(
            tmp_path / "clip.mp4",
            frame_times=frame_times,
            draw_image=lambda time: create_phase_image(script[int(time * 4)], 128, 64),
        )
        events = [event for event in replay_file(path, models, specs, 4) if event.HasField("state_changed")]
        assert get_phase_names(events) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
        return [event.offset.ToMilliseconds() for event in events]

    all_times = [Fraction(index, FRAME_RATE) for index in range(len(script) * FRAME_RATE // 4)]
    expected = get_event_offsets_ms(all_times)
    actual = get_event_offsets_ms([time for time in all_times if not 1.5 <= time < 4.5])
    assert actual == pytest.approx(expected, abs=250)


@pytest.mark.parametrize(
    "name", ["12:30.mp4", "concat:a|b.mp4", "-i.mp4", "-", " 冷蔵庫 №1 %03d?#.MP4", b"caf\xe9.mp4"]
)
def test_no_file_name_is_interpreted_as_a_url_or_an_option(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = write_variant(tmp_path / "clip.mp4").rename(Path(os.fsdecode(name)))
    assert_samples_match_scenes(read_all_samples(path))


def test_tags_in_another_encoding_and_trailing_data_are_accepted(tmp_path):
    path = write_variant(
        tmp_path / "clip.mp4", prepare_stream=lambda stream: stream.container.metadata.update(title="cafe")
    )
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9") + b"gyroscope readings")
    assert_samples_match_scenes(read_all_samples(path))


@pytest.mark.parametrize("kept_fraction", [0.4, 0.7, 0.9])
@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *((name, {}) for name in ("cut.avi", "cut.ts", "cut.m2ts", "cut.mkv", "cut.flv")),
        ("fast start.mp4", {"muxer_options": {"movflags": "faststart"}}),
        *((name, VARIANTS[name]) for name in ("webcam.avi", "browser.webm", "fragmented.mp4")),
    ],
)
def test_a_truncated_file_gives_its_samples_and_then_its_end_offset(tmp_path, name, variant, kept_fraction):
    path = write_variant(tmp_path / name, **variant)
    with av.open(path) as container:
        packet_extents = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    position, size = packet_extents[int(kept_fraction * len(packet_extents))]
    path.write_bytes(path.read_bytes()[: position + size // 2 | 1])
    samples = []
    with pytest.raises(InvalidInput, match=r"stops at (\d\.\d) s") as raised:
        samples.extend(read_samples(path, LAYOUTS, 4))
    end_offset = float(str(raised.value).split("stops at ")[1][:3])
    assert end_offset == pytest.approx(3 * kept_fraction, abs=0.3)
    assert abs(len(samples) - SAMPLE_COUNT * kept_fraction) < 2
    assert_samples_match_scenes(samples, range(len(samples)))


def test_an_avi_truncated_between_two_frames_is_detected(tmp_path):
    path = write_variant(tmp_path / "cut.avi", **VARIANTS["webcam.avi"])
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"00dc", len(content) // 2)])
    with pytest.raises(InvalidInput, match="cut short"):
        read_all_samples(path)


def test_a_capture_that_starts_between_keyframes_begins_at_the_next_keyframe(tmp_path):
    path = write_variant(tmp_path / "capture.ts", codec_options={"g": "20", "sc_threshold": "0"})
    with av.open(path) as container:
        position = [packet.pos for packet in container.demux()][7]
    path.write_bytes(path.read_bytes()[position:])
    shifted_samples = [sample._replace(offset=sample.offset + 1) for sample in read_all_samples(path)]
    assert_samples_match_scenes(shifted_samples, range(4, SAMPLE_COUNT))


def test_an_oversized_frame_is_refused_from_its_header(tmp_path):
    path = write_variant(tmp_path / "huge.mjpeg", frame_times=[0], **VARIANTS["webcam.avi"])
    # Change the height and width in the JPEG's frame header from 64 and 128 to 12,288.
    path.write_bytes(path.read_bytes().replace(b"\x08\x00\x40\x00\x80", b"\x08\x30\x00\x30\x00"))
    with pytest.raises(InvalidInput, match="at most 35,651,584 pixels"):
        read_all_samples(path)
