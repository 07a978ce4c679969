"""Measures the input side of `statecast label`: listing a LeRobot data set, and decoding its episodes."""

import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
import psutil
import typer
from harness import SAMPLE_RATE_HZ, print_measurement

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_engines.pictures import Grid, Layouts
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.offline.labelling.decoding import read_episode_samples
from statecast_streaming.offline.labelling.sources.loading import open_source

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.lerobot import write_data_set  # type: ignore[import-not-found]

FPS = 30
EPISODE_SECONDS = 9
EPISODE_COUNTS = (10, 10_000, 100_000)
DECODED_EPISODE_COUNT = 10
# What `lerobot` uses, with a faster preset.
ENCODER_OPTIONS = {"g": "2", "crf": "30", "preset": "12"}


def write_episode_video(path: Path) -> None:
    """Write the sample video as `lerobot` would: AV1 at 640 x 480."""
    with av.open(SAMPLE_VIDEO_PATH) as source, av.open(path, "w") as output:
        frames = [frame.reformat(640, 480, "yuv420p") for frame in source.decode(video=0)]
        stream = output.add_stream("libsvtav1", rate=FPS, options=ENCODER_OPTIONS, width=640, height=480)
        frame_count = FPS * EPISODE_SECONDS
        for index in range(frame_count):
            frame = frames[index * len(frames) // frame_count]
            frame.pts = index
            frame.time_base = Fraction(1, FPS)
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def measure_listing(directory: Path) -> None:
    """Print the time to open the data set and to read every episode, and the process's memory afterwards."""
    start_time = time.perf_counter()
    source = open_source(directory)
    open_time = time.perf_counter()
    episode_count = sum(1 for _ in source.read_episodes())
    print_measurement(
        "list episodes",
        episode_count=episode_count,
        open_seconds=round(open_time - start_time, 3),
        read_seconds=round(time.perf_counter() - open_time, 3),
        resident_mb=psutil.Process().memory_info().rss >> 20,
    )


def measure_decoding(directory: Path) -> None:
    """Print the CPU time for each second of video, and the same when every frame is decoded, as `replay` does."""
    layouts = Layouts(16, (Grid(14, 10),))
    videos = [episode.videos[0] for episode in open_source(directory).read_episodes()]
    readers = {
        "decode episodes": [read_episode_samples(video, layouts, SAMPLE_RATE_HZ) for video in videos],
        "decode every frame": [read_samples(videos[0].path, layouts, SAMPLE_RATE_HZ, includes_jpeg=True)],
    }
    for label, sample_iterators in readers.items():
        start_time = time.process_time()
        sample_count = sum(1 for samples in sample_iterators for _ in samples)
        cpu_ms = 1000 * (time.process_time() - start_time) / (len(videos) * EPISODE_SECONDS)
        print_measurement(label, sample_count=sample_count, cpu_ms_per_video_second=round(cpu_ms, 1))


def main() -> None:
    """Print one line of JSON for each measurement."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        video_path = directory / "episode.mp4"
        write_episode_video(video_path)
        tasks = ["open the drawer"]
        measure_decoding(write_data_set(directory / "decoding", [video_path] * DECODED_EPISODE_COUNT, tasks))
        data_sets = [write_data_set(directory / str(n), [video_path], tasks, episode_count=n) for n in EPISODE_COUNTS]
        for data_set in data_sets:
            measure_listing(data_set)


if __name__ == "__main__":
    typer.run(main)
