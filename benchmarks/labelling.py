"""Measures `statecast label` on a LeRobot v3.0 data set of 640x480 AV1 at 30 fps, and on ten times the episodes."""

import importlib
import itertools
import os
import sys
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import av
import numpy as np
import typer
from harness import TESTS_DIRECTORY, measure_command

from statecast.sample import SAMPLE_VIDEO_PATH, SAMPLE_WATCH
from statecast_streaming.offline.labelling.sources.loading import open_source

WIDTH = 640
HEIGHT = 480
FRAME_RATE_HZ = 30
EPISODE_SECONDS = 20
# LeRobot's quality and keyframe interval, with a faster preset.
AV1_OPTIONS = {"crf": "30", "g": "2", "preset": "12"}
MAX_CROP_FRACTION = 0.1
MAX_NOISE_LEVEL = 3


def write_episode_video(clip_path: Path, output_path: Path, seed: int) -> None:
    """Stretch a clip to `EPISODE_SECONDS`. A random crop and sensor noise make all episodes and frames distinct."""
    generator = np.random.default_rng(seed)
    left, top, right, bottom = generator.uniform(0, MAX_CROP_FRACTION, 4)
    images = []
    with av.open(clip_path) as clip:
        for frame in clip.decode(video=0):
            box = (left * frame.width, top * frame.height, (1 - right) * frame.width, (1 - bottom) * frame.height)
            image = np.asarray(frame.to_image().resize((WIDTH, HEIGHT), box=box))
            images.append(image.clip(max=255 - MAX_NOISE_LEVEL))
    frame_count = EPISODE_SECONDS * FRAME_RATE_HZ
    with av.open(output_path, "w") as output:
        stream = output.add_stream("libsvtav1", FRAME_RATE_HZ, AV1_OPTIONS, width=WIDTH, height=HEIGHT)
        for index in range(frame_count):
            noise = generator.integers(0, MAX_NOISE_LEVEL + 1, (HEIGHT, WIDTH, 1), np.uint8)
            frame = av.VideoFrame.from_ndarray(images[index * len(images) // frame_count] + noise, "rgb24")
            frame.pts = index
            frame.time_base = Fraction(1, FRAME_RATE_HZ)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def write_benchmark_data_set(source: Path, watches: list[str], episode_count: int, directory: Path) -> None:
    """Write a data set whose episodes cycle through the clips of `source`, each with its first watch as the task."""
    sys.path.append(str(TESTS_DIRECTORY))
    write_data_set = importlib.import_module("support.lerobot").write_data_set
    os.environ["SVT_LOG"] = "1"  # The encoder then prints only errors.
    clips = itertools.cycle(open_source(source, watches=watches).read_episodes())
    video_paths = []
    tasks = []
    with TemporaryDirectory() as video_directory:
        for index, clip in enumerate(itertools.islice(clips, episode_count)):
            video_path = Path(video_directory) / f"{index}.mp4"
            write_episode_video(clip.videos[0].path, video_path, seed=index)
            video_paths.append(video_path)
            tasks.append(clip.watches[0])
        write_data_set(directory, video_paths, tasks)


def main(
    source: Annotated[
        Path | None, typer.Argument(help="Short clips: a table, a directory or one video. [default: the sample]")
    ] = None,
    watch: Annotated[list[str] | None, typer.Option(help="The task of clips that have none.")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="The number of episodes in the smaller run.")] = 3,
    data_set: Annotated[Path | None, typer.Option(help="Keep the data set here, or reuse it if it exists.")] = None,
    flag: Annotated[list[str] | None, typer.Option(help="Passed to `label`, as in --flag=--verifier=none.")] = None,
) -> None:
    """Times include starting the process and writing all three outputs. Memory is that of the main process."""
    episode_counts = (episodes, 10 * episodes)
    with TemporaryDirectory() as output_directory:
        data_set = data_set or Path(output_directory) / "data-set"
        if not data_set.exists():
            watches = (watch or []) if source else [SAMPLE_WATCH]
            write_benchmark_data_set(source or SAMPLE_VIDEO_PATH, watches, max(episode_counts), data_set)
        for episode_count in episode_counts:
            measure_command(
                f"label, {episode_count} episodes of {EPISODE_SECONDS} s",
                "label",
                data_set,
                f"--episodes=0-{episode_count - 1}",
                f"--output={output_directory}/labels-{episode_count}.parquet",
                f"--progress={output_directory}/progress-{episode_count}.parquet",
                f"--report={output_directory}/report-{episode_count}.html",
                *(flag or []),
                media_seconds=episode_count * EPISODE_SECONDS,
            )


if __name__ == "__main__":
    typer.run(main)
