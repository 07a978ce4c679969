"""A recording's `foxglove.*` messages follow their definitions, and no frame is lost for that."""

import re
from importlib.resources import files

import av
import numpy as np
import pytest
from av.video.frame import PictureType

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.ingest.annex_b import H264Normalizer
from statecast_streaming.ingest.decoding import BITS_PER_PIXEL
from statecast_streaming.offline.recorded_video import read_recorded_samples
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.images import FOXGLOVE_PIXEL_BYTES
from statecast_streaming.storage.recording.reader import RecordingReader
from statecast_streaming.storage.recording.recorder import Recorder
from support.events import get_phase_names
from support.media import create_phase_image, encode_h264
from support.servers import start_test_server
from support.waiting import wait_until
from support.webrtc import H264_HIGH, FakeCamera, capture_samples, connect_sender, create_sender

SCRIPT = "iiiittttEEEEEE"
GOP_LENGTH = 20
SPS_TYPE = 7
PPS_TYPE = 8


def read_foxglove_encodings():
    """Return the encodings that the definition of `RawImage` lists."""
    text = (files("foxglove_schemas_protobuf") / "RawImage_pb2.pyi").read_text()
    return {name for line in re.findall(r"^    - `.*:$", text, re.MULTILINE) for name in re.findall(r"`(\w+)`", line)}


def split_nal_units(data):
    return re.split(b"\0?\0\0\1", data)[1:]


def list_nal_types(data):
    return [nal_unit[0] & 31 for nal_unit in split_nal_units(data)]


def encode_with_parameter_sets_once(**options):
    """Return `SCRIPT` as H.264 at 20 frames a second, with SPS and PPS only before the first keyframe."""
    images = [create_phase_image(letter, 128, 64) for letter in SCRIPT for _ in range(5)]
    first_packet, *later_packets = encode_h264(images, g=str(GOP_LENGTH), sc_threshold="0", b_strategy="0", **options)
    packets = [first_packet]
    for packet in later_packets:
        nal_units = [unit for unit in split_nal_units(bytes(packet)) if unit[0] & 31 not in (SPS_TYPE, PPS_TYPE)]
        packets.append(av.Packet(b"".join(b"\0\0\0\1" + nal_unit for nal_unit in nal_units)))
        packets[-1].pts = packet.pts
        packets[-1].time_base = packet.time_base
    return packets


def decode_video(contents):
    decoder = av.CodecContext.create("h264", "r")
    return [frame for content in contents for frame in decoder.decode(av.Packet(content))] + decoder.decode()


@pytest.mark.slow
@pytest.mark.parametrize("b_frame_count", [0, 3])
async def test_compressed_video_has_no_b_frames_and_plays_from_every_keyframe(models, tmp_path, b_frame_count):
    packets = encode_with_parameter_sets_once(bf=str(b_frame_count))
    async with start_test_server(models, record=tmp_path) as server:
        samples = capture_samples(await server.registry.open_stream("bench"))
        async with create_sender(FakeCamera(dict(enumerate(packets)).get), [H264_HIGH]) as peer:
            await connect_sender(server, peer)
            await wait_until(
                lambda: len(samples) >= len(SCRIPT) - 1 and server.get_cache().state.watches[0].witnessed, 30
            )
    (path,) = tmp_path.iterdir()
    reader = RecordingReader(path)
    messages = list(reader.read_messages(layout.VIDEO_TOPIC))
    contents = [message.data for message in messages]
    frames = decode_video(contents)
    assert len(frames) == len(messages)
    assert PictureType.B not in {frame.pict_type for frame in frames}
    times_ns = [message.timestamp.ToNanoseconds() for message in messages]
    assert times_ns == sorted(times_ns)
    keyframe_indexes = [index for index, frame in enumerate(frames) if frame.key_frame]
    assert len(keyframe_indexes) >= 3
    for index in keyframe_indexes:
        assert len(decode_video(contents[index:])) == len(contents) - index
    assert bool(list(reader.read_messages(layout.SOURCE_TOPIC))) == bool(b_frame_count)

    live_images = {sample.offset: sample.image for sample in samples}
    recorded_samples = list(read_recorded_samples(reader, models.encoder.layouts))
    assert len(recorded_samples) == len(list(reader.read_messages(layout.FRAMES_TOPIC)))
    assert all(np.array_equal(sample.image, live_images[sample.offset]) for sample in recorded_samples)
    live_events = list(reader.read_messages(layout.EVENTS_TOPIC))
    assert list(replay_file(path, models, [], 4)) == live_events
    assert get_phase_names(replay_file(path, models, [], 4, from_video=True)) == get_phase_names(live_events)


def test_parameter_sets_follow_the_delimiter_and_may_arrive_alone():
    first_keyframe, *_, second_keyframe = map(bytes, encode_with_parameter_sets_once(bf="0", aud="1")[: GOP_LENGTH + 1])
    normalizer = H264Normalizer()
    assert not normalizer.normalize_frame(second_keyframe).is_playable
    assert not normalizer.normalize_frame(first_keyframe[: first_keyframe.index(b"\0\0\1\x65")]).is_playable
    frame = normalizer.normalize_frame(second_keyframe)
    assert (frame.is_playable, list_nal_types(frame.data)) == (True, [9, SPS_TYPE, PPS_TYPE, 5])
    assert normalizer.normalize_frame(first_keyframe).data == first_keyframe


@pytest.mark.parametrize(
    "data", [b"", b"\0\0\1", b"\0\0\1\x67", b"\0\0\1\x68\0\0\3\0\0\3\1", b"\0\0\1\x41", b"\0\0\1\x65"]
)
def test_a_truncated_frame_is_kept_but_not_playable(data):
    assert H264Normalizer().normalize_frame(data)[:2] == (data, False)


def test_a_recording_that_starts_between_keyframes_shows_video_from_the_next(models, tmp_path):
    recording = Recorder(Settings(record=tmp_path), models.get_metadata()).start_recording("bench", 0)
    recording.add_command(Command(report_action={}))
    for time_ns in range(4):
        recording.add_video("h264", b"frame", time_ns, is_playable=True, is_keyframe=time_ns == 2)
    recording.close()
    reader = RecordingReader(next(tmp_path.iterdir()))
    for topic, expected_times_ns in ((layout.SOURCE_TOPIC, [0, 1]), (layout.VIDEO_TOPIC, [2, 3])):
        assert [message.timestamp.nanos for message in reader.read_messages(topic)] == expected_times_ns


def create_pushed_fields():
    """Return the image fields of a request in each raw format, and in ROS encodings that Foxglove has and lacks."""
    size = {"width": 32, "height": 20}
    rng = np.random.default_rng(0)
    raw_images = [
        {"raw": size | {"format": name, "data": rng.bytes(32 * 20 * bit_count // 8)}}
        for name, bit_count in BITS_PER_PIXEL.items()
    ]
    ros_layouts = [
        ("bgr8", 100, 20, False),
        ("mono8", 32, 20, True),
        ("mono16", 64, 20, True),
        ("rgb16", 192, 20, False),
        ("nv21", 32, 30, False),
        ("nv12", 48, 20, False),
        ("yuv420p", 40, 30, False),
    ]
    return raw_images + [
        {
            "ros_image": size
            | {"encoding": name, "step": step, "is_bigendian": is_big, "data": rng.bytes(step * row_count)}
        }
        for name, step, row_count, is_big in ros_layouts
    ]


async def test_raw_images_have_only_foxglove_encodings_and_give_the_live_pixels(models, tmp_path):
    all_fields = create_pushed_fields()
    async with start_test_server(models, record=tmp_path) as server:
        samples = capture_samples(await server.registry.open_stream("bench"))
        for index, fields in enumerate(all_fields):
            capture_time = create_timestamp(index * 250_000_000)
            await server.rpc.PushFrame(api.PushFrameRequest(stream="bench", capture_time=capture_time, **fields))
        # A frame that is not due is not validated.
        malformed = {"width": 3, "height": 3, "format": "yuv420p", "data": b"short"}
        await server.rpc.PushFrame(api.PushFrameRequest(stream="bench", capture_time=capture_time, raw=malformed))
    reader = RecordingReader(next(tmp_path.iterdir()))
    raw_encodings = {message.encoding for message in reader.read_messages(layout.RAW_TOPIC)}
    assert raw_encodings <= FOXGLOVE_PIXEL_BYTES.keys() <= read_foxglove_encodings()
    other_encodings = [message.image.encoding for message in reader.read_messages(layout.SOURCE_TOPIC)]
    assert other_encodings == ["mono16", "rgb16", "nv21", "nv12", "yuv420p", "yuv420p"]
    recorded_samples = read_recorded_samples(reader, models.encoder.layouts)
    for live_sample, recorded_sample in zip(samples, recorded_samples, strict=True):
        assert np.array_equal(recorded_sample.image, live_sample.image)
