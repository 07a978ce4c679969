"""Each source gives a whole upright JPEG for the verifier, but only if asked."""

import io

import av
import numpy as np
import pytest
from PIL import Image
from rosbags.rosbag2 import StoragePlugin

from bags import write_bag
from statecast_streaming.ingest.bags import read_bag_samples
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.webrtc.track_decoder import TrackDecoder
from support.fakes import LAYOUTS
from support.media import create_phase_image, encode_h264, write_scripted_video
from support.verifiers import read_phase_letter


def convert_to_jpeg(pixels, pixel_aspect=1, rotation=0):
    frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
    jpeg = SampleScaler(LAYOUTS, pixel_aspect, includes_jpeg=True).convert_frame(frame, rotation).jpeg
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"])


@pytest.mark.parametrize(
    ("source_size", "pixel_aspect", "rotation", "expected_size"),
    [
        ((1280, 720), 1, 0, (448, 252)),
        ((1280, 720), 1, 90, (252, 448)),
        ((101, 33), 1, 0, (101, 33)),
        ((720, 576), 64 / 45, 0, (448, 252)),
        ((64, 64), 2, 0, (64, 32)),
        ((2000, 1), 1, 0, (448, 1)),
    ],
)
def test_a_jpeg_has_the_displayed_aspect_ratio_and_is_not_upscaled(source_size, pixel_aspect, rotation, expected_size):
    assert convert_to_jpeg(create_phase_image("i", *source_size), pixel_aspect, rotation).size == expected_size


def test_a_jpeg_is_rotated_clockwise_and_keeps_its_colours():
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32, 0] = 255
    image = convert_to_jpeg(pixels, rotation=90)
    assert image.getpixel((16, 8)) == pytest.approx((255, 0, 0), abs=5)
    assert image.getpixel((16, 56)) == pytest.approx((0, 0, 0), abs=5)


def read_video(directory, **options):
    return read_samples(write_scripted_video(directory / "clip.mp4", "iiiittttEEEE"), LAYOUTS, 4, **options)


def read_bag(directory, **options):
    path = write_bag(directory / "bag", StoragePlugin.MCAP)
    return read_bag_samples(path, "/wrist/image_raw", LAYOUTS, 4, **options)


def read_track(directory, **options):
    samples = []
    decoder = TrackDecoder(LAYOUTS, 4, samples.append, lambda: None, **options)
    for packet in encode_h264([create_phase_image(letter) for letter in "iiiittttEEEE"], 4, tune="zerolatency"):
        decoder.enqueue_frame("H264", bytes(packet), 22_500 * packet.pts)
    decoder.decode_queued_frames()
    return samples


@pytest.mark.parametrize("read_source", [read_video, read_bag, read_track])
def test_a_source_gives_jpegs_only_if_asked(read_source, tmp_path_factory):
    samples = read_source(tmp_path_factory.mktemp("with"), includes_jpeg=True)
    assert "".join(read_phase_letter(sample.jpeg) for sample in samples) == "iiiittttEEEE"
    assert {sample.jpeg for sample in read_source(tmp_path_factory.mktemp("without"))} == {b""}
