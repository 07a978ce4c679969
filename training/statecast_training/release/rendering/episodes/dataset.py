"""Writes a directory of episodes with their labels."""

from pathlib import Path

import numpy as np

from statecast_streaming.storage.outputs import write_output
from statecast_streaming.storage.tables import format_table

from ..renderer import render_frames
from ..video import write_video
from .action import sample_element
from .episode import Episode, sample_episode
from .head_motion import HeadCamera

WIDTH = 320
HEIGHT = 240
FPS = 5
COLUMNS = ("file", "instruction", "wrong", "start", "unfinished_until", "done_at", "end", "camera", "place", "outcome")
# The cycles' lengths are coprime, so in every 40 episodes each verb has exactly 40% near misses.
VERB_CYCLE = ("put", "open", "take", "pour", "put", "close", "pick", "wipe")
OUTCOME_CYCLE = ("success", "failure", "success", "success", "failure")
LEFT_HAND_PROBABILITY = 0.2


def write_episodes(directory: Path, count: int, seed: int) -> None:
    """Render `count` episodes into `directory`, then write episodes.csv. Files with the same names are replaced."""
    rows = []
    for index in range(count):
        verb = VERB_CYCLE[index % len(VERB_CYCLE)]
        outcome = OUTCOME_CYCLE[index % len(OUTCOME_CYCLE)]
        is_success = outcome == "success"
        rng = np.random.default_rng((seed, index))
        episode = sample_episode(rng, verb, is_success)
        images = [image for image, _ in render_frames(episode, WIDTH, HEIGHT, FPS)]
        if rng.random() < LEFT_HAND_PROBABILITY:
            images = [np.fliplr(image).copy() for image in images]
        file_name = f"{index:03}-{verb}.mp4"
        write_video(directory / file_name, images, FPS)
        end_offset = (len(images) - 1) / FPS
        offsets = compute_success_offsets(episode) if is_success else (end_offset, "")
        instructions = (episode.action.instruction, sample_element(rng, episode.action.wrong_instructions))
        camera = "head" if isinstance(episode.camera, HeadCamera) else "fixed"
        rows.append((file_name, *instructions, 0, *offsets, end_offset, camera, "rendered", outcome))
    write_output(directory / "episodes.csv", format_table(COLUMNS, rows), overwrite=True)


def compute_success_offsets(episode: Episode) -> tuple[float, float]:
    """Return the offsets of a success's last clearly unfinished frame and of its first finished frame."""
    unfinished_offset = episode.compute_offset(episode.action.unfinished_progress)
    done_offset = episode.compute_offset(episode.action.done_progress)
    return int(np.floor(unfinished_offset * FPS)) / FPS, int(np.ceil(done_offset * FPS)) / FPS
