"""Synthetic clips that a small model learns in seconds: a square at a random position turns from red to green."""

import numpy as np
from rich.progress import Progress

from statecast_training.states.clips import read_clips
from support.media import write_video

DISABLED_PROGRESS = Progress(disable=True)
FRAME_RATE_HZ = 4
CHANGE_FRAME_COUNT = 8
FRAME_WIDTH = 128


def write_drawer_video(path, seed, initial_frame_count=8, end_frame_count=8):
    """Write a video whose change takes 2 seconds, and return the square's left edge as a fraction of the frame."""
    rng = np.random.default_rng(seed)
    background = rng.integers(70, 130, (4, 8, 3)).repeat(16, 0).repeat(16, 1)
    left = 16 * int(rng.integers(1, 5))
    images = [background.astype(np.uint8) for _ in range(initial_frame_count + CHANGE_FRAME_COUNT + end_frame_count)]
    for index, image in enumerate(images):
        progress = np.clip((index - initial_frame_count) / CHANGE_FRAME_COUNT, 0, 1)
        image[16:48, left : left + 32] = (220 - 200 * progress, 20 + 200 * progress, 20)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, images, FRAME_RATE_HZ)
    return left / FRAME_WIDTH


def write_drawer_dataset(directory, seeds):
    """Write a video for each seed and their labels.csv, and return the clips."""
    rows = ["file,watch,kind,starts,ends,left,top,right,bottom"]
    for seed in seeds:
        left = write_drawer_video(directory / f"{seed}.mp4", seed)
        rows.append(f"{seed}.mp4,open drawer,change,2,4,{left},0.25,{left + 0.25},0.75")
    (directory / "labels.csv").write_text("\n".join(rows))
    return read_clips(directory)
