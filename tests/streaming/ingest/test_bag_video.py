"""Bags that hold video, in each codec and message type, and bags that are given by one of their files."""

import sqlite3
from contextlib import closing
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.writer import Writer as McapWriter
from mcap_protobuf.schema import register_schema
from rosbags import rosbag1
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bags import FRAME_INTERVAL_NS, START_NS
from statecast_proto.durations import create_timestamp
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_files import is_bag
from statecast_streaming.ingest.bags import read_bag_duration, read_bag_samples
from statecast_streaming.ingest.skipped_frames import FramesSkippedError, IncompleteReadError
from support.fakes import LAYOUTS

FRAME_COUNT = 60
GOP_LENGTH = 20
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
DEFINITIONS = {
    COMPRESSED_VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    FFMPEG_PACKET: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
    "bool is_bigendian\nuint8[] data",
}
X264_PARAMETERS = f"keyint={GOP_LENGTH}:scenecut=0:b-adapt=0:qp=8"
X265_PARAMETERS = f"{X264_PARAMETERS}:log-level=none:pools=none:frame-threads=1"
# Each is the message's format, the encoder, and its options.
ENCODINGS = {
    "h264": ("h264", "libx264", {"x264-params": f"{X264_PARAMETERS}:bframes=0"}),
    "h264 B-frames": ("h264", "libx264", {"x264-params": f"{X264_PARAMETERS}:bframes=3"}),
    "h264 open GOP": ("h264", "libx264", {"x264-params": f"{X264_PARAMETERS}:bframes=2:open-gop=1"}),
    "h265": ("h265", "libx265", {"x265-params": f"{X265_PARAMETERS}:bframes=0"}),
    "h265 open GOP": ("h265", "libx265", {"x265-params": f"{X265_PARAMETERS}:bframes=2:open-gop=1"}),
    "vp8": ("vp8", "libvpx", {"g": str(GOP_LENGTH), "keyint_min": str(GOP_LENGTH), "b": "1M"}),
    "vp9": ("vp9", "libvpx-vp9", {"g": str(GOP_LENGTH), "keyint_min": str(GOP_LENGTH), "lossless": "1"}),
    "av1": ("av1", "libsvtav1", {"g": str(GOP_LENGTH), "crf": "2", "preset": "12", "svtav1-params": "lp=1"}),
}


@cache
def encode_counter(encoding):
    """Return the frame index and the bytes of each packet, in decoding order. Eight stripes show the index's bits."""
    _, encoder_name, options = ENCODINGS[encoding]
    encoder = av.CodecContext.create(encoder_name, "w")
    encoder.width = encoder.height = 64
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, 20)
    encoder.thread_count = 1
    encoder.options = dict(options)
    texture = np.random.default_rng(0).integers(0, 9, (64, 64, 1)).repeat(3, 2)
    packets = []
    for index in range(FRAME_COUNT):
        stripes = 200 * np.unpackbits(np.uint8(index)).repeat(8)[:, None]
        frame = av.VideoFrame.from_ndarray((np.roll(texture, index, 0) + stripes).astype(np.uint8), "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return tuple((packet.pts, bytes(packet)) for packet in packets + encoder.encode())


@cache
def create_type_store(store=Stores.LATEST):
    type_store = get_typestore(store)
    for message_type, definition in DEFINITIONS.items():
        type_store.register(get_types_from_msg(definition, message_type))
    return type_store


def create_message(types, message_type, format_name, index, content, sequence=()):
    stamp = types["builtin_interfaces/msg/Time"](*divmod(START_NS + index * FRAME_INTERVAL_NS, 10**9))
    header = types["std_msgs/msg/Header"](*sequence, stamp, "camera")
    data = np.frombuffer(content, np.uint8)
    fields = {
        COMPRESSED_VIDEO: (stamp, "camera", data, format_name),
        FFMPEG_PACKET: (header, 64, 64, format_name, index, 0, False, data),
        COMPRESSED_IMAGE: (header, format_name, data),
    }
    return types[message_type](*fields[message_type])


def write_packets(path, packets, format_name="h264", message_type=COMPRESSED_VIDEO, storage="MCAP", mode="NONE"):
    """Write a ROS 2 bag, in which each packet is stamped by its frame index and logged by its position."""
    type_store = create_type_store()
    writer = Writer(path, version=9, storage_plugin=StoragePlugin[storage])
    writer.set_compression(CompressionMode[mode], CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/camera", message_type, typestore=type_store)
        for position, (index, content) in enumerate(packets):
            message = create_message(type_store.types, message_type, format_name, index, content)
            serialized = type_store.serialize_cdr(message, message_type)
            writer.write(connection, 10**18 + position * FRAME_INTERVAL_NS, serialized)
    return path


def read_every_frame(path, samples=None):
    """Return the index of each frame, after checking that it shows the picture of its capture time."""
    samples = [] if samples is None else samples
    samples.extend(read_bag_samples(path, None, LAYOUTS, 20))
    return check_samples(samples)


def read_stripes(image):
    stripe_levels = image.mean((0, 2)).reshape(8, -1).mean(1)
    return np.packbits(stripe_levels > 100).item()


def check_samples(samples):
    indexes = [(sample.capture_ns - START_NS) / FRAME_INTERVAL_NS for sample in samples]
    assert [read_stripes(sample.image) for sample in samples] == indexes
    assert [sample.offset for sample in samples] == pytest.approx([(index - indexes[0]) / 20 for index in indexes])
    return indexes


ALL_INDEXES = list(range(FRAME_COUNT))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_codec_gives_every_frame_at_its_stamp(tmp_path, caplog, encoding):
    path = write_packets(tmp_path / "bag", encode_counter(encoding), ENCODINGS[encoding][0])
    assert read_every_frame(path) == ALL_INDEXES
    assert not caplog.records


@pytest.mark.parametrize(
    ("message_type", "format_name", "encoding"),
    [
        (COMPRESSED_IMAGE, "h264", "h264"),
        (COMPRESSED_IMAGE, "bgr8; H.265 compressed", "h265"),
        (FFMPEG_PACKET, "libx264", "h264 B-frames"),
        (FFMPEG_PACKET, "hevc_nvenc", "h265"),
        (FFMPEG_PACKET, "hevc;yuv420p;bgr8;bgr8", "h265"),
        (FFMPEG_PACKET, "libvpx-vp9", "vp9"),
        (FFMPEG_PACKET, "libaom-av1", "av1"),
    ],
)
def test_each_message_type_carries_video(tmp_path, message_type, format_name, encoding):
    path = write_packets(tmp_path / "bag", encode_counter(encoding), format_name, message_type)
    assert read_every_frame(path) == ALL_INDEXES


@pytest.mark.parametrize("message_type", DEFINITIONS)
def test_a_bag_from_before_iron_needs_no_definitions(tmp_path, message_type):
    path = write_packets(tmp_path / "bag", encode_counter("h264"), "h264", message_type, "SQLITE3")
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("DROP TABLE message_definitions")
    assert read_every_frame(path) == ALL_INDEXES


def test_a_ros_1_bag_carries_video(tmp_path):
    type_store = create_type_store(Stores.ROS1_NOETIC)
    with rosbag1.Writer(tmp_path / "run.bag") as writer:
        connection = writer.add_connection("/camera", FFMPEG_PACKET, typestore=type_store)
        for index, content in encode_counter("h264"):
            message = create_message(type_store.types, FFMPEG_PACKET, "h264_nvenc", index, content, [index])
            writer.write(connection, 10**18 + index, type_store.serialize_ros1(message, FFMPEG_PACKET))
    assert read_every_frame(tmp_path / "run.bag") == ALL_INDEXES


@pytest.mark.parametrize("options", [{}, {"use_chunking": False, "use_statistics": False}], ids=["indexed", "plain"])
def test_foxglove_video_is_read_from_protobuf(tmp_path, options):
    path = tmp_path / "camera.mcap"
    with path.open("wb") as file:
        writer = McapWriter(file, **options)
        writer.start()
        channel_id = writer.register_channel("/camera", "protobuf", register_schema(writer, CompressedVideo))
        for index, content in encode_counter("h264"):
            time_ns = START_NS + index * FRAME_INTERVAL_NS
            message = CompressedVideo(timestamp=create_timestamp(time_ns), data=content, format="h264")
            writer.add_message(channel_id, time_ns, message.SerializeToString(), time_ns)
        writer.finish()
    assert read_bag_duration(path, None) == 2.95
    assert read_every_frame(path) == ALL_INDEXES


def test_b_frames_that_are_stamped_when_sent_are_read_in_presentation_order(tmp_path):
    indexes, contents = zip(*encode_counter("h264 B-frames"), strict=True)
    assert list(indexes) != ALL_INDEXES
    assert read_every_frame(write_packets(tmp_path / "bag", enumerate(contents))) == ALL_INDEXES


def test_parameter_sets_may_have_a_message_of_their_own(tmp_path):
    (_, keyframe), *later_packets = encode_counter("h264")
    slice_start = keyframe.index(b"\0\0\1\x65")
    packets = [(0, keyframe[:slice_start]), (0, keyframe[slice_start:]), *later_packets]
    assert read_every_frame(write_packets(tmp_path / "bag", packets)) == ALL_INDEXES


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_bag_that_starts_between_keyframes_is_read_from_the_next(tmp_path, caplog, encoding):
    path = write_packets(tmp_path / "bag", encode_counter(encoding)[7:], ENCODINGS[encoding][0])
    assert read_every_frame(path) == ALL_INDEXES[GOP_LENGTH:]
    assert "skipped 13 frames before the first keyframe" in caplog.text


def test_video_with_no_keyframe_or_in_an_unknown_codec_is_refused_by_cause(tmp_path):
    with pytest.raises(InvalidInput, match="no keyframe"):
        read_every_frame(write_packets(tmp_path / "deltas", encode_counter("h264")[1:GOP_LENGTH]))
    with pytest.raises(InvalidInput, match="'theora' is not H"):
        read_every_frame(write_packets(tmp_path / "theora", encode_counter("h264"), "theora"))


DAMAGES = {"empty": lambda _: b"", "junk": lambda content: b"\xff" * len(content), "cut": lambda content: content[:6]}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_packet_is_skipped_up_to_the_next_keyframe_and_reported(tmp_path, encoding, damage):
    packets = list(encode_counter(encoding))
    index, content = packets[25]
    packets[25] = index, DAMAGES[damage](content)
    samples = []
    with pytest.raises(FramesSkippedError, match=r"skipped \d+ unreadable frames at 1\.[2-4]\d .* damaged") as error:
        read_every_frame(write_packets(tmp_path / "bag", packets, ENCODINGS[encoding][0]), samples)
    indexes = check_samples(samples)
    assert indexes == sorted([index for index, _ in packets[:25]] + ALL_INDEXES[2 * GOP_LENGTH :])
    assert f"skipped {FRAME_COUNT - len(indexes)} unreadable" in str(error.value)


def test_the_last_frame_is_sampled_on_request(tmp_path):
    path = write_packets(tmp_path / "bag", encode_counter("h264 B-frames"))
    samples = list(read_bag_samples(path, None, LAYOUTS, 1, includes_last_frame=True))
    assert check_samples(samples) == [0, 20, 40, 59]


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("mode", ["NONE", "FILE", "MESSAGE"])
def test_each_file_of_a_bag_works_like_its_directory(tmp_path, caplog, storage, mode):
    directory = write_packets(tmp_path / "bag", encode_counter("h264"), storage=storage, mode=mode)
    directory = directory.rename(tmp_path / "run #1? 50%20")
    paths = sorted(directory.iterdir())
    modified_ns = directory.stat().st_mtime_ns
    for path in (directory, *paths):
        assert is_bag(path)
        assert read_bag_duration(path, None) == pytest.approx(2.95)
        assert read_every_frame(path) == ALL_INDEXES
    assert directory.stat().st_mtime_ns == modified_ns
    assert read_every_frame(paths[0].rename(tmp_path / paths[0].name)) == ALL_INDEXES
    assert not caplog.records


def test_a_truncated_mcap_file_is_refused_with_its_remedy(tmp_path):
    path = next(write_packets(tmp_path / "bag", encode_counter("h264")).glob("*.mcap"))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InvalidInput, match="cut short or damaged at its end; repair it with `mcap recover`"):
        read_bag_duration(path, None)


def write_split_bag(tmp_path):
    """Return a bag of two compressed files. The second starts between keyframes."""
    packets = encode_counter("h264")
    directory = write_packets(tmp_path / "run", packets, mode="FILE")
    (directory / "run.mcap.zstd").unlink()
    for name, part in (("run_0", packets[:30]), ("run_1", packets[30:])):
        write_packets(tmp_path / name, part, mode="FILE")
        (tmp_path / name / f"{name}.mcap.zstd").move_into(directory)
    metadata_path = directory / "metadata.yaml"
    file_list = "  - run_0.mcap.zstd\n  - run_1.mcap.zstd"
    metadata_path.write_text(metadata_path.read_text().replace("  - run.mcap.zstd", file_list))
    return directory


def test_a_split_bag_is_decoded_across_its_files_and_one_file_is_read_alone(tmp_path, caplog):
    directory = write_split_bag(tmp_path)
    assert read_every_frame(directory) == ALL_INDEXES
    assert read_every_frame(directory / "run_1.mcap.zstd") == ALL_INDEXES[40:]
    assert f"is one of the 2 files of a bag; to read them all, give {directory}" in caplog.text


def test_a_damaged_or_missing_file_of_a_split_bag_is_named(tmp_path):
    directory = write_split_bag(tmp_path)
    second_path = directory / "run_1.mcap.zstd"
    second_path.write_bytes(second_path.read_bytes()[:100])
    samples = []
    with pytest.raises(IncompleteReadError, match=r"stops at 1\.4 s: run_1\.mcap\.zstd cannot be read"):
        read_every_frame(directory, samples)
    assert check_samples(samples) == ALL_INDEXES[:30]
    second_path.unlink()
    with pytest.raises(InvalidInput, match=r"lists run_1\.mcap\.zstd, which is missing"):
        read_bag_duration(directory, None)
