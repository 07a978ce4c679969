"""Bags in every image encoding, and with wrong stamps or unreadable messages."""

import sqlite3
from contextlib import closing

import av
import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer

from bags import FRAME_INTERVAL_NS, START_NS, TYPE_STORE, CompressedImage, Image, create_header
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bags import read_bag_samples
from statecast_streaming.ingest.skipped_frames import FramesSkippedError, IncompleteReadError
from support.fakes import LAYOUTS
from support.media import encode_jpeg

WIDTH = 64
HEIGHT = 32
COLORS = np.array([[[200, 60, 30], [40, 180, 90]], [[30, 70, 210], [120, 120, 120]]], np.uint8)
RGB = COLORS.repeat(HEIGHT // 2, 0).repeat(WIDTH // 2, 1)
GRAY = RGB[..., 1:2]
RGBA = np.dstack([RGB, np.full_like(GRAY, 255)])
CHANNELS = {"rgb": RGB, "bgr": RGB[..., ::-1], "rgba": RGBA, "bgra": RGBA[..., [2, 1, 0, 3]], "mono": GRAY}


def write_messages(path, messages, storage=StoragePlugin.MCAP):
    """Log `messages` 20 times a second, with jitter. One that is `bytes` is written as it is."""
    message_type = messages[-1].__msgtype__
    with Writer(path, version=9, storage_plugin=storage) as bag:
        connection = bag.add_connection("/camera", message_type, typestore=TYPE_STORE)
        for index, message in enumerate(messages):
            content = message if isinstance(message, bytes) else TYPE_STORE.serialize_cdr(message, message_type)
            bag.write(connection, 10**18 + index * FRAME_INTERVAL_NS + index % 3 * 7_000_000, content)
    return path


def create_mosaic(pattern):
    mosaic = np.empty((HEIGHT, WIDTH), np.uint8)
    for index, color in enumerate(pattern):
        row, column = divmod(index, 2)
        mosaic[row::2, column::2] = RGB[row::2, column::2, "rgb".index(color)]
    return mosaic


def convert_to_planes(pixel_format, *row_sizes):
    frame = av.VideoFrame.from_ndarray(RGB, "rgb24").reformat(format=pixel_format)
    planes = [np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in frame.planes]
    return [plane[:, :row_size] for plane, row_size in zip(planes, row_sizes, strict=True)]


def list_encodings():
    encodings = {name: convert_to_planes("uyvy422", 2 * WIDTH) for name in ("uyvy", "yuv422")}
    encodings |= {name: convert_to_planes("yuyv422", 2 * WIDTH) for name in ("yuyv", "yuv422_yuy2")}
    encodings |= {name: convert_to_planes(name, WIDTH, WIDTH) for name in ("nv12", "nv21")}
    encodings["nv24"] = convert_to_planes("nv24", WIDTH, 2 * WIDTH)
    encodings["yuv420p"] = convert_to_planes("yuv420p", WIDTH, WIDTH // 2, WIDTH // 2)
    mosaics = {f"bayer_{pattern}": create_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")}
    for name, values in (CHANNELS | mosaics).items():
        encodings[f"{name}8"] = [values]
        encodings[f"{name}16"] = [values.astype(np.uint16) << 8]
    encodings["8UC1"] = [GRAY]
    for channel_count, values in ((3, CHANNELS["bgr"]), (4, CHANNELS["bgra"])):
        encodings[f"8UC{channel_count}"] = [values]
        encodings[f"16UC{channel_count}"] = [values.astype(np.uint16) << 8]
        encodings[f"16SC{channel_count}"] = [(values.astype(np.int16) - 128) << 8]
        encodings[f"32FC{channel_count}"] = [values.astype(np.float32) / 255]
    return encodings


ENCODINGS = list_encodings()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("is_padded", "byte_order"), [(False, "<"), (True, ">")])
def test_every_image_encoding_is_read(tmp_path, encoding, is_padded, byte_order):
    planes = [np.ascontiguousarray(plane, plane.dtype.newbyteorder(byte_order)) for plane in ENCODINGS[encoding]]
    planes = [plane.reshape(len(plane), -1).view(np.uint8) for plane in planes]
    if is_padded:
        planes = [np.pad(plane, ((0, 0), (0, plane.shape[1] // 8))) for plane in planes]
    data = np.concatenate([plane.ravel() for plane in planes])
    message = Image(create_header(START_NS), HEIGHT, WIDTH, encoding, byte_order == ">", planes[0].shape[1], data)
    (sample,) = read_bag_samples(write_messages(tmp_path / "bag", [message]), None, LAYOUTS, 4)
    expected = COLORS[..., 1:2] if encoding.startswith(("mono", "8UC1")) else COLORS
    assert abs(sample.image[4::8, 8::16].astype(int) - expected).max() <= 6  # The conversion to YUV and back rounds.


@pytest.mark.parametrize("encoding", ["16UC1", "32FC1", "16UC1; compressedDepth png"])
def test_depth_is_refused_by_name(tmp_path, encoding):
    header = create_header(START_NS)
    data = np.zeros(16, np.uint8)
    message = CompressedImage(header, encoding, data) if ";" in encoding else Image(header, 2, 2, encoding, 0, 8, data)
    with pytest.raises(InvalidInput, match=f"bag: '{encoding}' is depth"):
        list(read_bag_samples(write_messages(tmp_path / "bag", [message] * 40), None, LAYOUTS, 4))


def create_ramp(stamps_ns=None, is_compressed=False):
    """Return 60 messages in which the grey level is four times the index. `stamps_ns` overrides stamps by index."""
    messages = []
    for index in range(60):
        header = create_header((stamps_ns or {}).get(index, START_NS + index * FRAME_INTERVAL_NS))
        pixels = np.full((HEIGHT, WIDTH, 3), 4 * index, np.uint8)
        if is_compressed:
            messages.append(CompressedImage(header, "jpeg", np.frombuffer(encode_jpeg(pixels), np.uint8)))
        else:
            messages.append(Image(header, HEIGHT, WIDTH, "rgb8", 0, 3 * WIDTH, pixels.ravel()))
    return messages


def assert_frames(samples, indexes=range(0, 60, 5)):
    assert [sample.offset for sample in samples] == [index / 20 for index in indexes]
    assert [round(sample.image.mean() / 4) for sample in samples] == list(indexes)
    assert not any(sample.is_discontinuous for sample in samples)


@pytest.mark.parametrize(
    "stamps_ns",
    [
        dict.fromkeys((7, 20, 33), 0),
        dict.fromkeys((0, 1, 2, 59), 0),
        dict.fromkeys(range(12, 40), 0),
        {20: START_NS + 120 * 10**9},
        {23: START_NS - 120 * 10**9},
        {0: START_NS + 120 * 10**9},
        {0: 1},
        {59: START_NS + 120 * 10**9},
    ],
)
def test_zero_and_outlying_stamps_give_the_clean_offsets(tmp_path, stamps_ns):
    samples = list(read_bag_samples(write_messages(tmp_path / "bag", create_ramp(stamps_ns)), None, LAYOUTS, 4))
    assert_frames(samples)
    assert [sample.capture_ns for sample in samples[1:]] == [START_NS + index * 250_000_000 for index in range(1, 12)]


def test_a_bag_with_no_stamps_is_timed_by_its_log(tmp_path):
    path = write_messages(tmp_path / "bag", create_ramp(dict.fromkeys(range(60), 0)))
    samples = list(read_bag_samples(path, None, LAYOUTS, 4))
    assert [sample.offset for sample in samples] == pytest.approx([index / 4 for index in range(12)], abs=0.015)
    assert samples[0].capture_ns == 10**18


def test_a_looping_bag_has_a_discontinuity(tmp_path):
    samples = list(read_bag_samples(write_messages(tmp_path / "bag", 2 * create_ramp()), None, LAYOUTS, 4))
    assert [(sample.offset, sample.is_discontinuous) for sample in samples] == [
        (index / 4, index == 12) for index in range(24)
    ]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_unreadable_messages_are_skipped_counted_and_reported(tmp_path, is_compressed):
    messages = create_ramp(is_compressed=is_compressed)
    for index in (0, 12):
        messages[index].data = messages[index].data[:0]
    messages[20].data = messages[20].data[:30]
    messages[21] = b"\0\1\0\0junk"
    if not is_compressed:
        messages[12] = Image(messages[12].header, 0, 0, "", 0, 0, messages[12].data)
    samples = []
    with pytest.raises(
        FramesSkippedError, match=r"bag: skipped 4 unreadable frames at 0.00 s, 0.60 s, 1.00 to 1.05 s: "
    ):
        samples.extend(read_bag_samples(write_messages(tmp_path / "bag", messages), None, LAYOUTS, 4))
    assert_frames(samples, [1, 5, 10, 15, 22, *range(25, 60, 5)])


def test_a_bag_with_fewer_messages_than_its_index_lists_is_reported(tmp_path):
    path = write_messages(tmp_path / "bag", create_ramp(), StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("DELETE FROM messages WHERE id > 40")
    samples = []
    with pytest.raises(IncompleteReadError, match="it holds 40 of the 60 messages"):
        samples.extend(read_bag_samples(path, None, LAYOUTS, 4))
    assert_frames(samples, range(0, 40, 5))
