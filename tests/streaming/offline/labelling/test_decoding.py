"""Decoding an episode gives exactly its due frames and its last frame, and decodes few others."""

import io
import math
import shutil
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from rosbags.rosbag2 import StoragePlugin

from bags import write_bag
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import create_reader, open_video, read_samples
from statecast_streaming.ingest.image_sequences import attach_fps
from statecast_streaming.ingest.packet_selection import Span
from statecast_streaming.ingest.scaling import LongSidePolicy, Scaler
from statecast_streaming.ingest.skipped_frames import FramesSkippedError, IncompleteReadError
from statecast_streaming.offline.labelling.decoding import read_episode_samples
from statecast_streaming.offline.labelling.episodes import EpisodeVideo
from statecast_streaming.offline.labelling.sources.loading import open_source
from support.lerobot import FIXTURES_DIRECTORY, VERSIONS, copy_data_set, write_data_set
from support.media import create_phase_image, encode_png

LAYOUTS = LongSidePolicy(64)
RATE = 4
FPS = 30
FRAME_COUNT = 100
TEXTURE = np.random.default_rng(0).integers(0, 256, (16, 128, 3), np.uint8).repeat(4, 0).repeat(4, 1)
X265_PARAMETERS = "log-level=none:pools=none:frame-threads=1"
ENCODINGS = {
    "av1.mp4": ("libsvtav1", {"g": "2", "preset": "12"}),
    "av1-long-groups.mp4": ("libsvtav1", {"g": "32", "preset": "12"}),
    "vp9.webm": ("libvpx-vp9", {"g": "5", "deadline": "realtime"}),
    "h264.mp4": ("libx264", {"g": "2"}),
    "h264-b-frames.mp4": ("libx264", {"x264-params": "keyint=12:b-adapt=0:scenecut=0"}),
    "h264-b-frames.mkv": ("libx264", {"x264-params": "keyint=12:b-adapt=0:scenecut=0"}),
    "h264-long-groups.mp4": ("libx264", {"x264-params": "keyint=250:b-adapt=0:scenecut=0"}),
    "h264-open-groups.mp4": ("libx264", {"x264-params": "keyint=12:b-adapt=0:scenecut=0:open-gop=1"}),
    "hevc.mp4": ("libx265", {"g": "2", "x265-params": X265_PARAMETERS}),
    "h264.ts": ("libx264", {"g": "12"}),
    "mpeg4.avi": ("mpeg4", {}),
}


def write_moving_video(path, encoding="av1.mp4", frame_indices=range(FRAME_COUNT), first_pts=0):
    """Write a video in which every frame differs, and return `path`."""
    codec, options = ENCODINGS[encoding]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=FPS, options=options, width=64, height=64)
        for pts, index in enumerate(frame_indices, first_pts):
            frame = av.VideoFrame.from_ndarray(TEXTURE[:, index : index + 64].copy(), format="rgb24")
            frame.pts = pts
            frame.time_base = Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_every_frame(path):
    with av.open(path) as container:
        return [Scaler(LAYOUTS).convert_frame(frame) for frame in container.decode(video=0)]


def read_video(video, rate=RATE):
    return list(read_episode_samples(video, LAYOUTS, rate))


def read_front_videos(directory):
    return [episode.videos[0] for episode in open_source(directory).read_episodes()]


def assert_samples_match(samples, images, fps, rate=RATE):
    """`images` are all of the episode's frames."""
    due_indices = {math.ceil(step * fps / rate) for step in range(math.ceil(len(images) * rate / fps))}
    expected_indices = sorted({min(index, len(images) - 1) for index in due_indices} | {len(images) - 1})
    assert [sample.offset for sample in samples] == pytest.approx([index / fps for index in expected_indices], abs=1e-3)
    for sample, index in zip(samples, expected_indices, strict=True):
        assert np.array_equal(sample.image, images[index]), index


def damage_packet(path, packet_index):
    with av.open(path) as container:
        entry = container.streams.video[0].index_entries[packet_index]
        position, size = entry.pos, entry.size
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * size)


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_episodes_that_lerobot_wrote_have_their_own_frames(version):
    start_index = 0
    for episode in open_source(FIXTURES_DIRECTORY / version).read_episodes():
        for video in episode.videos:
            images = decode_every_frame(video.path)[start_index:][: episode.frame_count]
            assert_samples_match(read_video(video), images, episode.fps)
        if version == "v3.0":
            start_index += episode.frame_count


def test_each_sample_has_a_jpeg_of_the_whole_frame():
    samples = read_video(read_front_videos(FIXTURES_DIRECTORY / "v3.0")[3])
    assert {Image.open(io.BytesIO(sample.jpeg)).size for sample in samples} == {(320, 180)}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_span_has_the_frames_of_a_full_decode(tmp_path, encoding):
    path = write_moving_video(tmp_path / encoding, encoding)
    images = decode_every_frame(path)
    assert_samples_match(read_video(EpisodeVideo("", path)), images, FPS)
    for start_index, end_index in [(0, 1), (0, 38), (11, 12), (23, 59), (24, 72), (37, 98), (61, 100), (99, 100)]:
        video = EpisodeVideo("", path, start_index / FPS, end_index / FPS)
        assert_samples_match(read_video(video), images[start_index:end_index], FPS)


@pytest.mark.parametrize("rate", [0.4, 1, 30])
def test_other_rates_have_the_frames_of_a_full_decode(tmp_path, rate):
    path = write_moving_video(tmp_path / "av1.mp4")
    assert_samples_match(read_video(EpisodeVideo("", path), rate), decode_every_frame(path), FPS, rate)


def test_frames_that_an_edit_list_trims_are_not_in_the_episode(tmp_path):
    path = write_moving_video(tmp_path / "trimmed.mp4", "h264-b-frames.mp4", first_pts=-5)
    images = decode_every_frame(path)
    assert len(images) == FRAME_COUNT - 5
    assert_samples_match(read_video(EpisodeVideo("", path)), images, FPS)


def test_a_group_of_pictures_that_exceeds_the_buffer_is_decoded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("statecast_streaming.ingest.packet_selection.MAX_BUFFERED_PACKET_COUNT", 7)
    path = write_moving_video(tmp_path / "long.mp4", "h264-long-groups.mp4")
    assert_samples_match(read_video(EpisodeVideo("", path, 1, 2)), decode_every_frame(path)[30:60], FPS)


def test_repeated_timestamps_give_the_samples_of_replay(tmp_path):
    source_path = write_moving_video(tmp_path / "h264.mp4", "h264.mp4")
    path = tmp_path / "stuck.mkv"
    with av.open(source_path) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = min(index, 40) * packet.duration
            packet.stream = stream
            output.mux(packet)
    expected_samples = list(read_samples(path, LAYOUTS, RATE))
    samples = read_video(EpisodeVideo("", path))
    assert [sample.offset for sample in samples[:-1]] == pytest.approx([s.offset for s in expected_samples], abs=0.05)


@pytest.mark.parametrize("error_seconds", [-0.01, -1e-9, 1e-9, 0.01])
def test_rounded_timestamps_select_no_frame_of_a_neighbour(tmp_path, error_seconds):
    index_ranges = [range(31), range(100, 147), range(200, 210)]
    paths = [write_moving_video(tmp_path / f"{r.start}.mp4", frame_indices=r) for r in index_ranges]
    videos = read_front_videos(write_data_set(tmp_path / "data", paths, ["open drawer"]))
    for video, path in zip(videos, paths, strict=True):
        start_offset = video.start_offset + error_seconds
        rounded_video = replace(video, start_offset=start_offset, end_offset=video.end_offset + error_seconds)
        assert_samples_match(read_video(rounded_video), decode_every_frame(path), FPS)


@pytest.mark.parametrize(("encoding", "max_count"), [("av1.mp4", 16), ("h264.mp4", 16), ("h264-long-groups.mp4", 55)])
def test_few_frames_are_decoded(tmp_path, encoding, max_count):
    path = write_moving_video(tmp_path / encoding, encoding)
    with open_video(path) as container:
        reader = create_reader(container, path)
        reader.select_span(Span(1, 3), RATE)
        assert len(list(reader.read_frames())) <= max_count


def test_a_damaged_frame_affects_only_its_own_episode(tmp_path):
    directory = copy_data_set("v3.0", tmp_path)
    videos = read_front_videos(directory)
    expected_samples = [read_video(video) for video in videos]
    damage_packet(videos[2].path, 102)  # At 1 s in episode 2.
    with pytest.raises(FramesSkippedError, match="unreadable frame"):
        read_video(videos[2])
    for index in (0, 1, 3):
        assert [sample.jpeg for sample in read_video(videos[index])] == [s.jpeg for s in expected_samples[index]]


def test_a_damaged_last_frame_is_not_reported_as_an_earlier_one(tmp_path):
    videos = read_front_videos(copy_data_set("v3.0", tmp_path))
    damage_packet(videos[0].path, 64)
    with pytest.raises(IncompleteReadError, match="unreadable frame") as error:
        read_video(videos[0])
    assert not isinstance(error.value, FramesSkippedError)
    assert read_video(videos[1])


def test_a_truncated_shared_file_keeps_its_complete_episodes(tmp_path):
    videos = read_front_videos(copy_data_set("v3.0", tmp_path))
    path = videos[0].path
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert read_video(videos[1])[-1].offset == 2.6
    with pytest.raises(IncompleteReadError, match="cut short"):
        read_video(videos[2])
    with pytest.raises(InvalidInput, match=r"has no frame from 15\.2 to 16\.3 s"):
        read_video(videos[3])


def test_a_video_may_lack_only_one_frame_of_its_episode(tmp_path):
    path = write_moving_video(tmp_path / "av1.mp4")
    assert read_video(EpisodeVideo("", path, 1, (FRAME_COUNT + 1) / FPS))[-1].offset == 2.3
    with pytest.raises(IncompleteReadError, match=r"holds only 1\.00 to 3\.33 s of 1\.00 to 3\.40 s"):
        read_video(EpisodeVideo("", path, 1, (FRAME_COUNT + 2) / FPS))
    with pytest.raises(InvalidInput, match="has no frame from 4 to 5 s"):
        read_video(EpisodeVideo("", path, 4, 5))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "is missing"),
        (b"", "cannot read .* as video"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "run `git lfs pull`"),
    ],
)
def test_a_file_that_is_no_video_is_refused(tmp_path, content, expected_message):
    path = tmp_path / "episode.mp4"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidInput, match=expected_message):
        read_video(EpisodeVideo("", path))


def test_a_bag_gives_its_topic_and_its_last_frame(tmp_path):
    path = write_bag(tmp_path / "bag", StoragePlugin.MCAP)
    samples = read_video(EpisodeVideo("/head/compressed", path))
    assert [sample.offset for sample in samples] == [*(index / RATE for index in range(12)), 2.95]
    assert all(sample.jpeg for sample in samples)
    with pytest.raises(InvalidInput, match="--camera"):
        read_video(EpisodeVideo("", path))


def test_an_image_sequence_gives_its_last_frame(tmp_path):
    for index, letter in enumerate("iiiittE"):
        (tmp_path / f"{index}.png").write_bytes(encode_png(create_phase_image(letter)))
    for path in (tmp_path, tmp_path / "%d.png"):
        (episode,) = open_source(attach_fps(path, 16), watches=["open drawer"]).read_episodes()
        assert [sample.offset for sample in read_video(episode.videos[0])] == [0, 0.25, 0.375]


@pytest.mark.parametrize("version", VERSIONS)
def test_images_in_parquet_are_sampled_like_a_video(version):
    for episode in open_source(FIXTURES_DIRECTORY / f"{version}-images").read_episodes():
        (video,) = episode.videos
        table = pq.read_table(video.path, filters=[("episode_index", "=", episode.episode_index)])
        images = [Image.open(io.BytesIO(cell["bytes"])) for cell in table[video.camera].to_pylist()]
        samples = list(read_episode_samples(video, LongSidePolicy(16), RATE))
        assert_samples_match(samples, list(map(np.asarray, images)), episode.fps)
        assert all(sample.jpeg for sample in samples)


def test_faults_of_images_in_parquet_are_reported(tmp_path):
    first_video, second_video = read_front_videos(copy_data_set("v2.1-images", tmp_path))
    table = pq.read_table(first_video.path)
    rows = table.to_pylist()
    rows[3][first_video.camera] = None
    pq.write_table(table.from_pylist(rows, table.schema), first_video.path)
    with pytest.raises(FramesSkippedError, match=r"skipped 1 unreadable frame at 0\.30 s"):
        read_video(first_video)
    shutil.copy(first_video.path, second_video.path)
    with pytest.raises(InvalidInput, match="has 0 rows of the episode; expected 7"):
        read_video(second_video)
    pq.write_table(table.drop_columns(first_video.camera), first_video.path)
    with pytest.raises(InvalidInput, match=r"has no column observation\.image"):
        read_video(first_video)
    first_video.path.write_bytes(b"PAR1")
    with pytest.raises(InvalidInput, match="as Parquet"):
        read_video(first_video)
